"""muh's stated rules for reduce-by-key, applied to CUB 3.6's figures. It is no copy of muh's header, which we lack."""

from muhlab.checks import whole_number
from muhlab.hardware import Profile, profile
from muhlab.policy import ReduceByKeyPolicy, derived
from muhlab.selectors._rle_encode import DEFAULT_ROW, default_items
from muhlab.selectors._scan_by_key import HEADROOM, cap_pairs
from muhlab.selectors._tables import from_row, table


def reduce_by_key(hw: Profile, key_size: int = 4, value_size: int = 4) -> ReduceByKeyPolicy:
    """A reduce-by-key policy by muh's rules: CUB's newest row, delay v2 and a shared-memory cap."""
    budget = profile(hw).smem_per_block - HEADROOM
    key_size, value_size = whole_number("key_size", key_size), whole_number("value_size", value_size)
    sizes = f"{key_size}-byte keys and {value_size}-byte values"
    for row in table("reduce_by_key"):
        if (row["key_size"], row["value_size"]) == (key_size, value_size):
            found = f"CUB 3.6's {row['table'].upper()} table, row for {sizes}"
            break
    else:
        row = DEFAULT_ROW | {"items_per_thread": default_items(key_size, value_size)}
        found = f"CUB 3.6 has no row for {sizes}, so its default applies"
    steps = [
        f"{found}: {row['threads_per_block']} threads x {row['items_per_thread']} items.",
        f"Delay v2: no_delay in place of {row['delay_kind']} of {row['delay_ns']} ns, "
        f"with the row's L2 write latency of {row['l2_write_latency']} ns.",
    ]
    policy = from_row(ReduceByKeyPolicy, row, scan_algorithm="warp_scans", delay_kind="no_delay", delay_ns=0)
    return cap_pairs(derived(policy, steps), key_size + value_size, budget)
