"""`muhlab.tune`: from a request to a stored tuning."""

import hashlib
import os
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import INT32_MAX, one_of, whole_number
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import case_of, counterparts
from muhlab.lab.cases.listing import chosen_problems
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import results
from muhlab.lab.tuning import final, store
from muhlab.lab.tuning import pool as pools
from muhlab.lab.tuning import replay as recording
from muhlab.lab.tuning.job import Card, Job
from muhlab.lab.tuning.proposer import Proposer
from muhlab.lab.tuning.search import note_failure, search
from muhlab.lab.tuning.space import Space
from muhlab.lab.tuning.store import SearchTrial
from muhlab.policy import Policy, derived
from muhlab.runtime import tunings
from muhlab.runtime.fitting import fit

REACH = 2  # a tuning holds from half the least size that was measured to twice the most


@dataclass(frozen=True)
class Result:
    """`best` is the search's best policy, and `speedup` how it did against the incumbent on fresh inputs."""

    device: str
    best: Policy
    speedup: float
    won: bool  # beyond noise
    file: Path | None  # the tuning, if one was written
    trials: list[SearchTrial] = field(repr=False)


def tune(
    algorithm: str,
    *,
    seconds: float = 60,
    most_trials: int = INT32_MAX,
    fields: Mapping[str, Any] | None = None,
    exportable: bool = False,
    target: str = "muhlab",
    device: Device | None = None,
    sms: int | None = None,
    portable: bool | None = None,
    scheduler: str | None = None,
    replay: bool = False,
    store: str | os.PathLike[str] | None = None,
    save: bool = True,
    time_limit: int = 30,
    progress: Callable[[str], object] = print,
    **problem: Any,
) -> Result:
    """Search for the fastest policy, and store it as a tuning if it beats the one in use (`muhlab manual tuning`)."""
    if not seconds > 0:
        raise ValueError(f"seconds is {seconds}; it must be more than 0")
    most_trials, time_limit = whole_number("most_trials", most_trials), whole_number("time_limit", time_limit)
    problems = _problems(algorithm, problem, replay)
    if one_of("target", target, tunings.KERNELS) == "cub" and not (problems[0].cub and problems[0].cub.policy):
        raise ValueError(f"CUB's {algorithm} takes no policy with muh's fields; leave the target out")
    job = Job(problems, target, time_limit, replay, **_place(device, sms, portable))
    exportable, save = exportable or target == "cub", save and not replay

    with pools.cluster(job, scheduler) if scheduler else pools.local(job) as pool:
        card = pool.card
        start, baseline, auto = card.muh_policy(problems[0]), job.baseline(card), job.auto(card)
        # A header cannot hold what "auto" gives, so a search for one only has to beat muh.
        untuned = baseline if exportable else auto or baseline
        held = [_tuned(job, card, one, exportable) for one in problems]
        only = list(map(recording.policy_of, recording.sweep())) if replay else []
        starts = list(dict.fromkeys(filter(None, [*untuned, start, *held])))
        space = Space(starts, card, problems[0].sizes, fields or {}, exportable, only)
        with _store(store, job, card, save) as kept:
            progress(f"Tuning {target}'s {'; '.join(map(str, problems))} on {card.name}")
            space.starts[:0] = [space.point(policy) for policy in kept.unconfirmed if policy in space]
            proposer = Proposer(space, {p: trial.microseconds for p, trial in kept.trials.items()}, problems[0].seed)
            search(proposer, kept, pool, len(problems), seconds, most_trials, progress)
            finalists = _finalists(proposer, kept, pool, len(problems), progress)
            in_use = [a or b for a, b in zip(held, untuned, strict=True)]
            try:
                outcome = final.decide(finalists, in_use, baseline, auto, pool)
            except pool.failures as error:
                raise RuntimeError(f"the final failed, and the store keeps every trial: {error}") from None

    ours, theirs = (np.median(final.overall(samples)) for samples in (outcome.challenger, outcome.incumbent))
    incumbent = "the stored tuning" if any(held) else 'policy="auto"' if untuned is auto else _baseline_name(job)
    final_on = "Timed afresh" if problems[0].is_own else "On fresh inputs"
    progress(f"{final_on}: the best took {ours:.1f} us and {incumbent} {theirs:.1f} us, {theirs / ours:.3f}x.")
    best = derived(outcome.best, [f"Searched on {card.name}: {theirs / ours:.2f} times as fast as {incumbent}."])
    file = _write(job, card, exportable, outcome) if outcome.won and save else None
    if outcome.won:
        progress(f"{best}\n" + (f"Wrote {file}" if file else "No tuning is written."))
        if file and not outcome.beats_auto:
            progress('It does not beat policy="auto", so it serves only policy="tuned" and the export.')
    else:
        progress(f"No gain beyond noise, so {incumbent} stays.")
    return Result(card.name, best, float(theirs / ours), outcome.won, file, list(kept.trials.values()))


