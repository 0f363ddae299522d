"""Plots of measurements."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from muhlab.lab import labels

BLUE, SKY, GREEN, ORANGE, GREY = "#0059a8", "#6bb1e6", "#4d9221", "#e08214", "#666666"
PURPLE = "#762a83"
STYLES: dict[str, dict] = {
    "tuned": {"color": PURPLE, "marker": "D", "linewidth": 2.2, "zorder": 4},
    "muh": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "fitted": {"color": BLUE, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "multi_pass": {"color": SKY, "marker": "v"},
    "cub": {"color": GREEN, "marker": "s"},
    "cub_muh": {"color": GREEN, "marker": "o", "linestyle": ":", "markerfacecolor": "white"},
    "cub_exported": {"color": GREEN, "marker": "D", "linestyle": "-.", "markerfacecolor": "white"},
    "torch": {"color": ORANGE, "marker": "^"},
    "copy": {"color": GREY, "linestyle": "--"},
}


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)


def throughput(rows: pd.DataFrame) -> None:
    """Throughput against size: a figure for each card, a panel for each input. Bars span the middle half of samples."""
    if len(rows.drop_duplicates(["rows", "size"])) == 1:
        overview(rows)  # one size makes no curve
        return
    for card, on_card in labels.cards(rows).items():
        panels = [group for _, group in on_card.groupby(labels.SERIES, sort=False)]
        figure, grid = plt.subplots(1, len(panels), figsize=(9, 4.2), sharey=True, squeeze=False, layout="constrained")
        for axes, panel in zip(grid[0], panels, strict=True):
            _panel(axes, panel)
        grid[0, 0].set(ylabel="throughput, GB/s", ylim=(0, None))
        lines = {text: line for axes in grid[0] for line, text in zip(*axes.get_legend_handles_labels(), strict=True)}
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
        figure.suptitle(f"{panels[0]['algorithm'].iloc[0]} on {card}", parse_math=False)
    plt.show()


def _panel(axes: Axes, rows: pd.DataFrame) -> None:
    first = rows.iloc[0]
    batched = first["algorithm"] == "topk"
    along = "rows" if batched else "size"
    if first["algorithm"] == "radix_sort":  # its several passes leave it so far below that the copy would flatten it
        rows = rows[rows["implementation"] != "copy"]
    for name, line in rows.groupby("implementation", sort=False):
        line = line.sort_values(along)
        slow, fast = (line["bytes"] / line[column] / 1000 for column in ("high_us", "low_us"))
        spread = [line["gb_s"] - slow, fast - line["gb_s"]]
        style: dict = {"markersize": 4, "capsize": 2} | STYLES.get(str(name), {})
        axes.errorbar(line[along], line["gb_s"], spread, label=labels.implementation(line.iloc[0]), **style)
    axes.set_xscale("log", base=2)
    if batched:
        axes.set_xticks(ticks := sorted(set(rows["rows"])), map(str, ticks))
    axes.set_xlabel(f"rows of {first['size']} items, k={first['k']}" if batched else "items")
    axes.set_title(labels.series(first), fontsize=10, parse_math=False)
    tidy(axes)


def overview(rows: pd.DataFrame) -> None:
    """One group of bars for each problem: our default policy and the peers, as shares of the copy's speed."""
    for card, on_card in labels.cards(rows).items():
        groups = [group for _, group in on_card.groupby(labels.PROBLEM, sort=False)]
        figure, axes = plt.subplots(figsize=(max(6, 1.85 * len(groups)), 4.4), layout="constrained")
        bars: dict = {}
        for place, group in enumerate(groups):
            roof = group[group["implementation"] == "copy"]["gb_s"].max()
            shown = pd.concat([group[:1], group[group["implementation"].isin(["cub", "torch"])]])
            for rank, (_, row) in enumerate(shown.iterrows()):
                color = STYLES.get(row["implementation"], {}).get("color")
                bar = axes.bar(place + (rank - (len(shown) - 1) / 2) * 0.3, row["gb_s"] / roof, 0.27, color=color)
                axes.bar_label(bar, [f"{row['median_us']:.0f} µs"], fontsize=8)
                bars[labels.implementation(row)] = bar
        firsts = [group.iloc[0] for group in groups]
        names = [f"{row['algorithm']}\n{labels.series(row)}\n{labels.size(row)}" for row in firsts]
        axes.set_xticks(range(len(groups)), names, fontsize=8, parse_math=False)
        axes.set_xlim(-0.6, len(groups) - 0.4)
        axes.set_ylabel("speed, as a share of a plain copy's")
        axes.set_title(card, parse_math=False)
        figure.legend(bars.values(), bars, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
        tidy(axes)
    plt.show()
