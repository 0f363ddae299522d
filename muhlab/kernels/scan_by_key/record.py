from collections.abc import Mapping
from typing import Any

from muhlab import annotation, selectors
from muhlab.algorithm import Algorithm, register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, needs_neighbours, scan_bytes, storage
from muhlab.policy import ScanByKeyPolicy, derived

FEW_ITEMS_PER_SM = 16_000  # below this, the largest tiles leave SMs idle


class ScanByKey(Algorithm[ScanByKeyPolicy]):
    name, kernel_version = "scan_by_key", "1"
    policy = ScanByKeyPolicy
    selectors = (selectors.scan_by_key,)
    arrays = {"keys": "key_type", "values": "value_type"}
    wide_keys = True

    def default(self, hw: Profile, key_size: int, value_size: int) -> ScanByKeyPolicy:
        return selectors.scan_by_key(hw, key_size, value_size)

    def regime(self, hw: Profile, key_size: int, value_size: int, shape: Mapping[str, int]) -> str:
        return "small" if shape["size"] < FEW_ITEMS_PER_SM * hw.sm_count else "large"

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> ScanByKeyPolicy:
        widest = max(key_size, value_size)
        threads, items = 128, rules.odd_items(21, 176, widest)
        why = "Threads keep many items in flight, and blocks are small, so several hide each other's look-back."
        if regime == "large" and rules.has_long_lookback(hw) and rules.is_fenced(hw):
            threads = 384 if widest <= 4 else 256
            why = "A look-back takes several steps and has fences here, so tiles are large and few."
        load, why_load = "warp_transpose", "Items pass through shared memory, so that every access coalesces."
        if widest <= 4 and (key_size < 4 or not rules.has_long_lookback(hw)) and rules.wide_loads_pay(hw):
            items, load = 20, "vectorize"
            why_load = "Instructions limit narrow items and few SMs, so threads load their own items in vectors."
        fields: dict = rules.chain(hw, may_wait) | {"load_algorithm": load, "store_algorithm": "warp_transpose"}
        fields["l2_write_latency"] = 0  # most tiles restart the sum, so the first poll mostly finds its answer
        policy = ScanByKeyPolicy(threads, items, **fields)
        return derived(policy, [why, why_load, *[rules.UNTRUSTED] * (not may_wait)])

    def shared_bytes(self, policy: ScanByKeyPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        load = exchanged_items(policy, hw, policy.load_algorithm) * max(key_size, value_size)
        store = exchanged_items(policy, hw, policy.store_algorithm) * value_size
        return storage(max(load, store)) + scan_bytes(policy, hw, 2 * max(4, value_size)) + CHAIN_BYTES

    def obstacles(self, policy: ScanByKeyPolicy, hw: Profile) -> list[str]:
        return needs_neighbours(policy)

    def tokens(self, key_size: int) -> dict[str, Any]:
        both = [{"load_algorithm": way, "store_algorithm": way} for way in annotation.MOVEMENTS]
        hints = annotation.each_of("load_modifier", "default", "ca", "ca")  # CUB's rows marked ld_2 have LOAD_CA too
        return {**annotation.TILE, **annotation.WAITS, "trp": both, "ld": hints}

    def implied(self, key_size: int) -> dict[str, Any]:
        return {"scan_algorithm": "warp_scans"}


RECORD = register(ScanByKey())
