"""The tuning tables under data/tables."""

import csv
from dataclasses import fields
from functools import cache
from typing import Any

from muhlab.checks import one_of
from muhlab.display import AsTable, Table
from muhlab.files import DATA
from muhlab.policy import P

Row = dict[str, Any]


class Rows(AsTable, list):
    name = ""

    def _table(self) -> Table:
        return Table(self, f"The tuning table of {self.name}, in the order in which its rows are tried")


@cache
def _read(algorithm: str) -> list[Row]:
    with (DATA / "tables" / f"{algorithm}.csv").open(encoding="utf-8", newline="") as file:
        return [{k: int(v) if v.isdigit() else v for k, v in row.items()} for row in csv.DictReader(file)]


def table(algorithm: str) -> list[Row]:
    """Every row of an algorithm's tables in the header's order, reachable or not."""
    names = sorted(file.stem for file in (DATA / "tables").glob("*.csv"))
    rows = Rows(dict(row) for row in _read(one_of("table", algorithm, names)))
    rows.name = algorithm
    return rows


def from_row(kind: type[P], row: Row, **others: Any) -> P:
    values = row | others
    return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values})
