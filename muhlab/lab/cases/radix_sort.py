from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import muhlab
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.radix_sort import INDEX, NARROW_INDEX
from muhlab.kernels.radix_sort.record import RECORD
from muhlab.lab import workloads
from muhlab.lab.cases.checking import stable_order
from muhlab.lab.cases.counterparts import Cub, KernelForm, Muh, Torch, braces, cub_words
from muhlab.lab.cases.problem import SIZES, Problem, ShapeAndType, log_uniform
from muhlab.policy import Policy

EXPERT_PROBLEMS = 12


def reference(keys: np.ndarray, values: Any = None, *, descending: bool = False, indices: bool = False) -> Any:
    values = np.arange(len(keys), dtype=np.int64) if indices else values
    if values is None and keys.dtype.kind in "iu":
        return np.sort(keys)[:: -1 if descending else 1].copy()  # equal integers cannot be told apart
    order = stable_order(keys, descending)
    return keys[order] if values is None else (keys[order], values[order])


def _torch_sort(problem: Any, keys: Any, *values: Any) -> tuple:
    import torch

    keys, order = keys.sort(stable=True)
    if problem.indices:
        return keys, order
    # As signed integers, since PyTorch cannot index its wider unsigned types.
    return keys, *(v.view(getattr(torch, f"int{8 * v.element_size()}"))[order].view(v.dtype) for v in values)


class InMuh(Muh):
    has_header = False
    forms = (KernelForm("lookback", "onesweep", "onesweep"), KernelForm("multi_pass", "multi_pass", "downsweep"))

    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        histograms = policy.threads_per_block // 32 * (4 << policy.bits_per_pass)
        return policy.tile_items * (key_size + value_size) + histograms + 2048


class InCub(Cub):
    header, policy = "radix_sort", "cub::RadixSortPolicy"

    def call(self, problem: Any) -> tuple[str, str]:
        extent = "sizes[0], 0, int(8 * sizeof(KEY_T))"
        if problem.value_type:
            return "DeviceRadixSort::SortPairs", f"KEYS(0), KEYS(2), VALUES(1), VALUES(3), {extent}"
        return "DeviceRadixSort::SortKeys", f"KEYS(0), KEYS(1), {extent}"

    def initializer(self, policy: Any) -> str:
        """Onesweep's part is ours. The others hold plain values, so that CUB's kernels for them compile."""
        threads, items, scan, bits = cub_words(policy)
        loads = "cub::BLOCK_LOAD_DIRECT, cub::LOAD_DEFAULT"
        ranking = "cub::RADIX_SORT_STORE_DIRECT, cub::RADIX_RANK_MATCH_EARLY_COUNTS_ANY"
        one_block = f"{{256, 8, {loads}, cub::RADIX_RANK_MEMOIZE, cub::BLOCK_SCAN_WARP_SCANS, 4}}"
        return braces(
            "cub::RadixSortAlgorithm::onesweep",
            f"{{128, 16, 1, {bits}}}",
            f"{{256, {bits}}}",
            braces(threads, items, ranking, scan, "1", bits),
            f"{{cub::ScanAlgorithm::lookback, {{256, 8, {loads}, cub::BLOCK_STORE_DIRECT, {scan}, {{}}}}, {{}}}}",
            *[one_block] * 2,
            *["{256, 8, cub::LOAD_DEFAULT, 4}"] * 2,
            one_block,
        )


@dataclass(frozen=True)
class RadixSort(Problem):
    record, call, reference = RECORD, muhlab.radix_sort, reference
    workloads = ("random_bits", "logits")
    more_workloads = r"ids_under_[1-9][0-9]{0,8}"
    drawn_types = (("uint32",), ("uint32", "uint32"), ("uint64",), ("float16", "int64"))
    muh, cub, torch = InMuh(), InCub(), Torch(_torch_sort)
    near_the_roof = False

    value_type: str | None = None
    indices: bool = field(default=False, kw_only=True)

    @classmethod
    def listed(
        cls,
        sizes: Sequence[int] = SIZES,
        key_type: str = "uint32",
        value_type: str | None = "uint32",
        workload: str | None = None,
        seed: int = 0,
    ) -> list["RadixSort"]:
        """Keys alone, and with a value type pairs too."""
        carried = [None, value_type] if value_type else [None]
        return [cls(size, key_type, values, workload=workload or "", seed=seed) for values in carried for size in sizes]

    @classmethod
    def beyond_cub(cls, rng: np.random.Generator) -> list["RadixSort"]:
        """The experts to which a step's tokens are routed."""
        sizes = (log_uniform(rng, 8, 2**15) for _ in range(EXPERT_PROBLEMS))
        return [cls(size, "int64", workload="ids_under_256", indices=True) for size in sizes]

    @classmethod
    def by_the_wall_clock(cls, items: int) -> list["RadixSort"]:
        """The ids are those of experts and of tokens, which PyTorch keeps as int64."""
        inputs = [("float32", "logits"), ("int32", ""), ("int64", "ids_under_256"), ("int64", "ids_under_151936")]
        return [cls(items, key_type, workload=workload, indices=True) for key_type, workload in inputs]

    @property
    def options(self) -> dict[str, Any]:  # type: ignore[override]
        return {"indices": True} if self.indices else {}

    def policy(self, source: Policy | str | None, card: Profile | Device) -> Any:
        carrying = replace(self, value_type=str(NARROW_INDEX)) if self.indices else self
        return Problem.policy(carrying, source, card)

    def output_layouts(self) -> list[ShapeAndType]:
        return super().output_layouts() + [((self.size,), INDEX)] * self.indices

    def generate(self) -> tuple[np.ndarray, ...]:
        if self.workload == "logits":
            keys = workloads.logits(1, self.size, self.key_type, self.seed)[0]
        elif self.workload.startswith("ids_under_"):
            keys = workloads.random_ids(self.size, int(self.workload.rpartition("_")[2]), self.key_type, self.seed)
        else:
            keys = workloads.random_bits(self.size, self.key_type, self.seed)
        return (keys, workloads.positions(self.size, self.value_type)) if self.value_type else (keys,)


CASE = RadixSort
