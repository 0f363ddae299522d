"""The best few against the incumbent, in turns, on inputs that the search did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muhlab.lab.measuring.significance import Times, faster
from muhlab.lab.tuning.job import Entrant, Samples
from muhlab.lab.tuning.pool import Pool
from muhlab.policy import Policy

FINALISTS, SAMPLES, FRESH = 5, 21, 1
MOST_LOSS = 1.02  # on any one problem


class Final(NamedTuple):
    best: Policy
    won: bool
    beats_auto: bool
    challenger: Samples
    incumbent: Samples
    baseline: Samples


def overall(samples: Samples) -> np.ndarray:
    """Each turn's geometric mean over the problems."""
    return np.exp(np.log(samples).mean(axis=0))


def _quartiles(times: Sequence[float] | np.ndarray) -> Times:
    return dict(zip(("low_us", "median_us", "high_us"), np.percentile(times, [25, 50, 75]), strict=True))


def beats(challenger: Samples, incumbent: Samples) -> bool:
    pairs = zip(map(_quartiles, challenger), map(_quartiles, incumbent), strict=True)
    loses = any(faster(theirs, ours, MOST_LOSS) for ours, theirs in pairs)
    return not loses and faster(_quartiles(overall(challenger)), _quartiles(overall(incumbent)))


def decide(finalists: Sequence[Policy], incumbent: Entrant, baseline: Entrant, auto: Entrant, pool: Pool) -> Final:
    """One round picks the challenger. It must win a second too, since the best of several is lucky as well as good."""
    entries = [[policy] * len(incumbent) for policy in finalists]
    held, *tried = pool.samples([incumbent, *entries], FRESH, SAMPLES)
    best = min(range(len(tried)), key=lambda i: (not beats(tried[i], held), np.median(overall(tried[i]))))
    others = [auto] if auto and list(auto) != list(incumbent) else []
    again = pool.samples([entries[best], incumbent, baseline, *others], FRESH, SAMPLES)
    wins = entries[best] != list(incumbent) and beats(tried[best], held) and beats(again[0], again[1])
    ahead = not others or (entries[best] != list(auto) and beats(again[0], again[3]))
    return Final(finalists[best], wins, ahead, *again[:3])
