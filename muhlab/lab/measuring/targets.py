"""The cases' speed targets, and how stored rows stand against them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from muhlab.algorithm import ALGORITHMS
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import HOST_US, Problem, Target
from muhlab.lab.measuring import results

PEERS, AUTO = "peers", "auto"  # the suites
DRAWN_PROBLEMS, LARGE_FROM = 24, 2**22
DRAWN_SEED = 7  # the rules were adjusted on the seeds before it, so those would flatter them
FLOORS = {False: 0.95, True: 0.8}  # for every drawn problem, by whether the build is portable
CALL_SIZES, AHEAD_FROM = [2**power for power in range(10, 27, 2)], 2**20  # by the wall clock
UNSEEN_COST, AUTO_COST = 1.5, 1.05  # the most time over a repeated call's, and over a tuned policy's in the mean


def _gathered() -> list[Target]:
    found: dict[str, Target] = {}
    for target in (target for name in ALGORITHMS for target in case_of(name).targets()):
        earlier = found.pop(target.name, target._replace(problems=()))
        found[target.name] = target._replace(problems=[*earlier.problems, *target.problems])
    return sorted(found.values(), key=lambda target: (target.ours != "muhlab", target.portable))


TARGETS = _gathered()


def drawn(algorithms: Collection[str] = ALGORITHMS, seed: int = DRAWN_SEED) -> list[Target]:
    """policy="auto" against CUB. Small problems count apart, so that cheap launches cannot carry a mean."""
    found = []
    for case in map(case_of, algorithms):
        if not (goal := case.drawn):
            continue
        rng = np.random.default_rng([seed, *case.record.name.encode()])
        problems = [replace(case.draw(rng, types), seed=seed) for types in islice(cycle(goal.types), DRAWN_PROBLEMS)]
        for portable, sliced, large in product((False, True), (False, True), (True, False)):
            name = f"{case.record.name}, {'large' if large else 'small'}"
            mean = goal.small_mean if not large else goal.portable_mean if portable else goal.mean
            if some := [problem for problem in problems if (problem.items >= LARGE_FROM) == large]:
                target = Target(name, some, FLOORS[portable], mean, ours=AUTO, suite=AUTO)
                found.append(_placed(target, portable, sliced))
    return found


def against_pytorch(algorithms: Collection[str] = ALGORITHMS, seed: int = DRAWN_SEED) -> list[Target]:
    """policy="auto" where CUB has no counterpart, and by the wall clock. Both builds run them on the whole card."""
    found = []
    for case in map(case_of, algorithms):
        name = case.record.name
        found += [one._replace(ours=AUTO) for one in case.beyond_cub(np.random.default_rng([seed, *name.encode(), 1]))]
        if calls := [problem for items in CALL_SIZES for problem in case.by_the_wall_clock(items)]:
            small, large = ([one for one in calls if (one.items >= AHEAD_FROM) == big] for big in (False, True))
            found += [
                Target(f"{name}, wall clock under 2^20", small, 0.9, rival="torch_wall", ours="wall"),
                Target(f"{name}, wall clock from 2^20", large, 1, rival="torch_wall", ours="wall"),
                Target(f"{name}, unseen shapes", calls, 1 / UNSEEN_COST, rival="wall", ours="unseen_wall"),
            ]
    found = [one._replace(problems=[replace(p, seed=seed) for p in one.problems], suite=AUTO) for one in found]
    return [_placed(target, portable) for portable in (False, True) for target in found]


def for_auto(algorithms: Collection[str] = ALGORITHMS, seed: int = DRAWN_SEED) -> list[Target]:
    """All of `muhlab bench --suite auto`."""
    return drawn(algorithms, seed) + against_pytorch(algorithms, seed)


def default_on_whole_card(targets: Iterable[Target]) -> list[Target]:
    """The part that checks the rules on a card that they were not made on."""
    return [target for target in targets if not (target.portable or target.sliced)]


def against_tunings(algorithms: Collection[str] = ALGORITHMS) -> list[Target]:
    """policy="auto" on the problems of TARGETS, for each algorithm that has rules of its own."""
    found = []
    for name, portable, sliced in product(algorithms, (False, True), (False, True)):
        here = (target for target in TARGETS if (target.portable, target.sliced) == (portable, sliced))
        problems = list(dict.fromkeys(one for target in here for one in target.problems if one.algorithm == name))
        if problems and case_of(name).drawn:
            target = _placed(Target(f"{name}, auto", problems, 0, 1 / AUTO_COST, ours=AUTO), portable, sliced)
            found += [target._replace(rival=rival) for rival in ("muhlab", "tuned_or_fitted")]
    return found


def _placed(target: Target, portable: bool, sliced: bool = False) -> Target:
    name = target.name + ", portable" * portable + ", 16 SMs" * sliced
    return target._replace(name=name, portable=portable, sliced=sliced)


def involving(algorithms: Collection[str]) -> list[Target]:
    return [target for target in TARGETS if any(problem.algorithm in algorithms for problem in target.problems)]


def parts_of(algorithms: Collection[str]) -> list[Target]:
    """What to measure for these algorithms. A target that others share is cut down, so these are not for judging."""
    cut = [t._replace(problems=[p for p in t.problems if p.algorithm in algorithms]) for t in involving(algorithms)]
    return cut + against_tunings(algorithms)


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
    if len(cards := sorted({results.whole_card(row["device"]) for row in rows})) > 1:
        raise ValueError(f"a target is judged on one card, and these rows are from {' and '.join(cards)}; choose one")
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


def auto_standings(rows: Sequence[results.Row], algorithms: Collection[str] = ALGORITHMS) -> list[Standing]:
    """Each target of "auto", for every seed of the rows on which it was measured, or else once without figures."""
    by_name: dict[str, list[Standing]] = {}
    for seed in sorted({row["seed"] for row in rows}) or [DRAWN_SEED]:
        for one in standings([row for row in rows if row["seed"] == seed], for_auto(algorithms, seed)):
            by_name.setdefault(one.target.name, []).append(one)
    return [one for alike in by_name.values() for one in [one for one in alike if one.ratios] or alike[:1]]


def _with_default(times: dict[str, float]) -> dict[str, float]:
    """The suite calls our default policy "muhlab", and a plain benchmark calls it by its source."""
    ours = next((name for name in results.OURS if name in times), None)
    return times | {"muhlab": times[ours]} if ours else times
