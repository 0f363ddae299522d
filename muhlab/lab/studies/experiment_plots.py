"""Pictures of the trials. Each takes rows that `labels.spelled_out` has widened."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muhlab.lab.measuring.targets import Standing
from muhlab.lab.showing import labels
from muhlab.lab.showing.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, tidy
from muhlab.policy import LookbackDelayAlgorithm

COLORS = (BLUE, ORANGE, GREEN, PURPLE)
MARKERS = "os^D"


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)


def _two_lines(card: str) -> str:
    return card.replace(" of ", " of\n", 1) if " of " in card else card.replace(" (", "\n(", 1)


def timeline(rows: pd.DataFrame) -> None:
    """A figure for each card: what every tile did in the first run."""
    for _, row in rows[rows["run"] == 1].iterrows():
        started, published, resolved = (np.array(row[name]) / 1000 for name in ("started", "published", "resolved"))
        tiles = np.arange(len(started))
        shape: dict = {"figsize": (9, 3.9), "sharey": True, "width_ratios": (4, 1.2, 1.2), "layout": "constrained"}
        figure, (times, reach, polls) = plt.subplots(1, 3, **shape)
        times.hlines(tiles, started, published, SKY, linewidth=0.6, label="loads and reduces, then publishes")
        times.hlines(tiles, published, resolved, ORANGE, linewidth=0.6, label="looks back")
        times.set(xlabel="µs from the first start", ylabel="tile", ylim=(len(tiles), 0), xlim=(0, None))
        for axes, name, label in ((reach, "tiles_read", "tiles looked back"), (polls, "polls", "polls")):
            axes.scatter(row[name], tiles, 3, ORANGE)
            axes.set(xlabel=label, xlim=(0, None))
        for axes in figure.axes:
            tidy(axes)
        legend = figure.legend(*times.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        plt.setp(legend.get_lines(), linewidth=6)
        figure.suptitle(f"{row['algorithm']}, instrumented, on {row['card']}", parse_math=False)
    plt.show()


def grids(tiles: Mapping[str, Sequence[int]], usual: Mapping[str, int], levels: Mapping[str, int]) -> None:
    """The grid against the input, a panel for each algorithm and a line for each of its policies' tiles."""
    sizes = np.geomspace(2**10, 2**28, 400)
    figure, grid = plt.subplots(1, len(tiles), figsize=(9, 4.6), sharey=True, layout="constrained")
    for axes, (algorithm, found) in zip(grid, tiles.items(), strict=True):
        lines = [axes.loglog(sizes, np.ceil(sizes / tile), color=BLUE, linewidth=0.8, alpha=0.6)[0] for tile in found]
        lines[0].set_label("a policy")
        for (name, level), color in zip(levels.items(), (ORANGE, GREY), strict=True):
            axes.axhline(level, color=color, linestyle="--", label=f"{level}: {name}")
        threshold = max(levels.values())
        axes.plot([(threshold - 1) * tile + 1 for tile in found], [threshold] * len(found), "o", color=ORANGE, ms=4)
        for name, size in usual.items():
            axes.axvline(size, color=GREEN, linewidth=0.8)
            place: dict = {"transform": axes.get_xaxis_transform(), "rotation": 90, "ha": "right", "fontsize": 8}
            late = size > threshold * max(found)
            axes.text(size, 0.02 if late else 0.98, name, color=GREEN, va="bottom" if late else "top", **place)
        axes.set(title=f"{algorithm}, {len(found)} policies", xlabel="items")
        tidy(axes)
    grid[0].set_ylabel("gridDim.x")
    _legend(figure, grid[0])
    figure.suptitle("The grid of muh's policies, on any card")
    plt.show()


