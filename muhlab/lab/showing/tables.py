"""Tables of stored rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from muhlab.display import Table
from muhlab.lab.measuring import contenders, results
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels

MOST_LINES = 80
EXPLANATION = (
    "Times are medians, ± half the interquartile range. A ratio is the other's time over muhlab's, so above 1x muhlab "
    "is faster; ~ marks a difference within the noise."
)


class Shown(pd.DataFrame):
    """A DataFrame of numbers that displays as a captioned table. Whatever is made from it is a plain DataFrame."""

    _metadata = ["lines", "caption", "_shape", "for_report"]

    @classmethod
    def of(cls, numbers: Sequence[dict], lines: Sequence[dict], caption: str, columns: Sequence[str] = ()) -> "Shown":
        """`lines` have `card` and `algorithm`. One that is the same in all of them goes into the caption."""
        shown = cls(list(numbers)) if numbers else cls(columns=list(columns))
        alike = {name: lines[0][name] for name in ("algorithm", "card") if len({line[name] for line in lines}) == 1}
        shown.lines = [{name: cell for name, cell in line.items() if name not in alike} for line in lines]
        shown.caption = labels.joined(" on ".join(alike.values()) + "." * bool(alike), caption, by=" ")
        shown._shape, shown.for_report = shown.shape, {}
        return shown

    def as_table(self) -> Table:
        if self.shape != self._shape:  # the user has added to it
            return Table(self)
        lines = [dict(line) for line in self.lines[:MOST_LINES]]
        for line, earlier in zip(lines[1:], self.lines, strict=False):
            if "card" in line and line["card"] == earlier["card"]:
                line["card"] = ""
        more = f" These are the first {MOST_LINES} of {len(self)} lines; the DataFrame has them all."
        return Table(lines, self.caption + more * (len(self) > MOST_LINES))

    def __repr__(self) -> str:
        return repr(self.as_table())

    def _repr_html_(self) -> str:
        return self.as_table()._repr_html_()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        return {}, {"muhlab": self.for_report}


def with_spread(row: Any, decimals: int = 1) -> str:
    """The median time, and half the interquartile range."""
    return f"{row['median_us']:.{decimals}f} ± {(row['high_us'] - row['low_us']) / 2:.{decimals}f}"


def speedup(ours: results.Row, other: results.Row) -> str:
    """The other's median time over ours, marked ~ unless one of them is really faster."""
    level = not (faster(ours, other) or faster(other, ours))
    return f"{'~' * level}{other['median_us'] / ours['median_us']:.2f}x"


def opening(row: Any, *notes: str) -> dict[str, str]:
    """The cells that name a row's card and problem."""
    words = labels.joined(labels.series(row), *notes)
    return {"card": row["card"], "algorithm": row["algorithm"], "input": words, "size": labels.size(row)}


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Times and ratios, with one line for each card and problem.

    The result is a DataFrame. `muhlab_us` is the median time of the first of these that was timed: a tuned policy,
    "auto", and muh's. Each other contender has its time in `NAME_us`, and in `vs_NAME` that time over muhlab's, so
    that above 1 muhlab is faster.

    >>> lab.table(lab.benchmark("topk", rows=64, k=[20, 512]))
    """
    numbers, lines, notes, found = [], [], [], labels.benchmarks(rows)
    for benchmark in found:
        for figures, cells in _lines(benchmark):
            numbers.append({name: benchmark[0][name] for name in (*results.CARD, *labels.setting())} | figures)
            lines.append(cells)
            notes.append(_for_report(benchmark[0], cells))
    wall_clock = any(row["clock"] != "device" for one in found for row in one)
    caption = "Wall-clock times, ± half the interquartile range." if wall_clock else EXPLANATION
    shown = Shown.of(numbers, lines, caption if lines else "There are no measurements.", results.PROBLEM)
    cards = sorted({labels.source(one[0]["device"], one[0]["origin"]) for one in found})
    shown.for_report = {"cards": cards, "lines": notes[:MOST_LINES]}
    return shown


def _for_report(row: results.Row, cells: dict[str, str]) -> dict[str, Any]:
    """A line with its types and options set apart, so that a report can join lines that differ only in them."""
    details = {"dtype": labels.joined(row["key_type"], row["value_type"], by="/")}
    details |= {name: f"{name}={row[name]}" for name in ("k", *results.OPTIONAL) if row[name]}
    words = f"{cells['size']}, {cells['input']}".split(", ")
    problem = f"{row['algorithm']}: " + ", ".join(word for word in words if word not in details.values())
    times = {heading.removesuffix(", µs"): cell for heading, cell in cells.items() if heading.endswith(", µs")}
    return {"card": row["card"], "problem": problem, "details": details, "times": times}


def _lines(lineup: labels.Lineup) -> Iterator[tuple[dict, dict]]:
    if not (defaults := labels.default(lineup)):
        times = {f"{row['label']}, µs": with_spread(row) for row in lineup}
        figures = {f"{_column(row)}_us": row["median_us"] for row in lineup}
        yield figures, opening(lineup[0], lineup[0]["note"]) | times
    for ours in defaults:
        name = ours["implementation"] if ours["policy_source"] == "user" else "muhlab"
        figures = {f"{name}_us": ours["median_us"], "gb_s": ours["gb_s"]}
        cells = opening(ours, ours["note"], ours["variant"])
        cells |= {f"{name}, µs": with_spread(ours), "GB/s": f"{ours['gb_s']:.0f}"}
        for other in lineup[len(defaults) :]:
            figures[f"{_column(other)}_us"] = other["median_us"]
            if (fair := labels.against(lineup, ours, other)) is None or other["implementation"] == "waiting":
                continue
            figures[f"vs_{_column(other)}"] = other["median_us"] / fair["median_us"]
            if other["policy_source"] == "user":
                cells[f"{other['label']}, µs"] = with_spread(other)
            if heading := _heading(ours, other):
                cells[f"vs {heading}"] = speedup(fair, other)
        yield figures, cells


def _column(row: results.Row) -> str:
    return labels.joined(row["implementation"], row["variant"])


def _heading(ours: results.Row, other: results.Row) -> str:
    """Empty for a contender that only the DataFrame has."""
    name = other["implementation"]
    if other["policy_source"] == "user":
        return other["label"]
    if name == "cub" and other["policy"]:  # an experiment also runs CUB under our policies
        return "CUB, same policy" if other["policy"] == ours["policy"] else ""
    if name == "fitted" and (case := labels.case(other)) and not case.muh:  # then it is not muh's
        return ""
    heading = contenders.role(name).heading
    return heading and labels.joined(heading, other["variant"])
