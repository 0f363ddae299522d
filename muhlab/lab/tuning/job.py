"""What a coordinator and its workers tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import muhlab
from muhlab.devices.cuda import CudaDevice
from muhlab.hardware import Profile
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import cub, preparing
from muhlab.policy import Policy, derived
from muhlab.runtime.fitting import looks_back

Entrant = Sequence[Policy | None]  # a policy for each of the job's problems; None is CUB's own tuning
Samples = list[list[float]]  # microseconds, for each problem
WAITS = ("delay_kind", "delay_ns", "l2_write_latency")


def settled(policy: Policy) -> Policy:
    """With neutral values in the fields that its kernel never reads, so that one kernel is tried once."""
    neutral: dict = {}
    if getattr(policy, "strategy", None) == "multi_pass" and hasattr(policy, "delay_kind"):
        neutral = dict(zip(WAITS, ("no_delay", 0, 0), strict=True))
    elif getattr(policy, "delay_kind", None) == "no_delay":
        neutral = {"delay_ns": 0}
    return replace(policy, **neutral)


class Card(NamedTuple):
    name: str
    build: str
    kernel_version: str
    driver: str
    profile: Profile
    trusts_lookback: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.build} build, kernel version {self.kernel_version})"

    def trusts(self, policy: Policy) -> bool:
        return self.trusts_lookback or not looks_back(policy)

    def muh_policy(self, problem: Problem) -> Policy:
        policy = problem.policy("fitted", self.profile)
        return policy if self.trusts(policy) else settled(derived(policy, [], strategy="multi_pass"))


@dataclass(frozen=True)
class Job:
    problems: tuple[Problem, ...]
    kernel: str  # "muhlab" or "cub"
    time_limit: int
    replay: bool = False
    index: int = 0
    backend: str | None = None
    portable: bool | None = None
    sms: int | None = None

    def device(self) -> CudaDevice:
        try:
            return muhlab.gpu(self.index, backend=self.backend, portable=self.portable, sms=self.sms)
        except muhlab.DeviceError as error:
            raise muhlab.DeviceError(f"{error}\nWithout a card, --replay searches a recorded sweep.") from None

    def baseline(self, card: Card) -> Entrant:
        return [card.muh_policy(self.problems[0]) if self.kernel == "muhlab" else None] * len(self.problems)

    def auto(self, card: Card) -> Entrant:
        """Empty for CUB's kernel, and for a recorded sweep, which did not time it."""
        if self.kernel == "cub" or self.replay:
            return []
        return [problem.auto(card.profile, card.trusts_lookback) for problem in self.problems]

    def build(self, device: CudaDevice, entry: Entrant) -> None:
        for problem, policy in zip(self.problems, entry, strict=True):
            if policy and self.kernel == "muhlab":
                for build in preparing.builds(problem, device, [policy]).values():
                    build()
            else:
                cub.build_from_wheel(problem, device.profile.arch_version, [policy] if policy else [])


class CandidateError(Exception):
    """A policy did not build, gave a wrong result, crashed or hung. The search goes on without it."""


class WrongResultError(CandidateError):
    """Once is enough, since a race may well give the right result the next time."""


class TransientError(Exception):
    """A failure that did not happen again. Either the policy or the machine may have been at fault."""
