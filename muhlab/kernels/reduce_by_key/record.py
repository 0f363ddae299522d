from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import NOTES_BEAT_FENCES, RunAlgorithm
from muhlab.policy import ReduceByKeyPolicy, derived


class ReduceByKey(RunAlgorithm[ReduceByKeyPolicy]):
    name, kernel_version = "reduce_by_key", "1"
    policy = ReduceByKeyPolicy
    selectors = (selectors.reduce_by_key,)
    arrays = {"keys": "key_type", "values": "value_type"}

    def default(self, hw: Profile, key_size: int, value_size: int) -> ReduceByKeyPolicy:
        return selectors.reduce_by_key(hw, key_size, value_size)

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> ReduceByKeyPolicy:
        crowded, fenced = rules.has_long_lookback(hw), rules.is_fenced(hw)
        # The notes of short runs move as many bytes again. A large card feels that, since memory is its limit.
        notes_pay = fenced and regime != "small" and not crowded
        passes = rules.UNTRUSTED if not may_wait else NOTES_BEAT_FENCES if notes_pay else ""
        widest = max(key_size, value_size)
        wide, is_large = widest > 4, regime in ("large", "huge")
        if passes:
            has_many_tiles = is_large or (wide and regime == "medium")
            threads, items = 512 if crowded and has_many_tiles else 256, 48 // max(4, widest)
            steps = [passes, "Each thread keeps up to 48 bytes of keys and as many of values in flight."]
        elif fenced:
            threads, items = (256, 21 if is_large and widest == 8 else 15) if wide else (512, 12)
            steps = ["Each look-back needs memory fences, so tiles are large."]
        elif crowded and not wide:
            threads, items = 384, 12
            steps = ["With this many SMs a look-back takes several steps, so tiles are large and few."]
        elif crowded and not is_large:
            threads, items = 256, 8
            steps = ["Most tiles run at once here, so threads take few items and are soon done."]
        else:
            threads, items = (128, 15) if wide else (256, 12)
            steps = ["Blocks are small, so that several share an SM and hide each other's look-back."]
        if widest > 8 and not passes:
            items = rules.odd_items(items, 128, widest)
        load, why_load = rules.load(hw, "warp_transpose")
        if items * widest > 80 and not passes:
            load = "warp_transpose"
            why_load = "A thread has so many bytes that they pass through shared memory."
        fields: dict = rules.chain(hw, waits=not passes) | {"load_algorithm": load}
        return derived(ReduceByKeyPolicy(threads, items, **fields), [*steps, why_load])

    def shared_bytes(self, policy: ReduceByKeyPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        load, total = exchanged_items(policy, hw, policy.load_algorithm) * max(key_size, value_size), max(4, value_size)
        tile = max(load, (total + 2) * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, total + 4) + CHAIN_BYTES


RECORD = register(ReduceByKey())
