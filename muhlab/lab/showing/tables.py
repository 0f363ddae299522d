"""Tables for notebooks. Their text does not depend on the version of pandas, so strict nbval holds everywhere."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels

PEERS = {"copy": "vs copy", "cub": "vs CUB", "cub_unordered": "vs unordered CUB", "torch": "vs PyTorch"}
UNTUNED = ["muh", "fitted"]


class Table:
    def __init__(self, rows: Iterable[Mapping[str, Any]], caption: str = "", columns: Sequence[str] = ()) -> None:
        rows = list(rows)
        columns = columns or list(dict.fromkeys(name for row in rows for name in row))
        self.caption, self.columns = caption, [name.replace("_", " ") for name in columns]
        self.cells = [[str(row.get(name, "")) for name in columns] for row in rows]

    def __repr__(self) -> str:
        lines = [self.columns, *self.cells]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self.caption, *("  ".join(map(str.rjust, line, widths)) for line in lines)]).strip("\n")

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(line(cells, "td") for cells in self.cells)
        head = f"<caption>{html.escape(self.caption)}</caption><thead>{line(self.columns, 'th')}</thead>"
        return f"<table>{head}<tbody>{body}</tbody></table>"


def with_spread(row: pd.Series, decimals: int) -> str:
    """The median time, and half the interquartile range."""
    return f"{row['median_us']:.{decimals}f} ± {(row['high_us'] - row['low_us']) / 2:.{decimals}f}"


def speedup(ours: pd.Series, other: pd.Series) -> str:
    """The other's median time over ours, marked ~ unless one of them is really faster."""
    level = not (faster(ours, other) or faster(other, ours))
    return f"{'~' * level}{other['median_us'] / ours['median_us']:.2f}x"


def _ratios(ours: pd.Series, benchmark: pd.DataFrame) -> dict[str, str]:
    names = benchmark["implementation"]
    rivals = {heading: benchmark[(names == name) & (benchmark["policy"] == "")] for name, heading in PEERS.items()}
    if ours["policy"]:  # an experiment also runs CUB under each of our policies
        rivals["vs CUB, same policy"] = benchmark[(names == "cub") & (benchmark["policy"] == ours["policy"])]
    if ours["implementation"] == "tuned":
        rivals["vs untuned"] = benchmark[names.isin(UNTUNED)]
    return {
        labels.joined(heading, variant): speedup(ours, other)
        for heading, rows in rivals.items()
        for other, variant in labels.variants(rows)
    }


def comparison(rows: pd.DataFrame) -> Table:
    """Our default policy beside each peer: a line for each problem, or several if the rows hold several defaults."""
    lines = []
    cards = labels.cards(rows)
    several_algorithms = rows["algorithm"].nunique() > 1
    for card, on_card in cards.items():
        for benchmark in labels.benchmarks(on_card):
            for ours, variant in labels.variants(labels.default(benchmark)):
                line = {"device": card} if len(cards) > 1 else {}
                series = labels.joined(
                    ours["algorithm"] * several_algorithms, labels.series(ours), ours["note"], variant
                )
                line |= {"input": series, "size": labels.size(ours), "muhlab, µs": with_spread(ours, decimals=1)}
                lines.append(line | {"GB/s": f"{ours['gb_s']:.0f}"} | _ratios(ours, benchmark))
    note = "Above 1x, muhlab is faster; ~ marks a difference within the noise; ± is half the interquartile range."
    return Table(lines, f"{'; '.join(cards)}. {note}" if lines else "No measurements of muhlab's kernels.")
