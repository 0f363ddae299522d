from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import RunAlgorithm
from muhlab.policy import RleEncodePolicy, derived


class RleEncode(RunAlgorithm[RleEncodePolicy]):
    name, kernel_version = "rle_encode", "1"
    policy = RleEncodePolicy
    selectors = (selectors.rle_encode,)
    arrays = {"keys": "key_type"}
    choices = {"items_per_thread": (*range(1, 25), 28, 32, 40, 48, 64)}
    few_items_per_sm = 8192

    def default(self, hw: Profile, key_size: int, value_size: int) -> RleEncodePolicy:
        return selectors.rle_encode(hw, key_size)

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> RleEncodePolicy:
        passes, (load, why_load) = self.second_pass(hw, regime, may_wait), rules.load(hw, "warp_transpose")
        crowded = regime != "small" and rules.has_long_lookback(hw)
        if not passes and key_size == 1 and regime == "huge" and crowded:
            passes = "One-byte keys are read faster than a look-back can pass totals on, so there are several passes."
        if passes:
            threads, items = 256 if regime == "small" else 512, 48 // key_size
            steps = [passes, "Each thread keeps 48 bytes in flight."]
        elif crowded:
            threads, items = 512, {1: 48, 2: 32}.get(key_size) or rules.odd_items(31, 192, key_size)
            steps = ["With this many SMs a look-back takes several steps, so tiles are large and few."]
        else:
            threads, items = 256, 32 if key_size <= 2 else rules.odd_items(23, 128, key_size)
            steps = ["With few SMs or few items a look-back is short, so tiles are small enough to share an SM."]
        if not passes and key_size > 2:
            load, why_load = "warp_transpose", "A thread has so many bytes that they pass through shared memory."
        fields: dict = rules.chain(hw, waits=not passes) | {"load_algorithm": load}
        return derived(RleEncodePolicy(threads, items, **fields), [*steps, why_load])

    def shared_bytes(self, policy: RleEncodePolicy, hw: Profile, key_size: int, value_size: int) -> int:
        tile = max(exchanged_items(policy, hw, policy.load_algorithm) * key_size, 2 * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 8) + CHAIN_BYTES


RECORD = register(RleEncode())
