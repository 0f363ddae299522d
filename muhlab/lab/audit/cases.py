"""The questions that an audit puts to the selectors, and what muh's tables and memory models say of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from muhlab import selectors
from muhlab.hardware import Profile
from muhlab.kernels.footprint import most_rows
from muhlab.lab.problems import BY_KEY
from muhlab.policy import (
    MergePolicy,
    Policy,
    RadixSortPolicy,
    ReduceByKeyPolicy,
    RleEncodePolicy,
    ScanByKeyPolicy,
    TopkPolicy,
)

SIZES = (1, 2, 4, 8, 16)
AMPLE_BYTES = 1 << 30  # shared memory at which no cap binds


@dataclass(frozen=True)
class Case:
    algorithm: str
    arguments: dict[str, int]

    @property
    def sizes(self) -> tuple[int, int]:
        """Of a key and of a value."""
        return self.arguments["key_size"], self.arguments.get("value_size", 0)

    @property
    def has_kernel(self) -> bool:
        key_size, value_size = self.sizes
        wide_key = key_size == 16 and self.algorithm in BY_KEY
        counts = self.arguments.get("length_size", 4)
        return (key_size in (1, 2, 4, 8) or wide_key) and value_size in (0, 1, 2, 4, 8) and counts == 4

    def __str__(self) -> str:
        return f"{self.algorithm}({', '.join(f'{name}={value}' for name, value in self.arguments.items())})"

    def select(self, hw: Profile) -> Policy:
        return getattr(selectors, self.algorithm)(hw, **self.arguments)

    def uncut_items(self, hw: Profile) -> int:
        """The items a thread would have without the shared-memory cap."""
        if self.algorithm == "scan_by_key":  # its cap ignores the card, so only the table can tell
            for row in selectors.table("scan_by_key"):
                if (row["key_size"], row["value_size"]) == self.sizes and self.arguments.get(row["requires"], True):
                    return row["items_per_thread"]
            return 9 if max(self.sizes) <= 8 else max(1, 72 // sum(self.sizes))
        return self.select(replace(hw, smem_per_block=AMPLE_BYTES)).items_per_thread


def cases(sizes: Sequence[int]) -> list[Case]:
    """Every combination of a selector's arguments. For given sizes, the selector's defaults come first."""
    both = (True, False)
    choices: dict[str, dict[str, Sequence[int]]] = {
        "rle_encode": {"key_size": sizes, "length_size": (4, 8)},
        "scan_by_key": {"key_size": sizes, "value_size": sizes, "value_is_primitive": both, "accum_is_primitive": both},
        "merge": {"key_size": sizes, "value_size": (0, *sizes), "can_bulk_copy": (False, True)},
        "topk": {"key_size": sizes},
        "batched_topk": {"key_size": sizes, "max_k": (50,)},
        "reduce_by_key": {"key_size": sizes, "value_size": sizes},
        "radix_sort": {"key_size": sizes, "value_size": (0, *sizes)},
    }
    return [
        Case(algorithm, dict(zip(arguments, values, strict=True)))
        for algorithm, arguments in choices.items()
        for values in product(*arguments.values())
    ]


def estimate(policy: Policy, key_size: int, value_size: int = 0) -> int:
    """The shared memory that muh believes a policy needs, with the headroom that it keeps back."""
    tile = policy.tile_items * (key_size + value_size)
    if isinstance(policy, RleEncodePolicy):
        return tile + 4096
    if isinstance(policy, RadixSortPolicy):
        return tile + policy.threads_per_block // 32 * (4 << policy.bits_per_pass) + 2048
    if isinstance(policy, ScanByKeyPolicy | ReduceByKeyPolicy):
        return tile * (2 if policy.load_algorithm == "warp_transpose" else 1) + 1024
    if isinstance(policy, MergePolicy):
        return tile
    assert isinstance(policy, TopkPolicy)
    return tile + most_rows(policy) * (4 << policy.bits_per_pass)


def unreachable_rows(hw: Profile) -> list[dict[str, str]]:
    """The rows of muh's tables that no arguments select on this card."""
    found = []
    for algorithm in ("rle_encode", "scan_by_key"):
        tried = set()
        for row in sorted(selectors.table(algorithm), key=lambda row: -int(row["table"].removeprefix("sm"))):
            sizes = "+".join(str(row[name]) for name in ("key_size", "value_size") if name in row)
            if (condition := (sizes, row.get("requires"))) in tried:
                found.append({"algorithm": algorithm, "where": f"{row['table'].upper()} table", "row": f"{sizes} B"})
            tried.add(condition)
    if not selectors.merge(hw, can_bulk_copy=True).use_bulk_copy:
        found.append({"algorithm": "merge", "where": "SM100 table", "row": "bulk copy"})
    return found
