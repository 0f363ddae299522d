"""How the speed targets stand, as a picture and as a table."""

from collections.abc import Sequence
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np

from muhlab.display import Table
from muhlab.lab.cases.problem import Target
from muhlab.lab.measuring.targets import Standing
from muhlab.lab.showing.plots import BLUE, GREY, ORANGE, tidy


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


def table(found: Sequence[Standing], card: str) -> Table:
    def line(standing: Standing) -> dict[str, str]:
        target, ratios = standing.target, standing.ratios.values()
        return {
            "work": target.name,
            "against": target.against,
            "target": f"{target.least:g}x" + f", mean {target.mean:g}x" * bool(target.mean),
            "least": f"{min(ratios):.2f}x" if ratios else "",
            "mean": f"{geometric_mean(ratios):.2f}x" if ratios else "",
            "of the roof": f"{geometric_mean(standing.shares):.0%}" if standing.shares else "",
            "outcome": standing.outcome,
        }

    return Table(map(line, found), f"{card}. Above 1x, muhlab is faster; means are geometric.")
