from collections.abc import Mapping
from typing import Any

from muhlab import selectors
from muhlab.algorithm import Algorithm, register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import scan_bytes, storage
from muhlab.policy import RadixSortPolicy, derived

# From this size on, the 2 KiB of look-back words that a tile has must stay under 15% of its bytes.
THRIFTY_FROM, THRIFTY_ITEMS = 1 << 17, 15
FEW_ITEMS_PER_SM, MANY_ITEMS_PER_SM = 6000, 60_000
# The largest tiles run in few, long waves, and the last leaves SMs idle. Narrow pairs take longer to make up for that.
NARROW_PAIR, MANY_KEY_BYTES_PER_SM = 10, 320_000


def sort_passes(policy: RadixSortPolicy, key_size: int) -> int:
    return -(-8 * key_size // policy.bits_per_pass)


def is_staggered(policy: RadixSortPolicy, value_size: int) -> bool:
    """Few blocks this large share an SM, so each keeps memory busy itself: it loads values while it writes keys."""
    return bool(value_size) and policy.threads_per_block >= 512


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

    def regime(self, hw: Profile, key_size: int, value_size: int, shape: Mapping[str, int]) -> str:
        if shape["size"] < min(THRIFTY_FROM, 1024 * hw.sm_count):
            return "tiny"
        each, many = shape["size"] // hw.sm_count, MANY_ITEMS_PER_SM
        if value_size and key_size + value_size <= NARROW_PAIR:
            many = max(many, MANY_KEY_BYTES_PER_SM // key_size)
        return "small" if each < FEW_ITEMS_PER_SM else "medium" if each < many else "large"

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> RadixSortPolicy:
        pair = key_size + value_size
        threads, items = 256, rules.odd_items(23, 192, pair)
        why = "A larger tile writes longer runs of each digit, so a thread takes what its registers hold."
        if regime == "tiny":
            items, why = 8, "There are very few items, so tiles are small enough to use many SMs."
        elif pair < 4:
            threads, why = 384, "The items are narrow, so a tile takes more of them to write long runs of each digit."
        elif regime == "small":
            items = min(items, THRIFTY_ITEMS)
            why = "There are few items for each SM, so tiles are smaller."
        elif rules.has_long_lookback(hw) and regime == "large":
            threads, items = (512, 31) if value_size else (384, 23)
            why = "With this many SMs a look-back takes several steps, so tiles are large and few."
        elif rules.has_long_lookback(hw) and value_size:
            threads, items = 384, items if pair <= 8 else min(items, 15)
            why = "Keys and values are written apart, so more threads share a tile to write long runs of both."
        digits = "Digits have 8 bits, so that the counters of all warps fit beside the tile."
        fields: dict = {"scan_algorithm": "warp_scans", "strategy": "lookback" if may_wait else "multi_pass"}
        policy = RadixSortPolicy(threads, items, bits_per_pass=8, **fields)
        return derived(policy, [why, digits, *[rules.UNTRUSTED] * (not may_wait)])

    def shared_bytes(self, policy: RadixSortPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        staggered = max(key_size, value_size), -(-policy.bits_per_pass // 8)
        sizes = staggered if is_staggered(policy, value_size) else (key_size, value_size)
        tiles = sum(storage(policy.tile_items * size) for size in sizes)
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
