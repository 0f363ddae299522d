"""Pictures of the targets and of top-k's grid."""

from collections.abc import Sequence
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from muhlab.lab.plots import BLUE, GREY, ORANGE, tidy
from muhlab.lab.suite.targets import Standing, Target


def _label(target: Target) -> str:
    return f"{target.name}, vs {target.against}"


def ratios(found: Sequence[Standing], card: str) -> None:
    figure, axes = plt.subplots(figsize=(9.5, 6.4), layout="constrained")
    for y, standing in enumerate(found):
        values, least = np.array(list(standing.ratios.values())), standing.target.least
        ys = y + np.random.default_rng(0).uniform(-0.28, 0.28, len(values)) * (len(values) > 20)
        for name, color, chosen in (("met", BLUE, values >= least), ("short", ORANGE, values < least)):
            axes.scatter(values[chosen], ys[chosen], 6 if len(values) > 20 else 24, color, label=name * (y == 0))
        axes.vlines(least, y - 0.42, y + 0.42, "black", label="the target for each problem" * (y == 0))
    axes.axvline(1, color=GREY, linewidth=0.7, linestyle=":")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(found)), [_label(standing.target) for standing in found], fontsize=9)
    axes.set(xlabel="the rival's time over ours; a point for each problem", ylim=(len(found) - 0.5, -0.5))
    axes.set_title(card, parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, markerscale=2)
    tidy(axes)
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
