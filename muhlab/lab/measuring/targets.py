"""The cases' speed targets, and how stored rows stand against them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from muhlab.algorithm import ALGORITHMS
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import HOST_US, Problem, Target
from muhlab.lab.measuring import results

DRAWN_PROBLEMS, LARGE_FROM = 24, 2**22
DRAWN_SEED = 1  # the rules were adjusted on seed 0, so that one would flatter them
FLOORS = {False: 0.95, True: 0.8}  # for every drawn problem, by whether the build is portable


def _gathered() -> list[Target]:
    found: dict[str, Target] = {}
    for target in (target for name in ALGORITHMS for target in case_of(name).targets()):
        earlier = found.pop(target.name, target._replace(problems=()))
        found[target.name] = target._replace(problems=[*earlier.problems, *target.problems])
    return sorted(found.values(), key=lambda target: (target.ours != "muhlab", target.portable))


TARGETS = _gathered()


def drawn(algorithms: Collection[str] = ALGORITHMS, seed: int = DRAWN_SEED) -> list[Target]:
    """The targets of policy="auto". Small problems count apart, so that cheap launches cannot carry a mean."""
    found = []
    for case in map(case_of, algorithms):
        if not (goal := case.drawn):
            continue
        rng = np.random.default_rng([seed, *case.record.name.encode()])
        problems = [replace(case.draw(rng, types), seed=seed) for types in islice(cycle(goal.types), DRAWN_PROBLEMS)]
        for portable, sliced, large in product((False, True), (False, True), (True, False)):
            words = (case.record.name, "large" if large else "small", *["portable"] * portable, *["16 SMs"] * sliced)
            mean = goal.small_mean if not large else goal.portable_mean if portable else goal.mean
            if some := [problem for problem in problems if (problem.items >= LARGE_FROM) == large]:
                found.append(Target(", ".join(words), some, FLOORS[portable], mean, "cub", "auto", portable, sliced))
    return found


def involving(algorithms: Collection[str]) -> list[Target]:
    return [target for target in TARGETS if any(problem.algorithm in algorithms for problem in target.problems)]


def parts_of(algorithms: Collection[str]) -> list[Target]:
    """What to measure for these algorithms. A target that others share is cut down, so these are not for judging."""
    return [t._replace(problems=[p for p in t.problems if p.algorithm in algorithms]) for t in involving(algorithms)]


class Standing(NamedTuple):
    target: Target
    ratios: dict[Problem, float]  # of those that were measured
    shares: list[float]  # of the copy's speed

    @property
    def outcome(self) -> str:
        ratios, target = self.ratios.values(), self.target
        if len(ratios) < len(target.problems):
            return f"{len(ratios)} of {len(target.problems)} measured"
        if short := sum(ratio < target.least for ratio in ratios):
            return f"missed on {short} of {len(ratios)}"
        return "met" if geometric_mean(ratios) >= target.mean else "mean missed"


def standings(rows: Sequence[results.Row], targets: Sequence[Target] = TARGETS) -> Iterator[Standing]:
    """`rows` come from one card and its slice. Where they hold a problem several times, its worst ratio counts."""
    runs: dict[tuple, dict[tuple, dict[str, float]]] = {}
    for row in rows:
        case = (results.problem_of(row), row["build"] == "portable", results.is_slice(row["device"]))
        times = runs.setdefault(case, {}).setdefault((row["experiment"], row["backend"], row["commit"]), {"": HOST_US})
        times[row["implementation"]] = row["median_us"]
    for target in targets:
        ratios, shares = {}, []
        for problem in target.problems:
            found = map(_with_default, runs.get((problem, target.portable, target.sliced), {}).values())
            if both := [us for us in found if {target.ours, target.rival} <= us.keys()]:
                worst = min(both, key=lambda us: us[target.rival] / us[target.ours])
                ratios[problem] = worst[target.rival] / worst[target.ours]
                shares += [worst["copy"] / worst[target.ours]] if target.ours in results.OURS else []
        yield Standing(target, ratios, shares)


def _with_default(times: dict[str, float]) -> dict[str, float]:
    """The suite calls our default policy "muhlab", and a plain benchmark calls it by its source."""
    ours = next((name for name in results.OURS if name in times), None)
    return times | {"muhlab": times[ours]} if ours else times
