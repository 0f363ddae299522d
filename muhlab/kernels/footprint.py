"""Each kernel's shared memory in bytes. Every build asserts that these figures are the compiler's."""

from muhlab.hardware import Profile
from muhlab.policy import (
    MergePolicy,
    Policy,
    RadixSortPolicy,
    ReduceByKeyPolicy,
    RleEncodePolicy,
    RunPolicy,
    ScanByKeyPolicy,
    TopkPolicy,
)

CHAIN_BYTES = 16
FEWEST_RANKS, MOST_RANKS = 512, 4096  # in top-k's buffer
CROWD = 32  # as in bucket_sort.cuh


def shared_bytes(policy: Policy, hw: Profile, key_size: int = 4, value_size: int = 0) -> int:
    """The shared memory that a block needs under `policy`. Top-k takes more where the card has it to spare."""
    if isinstance(policy, RleEncodePolicy):
        tile = max(_exchange(policy, hw, policy.load_algorithm) * key_size, 2 * policy.tile_items)
        return _storage(tile) + _scan(policy, hw, 8) + CHAIN_BYTES
    if isinstance(policy, ReduceByKeyPolicy):
        load, total = _exchange(policy, hw, policy.load_algorithm) * max(key_size, value_size), max(4, value_size)
        return (
            _storage(max(load, (total + 2) * policy.tile_items))
            + _scan(policy, hw, 2 * total)
            + _storage(2 * total + 4)
        )
    if isinstance(policy, RadixSortPolicy):
        tiles = sum(_storage(policy.tile_items * size) for size in (key_size, value_size))
        return tiles + counter_bytes(policy, hw, key_size) + _scan(policy, hw, 4) + 16
    if isinstance(policy, ScanByKeyPolicy):
        load = _exchange(policy, hw, policy.load_algorithm) * max(key_size, value_size)
        store = _exchange(policy, hw, policy.store_algorithm) * value_size
        return _storage(max(load, store)) + _scan(policy, hw, 2 * max(4, value_size)) + CHAIN_BYTES
    if isinstance(policy, MergePolicy):
        store = _exchange(policy, hw, policy.store_algorithm)
        stages = [size and max(policy.tile_items * size + 64, store * size) for size in (key_size, value_size)]
        return sum(map(_storage, (*stages, 16)))
    assert isinstance(policy, TopkPolicy)
    if policy.strategy == "sampled":
        return max(sampled_bytes(policy, hw, key_size, FEWEST_RANKS), select_bytes(policy, hw, 1))  # for a large k
    return select_bytes(policy, hw, most_rows(policy)) + FEWEST_RANKS * rank_bytes(key_size)


def sort_passes(policy: RadixSortPolicy, key_size: int) -> int:
    return -(-8 * key_size // policy.bits_per_pass)


def counter_bytes(policy: RadixSortPolicy, hw: Profile, key_size: int) -> int:
    histograms = max(policy.threads_per_block // hw.warp_size, sort_passes(policy, key_size))
    each = 4 << policy.bits_per_pass
    return _storage(histograms * each) + _storage(each)


def most_rows(policy: TopkPolicy) -> int:
    return getattr(policy, "max_batches_per_block", 1)


def select_bytes(policy: TopkPolicy, hw: Profile, histograms: int) -> int:
    return _storage(histograms * (4 << policy.bits_per_pass)) + 16 * histograms + _scan(policy, hw, 8)


def sampled_bytes(policy: TopkPolicy, hw: Profile, key_size: int, capacity: int) -> int:
    rank, dealt = rank_bytes(key_size), capacity // 2 + CROWD
    sort = (rank + 8) * capacity + (rank + 2) * dealt + 16 + _scan(policy, hw, 4)
    spreads = _storage(3 * rank // 2 * (policy.threads_per_block // hw.warp_size))
    return sort + spreads + 4 * policy.threads_per_block + 16


def rank_bytes(key_size: int) -> int:
    return 2 * max(4, key_size)


def _storage(nbytes: int) -> int:
    return max(16, (nbytes + 15) // 16 * 16)


def _scan(policy: RunPolicy | ScanByKeyPolicy | TopkPolicy | RadixSortPolicy, hw: Profile, item_bytes: int) -> int:
    threads = policy.threads_per_block
    return _storage(item_bytes * (threads // hw.warp_size if policy.scan_algorithm == "warp_scans" else threads + 1))


def _exchange(policy: Policy, hw: Profile, algorithm: str) -> int:
    """Items of shared memory that a load or store algorithm goes through."""
    if algorithm in ("direct", "vectorize"):
        return 0
    sliced = algorithm == "warp_transpose_timesliced"
    items = hw.warp_size * policy.items_per_thread if sliced else policy.tile_items
    return items if policy.items_per_thread % 8 else items + items // 32
