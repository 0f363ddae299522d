from muhlab import selectors
from muhlab.algorithm import register
from muhlab.hardware import Profile
from muhlab.kernels.blocks import CHAIN_BYTES, exchanged_items, scan_bytes, storage
from muhlab.kernels.runs import RunAlgorithm
from muhlab.policy import RleEncodePolicy


class RleEncode(RunAlgorithm[RleEncodePolicy]):
    name, kernel_version = "rle_encode", "1"
    policy = RleEncodePolicy
    selectors = (selectors.rle_encode,)
    arrays = {"keys": "key_type"}
    choices = {"items_per_thread": (*range(1, 25), 28, 32, 40, 48, 64)}

    def default(self, hw: Profile, key_size: int, value_size: int) -> RleEncodePolicy:
        return selectors.rle_encode(hw, key_size)

    def shared_bytes(self, policy: RleEncodePolicy, hw: Profile, key_size: int, value_size: int) -> int:
        tile = max(exchanged_items(policy, hw, policy.load_algorithm) * key_size, 2 * policy.tile_items)
        return storage(tile) + scan_bytes(policy, hw, 8) + CHAIN_BYTES


RECORD = register(RleEncode())
