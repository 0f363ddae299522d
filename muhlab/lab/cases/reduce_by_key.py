from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import muhlab
from muhlab import selectors
from muhlab.kernels.reduce_by_key import RECORD, enqueue
from muhlab.lab.cases import scan_by_key
from muhlab.lab.cases.checking import (
    UFUNCS,
    Bounds,
    comparable,
    has_one_sign,
    is_float,
    rounded,
    run_starts,
    total_type,
)
from muhlab.lab.cases.counterparts import AMPLE, Cub, Muh, braces, cub_words
from muhlab.lab.cases.problem import SIZES
from muhlab.lab.cases.runs import DRAWN_PAIRS, CountedProblem, SummedProblem


def reference(
    keys: np.ndarray, values: np.ndarray, *, op: str = "sum", dtype: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Float sums come back in float64."""
    starts, wide = run_starts(keys), total_type(values, op, dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        totals = UFUNCS[op].reduceat(comparable(values).astype(wide, copy=False), starts, dtype=wide)
        totals = totals if op == "sum" else totals.astype(values.dtype)
    return keys[starts + np.diff(starts, append=len(keys)) - 1], totals


def reduce_bounds(keys: np.ndarray, values: np.ndarray, op: str = "sum", dtype: Any = None) -> Bounds:
    run_keys, totals = reference(keys, values, op=op, dtype=dtype)
    if is_float(values) and op == "sum":
        magnitudes = np.abs(totals) if has_one_sign(values) else reference(keys, np.abs(values))[1]
        return [(run_keys, run_keys), rounded(totals, magnitudes, values.dtype)]
    # Two arrays for floats, since NumPy may pick another of equal ones.
    return [(run_keys, run_keys), (totals, totals.view() if is_float(values) else totals)]


class InMuh(Muh):
    has_header = False

    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        return scan_by_key.InMuh().estimate(policy, key_size, value_size)

    def reachable_rows(self) -> Mapping[Any, Any]:
        pairs = ((row["key_size"], row["value_size"]) for row in selectors.table("reduce_by_key"))
        return {sizes: selectors.reduce_by_key(AMPLE, *sizes) for sizes in pairs}


class InCub(Cub):
    header, policy = "reduce", "cub::ReduceByKeyPolicy"

    def call(self, problem: Any) -> tuple[str, str]:
        return "DeviceReduce::ReduceByKey", "KEYS(0), KEYS(2), VALUES(1), VALUES(3), INTS(4), PLUS, sizes[0]"

    def initializer(self, policy: Any) -> str:
        return braces("cub::ReduceByKeyAlgorithm::lookback", braces(*cub_words(policy)))


@dataclass(frozen=True)
class ReduceByKey(CountedProblem, SummedProblem):
    record, call, enqueue, reference = RECORD, muhlab.reduce_by_key, enqueue, reference
    workloads = ("packed_batch", "random_runs_4", "random_runs_256")
    drawn_types = DRAWN_PAIRS
    muh, cub, torch = InMuh(), InCub(), None

    @classmethod
    def listed(
        cls,
        sizes: Sequence[int] = SIZES,
        key_type: str = "int32",
        value_type: str = "float32",
        workload: str | None = None,
        seed: int = 0,
    ) -> list["ReduceByKey"]:
        names = [workload] if workload else cls.workloads[:2]
        return [cls(size, key_type, value_type, workload=name, seed=seed) for name in names for size in sizes]

    @classmethod
    def expected(cls, *arrays: Any, deterministic: bool = False, **options: Any) -> Bounds:
        return reduce_bounds(*arrays, **options)


CASE = ReduceByKey
