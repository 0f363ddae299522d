"""muh's tuning_scan_by_key.cuh."""

from muhlab.checks import flag, whole_number
from muhlab.hardware import Profile, profile
from muhlab.policy import P, ScanByKeyPolicy, derived
from muhlab.selectors._scaling import cap_items
from muhlab.selectors._tables import from_row, table

HEADROOM = 1024
BUDGET = 49152 - HEADROOM  # the header hard-codes this and ignores the device
DEFAULT_ROW = {
    "threads_per_block": 256,
    "load_algorithm": "warp_transpose",
    "load_modifier": "default",
    "store_algorithm": "warp_transpose",
    "delay_kind": "no_delay",
    "delay_ns": 0,
    "l2_write_latency": 450,
}


def scan_by_key(
    hw: Profile,
    key_size: int = 4,
    value_size: int = 4,
    value_is_primitive: bool = True,
    accum_is_primitive: bool = True,
) -> ScanByKeyPolicy:
    """muh's scan-by-key policy. Like the header, it gives every card the same answer."""
    profile(hw)
    key_size, value_size = whole_number("key_size", key_size), whole_number("value_size", value_size, least=0)
    holds = {
        "": True,
        "value_is_primitive": flag("value_is_primitive", value_is_primitive),
        "accum_is_primitive": flag("accum_is_primitive", accum_is_primitive),
    }
    sizes = f"{key_size}-byte keys and {value_size}-byte values"
    for row in table("scan_by_key"):
        if (row["key_size"], row["value_size"]) == (key_size, value_size) and holds[row["requires"]]:
            found = f"{row['table'].upper()} table, row for {sizes}"
            break
    else:
        items = 9 if max(key_size, value_size) <= 8 else max(1, 72 // (key_size + value_size))
        row, found = (
            DEFAULT_ROW | {"items_per_thread": items},
            f"No row applies to {sizes}, so the default does",
        )
    steps = [
        f"{found}: {row['threads_per_block']} threads x {row['items_per_thread']} items.",
        f"Delay v2: no_delay, with the row's L2 write latency of {row['l2_write_latency']} ns.",
    ]
    policy = derived(from_row(ScanByKeyPolicy, row, scan_algorithm="warp_scans"), steps)
    return cap_pairs(policy, key_size + value_size, BUDGET)


def cap_pairs(policy: P, pair_bytes: int, budget: int) -> P:
    transposed = policy.as_dict()["load_algorithm"] == "warp_transpose"
    item_bytes = 2 * pair_bytes if transposed else pair_bytes
    model = "Shared-memory cap, counting key and value" + (" twice for the transpose" if transposed else "")
    policy = cap_items(policy, item_bytes, budget, model)
    if policy.tile_items * item_bytes <= budget:
        return policy
    threads = max(32, budget // item_bytes // 32 * 32)
    step = f"Threads go from {policy.threads_per_block} to {threads}, in steps of 32 and no lower than 32."
    return derived(policy, [step], threads_per_block=threads)
