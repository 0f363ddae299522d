from typing import Any

from muhlab import annotation, selectors
from muhlab.algorithm import Algorithm, register
from muhlab.hardware import Profile
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, needs_neighbours, scan_bytes, storage
from muhlab.policy import ScanByKeyPolicy


class ScanByKey(Algorithm[ScanByKeyPolicy]):
    name, kernel_version = "scan_by_key", "1"
    policy = ScanByKeyPolicy
    selectors = (selectors.scan_by_key,)
    arrays = {"keys": "key_type", "values": "value_type"}
    wide_keys = True

    def default(self, hw: Profile, key_size: int, value_size: int) -> ScanByKeyPolicy:
        return selectors.scan_by_key(hw, key_size, value_size)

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
