from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels.blocks import exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import RunAlgorithm
from muhlab.policy import ReduceByKeyPolicy


class ReduceByKey(RunAlgorithm[ReduceByKeyPolicy]):
    name, kernel_version = "reduce_by_key", "1"
    policy = ReduceByKeyPolicy
    selectors = (selectors.reduce_by_key,)
    arrays = {"keys": "key_type", "values": "value_type"}

    def default(self, hw: Profile, key_size: int, value_size: int) -> ReduceByKeyPolicy:
        return selectors.reduce_by_key(hw, key_size, value_size)

    def shared_bytes(self, policy: ReduceByKeyPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        load, total = exchanged_items(policy, hw, policy.load_algorithm) * max(key_size, value_size), max(4, value_size)
        tile = max(load, (total + 2) * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 2 * total) + storage(2 * total + 4)


RECORD = register(ReduceByKey())
