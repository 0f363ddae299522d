"""Stored measurements: a CSV with one row for each contender and problem. `muhlab manual measuring` has the columns."""

import json
import math
import os
import subprocess
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import MISSING, fields
from datetime import datetime, timezone
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from muhlab import __version__
from muhlab.algorithm import ALGORITHMS
from muhlab.checks import brief
from muhlab.devices.cuda import CudaDevice
from muhlab.files import DATA, ROOT, lock_for, user_path, write_text
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, csv_files
from muhlab.notices import warn


class Option(NamedTuple):
    """A field of a case that only some algorithms have. Rows hold it as text, which is empty for None."""

    kind: Any
    default: Any  # also of rows that were stored before the case had this field
    is_switch: bool  # then its default is empty too

    def value(self, cell: str, what: str) -> Any:
        if not cell:
            return self.default
        if self.kind is float:  # a spreadsheet keeps 15 digits, and no sign of zero
            return float(f"{csv_files.real(cell, what):.15g}") + 0.0
        if self.kind is int:
            return csv_files.number(cell, int, what)
        return csv_files.truth(cell, what) if self.kind is bool else cell

    def text(self, cell: str, what: str) -> str:
        """One spelling for each value, so that the rows of one problem are equal."""
        if not cell and self.default is None:
            return ""
        value = self.value(cell or str(self.default), what)
        return "" if self.is_switch and value == self.default else str(value)


def options_of(case: type[Problem]) -> dict[str, Option]:
    return {
        field.name: Option(
            (*get_args(field.type), field.type)[0],
            None if field.default is MISSING else field.default,
            field.kw_only is True,
        )
        for field in fields(case)
        if field.name not in {*FIXED, "source", "alternative"}
    }


FORMAT = 1
RECORDED = DATA / "measurements"
MAIN_CARD = "NVIDIA H100 80GB HBM3"  # of the shipped rows
# Every file has these columns of a problem. A row whose algorithm lacks one holds the value given here.
FIXED = {"algorithm": "", "size": 0, "key_type": "", "value_type": "", "workload": "", "seed": 0, "rows": 1, "k": 0}
# The other fields of the cases have columns too, which a file may lack.
OPTIONS = {algorithm: options_of(case_of(algorithm)) for algorithm in ALGORITHMS}
BLANK = FIXED | {name: "" for options in OPTIONS.values() for name in options}
PROBLEM = list(BLANK)
IDENTITY = [name for name in PROBLEM if name != "seed"]  # of a problem, whichever input was drawn for it
OPTIONAL = [name for name in PROBLEM if name not in FIXED]
CARD = ["device", "build", "backend", "driver"]
COLUMNS = ["format", "time", *CARD, "commit", *PROBLEM, "implementation", "version", "policy", "bytes"]
COLUMNS += ["median_us", "low_us", "high_us", "samples_us", "experiment", "run", "trace"]
NUMBERS: dict[str, type] = dict.fromkeys(("format", "size", "seed", "rows", "k", "bytes", "run"), int)
DURATIONS = ("median_us", "low_us", "high_us")
NUMBERS |= dict.fromkeys(DURATIONS, float)
CONTENDER = [*CARD, *PROBLEM, "implementation", "version", "policy", "experiment", "run"]
# The experiments of `muhlab bench`, with the fullest contest first. Only stored rows have "peers".
BENCHMARKS = ("", "peers", "auto")

Row = dict[str, Any]
Out = str | os.PathLike[str] | None  # a file to append rows to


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
    columns = BLANK | {name: value if name in FIXED else str(value) for name, value in given.items()}
    return _with_plain_options(columns, "a problem")


def _with_plain_options(row: Row, where: str) -> Row:
    options = OPTIONS.get(row["algorithm"], {})
    return row | {name: option.text(row[name], f"{where}: {name}") for name, option in options.items()}


def problem_of(row: Row) -> Problem:
    case = case_of(row["algorithm"])
    given = {field.name: row[field.name] for field in fields(case) if field.name in FIXED and row[field.name] != ""}
    options = OPTIONS[row["algorithm"]]
    return case(**given, **{name: option.value(row.get(name, ""), name) for name, option in options.items()})


def is_slice(device: str) -> bool:
    return "slice of" in device


def whole_card(device: str) -> str:
    return device.rpartition("slice of ")[2]


def read(path: Path) -> list[Row]:
    return parse(user_path(path).read_bytes(), path)


def parse(content: bytes, path: Path) -> list[Row]:
    return _rows(csv_files.table(content, path, COLUMNS, OPTIONAL), path)


def as_csv(rows: list[Row], first: Iterable[str] = ()) -> str:
    """With the columns `first`, and then in the first row's order, which keeps those that a user added."""
    names = list(dict.fromkeys(name for row in (first, *rows) for name in row)) or COLUMNS
    return "".join(map(csv_files.as_line, [names, *(map(row.get, names) for row in rows)]))


def _rows(cells: pd.DataFrame, path: Path) -> list[Row]:
    return [_parsed(line, f"{path}, line {number}") for number, line in cells.to_dict("index").items()]


def _parsed(line: dict[str, Any], where: str) -> Row:
    for name, kind in NUMBERS.items():
        if type(line[name]) is not kind:
            line[name] = csv_files.number(str(line[name]), kind, f"{where}: {name}")
        if line["format"] != FORMAT:
            raise ValueError(f"{where} has format {line['format']}, and this muhlab reads {FORMAT}; upgrade muhlab")
        if name in DURATIONS and not 0 <= line[name] < math.inf:
            raise ValueError(f"{where}: {name} is {line[name]}, which is no duration; remove the row and measure again")
    return _with_plain_options(line, where)


