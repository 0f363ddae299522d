"""Merge: the call and its plan."""

from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import INT32_MAX, flag
from muhlab.devices.arrays import Layout
from muhlab.devices.base import SORT_FIRST, UNSORTED_AT, Device, UnsortedError
from muhlab.kernels.blocks import blocks_with_registers, input_members
from muhlab.kernels.merge.record import RECORD
from muhlab.policy import MergePolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import item_sizes, number_type
from muhlab.runtime.plan import NOTHING, Fill, Plan, common_length
from muhlab.runtime.program import Program, members, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")
MEMBERS = members(
    *(member for name in ("a", "b", "a_values", "b_values") for member in input_members(name)),
    *("keys", "values", "a_size", "b_size", "fault", "unsorted", "splits", "tiles", "search_lanes"),
)
FLAG, DEVICE_FLAG = np.dtype(np.int32), {"unsorted": ("fault", UNSORTED_AT)}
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
    arrays, descending = {"a": a, "b": b, "a_values": a_values, "b_values": b_values}, flag("descending", descending)
    found = run(plan, arrays, (descending,), policy, device, if_copied=_plan_with_own_flag)
    if len(found) > 1 + pairs and found[-1].any():
        order = "descending" if descending else "ascending"
        raise UnsortedError(f"a or b is not sorted in {order} order. {SORT_FIRST}, as top-k's results do")
    return found[:2] if pairs else found[0]


def plan(
    card: Device, wanted: Any, a: Layout, b: Layout, a_values: Layout | None, b_values: Layout | None, descending: bool
) -> Plan:
    a_size, b_size = (
        common_length(card, "a", a, "a_values", a_values),
        common_length(card, "b", b, "b_values", b_values),
    )
    if (total := a_size + b_size) > INT32_MAX:
        raise ValueError(f"a and b have {total} items together; the limit is {INT32_MAX}")
    types: tuple[np.dtype, ...] = (_common_type("a", a, "b", b),)
    outputs, strided = {"keys": ((total,), a.dtype)}, a.is_strided or b.is_strided
    figures = {"a_stride": a.strides[0], "b_stride": b.strides[0], "a_size": a_size, "b_size": b_size}
    if a_values and b_values:
        figures["a_values_stride"], figures["b_values_stride"] = a_values.strides[0], b_values.strides[0]
        types += (_common_type("a_values", a_values, "b_values", b_values),)
        outputs["values"], strided = ((total,), types[1]), strided or a_values.is_strided or b_values.is_strided
    policy = choose(RECORD, wanted, card, types, {"size": total})
    if not total:
        return Plan(outputs)
    program = _program(card, policy, types, descending, strided)
    figures["tiles"] = tiles = -(-total // program.tile_items)
    merging = program.launch("merge_tiles", tiles)
    if policy.strategy == "fused":
        return Plan(outputs, [merging], figures, may_fault=True, within=DEVICE_FLAG)
    spare_lanes = max(1, card.profile.sm_count * SEARCHERS_PER_SM // (tiles + 1))
    figures["search_lanes"] = lanes = min(card.profile.warp_size, 1 << (spare_lanes.bit_length() - 1))
    splitting = program.launch("find_splits", -(-(tiles + 1) * lanes // program.threads))
    return Plan(outputs, [splitting, merging], figures, {"splits": 4 * (tiles + 1)}, may_fault=True, within=DEVICE_FLAG)


def _plan_with_own_flag(*arguments: Any) -> Plan:
    """As a last output, for a call that waits anyway. A call in another thread could take the device's flag."""
    usual = plan(*arguments)
    outputs = {**usual.outputs, "unsorted": ((1,), FLAG)}
    return usual._replace(outputs=outputs, steps=[Fill("unsorted", FLAG.itemsize), *usual.steps], within=NOTHING)


def _common_type(name: str, array: Layout, other_name: str, other: Layout) -> np.dtype:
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
