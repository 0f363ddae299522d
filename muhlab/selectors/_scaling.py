"""The arithmetic that the selectors share."""

from muhlab.checks import whole_number
from muhlab.policy import P, derived


def scale_mem_bound(nominal_threads: int, nominal_items: int, type_size: int, max_smem: int = 49152) -> tuple[int, int]:
    """Scale a 4-byte tuning to another type; returns (items, threads).

    As in muh, the thread cap rounds up to a multiple of 32, so the tile can exceed `max_smem`.
    """
    nominal_threads = whole_number("nominal_threads", nominal_threads)
    nominal_items = whole_number("nominal_items", nominal_items)
    type_size = whole_number("type_size", type_size)
    max_smem = whole_number("max_smem", max_smem, least=0)
    items = min(max(nominal_items * 4 // type_size, 1), 2 * nominal_items)
    thread_cap = (max_smem // (type_size * items) + 31) // 32 * 32
    return items, max(min(nominal_threads, thread_cap), 32)


def delay_v1(delay_ns: int, l2_write_latency: int) -> tuple[int, int]:
    """muh's first rule for a card with few SMs: both times shortened."""
    return delay_ns // 2, l2_write_latency * 6 // 10


def cap_items(policy: P, item_bytes: int, budget: int, model: str) -> P:
    """Take items away, down to one, until a tile of `item_bytes` an item is within `budget`."""
    threads, items = policy.threads_per_block, policy.items_per_thread
    kept = max(1, min(items, budget // (threads * item_bytes)))
    step = f"{model}: {threads} x {items} x {item_bytes} B = {threads * items * item_bytes} B"
    if threads * items * item_bytes <= budget:
        return derived(policy, [f"{step} is within {budget} B, so the cap changes nothing."])
    after = threads * kept * item_bytes
    outcome = f"items go from {items} to {kept} ({after} B)" if kept < items else "there is no item to take"
    still = " The tile is still too large." if after > budget else ""
    return derived(policy, [f"{step} exceeds {budget} B, so {outcome}.{still}"], items_per_thread=kept)
