"""Whether two things that a trial timed really differ. Each side is a frame with a row for each run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

import pandas as pd

from muhlab.lab import labels

LEAST_GAIN = 1.01  # tight samples can tell apart times that would not repeat in another process
KERNELS = {"muhlab": "ours", "cub": "CUB"}
RULE = (
    "Speeds in two runs on different inputs, ± the larger half interquartile range. "
    "~ marks a difference that is not real: under 1%, within the noise, or not repeated."
)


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
    """A difference is real if both runs show it: the middle halves of the samples apart, and the medians by 1%."""
    ours, other = (side.set_index("run").sort_index() for side in (ours, other))
    if not list(ours.index) == list(other.index) == [1, 2]:
        raise ValueError("a contrast needs both sides measured in the same two runs; run the trial again")

    def beats(fast: pd.DataFrame, slow: pd.DataFrame) -> bool:
        return bool(((fast["high_us"] < slow["low_us"]) & (slow["median_us"] >= LEAST_GAIN * fast["median_us"])).all())

    both = pd.concat([ours, other])
    spread = ((both["high_us"] - both["low_us"]) / both["median_us"]).max() / 2
    return Contrast(tuple(other["median_us"] / ours["median_us"]), spread, beats(ours, other), beats(other, ours))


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


def spelled_out(rows: pd.DataFrame) -> pd.DataFrame:
    """With a column for each field of the policy and of the trace, `card` for the label, and `kernel`."""
    rows = pd.concat([group.assign(card=card) for card, group in labels.cards(rows).items()]).sort_index()
    fields = [json.loads(row.policy) | json.loads(row.trace or "{}") for row in rows.itertuples()]
    return rows.join(pd.DataFrame(fields, index=rows.index)).assign(kernel=rows["implementation"].map(KERNELS))
