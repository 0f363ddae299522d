"""Stored measurements: a CSV with one row for each implementation and problem. docs/measuring.md has the columns."""

import csv
import hashlib
import json
import os
import subprocess
from dataclasses import asdict, fields
from datetime import datetime, timezone
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from muhlab import __version__
from muhlab.devices.cuda import CudaDevice
from muhlab.files import DATA, ROOT, cache_folder, replacing
from muhlab.lab.problems import Problem

FORMAT = 1
RECORDED = DATA / "measurements"
PROBLEM = [field.name for field in fields(Problem)]
CARD = ["device", "build", "driver"]
COLUMNS = ["format", "time", *CARD, "commit", *PROBLEM, "implementation", "version", "policy", "bytes"]
COLUMNS += ["median_us", "low_us", "high_us", "samples_us"]
NUMBERS: dict[str, type] = dict.fromkeys(("format", "size", "seed", "rows", "k", "bytes"), int)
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


def row(problem: Problem, device: CudaDevice, name: str, version: str, policy: str, nbytes: int, samples: list) -> Row:
    low, median, high = np.percentile(samples, [25, 50, 75]).round(2).tolist()
    return {
        "format": FORMAT,
        "time": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "device": device.name,
        "build": "portable" if device.portable else "default",
        "driver": device.driver,
        "commit": commit(),
        **asdict(problem),
        "value_type": problem.value_type or "",
        "implementation": name,
        "version": version,
        "policy": policy,
        "bytes": nbytes,
        "median_us": median,
        "low_us": low,
        "high_us": high,
        "samples_us": " ".join(f"{sample:.2f}" for sample in samples),
    }


def read(path: Path) -> list[Row]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if missing := [name for name in COLUMNS if name not in (reader.fieldnames or COLUMNS)]:
                raise ValueError(
                    f"{path} is not a comma-separated file of muhlab measurements: its first line lacks "
                    f"{', '.join(missing[:3])}. Name another file"
                )
            return [_parsed(line, f"{path}, line {reader.line_num}") for line in reader if any(line.values())]
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8, or name another file") from None


def _parsed(line: dict[str, Any], where: str) -> Row:
    if None in line or None in line.values():
        raise ValueError(f"{where} has not as many fields as the first line; mend or remove it")
    for name, number in NUMBERS.items():
        try:
            line[name] = number(line[name])
        except ValueError:
            raise ValueError(f"{where}: {name} is {line[name]!r}; write it as a plain number") from None
        if line["format"] != FORMAT:
            raise ValueError(f"{where} has format {line['format']}, and this muhlab reads {FORMAT}; upgrade muhlab")
    return line


def append(path: Path, rows: list[Row]) -> None:
    """Add rows, all or none. Other writers wait their turn, and columns that a user added are kept."""
    path = path.resolve()
    locks = cache_folder() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with FileLock(locks / hashlib.sha256(bytes(path)).hexdigest()[:32]):
        kept = read(path) if path.exists() else []
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(kept[0]) if kept else COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows([*kept, *rows])


def recorded() -> list[Row]:
    return [row for path in sorted(RECORDED.glob("*.csv")) for row in read(path)]


def frame(rows: list[Row]) -> pd.DataFrame:
    """The latest row for each card, problem and implementation, with its throughput in GB/s."""
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values("time", kind="stable")
    table = table.drop_duplicates([*CARD, *PROBLEM, "implementation"], keep="last")
    return table.assign(gb_s=table["bytes"] / table["median_us"] / 1000)
