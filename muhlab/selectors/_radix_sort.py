"""muh's stated rules for radix sort, applied to a tile of CUB 3.6's. It is no copy of muh's header, which we lack."""

from muhlab.checks import whole_number
from muhlab.hardware import Profile, profile
from muhlab.policy import BlockScanAlgorithm, RadixSortPolicy, derived
from muhlab.selectors._scaling import cap_items, scale_mem_bound

NOMINAL_THREADS, NOMINAL_ITEMS = 384, 23  # CUB's onesweep tile on SM90, where it has no better one
BITS = 8
HEADROOM = 2048


def radix_sort(hw: Profile, key_size: int = 4, value_size: int = 0) -> RadixSortPolicy:
    """A radix sort policy by muh's rules: bits=8, a scaled tile and a cap; `value_size` is 0 for keys alone."""
    hw = profile(hw)
    pair = whole_number("key_size", key_size) + whole_number("value_size", value_size, least=0)
    scaled_to = max(4, pair)  # a narrow item still takes a whole register
    items, threads = scale_mem_bound(NOMINAL_THREADS, NOMINAL_ITEMS, scaled_to, hw.smem_per_block)
    warps = threads // 32  # as in scale_mem_bound; wider warps need fewer histograms
    histograms = warps * (4 << BITS)
    steps = [
        f"CUB 3.6's onesweep tile, {NOMINAL_THREADS} threads x {NOMINAL_ITEMS} items of 4 bytes, "
        f"through muh's scale_mem_bound for {scaled_to} bytes: {threads} x {items}.",
        f"bits={BITS}: {-(-8 * key_size // BITS)} passes, and the histograms of {warps} warps take {histograms} B.",
    ]
    policy = derived(RadixSortPolicy(threads, items, BlockScanAlgorithm.WARP_SCANS, BITS), steps)
    model = f"Shared-memory cap, with the histograms and {HEADROOM} B kept back"
    return cap_items(policy, pair, hw.smem_per_block - histograms - HEADROOM, model)
