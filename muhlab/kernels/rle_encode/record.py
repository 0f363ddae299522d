from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import NOTES_BEAT_FENCES, RunAlgorithm
from muhlab.policy import RleEncodePolicy, derived


class RleEncode(RunAlgorithm[RleEncodePolicy]):
    name, kernel_version = "rle_encode", "1"
    policy = RleEncodePolicy
    selectors = (selectors.rle_encode,)
    arrays = {"keys": "key_type"}
    choices = {"items_per_thread": (*range(1, 25), 28, 32, 40, 48, 64)}

    def default(self, hw: Profile, key_size: int, value_size: int) -> RleEncodePolicy:
        return selectors.rle_encode(hw, key_size)

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> RleEncodePolicy:
        passes, (load, why_load) = "" if may_wait else rules.UNTRUSTED, rules.load(hw, "warp_transpose")
        crowded, fenced = rules.has_long_lookback(hw), not hw.has_indivisible_64bit
        is_large = regime in ("large", "huge")
        outruns_fences = fenced and key_size <= 2 and is_large
        outruns_any = crowded and key_size == 1 and regime == "huge"
        if not passes and fenced and regime == "medium":
            passes = NOTES_BEAT_FENCES
        if not passes and (outruns_fences or outruns_any):
            passes = "Such narrow keys are read faster than a look-back passes totals on, so there are several passes."
        if passes:
            has_many_tiles = key_size != 2 if is_large else crowded and key_size > 4 and regime == "medium"
            threads = 512 if has_many_tiles else 256
            items = 32 if is_large and key_size == 2 else min(48 // key_size, 48 if is_large else 16)
            steps = [passes, "Each thread keeps up to 64 bytes in flight."]
        elif fenced and crowded and is_large:
            threads, items = 512, rules.odd_items(31, 192, key_size)
            steps = ["A look-back takes several steps here, each with a fence, so tiles are large and few."]
        else:
            narrow = {1: 32 if regime == "small" else 48, 2: 32 if is_large else 24}
            threads, items = 256, narrow.get(key_size) or rules.odd_items(23, 128, key_size)
            steps = ["Threads keep many items in flight, and several blocks on an SM hide each other's look-back."]
        if not passes and key_size > 2:
            load, why_load = "warp_transpose", "A thread has so many bytes that they pass through shared memory."
        fields: dict = rules.chain(hw, waits=not passes) | {"load_algorithm": load}
        return derived(RleEncodePolicy(threads, items, **fields), [*steps, why_load])

    def shared_bytes(self, policy: RleEncodePolicy, hw: Profile, key_size: int, value_size: int) -> int:
        tile = max(exchanged_items(policy, hw, policy.load_algorithm) * key_size, 2 * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 8) + CHAIN_BYTES


RECORD = register(RleEncode())
