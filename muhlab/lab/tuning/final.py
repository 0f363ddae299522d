"""The best few against the incumbent, in turns, on inputs that the search did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muhlab.lab.contrast import LEAST_GAIN
from muhlab.lab.tuning.crew import Crew
from muhlab.lab.tuning.job import Entry, Samples
from muhlab.policy import Policy

FINALISTS, SAMPLES, FRESH = 5, 21, 1
MOST_LOSS = 1.02  # on any one problem


class Final(NamedTuple):
    best: Policy
    won: bool
    challenger: Samples
    incumbent: Samples
    baseline: Samples


def overall(samples: Samples) -> np.ndarray:
    """Each turn's geometric mean over the problems."""
    return np.exp(np.log(samples).mean(axis=0))


def faster(times: Sequence[float] | np.ndarray, others: Sequence[float] | np.ndarray, by: float) -> bool:
    """The middle halves of the samples lie apart, and the medians differ by at least this factor."""
    return bool(np.percentile(times, 75) < np.percentile(others, 25) and np.median(others) >= by * np.median(times))


def beats(challenger: Samples, incumbent: Samples) -> bool:
    loses = any(faster(theirs, ours, MOST_LOSS) for ours, theirs in zip(challenger, incumbent, strict=True))
    return not loses and faster(overall(challenger), overall(incumbent), LEAST_GAIN)


def decide(finalists: Sequence[Policy], incumbent: Entry, baseline: Entry, crew: Crew) -> Final:
    """One round picks the challenger. It must win a second too, since the best of several is lucky as well as good."""
    entries = [[policy] * len(incumbent) for policy in finalists]
    held, *tried = crew.samples([incumbent, *entries], FRESH, SAMPLES)
    best = min(range(len(tried)), key=lambda i: (not beats(tried[i], held), np.median(overall(tried[i]))))
    again = crew.samples([entries[best], incumbent, baseline], FRESH, SAMPLES)
    wins = entries[best] != list(incumbent) and beats(tried[best], held) and beats(again[0], again[1])
    return Final(finalists[best], wins, *again)