def step(rows: pd.DataFrame) -> None:
    """Time against the number of tiles, a point for each run and a panel for each card and kernel."""
    panels = list(rows.groupby(["card", "kernel"], sort=False))
    shape: dict = {"figsize": (9, 4), "sharey": True, "squeeze": False, "layout": "constrained"}
    figure, (grid,) = plt.subplots(1, len(panels), **shape)
    counts = sorted(set(rows["tiles"]))
    for axes, ((card, kernel), panel) in zip(grid, panels, strict=True):
        for (kind, line), color, marker in zip(panel.groupby("delay_kind", sort=False), COLORS, MARKERS, strict=False):
            axes.plot(line["tiles"].map(counts.index), line["median_us"], marker, color=color, ms=4, label=kind)
            axes.plot(line.groupby("tiles")["median_us"].mean().to_numpy(), color=color, linewidth=1)
        axes.set(yscale="log", xlabel="tiles")
        axes.set_xticks(range(len(counts)), map(str, counts))
        axes.set_title(f"{kernel}\n{_two_lines(str(card))}", fontsize=7.5, parse_math=False)
        tidy(axes)
    grid[0].set_ylabel("median time of each run, µs")
    _legend(figure, grid[0])
    figure.suptitle(f"{rows['algorithm'].iloc[0]} with a delay of {rows['delay_ns'].max() / 1000:g} µs")
    plt.show()


def waits(rows: pd.DataFrame, standard: pd.DataFrame) -> None:
    """Every wait's time against that of muh's own, whose rows are `standard`. A panel for each card and kernel."""
    others = rows.drop(standard.index)
    delayed = others[others["delay_kind"] != "no_delay"].sort_values(["size", "l2_write_latency", "delay_ns"])
    points = delayed[["size", "l2_write_latency", "delay_ns"]].drop_duplicates().to_numpy(int).tolist()
    sizes = list(map(labels.items, delayed["size"].unique()))
    panels, kinds = list(rows.groupby(["card", "kernel"], sort=False)), list(LookbackDelayAlgorithm)
    shape: dict = {"figsize": (10, 1 + 1.9 * len(panels)), "sharex": True, "squeeze": False, "layout": "constrained"}
    figure, grid = plt.subplots(len(panels), **shape)
    for axes, ((card, kernel), panel) in zip(grid[:, 0], panels, strict=True):
        base = panel[panel.index.isin(standard.index)].groupby("size")["median_us"].mean()
        times = panel.groupby(["delay_kind", "size", "l2_write_latency", "delay_ns"])["median_us"].mean()
        ratios = [[times[k, n, wait, ns * (k != "no_delay")] / base[n] for n, wait, ns in points] for k in kinds]
        percent = np.rint(100 * np.array(ratios) - 100).astype(int)
        axes.imshow(percent, cmap="RdBu_r", vmin=-20, vmax=20, aspect="auto", alpha=0.65)
        for (y, x), value in np.ndenumerate(percent):
            axes.text(x, y, f"{value:+}" if value else "0", ha="center", va="center", fontsize=7)
        for number in range(1, len(sizes)):
            axes.axvline(number * len(points) / len(sizes) - 0.5, color="black", linewidth=1)
        axes.set_yticks(range(len(kinds)), [kind.removeprefix("exponential_") for kind in kinds], fontsize=8)
        axes.set_title(f"{kernel}, on {card}", fontsize=9, parse_math=False)
    axes.set_xticks(range(len(points)), [f"{ns}\n{wait}" for _, wait, ns in points], fontsize=7.5)
    axes.set_xlabel(f"delay over L2 write latency, in ns. From left to right: {', '.join(sizes)} items")
    figure.suptitle(f"{rows['algorithm'].iloc[0]}: time against muh's own wait, in percent (mean of two runs)")
    plt.show()


