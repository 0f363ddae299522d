"""Plots of measurements, and the style that all plots share."""

import warnings
from collections.abc import Callable, Mapping
from itertools import chain, product
from statistics import geometric_mean
from textwrap import fill
from typing import Any, cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib._pylab_helpers import Gcf
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

import muhlab
from muhlab.checks import one_of
from muhlab.hardware import REPORTED
from muhlab.lab.measuring import results
from muhlab.lab.measuring.contenders import LIBRARIES
from muhlab.lab.showing import labels
from muhlab.notices import ipython

# Names of cards, profiles and files can be in any script. Matplotlib's own font has no Chinese, so it gets those of
# these that are installed. What no font has is drawn as a box, which needs no warning with a path in it on the page.
CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "PingFang SC")
_installed = {font.name for font in fontManager.ttflist if font.weight == 400}
plt.rcParams["font.family"] = [*plt.rcParams["font.family"], *(name for name in CHINESE_FONTS if name in _installed)]
warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support \w+ natively")

BLUE, SKY, GREEN, ORANGE, GREY = "#0059a8", "#6bb1e6", "#4d9221", "#e08214", "#666666"
PURPLE, BROWN = "#762a83", "#8c564b"
SPARE_COLORS = ("#d6202a", "#17a2a2", "#e377c2", BROWN, "#bcbd22", "#1b1b6b", "#ffb000", "#00441b")
MOST_RATIO_LINES = 12
MOST_PANELS = 12
UNSEEN = 0.015  # of a panel's height: two lines this close look like one
OVER_ANOTHER: dict = {"linestyle": (0, (2, 2)), "zorder": 6, "markersize": 9, "markerfacecolor": "none"}
STYLES: dict[str, dict] = {
    **{name: {"color": BROWN, "marker": "X"} for name in LIBRARIES},
    "tuned": {"color": PURPLE, "marker": "D", "linewidth": 2.2, "zorder": 4},
    "muhlab": {"color": "#3f007d", "marker": "o", "linewidth": 2.2, "zorder": 3},
    "auto": {"color": "#c51b7d", "marker": "P", "linewidth": 2.2, "zorder": 3},
    "muh": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "fitted": {"color": "#2b8cbe", "marker": "o", "linewidth": 2.2, "zorder": 3},
    "waiting": {"color": "#c2a5cf", "marker": "^"},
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


class Described(Figure):
    """Its text says what it shows, and serves a report as the picture's alternative text."""

    description = ""
    cards: list[str] = []

    def __repr__(self) -> str:
        return self.description

    __str__ = __repr__

    @classmethod
    def new(cls, **options: Any) -> "Described":
        """In a notebook it is pyplot's, which shows it when the cell ends. Elsewhere it has no window to close."""
        if hasattr(ipython(), "kernel"):
            return cast(Described, plt.figure(FigureClass=cls, layout="constrained", **options))
        return cls(layout="constrained", **options)

    @property
    def _ipython_display_(self) -> Callable[[], None] | None:
        """As a cell's value it waits for pyplot, or it would come before the cell's earlier pictures."""
        is_value = getattr(getattr(ipython(), "displayhook", None), "msg", None) is not None
        is_open = any(manager.canvas.figure is self for manager in Gcf.get_all_fig_managers())
        return (lambda: None) if is_value and is_open and plt.isinteractive() else None

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        plt.close(self)  # it is being shown, so pyplot must not show it again
        return {}, {"muhlab": {"cards": self.cards}}


def plot(rows: pd.DataFrame, kind: str = "auto", *, bound: bool = False) -> Figure:
    """A picture of any rows, as a matplotlib figure. Its titles name the card, and say whether the rows are recorded.

    With `kind="speed"` each input has a panel, with throughput against size. With `kind="ratios"` each problem is a
    point, at CUB's or PyTorch's time over muhlab's. By default it is the first, unless that takes over 12 panels.
    A notebook shows the picture when the cell ends.

    With `bound`, curves of throughput gain the most that a BI-V100 could reach, by its reported bandwidth and cost of
    a launch, with the launches that `plan` lists.

    >>> lab.plot(lab.benchmark("merge")).savefig("merge.png")
    """
    one_of("kind", kind, ("auto", "speed", "ratios"))
    found = labels.benchmarks(rows)
    panels = _panels(found) if kind != "ratios" else []
    if kind == "speed" and len(panels) > 4 * MOST_PANELS:
        raise ValueError(f"these rows need {len(panels)} panels, and the limit is {4 * MOST_PANELS}; choose fewer")
    figure = Described.new()
    figure.cards = sorted({labels.source(one[0]["device"], one[0]["origin"]) for one in found})
    if not found:
        figure.set_size_inches(6, 0.6)
        figure.description = figure.suptitle("There are no measurements to plot.").get_text()
    elif kind == "ratios" or (kind == "auto" and len(panels) > MOST_PANELS):
        _draw_ratios(figure, found)
    else:
        _draw_panels(figure, panels, bound)
    return figure


def _panels(found: list[labels.Lineup]) -> list[tuple[pd.DataFrame, str]]:
    """Rows that differ only in their contender and in one column, with the name of that column."""
    panels = []
    for _, points in pd.DataFrame(chain(*found)).groupby(["card", "algorithm"], sort=False) if found else ():
        along = "rows" if points["rows"].nunique() > 1 else "size"
        apart = labels.setting(but=[along] * (not _is_wall_clock(points)))
        panels += [(panel, along) for _, panel in points.groupby(apart, sort=False)]
    return panels


def _is_wall_clock(rows: pd.DataFrame) -> bool:
    return rows["clock"].iloc[0] != "device"


def _draw_panels(figure: Described, panels: list[tuple[pd.DataFrame, str]], bound: bool) -> None:
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down = -(-len(panels) // across)
    figure.set_size_inches(7 if across == 1 else 10, 1.1 + 3.1 * down)
    firsts, entries, bounds = pd.DataFrame([panel.iloc[0] for panel, _ in panels]), dict[str, Any](), dict[str, Any]()
    alike = [name for name in ("algorithm", "card") if firsts[name].nunique() == 1]
    for number, (panel, along) in enumerate(panels):
        axes, first = figure.add_subplot(down, across, number + 1), panel.iloc[0]
        curves = panel[along].nunique() > 1
        if (known := labels.case(first)) and curves and not known.near_the_roof:
            panel = panel[(panel["library"] != "copy") | (panel["library"].nunique() == 1)]
        for label, line in panel.sort_values(["rank", along]).groupby("label", sort=False):
            style = _style(line.iloc[0], str(label), entries)
            entries[str(label)] = style, _curve(axes, panel, line, along, style) if curves else _bar(axes, line, style)
        if bound and curves and known:
            bounds |= _bound(axes, panel.drop_duplicates(along).sort_values(along), along)
        _name_axes(axes, panel, along, curves)
        own = [first[name] for name in ("card", "algorithm") if name not in alike]
        lines = [*own, labels.joined(labels.series(first), first["note"])]
        axes.set_title("\n".join(fill(line, 130 // across) for line in lines), fontsize=9, parse_math=False)
    entries |= bounds
    artists, columns = [artist for _, artist in entries.values()], min(3, across + 1)
    legend = figure.legend(artists, entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    plt.setp(legend.get_texts(), parse_math=False)
    title = " on ".join(firsts[name].iloc[0] for name in alike)
    figure.suptitle(title, parse_math=False)
    subject = f"{', '.join(firsts['algorithm'].unique())} on {'; '.join(firsts['card'].unique())}"
    figure.description = f"The speed of {subject}, for: {'; '.join(entries)}."


def _style(row: pd.Series, label: str, earlier: Mapping[str, Any]) -> dict:
    """A label keeps its style in every panel, and no two labels look alike."""
    if label in earlier:
        return earlier[label][0]
    taken = {style["color"] for style, _ in earlier.values()}
    style = STYLES.get(row["implementation"], {"color": None, "marker": "*", "linewidth": 2.2, "zorder": 5})
    if style["color"] in {None, *taken}:
        return style | {"color": next((color for color in SPARE_COLORS if color not in taken), "black")}
    return style


def _curve(axes: Axes, panel: pd.DataFrame, line: pd.DataFrame, along: str, style: dict) -> Any:
    """Its bars span the middle half of the samples. It has a gap where it was not timed, and never hides another."""
    label, line = line["label"].iloc[0], line.set_index(along).reindex(sorted(set(panel[along])))
    slow, fast = (line["bytes"] / line[column] / 1000 for column in ("high_us", "low_us"))
    spread = [(line["gb_s"] - slow).clip(lower=0), (fast - line["gb_s"]).clip(lower=0)]
    gaps = [(line["gb_s"] - np.asarray(earlier[0].get_ydata(), float)).abs().max() for earlier in axes.containers]
    style, hides = style | {"markersize": 4}, any(gap < UNSEEN * panel["gb_s"].max() for gap in gaps)
    axes.errorbar(
        line.index, line["gb_s"], spread, label=label, capsize=2, **(style | OVER_ANOTHER if hides else style)
    )
    return Line2D([], [], **style)


def _bound(axes: Axes, points: pd.DataFrame, along: str) -> dict[str, Any]:
    """Its entry in the legend, if that card can run these problems."""
    card = muhlab.emulator(REPORTED)
    style: dict = {"color": "black", "linestyle": (0, (1, 1.5)), "linewidth": 1.5}
    speed, launch_us = card.profile.bandwidth_gb_s, card.profile.launch_us
    try:
        problems = map(results.problem_of, points.to_dict("records"))
        launches = np.array([len(one.rehearsal(card, one.policy("auto", card)).launches) for one in problems])
    except (TypeError, ValueError):
        return {}
    us = launches * launch_us + points["bytes"] / speed / 1000
    (line,) = axes.plot(points[along], points["bytes"] / us / 1000, **style)
    return {f"bound for a BI-V100, not measured:\n{speed} GB/s and {launch_us} µs a launch": (style, line)}


def _bar(axes: Axes, line: pd.DataFrame, style: dict) -> Any:
    label, us, place = line["label"].iloc[0], line["median_us"].iloc[0], len(axes.patches)
    bar = axes.bar(place, us if _is_wall_clock(line) else line["gb_s"].iloc[0], color=style["color"], label=label)
    axes.bar_label(bar, [f"{us:.0f} µs" if us >= 100 else f"{us:.1f} µs"], fontsize=8)
    return bar


def _name_axes(axes: Axes, panel: pd.DataFrame, along: str, curves: bool) -> None:
    first = panel.iloc[0]
    if not curves:
        middle, reach = (len(axes.patches) - 1) / 2, max(3, len(axes.patches)) / 2 + 0.1
        unit = labels.size(first) + " items" * (not first["k"])
        axes.set(xticks=[], xlim=(middle - reach, middle + reach), xlabel=unit)
    else:
        axes.set_xscale("log", base=2)
        if along == "rows":
            axes.set_xticks(ticks := sorted(set(panel["rows"])), map(str, ticks))
        each = f"items in each of {first['rows']} rows" if first["rows"] > 1 else "items"
        unit = f"rows of {first['size']} items" if along == "rows" else each
        axes.set_xlabel(f"{unit}, k={first['k']}" if first["k"] else unit)
    axes.set_ylabel("wall clock, µs" if _is_wall_clock(panel) else "throughput, GB/s")
    if curves and panel.groupby("label")["gb_s"].max().min() < 2 * UNSEEN * panel["gb_s"].max():
        axes.set_yscale("log")  # or the slowest line would lie on the axis
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        axes.set_ylim(0, 1.06 * axes.get_ylim()[1])
    tidy(axes)


def _ratios(found: list[labels.Lineup]) -> pd.DataFrame:
    points = []
    for benchmark in found:
        peers = [row for row in benchmark if row["implementation"] in LIBRARIES and not row["policy"]]
        for ours, other in product(labels.default(benchmark), peers):
            if (fair := labels.against(benchmark, ours, other)) is not None:
                ratio = other["median_us"] / fair["median_us"]
                points.append((ours["card"], labels.work(ours), LIBRARIES[other["library"]], ratio))
    return pd.DataFrame(points, columns=["card", "algorithm", "label", "value"])


def _line_count(points: pd.DataFrame) -> int:
    return len(points.drop_duplicates(["algorithm", "label"]))


def _parts(points: pd.DataFrame) -> list[pd.DataFrame]:
    """Where one card has too many lines to take in, those against PyTorch get their own panel."""
    is_apart = (points["label"] == LIBRARIES["torch"]) & (_line_count(points) > MOST_RATIO_LINES)
    return [part for _, part in points.groupby(is_apart)]


def _draw_ratios(figure: Described, found: list[labels.Lineup]) -> None:
    """A line for each algorithm and peer. Where there are no peers, it shows each contender's time."""
    points, unit, mark = _ratios(found), "the peer's time over muhlab's: right of 1x, muhlab is faster", "x"
    if points.empty:
        points, mark = pd.DataFrame(chain(*found)).rename(columns={"median_us": "value"}), " µs"
        unit = "wall clock" if _is_wall_clock(points) else "device time"
    panels = [(card, part) for card, on_card in points.groupby("card", sort=False) for part in _parts(on_card)]
    counts = [_line_count(part) for _, part in panels]
    figure.set_size_inches(9, 0.7 + 0.55 * len(panels) + 0.36 * sum(counts))
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=[count + 0.5 for count in counts])
    said = []
    for axes, (card, on_card) in zip(grid.flat, panels, strict=True):
        lines = list(on_card.groupby(["algorithm", "label"], sort=False)["value"])
        for y, ((_, label), values) in enumerate(lines):
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values)) * (len(values) > 8)
            axes.scatter(values, y + jitter, 12, ORANGE if "PyTorch" in label else GREEN, alpha=0.6, linewidth=0)
            axes.vlines(geometric_mean(values), y - 0.36, y + 0.36, "black")
        names = [labels.joined(*key, by=" vs " if mark == "x" else ", ") for key, _ in lines]
        means = [f"{geometric_mean(values):.2f}{mark}" for _, values in lines]
        axes.set_yticks(range(len(lines)), names, fontsize=9, parse_math=False)
        axes.set_ylim(len(lines) - 0.4, -0.6)
        axes.secondary_yaxis("right").set_yticks(range(len(lines)), means, fontsize=9)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(f"{{x:g}}{mark}")
        if mark == "x":
            axes.axvline(1, color=GREY, linewidth=0.8, linestyle=":")
        axes.set_title(str(card), fontsize=10, parse_math=False)
        tidy(axes)
        said.append(f"On {card}: {'; '.join(map(' '.join, zip(names, means, strict=True)))}.")
    grid[-1, 0].set_xlabel(f"{unit}\nA point is a problem. The black mark and the figure are the geometric mean.")
    figure.description = " ".join(["Geometric means over the problems.", *said])