def _problems(algorithm: str, options: dict[str, Any], replay: bool) -> tuple[Problem, ...]:
    if "data" in options:
        if replay:
            raise ValueError("data is given, but a replay has only its recorded sweep; leave one out")
        return tuple(chosen_problems([algorithm], options))
    case = case_of(algorithm.replace("-", "_"))
    axis = case.axis.option
    defaults = {axis: [recording.sweep()[0]["size"]] if replay and axis == "sizes" else case.axis.tuned}
    options = defaults | ({"value_type": None} if case.record.values_optional else {}) | options
    options[axis] = sorted(set(np.ravel(options[axis]).tolist()))
    if empty := [name for name, value in options.items() if np.size(value) == 0]:
        raise ValueError(f"{empty[0]} is empty; name at least one")
    # A benchmark of pairs adds keys alone, but one tuning is for one set of types.
    problems = chosen_problems([algorithm], options)
    return tuple(problem for problem in problems if problem.types == problems[-1].types)


def _place(device: Device | None, sms: int | None, portable: bool | None) -> dict[str, Any]:
    if device is None:
        return {"sms": sms, "portable": portable}
    if not isinstance(device, CudaDevice):
        raise TypeError(f"device is {device!r}, which yields no times; pass muhlab.gpu(), or replay=True")
    if (sms, portable) != (None, None):
        raise ValueError("sms or portable is given beside a device; pass them to muhlab.gpu()")
    return {"index": device.gpu_index, "backend": device.backend, "portable": device.portable, "sms": device.sms}


def _baseline_name(job: Job) -> str:
    return "CUB's default" if job.kernel == "cub" else "muh's fitted policy"


def _scope(job: Job, card: Card) -> tunings.Scope:
    first = job.problems[0]
    return tunings.Scope(first.algorithm, card.name, card.build, job.kernel, card.kernel_version, first.types)


def _tuned(job: Job, card: Card, problem: Problem, exportable: bool) -> Policy | None:
    """The stored tuning that a winner would displace."""
    for tuning in tunings.within(_scope(job, card)):
        policy = tuning.policy
        usable = card.trusts(policy) and fit(policy, card.profile, *problem.sizes) == policy
        rivals = not counterparts.unexportable(policy) if exportable else tuning.beats_auto
        if usable and rivals and tuning.covers(problem.shape):
            return policy
    return None


def _store(
    path: str | os.PathLike[str] | None, job: Job, card: Card, save: bool
) -> AbstractContextManager[store.Store]:
    scope = _scope(job, card)
    # These names and their order make the digest by which an earlier search's store is found.
    names = ("algorithm", "card", "build", "kernel", "kernel version", "key type", "value type")
    identity = dict(zip(names, (*scope[:-1], scope.types[0], "/".join(scope.types[1:])), strict=True))
    identity["set of problems"] = "; ".join(f"{problem}, seed {problem.seed}" for problem in job.problems)
    if source := job.problems[0].source:
        identity["version of the data"] = ", ".join(str(array.changed_ns) for array in source)
    usual = tunings.folder() / "searches" / f"{_slug(*scope[:2], _digest(repr(identity)))}.sqlite" if save else None
    return store.opened(Path(path).expanduser() if path else usual, identity, job.problems[0].record.tuned_policy)


def _finalists(
    proposer: Proposer, kept: store.Store, pool: pools.Pool, problems: int, say: Callable[[str], object]
) -> list[Policy]:
    """The fastest few that are also right on the fresh inputs."""
    found = []
    for policy in proposer.best(4 * final.FINALISTS):
        try:
            pool.samples([[policy] * problems], final.FRESH, 1)
            found.append(policy)
        except pool.failures as error:
            note_failure(policy, kept.trials[policy].seconds, error, kept, say)
        if len(found) == final.FINALISTS:
            break
    if not found:
        cause = next((trial.error for trial in kept.trials.values() if trial.error), "Repeat the command to resume.")
        raise RuntimeError(f"no policy in this space has given a right result. {cause}")
    return found


def _write(job: Job, card: Card, exportable: bool, outcome: final.Final) -> Path:
    scope, problems = _scope(job, card), job.problems
    holds = {name: _reach([problem.shape[name] for problem in problems]) for name in problems[0].shape}
    measured = [
        {"problem": str(problem), "baseline_us": _median(theirs), "tuned_us": _median(ours)}
        for problem, theirs, ours in zip(problems, outcome.baseline, outcome.challenger, strict=True)
    ]
    origin = (_baseline_name(job), results.now(), card.driver, results.commit())
    tuning = tunings.Tuning(*scope, exportable, *origin, holds, outcome.best, measured, beats_auto=outcome.beats_auto)
    ranges = (f"{name}-{least}-{most}" for name, (least, most) in holds.items())
    # A repeated search has the same words, and so replaces its earlier tuning. Format 1 had them as the file's name.
    words = _slug(*scope[:-1], *scope.types, *ranges, exportable and "exportable")
    path = tunings.folder() / f"{_slug(scope.algorithm, *scope.types, _digest(words))}.toml"
    tunings.write(path, tuning)
    path.with_stem(words).unlink(missing_ok=True)
    return path


def _slug(*words: object) -> str:
    return "_".join(re.sub(r"[^a-z0-9]+", "-", str(word).lower()).strip("-") for word in words if word)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _reach(values: Sequence[int]) -> list[int]:
    return [max(1, min(values) // REACH), min(INT32_MAX, max(values) * REACH)]


def _median(samples: list[float]) -> float:
    return round(statistics.median(samples), 2)
