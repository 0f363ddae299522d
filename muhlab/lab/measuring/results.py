"""Stored measurements: a CSV with one row for each implementation and problem. docs/measuring.md has the columns."""

import json
import math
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
from muhlab.algorithm import ALGORITHMS
from muhlab.checks import brief
from muhlab.devices.cuda import CudaDevice
from muhlab.files import DATA, ROOT, lock_for, user_path, write_text
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import csv_files
from muhlab.notices import warn

FORMAT = 1
OWN_KERNEL = "RawKernel"  # stands for the algorithm in the rows of a user's kernel
RECORDED = DATA / "measurements"
MAIN_CARD = "NVIDIA H100 80GB HBM3"  # of the shipped rows; any other card only checks policy="auto"
# Every file has these columns of a problem. A row whose algorithm lacks one holds the value given here.
FIXED = {"algorithm": "", "size": 0, "key_type": "", "value_type": "", "workload": "", "seed": 0, "rows": 1, "k": 0}
# The other fields of the cases have columns too, which a file may lack.
BLANK = FIXED | {
    field.name: "" for name in ALGORITHMS for field in fields(case_of(name)) if field.name not in {*FIXED, "source"}
}
PROBLEM = list(BLANK)
CARD = ["device", "build", "backend", "driver"]
COLUMNS = ["format", "time", *CARD, "commit", *PROBLEM, "implementation", "version", "policy", "bytes"]
COLUMNS += ["median_us", "low_us", "high_us", "samples_us", "experiment", "run", "trace"]
NUMBERS: dict[str, type] = dict.fromkeys(("format", "size", "seed", "rows", "k", "bytes", "run"), int)
DURATIONS = ("median_us", "low_us", "high_us")
NUMBERS |= dict.fromkeys(DURATIONS, float)
CONTENDER = [*CARD, *PROBLEM, "implementation", "version", "policy", "experiment", "run"]
# The first of these that was measured stands for muhlab.
OURS = {
    "tuned": "muhlab, tuned",
    "muhlab": "muhlab",
    "auto": "muhlab, auto",
    "muh": "muhlab, muh's policy",
    "fitted": "muhlab, fitted policy",
    "multi_pass": "muhlab, multi-pass",
}
LIBRARIES = {library.name: library.label for name in ALGORITHMS for library in case_of(name).libraries}
IMPLEMENTATIONS = OURS | {
    "tuned_or_fitted": "muhlab, a tuning or muh's policy",
    "waiting": "muhlab, with the wait for its count",
    "cub": "CUB {version}",
    "cub_muh": "CUB {version}, muh's policy",
    "cub_exported": "CUB {version}, exported selector",
    "cub_unordered": "CUB {version}, unordered",
    **{name: f"{label} {{version}}" for name, label in LIBRARIES.items()},
    "torch": "PyTorch {version}",
    "copy": "copy of as many bytes",
}
# These include Python's time.
WALL_CLOCK = ["host", "wall", "unseen_wall", "torch_host", "torch_wall", "before", "after"]
PEERS = {name for name in (*IMPLEMENTATIONS, *WALL_CLOCK) if name.startswith(("cub", "torch", "copy", "before"))}
PEERS |= LIBRARIES.keys()
RESERVED = {*IMPLEMENTATIONS, *WALL_CLOCK, "default"}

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
        **columns_of(problem),
        "implementation": name,
        "version": version,
        "policy": policy,
        "bytes": nbytes,
        "median_us": median,
        "low_us": low,
        "high_us": high,
        "samples_us": " ".join(f"{us:.2f}" for us in samples),
        "experiment": "",
        "run": 1,
        "trace": "",
    }


def columns_of(problem: Problem) -> Row:
    given = {name: value for name in PROBLEM if (value := getattr(problem, name, None)) is not None}
    return BLANK | {name: value if name in FIXED else str(value) for name, value in given.items()}


def problem_of(row: Row) -> Problem:
    case = case_of(row["algorithm"])
    readers: dict = {
        int: int,
        float: lambda text: float(text.replace(",", ".")),
        bool: lambda text: text.lower() == "true",
    }
    given = [field for field in fields(case) if row.get(field.name, "") != ""]
    return case(
        **{field.name: readers.get(field.type, str)(row[field.name]) for field in given if field.name != "source"}
    )


def is_slice(device: str) -> bool:
    return "slice of" in device


def whole_card(device: str) -> str:
    return device.rpartition("slice of ")[2]


def read(path: Path) -> list[Row]:
    return parse(user_path(path).read_bytes(), path)


def parse(content: bytes, path: Path) -> list[Row]:
    optional = [name for name in PROBLEM if name not in FIXED]
    lines = csv_files.lines(content, path, COLUMNS, optional)
    return [_parsed(line | {name: line.get(name, "") for name in optional}, where) for where, line in lines]


def as_csv(rows: list[Row]) -> str:
    """In the first row's order of columns, which keeps those that a user added."""
    names = list(dict.fromkeys(name for row in rows for name in row)) or COLUMNS
    return "".join(map(csv_files.as_line, [names, *(map(row.get, names) for row in rows)]))


