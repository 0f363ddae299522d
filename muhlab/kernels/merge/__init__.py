"""Merge: the call and its plan."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import INT32_MAX, flag
from muhlab.devices.base import SORT_FIRST, UNSORTED_AT, Device, UnsortedError
from muhlab.kernels.blocks import blocks_with_registers, input_members
from muhlab.kernels.merge.record import RECORD
from muhlab.policy import MergePolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import item_sizes, number_type
from muhlab.runtime.plan import Extent, Figures, Fill, ForShapes, Items, Launch, Plan, Sized, length_of
from muhlab.runtime.program import Program, members, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")
MEMBERS = members(
    *(member for name in ("a", "b", "a_values", "b_values") for member in input_members(name)),
    *("keys", "values", "a_size", "b_size", "fault", "unsorted", "splits", "tiles", "search_lanes"),
)
FLAG = np.dtype(np.int32)
SEARCHERS_PER_SM = 256  # more lanes than this in the split search cost more traffic than they save in waiting
FEWEST_REGISTERS, REGISTERS_BESIDE_ITEMS = 32, 13  # of a thread


@eager
def merge(
    a: Any,
    b: Any,
    a_values: Any = None,
    b_values: Any = None,
    *,
    descending: bool = False,
    policy: MergePolicy | str | None = None,
    device: Device | None = None,
) -> Any:
    """Merge two sorted arrays, stably and with `a` first on ties. Returns the keys, or (keys, values).

    Input that is not sorted is an error. A call on GPU arrays does not wait, so the device's next call raises it.
    """
    pairs = a_values is not None
    if pairs != (b_values is not None):
        raise ValueError("only one of a_values and b_values is given; pass both or neither")
    arrays = {"a": a, "b": b, "a_values": a_values, "b_values": b_values} if pairs else {"a": a, "b": b}
    found = run(
        planner, (descending := flag("descending", descending),), arrays, policy, device, if_copied=_with_own_flag
    )
    if len(found) > 1 + pairs and found[-1].any():
        order = "descending" if descending else "ascending"
        raise UnsortedError(f"a or b is not sorted in {order} order. {SORT_FIRST}, as top-k's results do")
    return (found[0], found[1]) if pairs else found[0]


def planner(
    card: Device,
    wanted: Any,
    descending: bool,
    a: Items,
    b: Items,
    a_values: Items | None = None,
    b_values: Items | None = None,
    has_own_flag: bool = False,
) -> ForShapes:
    """A call that waits anyway has its own flag, as a last output. One in another thread could take the device's."""
    types = [_common_type("a", a, "b", b)]
    if a_values and b_values:
        types.append(_common_type("a_values", a_values, "b_values", b_values))
    hw, strided = card.profile, any(one.is_strided for one in (a, b, a_values, b_values) if one)

    outputs = dict(zip(("keys", "values"), types, strict=False))
    empty = Plan(outputs)

    def prepare(policy: MergePolicy) -> tuple[Plan, int, int]:
        program, is_fused = _program(card, policy, tuple(types), descending, strided), policy.strategy == "fused"
        splitting = [] if is_fused else [Launch(program, "find_splits", "splitting_blocks")]
        steps, scratch = [*splitting, Launch(program, "merge_tiles", "tiles")], [] if is_fused else ["splits"]
        if has_own_flag:
            plan = Plan(outputs | {"unsorted": FLAG}, [Fill("unsorted"), *steps], scratch, may_fault=True)
        else:
            plan = Plan(outputs, steps, scratch, {"unsorted": "fault"}, may_fault=True)
        return plan, policy.tile_items, 0 if is_fused else policy.threads_per_block

    chosen, unsorted = chooser(RECORD, wanted, card, types, prepare), (1,) if has_own_flag else UNSORTED_AT

    def sized(a: Extent, b: Extent, a_values: Extent | None = None, b_values: Extent | None = None) -> Sized:
        a_size = length_of(card, "a", a[0], "a_values", a_values)
        b_size = length_of(card, "b", b[0], "b_values", b_values)
        if (total := a_size + b_size) > INT32_MAX:
            raise ValueError(f"a and b have {total} items together; the limit is {INT32_MAX}")
        plan, tile, splitting_threads = chosen({"size": total})
        figures: Figures = {
            "keys": (total,),
            "unsorted": unsorted,
            "a_stride": a[1][0],
            "b_stride": b[1][0],
            "a_size": a_size,
            "b_size": b_size,
            "tiles": (tiles := -(-total // tile)),
        }
        if a_values and b_values:
            figures |= {"values": (total,), "a_values_stride": a_values[1][0], "b_values_stride": b_values[1][0]}
        if splitting_threads:
            spare_lanes = max(1, hw.sm_count * SEARCHERS_PER_SM // (tiles + 1))
            figures["search_lanes"] = lanes = min(hw.warp_size, 1 << (spare_lanes.bit_length() - 1))
            figures["splitting_blocks"], figures["splits"] = -(-(tiles + 1) * lanes // splitting_threads), 4 * tiles + 4
        return plan if total else empty, figures

    return sized


_with_own_flag = partial(planner, has_own_flag=True)


def _common_type(name: str, array: Items, other_name: str, other: Items) -> np.dtype:
    if array.dtype != other.dtype:
        raise TypeError(f"{name} has type {array.dtype} and {other_name} has {other.dtype}; convert one to match")
    number_type(name, array.dtype)
    return array.dtype


@per_device
def _program(
    device: Device, policy: MergePolicy, types: tuple[np.dtype, ...], descending: bool, strided: bool
) -> Program:
    keys, value_size, bounds = types[0], item_sizes(types)[1], {}
    if policy.use_bulk_copy and not strided and not value_size and keys.itemsize <= 4:
        # Or the check of the order would take more registers, and a quarter of an SM's blocks.
        registers = max(FEWEST_REGISTERS, policy.items_per_thread + REGISTERS_BESIDE_ITEMS)
        bounds["resident_blocks"] = max(1, blocks_with_registers(policy, registers))
    return Program(
        SOURCE,
        MEMBERS,
        policy,
        RECORD.shared_bytes(policy, device.profile, keys.itemsize, value_size),
        key_type=number_type("a", keys),
        value_bytes=value_size,
        descending=descending,
        strided_input=strided,
        **bounds,
    )
