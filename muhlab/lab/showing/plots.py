"""Plots of measurements, and the style that all plots share."""

import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from muhlab.lab.cases import case_of
from muhlab.lab.showing import labels

# Names of cards, profiles and files can be in any script. Matplotlib's own font has no Chinese, so it gets those of
# these that are installed. What no font has is drawn as a box, which needs no warning with a path in it on the page.
CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "PingFang SC")
_installed = {font.name for font in fontManager.ttflist if font.weight == 400}
plt.rcParams["font.family"] = [*plt.rcParams["font.family"], *(name for name in CHINESE_FONTS if name in _installed)]
warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support \w+ natively")

BLUE, SKY, GREEN, ORANGE, GREY = "#0059a8", "#6bb1e6", "#4d9221", "#e08214", "#666666"
PURPLE = "#762a83"
STYLES: dict[str, dict] = {
    "tuned": {"color": PURPLE, "marker": "D", "linewidth": 2.2, "zorder": 4},
    "muhlab": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "muh": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "fitted": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "multi_pass": {"color": SKY, "marker": "v"},
    "cub": {"color": GREEN, "marker": "s"},
    "cub_muh": {"color": GREEN, "marker": "o", "linestyle": ":", "markerfacecolor": "white"},
    "cub_exported": {"color": GREEN, "marker": "D", "linestyle": "-.", "markerfacecolor": "white"},
    "cub_unordered": {"color": "#a6d96a", "marker": "s", "linestyle": ":"},
    "torch": {"color": ORANGE, "marker": "^"},
    "copy": {"color": GREY, "linestyle": "--"},
}


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)


def legend(figure: Figure, entries: Mapping[str, Any], columns: int = 3) -> None:
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def _grid(count: int, most_across: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Panels on one scale, in as many lines as they need."""
    across = min(count, most_across)
    down = -(-count // across)
    size = (width, 1 + height * down)
    figure, grid = plt.subplots(down, across, figsize=size, sharey=True, squeeze=False, layout="constrained")
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])


def _named(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """A benchmark's rows, each with a label and a style of its own, even where several share an implementation."""
    found = []
    for name, group in rows.groupby("implementation", sort=False):
        for number, (row, variant) in enumerate(labels.variants(group)):
            style = STYLES.get(str(name), {"color": GREY, "marker": "x"}) | {"alpha": 1 / (1 + number) ** 0.7}
            found.append({**row, "label": labels.joined(labels.implementation(row), variant), "style": style})
    return found


def throughput(rows: pd.DataFrame) -> None:
    """Throughput against size: a figure for each card, a panel for each input. Bars span the middle half of samples."""
    if len(rows.drop_duplicates(["rows", "size"])) == 1:
        overview(rows)  # one size makes no curve
        return
    for card, on_card in labels.cards(rows).items():
        points = pd.DataFrame([point for benchmark in labels.benchmarks(on_card) for point in _named(benchmark)])
        for algorithm, found in points.groupby("algorithm", sort=False) if len(points) else ():
            along = "rows" if found["rows"].nunique() > 1 else "size"
            panels = [panel for _, panel in found.groupby(labels.setting(but=[along]), sort=False, dropna=False)]
            figure, grid = _grid(len(panels), most_across=3, width=9, height=3.2)
            for axes, panel in zip(grid, panels, strict=True):
                _panel(axes, panel, along)
            for axes in grid[::3]:
                axes.set(ylabel="throughput, GB/s", ylim=(0, None))
            legend(figure, {str(curve.get_label()): curve for axes in grid for curve in axes.containers})
            figure.suptitle(f"{algorithm} on {card}", parse_math=False)
    plt.show()


def _panel(axes: Axes, rows: pd.DataFrame, along: str) -> None:
    first = rows.iloc[0]
    if not case_of(first["algorithm"]).near_the_roof:
        rows = rows[rows["implementation"] != "copy"]
    for label, line in rows.sort_values(["rank", along]).groupby("label", sort=False):
        slow, fast = (line["bytes"] / line[column] / 1000 for column in ("high_us", "low_us"))
        spread = [line["gb_s"] - slow, fast - line["gb_s"]]
        axes.errorbar(line[along], line["gb_s"], spread, label=label, markersize=4, capsize=2, **line["style"].iloc[0])
    axes.set_xscale("log", base=2)
    if along == "rows":
        axes.set_xticks(ticks := sorted(set(rows["rows"])), map(str, ticks))
        unit = f"rows of {first['size']} items"
    else:
        unit = f"items in each of {first['rows']} rows" if first["rows"] > 1 else "items"
    axes.set_xlabel(f"{unit}, k={first['k']}" if first["k"] else unit)
    axes.set_title(labels.joined(labels.series(first), first["note"], by="\n"), fontsize=10, parse_math=False)
    tidy(axes)


def overview(rows: pd.DataFrame) -> None:
    """One group of bars for each problem: our default policy and the peers, as shares of the copy's speed."""
    for card, on_card in labels.cards(rows).items():
        if not (benchmarks := labels.benchmarks(on_card)):
            continue
        copies = [benchmark.loc[benchmark["implementation"] == "copy", "gb_s"].max() for benchmark in benchmarks]
        as_shares = not pd.isna(copies).any()
        across = min(len(benchmarks), 10)
        figure, grid = _grid(-(-len(benchmarks) // across), most_across=1, width=max(6, 1.85 * across), height=3.4)
        bars: dict[str, Any] = {}
        for number, axes in enumerate(grid):
            line = slice(number * across, (number + 1) * across)
            for place, (benchmark, copy) in enumerate(zip(benchmarks[line], copies[line], strict=True)):
                bars |= _bars(axes, place, benchmark, copy if as_shares else 1)
            firsts = [benchmark.iloc[0] for benchmark in benchmarks[line]]
            names = [
                labels.joined(r["algorithm"], labels.series(r), labels.size(r), r["note"], by="\n") for r in firsts
            ]
            axes.set_xticks(range(len(names)), names, fontsize=8, parse_math=False)
            axes.set_xlim(-0.6, across - 0.4)
            axes.set_ylabel("speed, as a share of a plain copy's" if as_shares else "throughput, GB/s")
            tidy(axes)
        grid[0].set_title(card, parse_math=False)
        legend(figure, bars)
    plt.show()


def _bars(axes: Axes, place: int, benchmark: pd.DataFrame, unit: float) -> dict[str, Any]:
    peers = benchmark[benchmark["implementation"].isin(["cub", "cub_unordered", "torch"])]
    shown, bars = _named(labels.default(benchmark)) + _named(peers), {}
    step = 0.9 / max(3, len(shown))
    for number, row in enumerate(shown):
        x, style = place + (number - (len(shown) - 1) / 2) * step, row["style"]
        bars[row["label"]] = axes.bar(x, row["gb_s"] / unit, 0.9 * step, color=style["color"], alpha=style["alpha"])
        axes.bar_label(bars[row["label"]], [f"{row['median_us']:.0f} µs"], fontsize=8)
    return bars
