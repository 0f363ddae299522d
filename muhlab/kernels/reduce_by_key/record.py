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
    few_items_per_sm = 2048

    def default(self, hw: Profile, key_size: int, value_size: int) -> ReduceByKeyPolicy:
        return selectors.reduce_by_key(hw, key_size, value_size)

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> ReduceByKeyPolicy:
        crowded = regime != "small" and rules.has_long_lookback(hw)
        # Where runs are short, a second pass reads everything again. That costs more than a short look-back's fences.
        passes = self.second_pass(hw, regime, may_wait) if crowded or not may_wait else ""
        widest, (load, why_load) = max(key_size, value_size), rules.load(hw, "warp_transpose")
        if passes:
            threads, items = 512 if widest <= 4 and regime != "small" else 256, 12
            steps = [passes, "Each thread keeps 12 keys and 12 values in flight."]
        elif crowded and regime == "medium":
            threads, items = 512 if widest <= 4 else 256, 16
            steps = ["Most tiles run at once here, and a look-back passes them all, so tiles are large and few."]
        elif crowded and widest <= 4:
            threads, items = 384, 12
            steps = ["With this many SMs a look-back takes several steps, so tiles are large and few."]
        elif regime != "small" and not hw.has_indivisible_64bit:
            threads, items = 256, 16
            steps = ["Each look-back needs memory fences, so tiles are larger and fewer."]
        else:
            threads, items = 128, 12 if widest <= 4 else 16
            steps = ["Blocks are small, so that several share an SM and hide each other's look-back."]
        if widest > 4 and not passes:
            items, load = rules.odd_items(items, 128, widest), "warp_transpose"
            why_load = "A thread has so many bytes that they pass through shared memory."
        fields: dict = rules.chain(hw, waits=not passes) | {"load_algorithm": load}
        return derived(ReduceByKeyPolicy(threads, items, **fields), [*steps, why_load])

    def shared_bytes(self, policy: ReduceByKeyPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        load, total = exchanged_items(policy, hw, policy.load_algorithm) * max(key_size, value_size), max(4, value_size)
        tile = max(load, (total + 2) * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 2 * total) + storage(2 * total + 4)


RECORD = register(ReduceByKey())
