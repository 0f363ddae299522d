from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import muhlab
from muhlab import selectors
from muhlab.hardware import Profile
from muhlab.kernels.scan_by_key.record import RECORD
from muhlab.lab.cases.checking import (
    UFUNCS,
    Bounds,
    comparable,
    has_one_sign,
    is_float,
    rounded,
    run_starts,
    total_type,
    worst,
)
from muhlab.lab.cases.counterparts import Cub, Muh, braces, cub_words, shadowed_rows
from muhlab.lab.cases.problem import SIZES, ShapeAndType
from muhlab.lab.cases.runs import DRAWN_PAIRS, SummedProblem
from muhlab.policy import Policy, ScanByKeyPolicy

RUNS_AT_ONCE, SHORT_RUN = 2**16, 200


def reference(
    keys: np.ndarray,
    values: np.ndarray,
    *,
    op: str = "sum",
    exclusive: bool = False,
    init: Any = None,
    dtype: Any = None,
) -> np.ndarray:
    """Float sums come back in float64, so that a kernel's rounding can be judged against them."""
    with np.errstate(invalid="ignore", over="ignore"):
        out, starts = comparable(values).astype(total_type(values, op, dtype)), run_starts(keys)
        if exclusive:
            out[1:] = out[:-1].copy()
            identity = 0 if op == "sum" else worst(values.dtype, largest=op == "max")
            out[starts] = np.array(identity if init is None else init, values.dtype if is_float(values) else out.dtype)
        for first in range(0, len(starts), RUNS_AT_ONCE):
            edges = np.append(starts[first : first + RUNS_AT_ONCE + 1], len(out))[: RUNS_AT_ONCE + 1]
            _accumulate(UFUNCS[op], out, edges[:-1], edges[1:])
    return out if op == "sum" else out.astype(values.dtype)


def _accumulate(combine: np.ufunc, out: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    """Short runs advance together, an item at a time, since a loop over millions of them would take minutes."""
    long = ends - starts > SHORT_RUN
    for start, end in zip(starts[long].tolist(), ends[long].tolist(), strict=True):
        combine.accumulate(out[start:end], out=out[start:end], dtype=out.dtype)
    at, ends = starts[~long] + 1, ends[~long]
    while (going := at < ends).any():
        at, ends = at[going], ends[going]
        out[at] = combine(out[at - 1], out[at])
        at += 1


def scan_bounds(keys: np.ndarray, values: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each result may be. They differ only by a float sum's rounding."""
    expected = reference(keys, values, **options)
    if not is_float(values) or options.get("op", "sum") != "sum":
        return expected, expected
    one_sign = not options.get("init") and has_one_sign(values)
    sizes: dict = options | {"init": abs(options.get("init") or 0)}
    return rounded(expected, np.abs(expected) if one_sign else reference(keys, np.abs(values), **sizes), values.dtype)


class InMuh(Muh):
    has_header = True

    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        copies = 2 if policy.load_algorithm == "warp_transpose" else 1
        return copies * policy.tile_items * (key_size + value_size) + 1024

    def uncut_items(self, select: Callable[..., Policy], hw: Profile, arguments: Mapping[str, int]) -> int:
        """Its cap ignores the card, so only the table can tell."""
        sizes = arguments["key_size"], arguments["value_size"]
        for row in selectors.table("scan_by_key"):
            if (row["key_size"], row["value_size"]) == sizes and arguments.get(row["requires"], True):
                return row["items_per_thread"]
        return 9 if max(sizes) <= 8 else max(1, 72 // sum(sizes))

    def reachable_rows(self) -> Mapping[Any, Any]:
        found: dict[tuple, Policy] = {}
        for row in selectors.table("scan_by_key"):
            policy = selectors.from_row(ScanByKeyPolicy, row, scan_algorithm="warp_scans")
            found.setdefault((row["key_size"], row["value_size"], row["requires"]), policy)
        return found

    def unreachable_rows(self, hw: Profile) -> list[tuple[str, str]]:
        return shadowed_rows("scan_by_key")


class InCub(Cub):
    header, policy = "scan", "cub::ScanByKeyPolicy"

    def call(self, problem: Any) -> tuple[str, str]:
        return "DeviceScan::InclusiveSumByKey", "KEYS(0), VALUES(1), VALUES(2), uint32_t(sizes[0]), Equal{}"

    def initializer(self, policy: Any) -> str:
        return braces("cub::ScanByKeyAlgorithm::lookback", braces(*cub_words(policy)))


@dataclass(frozen=True)
class ScanByKey(SummedProblem):
    record, call, reference = RECORD, muhlab.scan_by_key, reference
    workloads = ("packed_batch",)
    drawn_types = DRAWN_PAIRS
    muh, cub, torch = InMuh(), InCub(), None

    @classmethod
    def listed(
        cls, sizes: Sequence[int] = SIZES, key_type: str = "int32", value_type: str = "float32", seed: int = 0
    ) -> list["ScanByKey"]:
        return [cls(size, key_type, value_type, seed=seed) for size in sizes]

    def output_layouts(self) -> list[ShapeAndType]:
        return self.input_layouts()[1:]

    @classmethod
    def expected(cls, *arrays: Any, deterministic: bool = False, **options: Any) -> Bounds:
        least, most = scan_bounds(*arrays, **options)
        return [(least, most.view() if is_float(most) else most)]  # NumPy may pick another of equal floats


CASE = ScanByKey
