from typing import Any

from muhlab import annotation, selectors
from muhlab.algorithm import Algorithm, register
from muhlab.hardware import Profile
from muhlab.kernels.blocks import exchanged_items, storage
from muhlab.policy import MergePolicy

LARGEST_EXPONENT = 10  # of the threads in an annotation. A larger number can only be the count itself


class Merge(Algorithm[MergePolicy]):
    name, kernel_version = "merge", "1"
    policy = MergePolicy
    selectors = (selectors.merge,)
    arrays = {"a": "key_type", "b": "key_type", "a_values": "value_type", "b_values": "value_type"}
    values_optional = True

    def default(self, hw: Profile, key_size: int, value_size: int) -> MergePolicy:
        return selectors.merge(hw, key_size, value_size, can_bulk_copy=True)

    def shared_bytes(self, policy: MergePolicy, hw: Profile, key_size: int, value_size: int) -> int:
        store = exchanged_items(policy, hw, policy.store_algorithm)
        stages = [size and max(policy.tile_items * size + 64, store * size) for size in (key_size, value_size)]
        return sum(map(storage, (*stages, 16)))

    def tokens(self, key_size: int) -> dict[str, Any]:
        loads = (("default", False), ("ldg", False), ("ca", False), ("default", True))
        return {
            "trp": annotation.each_of("store_algorithm", *annotation.MOVEMENTS),
            "ld": [{"load_modifier": modifier, "use_bulk_copy": bulk} for modifier, bulk in loads],
            "ipt": annotation.nominal_items(max(4, key_size)),
            "tpb": annotation.Number(
                "threads_per_block",
                lambda number: number if number > LARGEST_EXPONENT else 2**number,
                lambda threads: min(threads.bit_length() - 1, LARGEST_EXPONENT),
            ),
        }


RECORD = register(Merge())
