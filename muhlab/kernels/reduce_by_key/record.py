from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import RunAlgorithm
from muhlab.policy import ReduceByKeyPolicy, derived


class ReduceByKey(RunAlgorithm[ReduceByKeyPolicy]):
    name, kernel_version = "reduce_by_key", "1"
    policy = ReduceByKeyPolicy
    selectors = (selectors.reduce_by_key,)
    arrays = {"keys": "key_type", "values": "value_type"}

    def default(self, hw: Profile, key_size: int, value_size: int) -> ReduceByKeyPolicy:
        return selectors.reduce_by_key(hw, key_size, value_size)

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> ReduceByKeyPolicy:
        passes, (load, why_load) = self.second_pass(hw, regime, may_wait), rules.load(hw, "warp_transpose")
        narrow, items = max(key_size, value_size) <= 4, 12
        if passes:
            threads = 512 if narrow and regime != "small" else 256
            steps = [passes, "Each thread keeps 12 keys and 12 values in flight."]
        elif not narrow:
            threads, items, load = 128, rules.odd_items(15, 128, max(key_size, value_size)), "warp_transpose"
            steps = ["Wide items take many registers, so blocks are small, and several hide each other's look-back."]
            why_load = "A thread has so many bytes that they pass through shared memory."
        elif regime != "small" and rules.has_long_lookback(hw):
            threads, steps = 384, ["With this many SMs a look-back takes several steps, so tiles are large and few."]
        else:
            threads, steps = 128, ["With few SMs or few items a look-back is short, so many small tiles share an SM."]
        fields: dict = rules.chain(hw, waits=not passes) | {"load_algorithm": load}
        return derived(ReduceByKeyPolicy(threads, items, **fields), [*steps, why_load])

    def shared_bytes(self, policy: ReduceByKeyPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        load, total = exchanged_items(policy, hw, policy.load_algorithm) * max(key_size, value_size), max(4, value_size)
        tile = max(load, (total + 2) * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 2 * total) + storage(2 * total + 4)


RECORD = register(ReduceByKey())