def append(path: Path, rows: list[Row]) -> None:
    """Add rows, all or none. Other writers wait their turn."""
    path = user_path(path)
    with lock_for(path):
        old = csv_files.table(path.read_bytes() if path.is_file() else b"", path, COLUMNS, OPTIONAL)
        # One bad row would close the whole file.
        parse(as_csv(rows, old.columns).encode(), Path(f"what is added to {path}"))
        write_text(path, as_csv([*_rows(old, path), *rows], old.columns))


def appender(out: Out) -> Callable[[list[Row]], None]:
    """Appends to `out`, if there is one. A file that cannot take rows is refused now, before any time is spent."""
    store = partial(append, user_path(out)) if out else lambda rows: None
    store([])
    return store


def as_frame(rows: list[Row], origin: str | list[str]) -> pd.DataFrame:
    """With the columns that follow from the contender's name, whatever an earlier frame left in a file under those."""
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=COLUMNS).astype(NUMBERS)
    roles = [contenders.role(row["implementation"], row["algorithm"]) for row in rows]
    for name in contenders.COLUMNS:
        ours = {"", "user", *(getattr(role, name) for role in contenders.ROLES.values())}
        if not ours.issuperset(table.get(name, ())):  # the user added it to the file
            table[f"your_{name}"] = table[name]
        table[name] = [getattr(role, name) for role in roles]
    return table.assign(origin=origin)


def recorded(experiments: Collection[str] = ("",), card: str = "") -> list[Row]:
    """The shipped rows of some experiments on one card and its slice; by default MAIN_CARD's plain benchmarks."""
    card = card or MAIN_CARD
    return [dict(row) for row in shipped() if row["experiment"] in experiments and whole_card(row["device"]) == card]


@cache
def shipped() -> list[Row]:
    """These files are muhlab's own, so they need none of the care that `read` takes."""
    text = dict.fromkeys(set(COLUMNS) - NUMBERS.keys(), str)
    tables = [pd.read_csv(path, dtype=text, keep_default_na=False) for path in sorted(RECORDED.glob("*.csv"))]
    rows = pd.concat(tables).fillna("").reindex(columns=COLUMNS, fill_value="").to_dict("records")
    return [_with_plain_options(row, "a shipped row") for row in rows]


def seconds(table: pd.DataFrame, alike: Sequence[str]) -> pd.Series:
    """Each row's time. A doubtful one is refused only if it decides the latest of the rows that agree in `alike`."""
    groups = table.groupby(list(alike), dropna=False, sort=False).ngroup()
    contested = table["time"].groupby(groups).transform("nunique") > 1
    choices = []
    for day_first in (True, False):
        moments = {text: csv_files.time(str(text), day_first) for text in set(table["time"])}
        found = table["time"].map({text: time.timestamp() for text, time in moments.items() if time}).astype(float)
        in_order = groups.loc[found.sort_values(kind="stable").index]
        choices.append(in_order.drop_duplicates(keep="last").index)
    doubtful = (contested & found.isna()) | table.index.isin(choices[0].symmetric_difference(choices[1]))
    if doubtful.any():
        times = " and ".join(map(brief, table["time"][doubtful].unique()[:2]))
        raise ValueError(
            f"cannot tell which measurement is the latest from {times}; write those times as in 2026-12-25T20:14:46Z"
        )
    return found.fillna(math.inf)


def frame(rows: list[Row] | pd.DataFrame, origin: str = "recorded") -> pd.DataFrame:
    """The latest row for each card, problem and contender, with its throughput. `origin` goes into labels."""
    table = typed(rows, origin)
    # A card's clock may be too coarse for a short kernel. Such a row is kept on disk, but gives no throughput.
    if (untimed := (table[list(DURATIONS)] == 0).any(axis=1)).any():
        warn(f"{untimed.sum()} rows with a time of 0 are left out; measure larger inputs")
    table, contender = table[~untimed], [*CONTENDER, "origin"]
    table = in_order(table, seconds(table, contender)).drop_duplicates(contender, keep="last")
    return table.assign(gb_s=table["bytes"] / table["median_us"] / 1000)


def in_order(table: pd.DataFrame, times: pd.Series) -> pd.DataFrame:
    """Each card's rows by time. The whole card's default build leads every notebook."""
    return table.iloc[np.lexsort([times, table["device"].map(is_slice).astype(bool), table["build"] == "portable"])]


def typed(rows: list[Row] | pd.DataFrame, origin: str = "recorded") -> pd.DataFrame:
    """Every row as `read` gives it, whatever pandas.read_csv made of empty cells and of text like numbers."""
    is_listed = isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
    table = pd.DataFrame(rows, columns=COLUMNS) if is_listed else rows
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"the rows must be a DataFrame from lab.benchmark or lab.load, not a {type(table).__name__}")
    optional = {*OPTIONAL, "format", "commit", "samples_us", "trace"}
    if missing := [name for name in COLUMNS if name not in table and name not in optional]:
        raise ValueError(f"the rows lack {', '.join(missing[:3])}; choose among rows, but keep all their columns")
    table = table.reset_index(drop=True).reindex(columns=[*COLUMNS, "origin"]).assign(format=FORMAT)
    blanks = {name: "" for name in COLUMNS if name not in NUMBERS} | {"origin": origin}
    table = table.assign(**{name: table[name].astype("string").fillna(blank) for name, blank in blanks.items()})
    parsed = [_parsed(row, f"a row of {row['implementation']} on {row['device']}") for row in table.to_dict("records")]
    return as_frame(parsed, list(table["origin"]))
