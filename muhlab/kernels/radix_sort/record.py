from typing import Any

from muhlab import selectors
from muhlab.algorithm import Algorithm, register
from muhlab.hardware import Profile
from muhlab.kernels.blocks import scan_bytes, storage
from muhlab.policy import RadixSortPolicy


def sort_passes(policy: RadixSortPolicy, key_size: int) -> int:
    return -(-8 * key_size // policy.bits_per_pass)


def _counter_bytes(policy: RadixSortPolicy, hw: Profile, key_size: int) -> int:
    histograms = max(policy.threads_per_block // hw.warp_size, sort_passes(policy, key_size))
    each = 4 << policy.bits_per_pass
    return storage(histograms * each) + storage(each)


class RadixSort(Algorithm[RadixSortPolicy]):
    name, kernel_version = "radix_sort", "1"
    policy = RadixSortPolicy
    selectors = (selectors.radix_sort,)
    arrays = {"keys": "key_type", "values": "value_type"}
    values_optional = True

    def default(self, hw: Profile, key_size: int, value_size: int) -> RadixSortPolicy:
        return selectors.radix_sort(hw, key_size, value_size)

    def shared_bytes(self, policy: RadixSortPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        tiles = sum(storage(policy.tile_items * size) for size in (key_size, value_size))
        return tiles + _counter_bytes(policy, hw, key_size) + scan_bytes(policy, hw, 4) + 16

    def shrunk(self, policy: RadixSortPolicy, hw: Profile, key_size: int) -> dict[str, int]:
        """The counters give way if they take over half the room, or the tile cannot: first by warps, then by bits."""
        crowded = 2 * _counter_bytes(policy, hw, key_size) > hw.smem_per_block
        if policy.bits_per_pass > 1 and (crowded or policy.tile_items == hw.warp_size):
            return {"bits_per_pass": policy.bits_per_pass - 1} if policy.threads_per_block <= 2 * hw.warp_size else {}
        return super().shrunk(policy, hw, key_size)

    def implied(self, key_size: int) -> dict[str, Any]:
        return {"scan_algorithm": "warp_scans", "bits_per_pass": 8}


RECORD = register(RadixSort())
