"""What the cases whose keys form runs share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.lab import workloads
from muhlab.lab.cases.array_files import Stored
from muhlab.lab.cases.checking import Bounds
from muhlab.lab.cases.problem import Problem, ShapeAndType, log_uniform
from muhlab.policy import Policy
from muhlab.runtime.elements import WIDE_SUM, is_widened
from muhlab.runtime.executor import COUNT

DRAWN_PAIRS = (("int32", "float32"), ("int64", "float32"), ("int16", "int32"), ("int64", "float64"))


@dataclass(frozen=True)
class RunProblem(Problem):
    more_workloads = r"random_runs_[1-9][0-9]{0,8}"

    @classmethod
    def draw(cls, rng: np.random.Generator, types: tuple[str, ...]) -> Problem:
        return replace(super().draw(rng, types), workload=f"random_runs_{log_uniform(rng, 2, 3000)}")

    def generate(self) -> tuple[np.ndarray, ...]:
        size, seed, (key_type, *value_types) = self.size, self.seed, self.types
        if self.workload == "causal_mask":
            keys = workloads.causal_mask(size, key_type, seed)
        elif self.workload.startswith("random_runs_"):
            keys = workloads.random_runs(size, int(self.workload.rpartition("_")[2]), key_type, seed)
        else:
            return workloads.packed_batch(size, key_type, (*value_types, "uint8")[0], seed)[: len(self.types)]
        return keys, *(workloads.packed_batch(size, "uint8", name, seed)[1] for name in value_types)


@dataclass(frozen=True)
class SummedProblem(RunProblem):
    """The values are summed in their own type, as the CUB peer sums them. Stored rows and tunings mean that sum."""

    value_type: str = "float32"

    @classmethod
    def shape_of(cls, arrays: Mapping[str, Stored]) -> dict[str, int]:
        if arrays["values"].type_name == "bool":
            raise TypeError(f"{arrays['values']} has type bool, and a benchmark sums in that type; save it as uint8")
        return super().shape_of(arrays)

    @property
    def options(self) -> dict[str, Any]:
        return {"dtype": None if self.alternative else self.value_type}

    def alternatives(self) -> Sequence[Problem]:
        return [replace(self, alternative="wide_sum")] if is_widened(self.dtypes[1]) else []

    def policy(self, source: Policy | str | None, card: Profile | Device) -> Any:
        sized = replace(self, value_type=str(WIDE_SUM)) if self.alternative else self
        return Problem.policy(sized, source, card)


@dataclass(frozen=True)
class CountedProblem(RunProblem):
    """A third output counts the runs in the other two. It is timed without the wait for that count, as CUB is."""

    enqueue: ClassVar[Callable[..., Any]]

    def run(self, device: Device, inputs: tuple[Any, ...], policy: Policy | None) -> tuple[Any, ...]:
        return type(self).enqueue(*inputs, **self.options, policy=policy, device=device)[:3]

    def output_layouts(self) -> list[ShapeAndType]:
        keys, results = (*self.dtypes, COUNT)[:2]
        return [((self.size,), keys), ((self.size,), results), ((1,), COUNT)]

    def download(self, device: Device, outputs: tuple[Array, ...]) -> tuple[np.ndarray, ...]:
        runs = int(device.download(outputs[2])[0])
        return tuple(device.download(array._replace(shape=(runs,))) for array in outputs[:2])

    def bounds(self, inputs: tuple[np.ndarray, ...]) -> Bounds:
        found = super().bounds(inputs)
        count = np.array([len(found[0][0])], COUNT)
        return [*found, (count, count)]

    def bytes_moved(self, inputs: tuple[np.ndarray, ...], results: Sequence[np.ndarray]) -> int:
        return super().bytes_moved(inputs, results[:2])
