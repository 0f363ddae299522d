"""Whether two times really differ. In a contrast, each side is a frame with a row for each run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import geometric_mean
from typing import TypeAlias

import numpy as np
import pandas as pd

LEAST_GAIN = 1.01  # tight samples can tell apart times that would not repeat in another process
RULE = (
    "Speeds in two runs on different inputs, ± the larger half interquartile range. "
    "~ marks a difference that is not real: under 1%, within the noise, or not repeated."
)

Times: TypeAlias = Mapping[str, float] | pd.Series | pd.DataFrame  # with low_us, median_us and high_us


def faster(ours: Times, other: Times, by: float = LEAST_GAIN) -> bool:
    """The middle halves of the samples lie apart, and the medians by this factor: in every row, if there are many."""
    return bool(np.all((ours["high_us"] < other["low_us"]) & (other["median_us"] >= by * ours["median_us"])))


@dataclass(frozen=True)
class Contrast:
    gains: tuple[float, ...]  # in each run, the other's median time over ours
    spread: float  # the widest half interquartile range, as a share of its median
    wins: bool
    loses: bool

    @property
    def gain(self) -> float:
        return geometric_mean(self.gains)

    @property
    def real(self) -> bool:
        return self.wins or self.loses

    def __str__(self) -> str:
        runs = " and ".join(f"{gain:.{2 if gain < 10 else 0}f}x" for gain in self.gains)
        return f"{'~' * (not self.real)}{runs} ±{self.spread:.1%}"


def contrast(ours: pd.DataFrame, other: pd.DataFrame) -> Contrast:
    """A difference is real if one side is `faster` in both runs."""
    ours, other = (side.set_index("run").sort_index() for side in (ours, other))
    if not list(ours.index) == list(other.index) == [1, 2]:
        raise ValueError("a contrast needs both sides measured in the same two runs; run the trial again")
    both = pd.concat([ours, other])
    spread = ((both["high_us"] - both["low_us"]) / both["median_us"]).max() / 2
    return Contrast(tuple(other["median_us"] / ours["median_us"]), spread, faster(ours, other), faster(other, ours))


def fastest(rows: pd.DataFrame) -> pd.DataFrame:
    """The policy that won the first run. The best of many is also lucky, so the second run must confirm it."""
    first = rows[rows["run"] == 1]
    return rows[rows["policy"] == first["policy"].iloc[first["median_us"].argmin()]]


def tally(contrasts: Iterable[Contrast]) -> str:
    """Such as "is faster in 2 (at best 1.04x and 1.05x ±0.9%), slower in 0 and level in 4 of 6 cases"."""
    found = sorted(contrasts, key=lambda one: one.gain)
    wins, losses = [one for one in found if one.wins], [one for one in found if one.loses]
    faster = f"{len(wins)} (at best {wins[-1]})" if wins else 0
    slower = f"{len(losses)} (at worst {losses[0]})" if losses else 0
    level = len(found) - len(wins) - len(losses)
    return f"is faster in {faster}, slower in {slower} and level in {level} of {len(found)} cases"
