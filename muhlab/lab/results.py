"""Stored measurements: a CSV with one row for each implementation and problem. docs/measuring.md has the columns."""

import csv
import io
import json
import os
import subprocess
from collections.abc import Collection
from dataclasses import fields
from datetime import datetime, timezone
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from muhlab import __version__
from muhlab.devices.cuda import CudaDevice
from muhlab.files import DATA, ROOT, lock_for, write_text
from muhlab.lab import sheets
from muhlab.lab.problems import Problem

FORMAT = 1
RECORDED = DATA / "measurements"
PROBLEM = [field.name for field in fields(Problem) if field.name != "source"]
CARD = ["device", "build", "backend", "driver"]
COLUMNS = ["format", "time", *CARD, "commit", *PROBLEM, "implementation", "version", "policy", "bytes"]
COLUMNS += ["median_us", "low_us", "high_us", "samples_us", "experiment", "run", "trace"]
NUMBERS: dict[str, type] = dict.fromkeys(("format", "size", "seed", "rows", "k", "bytes", "run"), int)
NUMBERS |= dict.fromkeys(("median_us", "low_us", "high_us"), float)

Row = dict[str, Any]


@cache
def commit() -> str:
    """The checkout's commit, the one that pip installed, or else the version. MUHLAB_COMMIT overrides it."""
    if named := os.environ.get("MUHLAB_COMMIT"):
        return named
    if (ROOT / ".git").exists():
        describe = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=12"]
        return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or f"v{__version__}"
    origins = [json.loads(d.read_text("direct_url.json") or "{}") for d in metadata.distributions(name="muhlab")]
    return next((o["vcs_info"]["commit_id"][:12] for o in origins if "vcs_info" in o), f"v{__version__}")


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def row(problem: Problem, device: CudaDevice, nbytes: int, name: str, version: str, policy: str, samples: list) -> Row:
    low, median, high = np.percentile(samples, [25, 50, 75]).round(2).tolist()
    return {
        "format": FORMAT,
        "time": now(),
        "device": device.name,
        "build": device.build,
        "backend": device.backend,
        "driver": device.driver,
        "commit": commit(),
        **{name: getattr(problem, name) for name in PROBLEM},
        "value_type": problem.value_type or "",
        "implementation": name,
        "version": version,
        "policy": policy,
        "bytes": nbytes,
        "median_us": median,
        "low_us": low,
        "high_us": high,
        "samples_us": " ".join(f"{sample:.2f}" for sample in samples),
        "experiment": "",
        "run": 1,
        "trace": "",
    }


def problem_of(row: Row) -> Problem:
    figures: dict = {name: row[name] for name in PROBLEM} | {"value_type": row["value_type"] or None}
    return Problem(**figures)


def is_slice(device: str) -> bool:
    return "slice of" in device


def read(path: Path) -> list[Row]:
    return parse(path.read_bytes(), path)


def parse(content: bytes, path: Path) -> list[Row]:
    return [_parsed(line, where) for where, line in sheets.lines(content, path, COLUMNS)]


def as_csv(rows: list[Row]) -> str:
    """In the first row's order of columns, which keeps those that a user added."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]) if rows else COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _parsed(line: dict[str, Any], where: str) -> Row:
    for name, kind in NUMBERS.items():
        line[name] = sheets.number(line[name], kind, f"{where}: {name}")
        if line["format"] != FORMAT:
            raise ValueError(f"{where} has format {line['format']}, and this muhlab reads {FORMAT}; upgrade muhlab")
    return line


def append(path: Path, rows: list[Row]) -> None:
    """Add rows, all or none. Other writers wait their turn."""
    path = path.resolve()
    with lock_for(path):
        write_text(path, as_csv([*(read(path) if path.exists() else []), *rows]))


def recorded(experiments: Collection[str] = ("",)) -> list[Row]:
    """The shipped rows of some experiments; by default those of plain benchmarks."""
    return [row for path in sorted(RECORDED.glob("*.csv")) for row in read(path) if row["experiment"] in experiments]


def frame(rows: list[Row], origin: str) -> pd.DataFrame:
    """The latest row for each card, problem and contender, with its throughput. `origin` goes into labels."""
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values("time", kind="stable")
    table = table.drop_duplicates([*CARD, *PROBLEM, "implementation", "policy", "experiment", "run"], keep="last")
    # The whole card's default build leads every notebook.
    table = table.iloc[np.lexsort([table["device"].map(is_slice).astype(bool), table["build"] == "portable"])]
    return table.assign(gb_s=table["bytes"] / table["median_us"] / 1000, origin=origin)
