"""What a coordinator and its workers tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import muhlab
from muhlab.devices.cuda import CudaDevice
from muhlab.hardware import Profile
from muhlab.kernels.fitting import looks_back
from muhlab.lab.problems import Problem
from muhlab.policy import Policy

Entry = Sequence[Policy | None]  # a policy for each of the job's problems; None is CUB's own tuning
Samples = list[list[float]]  # microseconds, for each problem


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


class CandidateError(Exception):
    """A policy did not build, gave a wrong result, crashed or hung. The search goes on without it."""