def widths(rows: pd.DataFrame) -> None:
    """Passes, survivors and each card's time against the digit's width: a row of panels for each type."""
    cards, types = list(dict.fromkeys(rows["card"])), list(dict.fromkeys(rows["key_type"]))
    counted = [("passes", "passes a row", cards[0]), ("survivors", "survivors of all passes", cards[0])]
    columns = [*counted, *(("median_us", "median time, µs", card) for card in cards)]
    shape: dict = {"figsize": (10.5, 5.8), "sharex": True, "sharey": "col", "squeeze": False, "layout": "constrained"}
    figure, grid = plt.subplots(len(types), len(columns), **shape)
    for (y, x), axes in np.ndenumerate(grid):
        column, name, card = columns[x]
        panel = rows[(rows["key_type"] == types[y]) & (rows["card"] == card)].groupby("workload", sort=False)
        for (workload, line), color, marker in zip(panel, COLORS, MARKERS, strict=False):
            runs = line.groupby("bits_per_pass")[column]
            axes.plot(runs.mean(), marker=marker, color=color, ms=3, linewidth=1, label=str(workload).replace("_", " "))
            axes.fill_between(runs.min().index, runs.min(), runs.max(), color=color, alpha=0.25, linewidth=0)
        axes.axvline(8, color=GREY, linewidth=0.7, linestyle=":")
        axes.set_ylabel(f"{types[y]}: {name}", fontsize=9)
        axes.set_xticks(sorted(set(rows["bits_per_pass"].astype(int))))
        axes.tick_params(labelsize=8)
        tidy(axes)
    for top, bottom, (column, _, card) in zip(grid[0], grid[-1], columns, strict=True):
        top.set_title(_two_lines(card), fontsize=8, parse_math=False)
        values = rows.loc[rows["card"] == card, column]
        top.set(yscale="log") if values.max() > 10 * values.min() else top.set_ylim(0, 1.05 * values.max())
        bottom.set_xlabel("bits a pass")
    _legend(figure, grid[0, 0])
    figure.suptitle(f"topk, {labels.size(rows.iloc[0])}. Bands span the two runs")
    plt.show()


def sort_widths(rows: pd.DataFrame) -> None:
    """A sort's time against the digit's width, a panel for each card."""
    panels = list(rows.groupby("card", sort=False))
    figure, (grid,) = plt.subplots(1, len(panels), figsize=(9, 3.8), squeeze=False, layout="constrained")
    for axes, (card, panel) in zip(grid, panels, strict=True):
        for (_, line), color, marker in zip(panel.groupby(labels.SERIES, sort=False), COLORS, MARKERS, strict=False):
            times = line.groupby("bits_per_pass")["median_us"].mean()
            axes.plot(times, marker=marker, color=color, ms=4, label=labels.series(line.iloc[0]))
        axes.axvline(8, color=GREY, linewidth=0.7, linestyle=":")
        axes.set(xlabel="bits a pass", ylabel="median time, µs (mean of two runs)", ylim=(0, None))
        axes.set_title(_two_lines(str(card)), fontsize=9, parse_math=False)
        tidy(axes)
    _legend(figure, grid[0])
    figure.suptitle(f"radix_sort, {labels.size(rows.iloc[0])} items")
    plt.show()


def grid(standing: Standing, card: str) -> None:
    """Rows against k, a panel for each type and length. A cell is the mean over the kinds of input."""
    if not standing.ratios:
        return print(f"CUB's top-k was not measured on {card}.")
    table = pd.DataFrame(vars(problem) | {"ratio": ratio} for problem, ratio in standing.ratios.items())
    shape = table["key_type"].nunique(), table["size"].nunique()
    figure, panels = plt.subplots(*shape, figsize=(9, 5.6), squeeze=False, layout="constrained")
    for axes, ((key_type, length), panel) in zip(panels.flat, table.groupby(["key_type", "size"]), strict=False):
        cells = panel.pivot_table("ratio", "rows", "k", geometric_mean)
        axes.imshow(np.log2(cells), cmap="RdBu", vmin=-2.5, vmax=2.5, aspect="auto", alpha=0.7)
        for (y, x), ratio in np.ndenumerate(cells):
            axes.text(x, y, f"{ratio:.2f}", ha="center", va="center", fontsize=8)
        axes.set_xticks(range(len(cells.columns)), map(str, cells.columns))
        axes.set_yticks(range(len(cells.index)), map(str, cells.index))
        axes.set(xlabel="k", ylabel="rows")
        axes.set_title(f"{key_type}, rows of {length}", fontsize=9)
    figure.suptitle(f"Top-k: CUB's time over ours, on {card}", parse_math=False)
    plt.show()
