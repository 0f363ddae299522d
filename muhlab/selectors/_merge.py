"""muh's tuning_merge.cuh."""

from muhlab.checks import flag, whole_number
from muhlab.hardware import Profile, profile
from muhlab.policy import MergePolicy, derived
from muhlab.selectors._scaling import cap_items
from muhlab.selectors._tables import from_row, table


def merge(hw: Profile, key_size: int = 4, value_size: int = 0, can_bulk_copy: bool = False) -> MergePolicy:
    """muh's merge policy; `value_size` is 0 for keys alone."""
    hw = profile(hw)
    pair = whole_number("key_size", key_size) + whole_number("value_size", value_size, least=0)
    bulk = flag("can_bulk_copy", can_bulk_copy) and hw.at_least("iluvatar", 100)
    row = next(row for row in table("merge") if row["use_bulk_copy"] == bulk)
    nominal = row["nominal_items"]
    items = max(1, nominal * 4 // pair)
    choice = "SM100-like row, since" if bulk else "Default row, since it is not true that"
    steps = [
        f"{choice} the card is an Iluvatar of arch 100 or later and the data can be bulk copied: "
        f"{row['threads_per_block']} threads x {nominal} items of 4 bytes.",
        f"Scaled to {pair}-byte items: max(1, {nominal} x 4 / {pair}) = {items} items.",
    ]
    policy = derived(from_row(MergePolicy, row, items_per_thread=items), steps)
    return cap_items(policy, pair, hw.smem_per_block, "Shared-memory cap")
