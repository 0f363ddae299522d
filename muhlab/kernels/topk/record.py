from typing import Any

from muhlab import annotation, selectors
from muhlab.algorithm import Algorithm, register
from muhlab.hardware import Profile
from muhlab.kernels.topk.batch import FEWEST_RANKS, most_rows, rank_bytes
from muhlab.kernels.topk.radix import select_bytes
from muhlab.kernels.topk.sampled import sampled_bytes
from muhlab.policy import BatchedTopkPolicy, TopkPolicy


class Topk(Algorithm[TopkPolicy]):
    name, kernel_version = "topk", "1"
    policy, tuned_policy = TopkPolicy, BatchedTopkPolicy
    selectors = (selectors.topk, selectors.batched_topk)
    arrays = {"x": "key_type"}
    shape = ("size", "rows", "k")
    choices = {"items_per_thread": (1, 2, 4, 8, 16, 32), "max_batches_per_block": (1, 2, 4, 8, 16, 32)}

    def default(self, hw: Profile, key_size: int, value_size: int) -> TopkPolicy:
        return selectors.batched_topk(hw, key_size)

    def shared_bytes(self, policy: TopkPolicy, hw: Profile, key_size: int, value_size: int) -> int:
        if policy.strategy == "sampled":  # which falls back on radix select for a large k
            return max(sampled_bytes(policy, hw, key_size, FEWEST_RANKS), select_bytes(policy, hw, 1))
        return select_bytes(policy, hw, most_rows(policy)) + FEWEST_RANKS * rank_bytes(key_size)

    def obstacles(self, policy: TopkPolicy, hw: Profile) -> list[str]:
        reason = "top-k takes items in any order and has nothing to transpose (striped loads coalesce)"
        return [reason] if "transpose" in policy.load_algorithm else []

    def shrunk(self, policy: TopkPolicy, hw: Profile, key_size: int) -> dict[str, int]:
        if most_rows(policy) > 1 and policy.strategy == "radix":
            return {"max_batches_per_block": min(most_rows(policy), hw.smem_per_block // 16 + 2) - 1}
        return {"bits_per_pass": policy.bits_per_pass - 1} if policy.bits_per_pass > 1 else {}

    def tokens(self, key_size: int) -> dict[str, Any]:
        loads = annotation.each_of("load_algorithm", *annotation.MOVEMENTS, "vectorize")
        return annotation.TILE | {"ipt": annotation.nominal_items(key_size), "ld": loads}

    def implied(self, key_size: int) -> dict[str, Any]:
        return {"scan_algorithm": "warp_scans", "bits_per_pass": 11 if key_size in (2, 4, 8) else 8}


RECORD = register(Topk())
