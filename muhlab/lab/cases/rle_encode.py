from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import muhlab
from muhlab import selectors
from muhlab.hardware import Profile
from muhlab.kernels.rle_encode import RECORD, enqueue
from muhlab.lab.cases.checking import run_starts
from muhlab.lab.cases.counterparts import AMPLE, Cub, Muh, Torch, braces, cub_words, shadowed_rows
from muhlab.lab.cases.problem import SIZES
from muhlab.lab.cases.runs import CountedProblem


def reference(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = run_starts(keys)
    counts = np.diff(starts, append=len(keys))
    return keys[starts + counts - 1], counts.astype(np.int32)


class InMuh(Muh):
    has_header = True
    questions = {"length_size": (4, 8)}

    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        return policy.tile_items * key_size + 4096

    def reachable_rows(self) -> Mapping[Any, Any]:
        return {row["key_size"]: selectors.rle_encode(AMPLE, row["key_size"]) for row in selectors.table("rle_encode")}

    def unreachable_rows(self, hw: Profile) -> list[tuple[str, str]]:
        return shadowed_rows("rle_encode")


class InCub(Cub):
    header, policy = "run_length_encode", "cub::RleEncodePolicy"

    def call(self, problem: Any) -> tuple[str, str]:
        return "DeviceRunLengthEncode::Encode", "KEYS(0), KEYS(1), INTS(2), INTS(3), sizes[0]"

    def initializer(self, policy: Any) -> str:
        return braces("cub::RleAlgorithm::lookback", braces(*cub_words(policy)), braces())


@dataclass(frozen=True)
class RleEncode(CountedProblem):
    record, call, enqueue, reference = RECORD, muhlab.rle_encode, enqueue, reference
    workloads = ("causal_mask", "sequence_ids", "random_runs_4", "random_runs_256")
    drawn_types = (("uint8",), ("int16",), ("int32",), ("int64",))
    muh, cub = InMuh(), InCub()
    torch = Torch(
        lambda _, keys: keys.unique_consecutive(return_counts=True), lambda got, *_: (got[0], got[1].int()), waits=True
    )

    @classmethod
    def listed(
        cls, sizes: Sequence[int] = SIZES, key_type: str = "int32", workload: str | None = None, seed: int = 0
    ) -> list["RleEncode"]:
        names = [workload] if workload else cls.workloads[:3]
        return [cls(size, key_type, workload=name, seed=seed) for name in names for size in sizes]

    @classmethod
    def by_the_wall_clock(cls, items: int) -> list["RleEncode"]:
        return [cls(items, "int32", workload="random_runs_4"), cls(items, "int64", workload="random_runs_256")]


CASE = RleEncode
