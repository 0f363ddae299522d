"""How the speed targets stand, as a picture and as a table."""

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from muhlab.algorithm import ALGORITHMS
from muhlab.display import Table
from muhlab.lab.cases.problem import Target
from muhlab.lab.measuring import results, suite
from muhlab.lab.measuring.targets import Standing, against_tunings, auto_standings, involving, standings
from muhlab.lab.showing import labels
from muhlab.lab.showing.plots import BLUE, GREY, ORANGE, tidy
from muhlab.lab.showing.tables import Shown

CAPTION = (
    "A ratio is the rival's time over muhlab's, so above 1x muhlab is faster. Means are geometric. "
    "The roof is the speed of a plain copy of as many bytes."
)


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


def _numbers(standing: Standing) -> dict[str, Any]:
    target, ratios = standing.target, standing.ratios.values()
    return {
        "work": target.name,
        "against": target.against,
        "target": target.least,
        "worst": min(ratios, default=math.nan),
        "mean": geometric_mean(ratios) if ratios else math.nan,
        "roof": geometric_mean(standing.shares) if standing.shares else math.nan,
        "outcome": standing.outcome,
    }


def _line(standing: Standing) -> dict[str, str]:
    target, numbers = standing.target, _numbers(standing)
    floor, mean = f"{target.least:.3g}x" * bool(target.least), f"mean {target.mean:.3g}x" * bool(target.mean)
    return {
        "work": target.name,
        "against": target.against,
        "target": labels.joined(floor, mean),
        "worst case": f"{numbers['worst']:.2f}x" if standing.ratios else "",
        "mean": f"{numbers['mean']:.2f}x" if standing.ratios else "",
        "of the roof": f"{numbers['roof']:.0%}" if standing.shares else "",
        "outcome": standing.outcome,
    }


def table(found: Sequence[Standing], card: str) -> Table:
    return Table(map(_line, found), f"{card}. {CAPTION}")


def _algorithms(rows: pd.DataFrame) -> list[str]:
    return [name for name in ALGORITHMS if name in set(rows["algorithm"])]


def targets(rows: pd.DataFrame) -> pd.DataFrame:
    """How one card's rows stand against muhlab's speed targets, as a DataFrame with a line for each target.

    `worst` and `mean` are ratios, the rival's time over muhlab's, and `roof` is muhlab's share of a plain copy's
    speed. `outcome` is "met" only if every problem that the target names reaches it, in every recording among the rows.
    The targets of an algorithm that has no rows are left out. Rows of the experiment "auto" have targets of their own.

    >>> lab.targets(lab.experiment("peers")).query("outcome != 'met'")
    """
    rows = results.frame(rows)
    rows = rows[rows["experiment"].isin(["", suite.EXPERIMENT, suite.AUTO])]  # the others vary the policy
    if len(cards := list(dict.fromkeys(labels.sources(rows)))) != 1:
        raise ValueError(f"the targets need the benchmarks of one card, and these rows have {len(cards)}; choose one")
    auto, rest = (rows[(rows["experiment"] == suite.AUTO) == wanted] for wanted in (True, False))
    found = list(standings(rest.to_dict("records"), involving(set(rest["algorithm"]))))
    # Only the suite times every policy that these need, and an older file of it has none of them.
    peers = rest[rest["experiment"] == suite.EXPERIMENT]
    beside = _algorithms(peers[peers["implementation"] == suite.AUTO])
    found += standings(peers.to_dict("records"), against_tunings(beside))
    found += auto_standings(auto.to_dict("records"), _algorithms(auto))
    lines = [{"card": cards[0], "algorithm": "Speed targets"} | _line(standing) for standing in found]
    return Shown.of(list(map(_numbers, found)), lines, CAPTION)
