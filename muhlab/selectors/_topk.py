"""muh's tuning_batched_topk.cuh, and the single-row policy that it starts from."""

from muhlab.checks import whole_number
from muhlab.hardware import Profile, profile
from muhlab.policy import BatchedTopkPolicy, BlockLoadAlgorithm, BlockScanAlgorithm, TopkPolicy, derived
from muhlab.selectors._tables import from_row

THREADS = 512
BATCHED_BITS = 8
MOST_BATCHES = 32


def topk(hw: Profile, key_size: int = 4) -> TopkPolicy:
    """The single-row top-k policy. muh's header for it is missing, so this follows CUB's rule."""
    key_size = whole_number("key_size", key_size)
    items = max(1, 16 // key_size)
    steps = [f"CUB's rule, not a table: {THREADS} threads load 16 bytes each, max(1, 16 / {key_size}) = {items} items."]
    if items > 4 and not profile(hw).at_least("iluvatar", 100):
        steps.append(f"The card is no Iluvatar of arch 100 or later, so items go from {items} to 4.")
        items = 4
    bits = 11 if key_size in (2, 4, 8) else 8
    steps.append(f"Keys of 2, 4 or 8 bytes take 11 bits a pass and others 8: here {bits}.")
    policy = TopkPolicy(THREADS, items, BlockLoadAlgorithm.VECTORIZE, BlockScanAlgorithm.WARP_SCANS, bits)
    return derived(policy, steps)


def batched_topk(hw: Profile, key_size: int = 4, max_k: int = 50) -> BatchedTopkPolicy:
    """muh's batched top-k policy. Like the header, it never reads `max_k`."""
    whole_number("max_k", max_k, least=0)
    base, limit = topk(hw, key_size), profile(hw).smem_per_block
    tile, histogram = base.tile_items * int(key_size), 4 << BATCHED_BITS
    room = max(0, limit - tile) // histogram
    batches = min(max(room, 1), MOST_BATCHES)
    policy = from_row(BatchedTopkPolicy, base.as_dict(), bits_per_pass=BATCHED_BITS, max_batches_per_block=batches)
    steps = [
        *base._steps,
        f"Batching forces {BATCHED_BITS} bits a pass, so one row's histogram takes {histogram} B.",
        f"Beside a key tile of {tile} B, {limit} B hold {room} histograms; "
        f"clamped to between 1 and {MOST_BATCHES}, that is {batches} rows a block.",
    ]
    return derived(policy, steps)
