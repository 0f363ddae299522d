"""muh's tuning_rle_encode.cuh."""

from muhlab.checks import whole_number
from muhlab.hardware import Profile, profile
from muhlab.policy import RleEncodePolicy, derived
from muhlab.selectors._scaling import cap_items, delay_v1
from muhlab.selectors._tables import from_row, table

HEADROOM = 4096
DEFAULT_ROW = {
    "threads_per_block": 128,
    "load_algorithm": "direct",
    "load_modifier": "default",
    "scan_algorithm": "warp_scans",
    # The header leaves this undefined; it is the nearest of the eight kinds to CUB's default.
    "delay_kind": "fixed_delay",
    "delay_ns": 350,
    "l2_write_latency": 450,
}


def rle_encode(hw: Profile, key_size: int = 4, length_size: int = 4) -> RleEncodePolicy:
    """muh's run-length encode policy for keys and run counts of these sizes in bytes."""
    budget = profile(hw).smem_per_block - HEADROOM
    key_size, length_size = whole_number("key_size", key_size), whole_number("length_size", length_size)
    rows = {row["table"]: row for row in table("rle_encode") if row["key_size"] == key_size}
    if length_size != 4 or not rows:
        return _default(key_size, length_size)

    row = rows.get("sm100") or rows["sm90"]
    found = (
        f"{row['table'].upper()} table, row for {key_size}-byte keys: "
        f"{row['threads_per_block']} threads x {row['items_per_thread']} items, {row['load_algorithm']} loads."
    )
    policy = derived(from_row(RleEncodePolicy, row, scan_algorithm="warp_scans"), [found])
    policy = cap_items(policy, key_size, budget, f"Shared-memory cap, with {HEADROOM} B kept back")
    delay, latency = delay_v1(policy.delay_ns, policy.l2_write_latency)
    scaled = (
        f"Delay v1 keeps {policy.delay_kind} and scales it: delay {policy.delay_ns} x 0.5 = {delay} ns, "
        f"L2 write latency {policy.l2_write_latency} x 0.6 = {latency} ns."
    )
    return derived(policy, [scaled], delay_ns=delay, l2_write_latency=latency)


def default_items(key_size: int, result_size: int) -> int:
    return 6 if max(key_size, result_size) <= 8 else min(6, -(-48 // (key_size + result_size)))


def _default(key_size: int, length_size: int) -> RleEncodePolicy:
    items = default_items(key_size, length_size)
    step = (
        f"No table has a row for {key_size}-byte keys with {length_size}-byte counts, so the default applies: "
        f"128 threads x {items} items, with no shared-memory cap."
    )
    return derived(from_row(RleEncodePolicy, DEFAULT_ROW, items_per_thread=items), [step])
