"""Which policy to try next: Optuna's guesses, in turn with small steps away from the best so far."""

import random
import warnings
from collections.abc import Iterator, Mapping
from itertools import chain

from muhlab.lab.tuning.space import Point, Space
from muhlab.policy import Choice, Policy

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, about a progress bar that we never show
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
    from optuna.trial import TrialState

RANDOM_TRIALS = 24  # before the sampler has a model
GUESSES = 4  # illegal or repeated ones in a row, before a step is taken instead
LEADERS = 3


class Proposer:
    """Never proposes a policy twice, nor an illegal one. `finished` has microseconds, or None for a failure."""

    def __init__(self, space: Space, finished: Mapping[Policy, float | None], seed: int) -> None:
        self.space, self.random = space, random.Random(seed + len(finished))
        self.times = {policy: time for policy, time in finished.items() if policy in space}
        self.open: dict[Policy, optuna.Trial] = {}
        self.rest = space.points()
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(range(len(values)))
            if isinstance(values[0], Choice)
            else IntDistribution(0, len(values) - 1)
            for name, values in space.choices.items()
        }
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some releases call these options experimental
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, seed=self.random.getrandbits(32), multivariate=True, constant_liar=True
            )
        self.study = optuna.create_study(sampler=sampler)
        for policy, time in self.times.items():
            known = {"params": space.point(policy), "distributions": self.distributions, "value": time}
            self.study.add_trial(optuna.trial.create_trial(state=_state(time), **known))  # type: ignore[arg-type]

    def best(self, count: int) -> list[Policy]:
        timed = {policy: time for policy, time in self.times.items() if time}
        return sorted(timed, key=timed.__getitem__)[:count]

    def next(self) -> Policy | None:
        """None once all have been proposed."""
        tried = len(self.times) + len(self.open)
        stepping = tried > RANDOM_TRIALS and tried % 2
        policy = self._first_new(iter(self.space.starts)) or (self._first_new(self._steps()) if stepping else None)
        return policy or self._guess() or self._first_new(chain(self._steps(), self.rest))

    def tell(self, policy: Policy, time: float | None) -> None:
        self.times[policy] = time
        if trial := self.open.pop(policy, None):
            self.study.tell(trial, time, _state(time))

    def _is_new(self, policy: Policy) -> bool:
        return policy not in self.times and policy not in self.open and not self.space.objections(policy)

    def _guess(self) -> Policy | None:
        for _ in range(GUESSES):
            trial = self.study.ask(self.distributions)
            if self._is_new(policy := self.space.policy(trial.params)):
                self.open[policy] = trial
                return policy
            # The sampler learns to avoid pruned points, and ignores failed ones.
            self.study.tell(trial, state=TrialState.PRUNED if self.space.objections(policy) else TrialState.FAIL)
        return None

    def _steps(self) -> Iterator[Point]:
        for leader in self.best(LEADERS):
            points = self.space.neighbours(self.space.point(leader))
            yield from self.random.sample(points, len(points))

    def _first_new(self, points: Iterator[Point]) -> Policy | None:
        for point in points:
            if self._is_new(policy := self.space.policy(point)):
                self.study.enqueue_trial(point)
                self.open[policy] = self.study.ask(self.distributions)
                return policy
        return None


def _state(time: float | None) -> TrialState:
    return TrialState.COMPLETE if time else TrialState.PRUNED