def _parsed(line: dict[str, Any], where: str) -> Row:
    for name, kind in NUMBERS.items():
        line[name] = csv_files.number(line[name], kind, f"{where}: {name}")
        if line["format"] != FORMAT:
            raise ValueError(f"{where} has format {line['format']}, and this muhlab reads {FORMAT}; upgrade muhlab")
    _check_durations(line, where)
    return line


def _check_durations(row: Row, where: str) -> None:
    for name in DURATIONS:
        if not 0 <= row[name] < math.inf:
            raise ValueError(f"{where}: {name} is {row[name]}, which is no duration; remove the row, and measure again")


def append(path: Path, rows: list[Row]) -> None:
    """Add rows, all or none. Other writers wait their turn."""
    path = user_path(path)
    parse(as_csv(rows).encode(), Path(f"what is added to {path}"))  # one bad row would close the whole file
    with lock_for(path):
        write_text(path, as_csv([*(read(path) if path.is_file() else []), *rows]))


def recorded(experiments: Collection[str] = ("",), card: str = "") -> list[Row]:
    """The shipped rows of some experiments on one card and its slice; by default MAIN_CARD's plain benchmarks."""
    card = card or MAIN_CARD
    return [dict(row) for row in shipped() if row["experiment"] in experiments and whole_card(row["device"]) == card]


@cache
def shipped() -> list[Row]:
    """These files are muhlab's own, so they need none of the care that `read` takes."""
    text = dict.fromkeys(set(COLUMNS) - NUMBERS.keys(), str)
    tables = [pd.read_csv(path, dtype=text, keep_default_na=False) for path in sorted(RECORDED.glob("*.csv"))]
    return pd.concat(tables).reindex(columns=COLUMNS).fillna("").to_dict("records")


def _latest(table: pd.DataFrame) -> pd.DataFrame:
    """Each contender's last row in time. A doubtful time is refused only where the choice depends on it."""
    contenders = table.groupby([*CONTENDER, "origin"], dropna=False, sort=False).ngroup()
    contested = table["time"].groupby(contenders).transform("nunique") > 1
    choices = []
    for day_first in (False, True):
        moments = {text: csv_files.time(str(text), day_first) for text in set(table["time"])}
        seconds = table["time"].map({text: time.timestamp() for text, time in moments.items() if time}).astype(float)
        in_order = contenders.loc[seconds.sort_values(kind="stable").index]
        choices.append(in_order.drop_duplicates(keep="last").index)
    doubtful = (contested & seconds.isna()) | table.index.isin(choices[0].symmetric_difference(choices[1]))
    if doubtful.any():
        times = " and ".join(map(brief, table["time"][doubtful].unique()[:2]))
        raise ValueError(
            f"cannot tell which measurement is the latest from {times}; write those times as in 2026-12-25T20:14:46Z"
        )
    return table.loc[choices[0]]


def frame(rows: list[Row] | pd.DataFrame, origin: str = "recorded") -> pd.DataFrame:
    """The latest row for each card, problem and contender, with its throughput. `origin` goes into labels."""
    table = _typed(pd.DataFrame(rows, columns=COLUMNS) if isinstance(rows, list) else rows, origin)
    # A card's clock may be too coarse for a short kernel. Such a row is kept on disk, but gives no throughput.
    if (untimed := (table[list(DURATIONS)] == 0).any(axis=1)).any():
        warn(f"{untimed.sum()} rows with a time of 0 are left out; measure larger inputs")
    table = _latest(table[~untimed])
    # The whole card's default build leads every notebook.
    table = table.iloc[np.lexsort([table["device"].map(is_slice).astype(bool), table["build"] == "portable"])]
    return table.assign(gb_s=table["bytes"] / table["median_us"] / 1000)


def _typed(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Undoes what pandas.read_csv makes of empty cells and of text that looks like numbers."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"the rows must be a DataFrame from lab.benchmark or lab.load, not a {type(table).__name__}")
    optional = {*BLANK.keys() - FIXED.keys(), "format", "commit", "samples_us", "trace"}
    if missing := [name for name in COLUMNS if name not in table and name not in optional]:
        raise ValueError(f"the rows lack {', '.join(missing[:3])}; choose among rows, but keep all their columns")
    table = table.reset_index(drop=True).reindex(columns=[*COLUMNS, "origin"]).assign(format=FORMAT)
    table = table.assign(origin=table["origin"].astype(object).fillna(origin))
    text = {name: table[name].astype(object).fillna("").map(str) for name in COLUMNS if name not in NUMBERS}
    table = table.assign(**text).astype(dict.fromkeys(DURATIONS, float))
    durations = table[list(DURATIONS)]
    for row in table[~((durations >= 0) & (durations < math.inf)).all(axis=1)].to_dict("records"):
        _check_durations(row, f"a row of {row['implementation']} on {row['device']}")
    return table.astype(NUMBERS)
