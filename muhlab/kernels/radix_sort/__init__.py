"""Radix sort: the call, and the plan of its passes."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import flag
from muhlab.devices.arrays import Layout
from muhlab.devices.base import Device
from muhlab.kernels.blocks import blocks_with_registers, input_members
from muhlab.kernels.radix_sort.record import RECORD, is_staggered, sort_passes
from muhlab.policy import RadixSortPolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import item_sizes, number_type
from muhlab.runtime.fitting import looks_back
from muhlab.runtime.plan import Fill, Plan, Steps, common_length
from muhlab.runtime.program import Changes, Program, members, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")
MEMBERS = members(
    *(*input_members("keys"), *input_members("values"), "sorted_keys", "sorted_values", "size", "pass", "span"),
    *("totals", "places", "next_places", "fault", "other_keys", "other_values"),
)
INDEX, NARROW_INDEX = np.dtype(np.int64), np.dtype(np.uint32)  # in the result, and between passes
SPANS_PER_SM = 12  # a multiple of the blocks that an SM may hold, so that the last wave is full
ALONE_TILES, ALONE_ITEMS = 2, 4096  # the most that one block sorts in one launch
REGISTERS_BESIDE_ITEMS, MOST_RESIDENT = 26, 8


@eager
def radix_sort(
    keys: Any,
    values: Any = None,
    *,
    descending: bool = False,
    indices: bool = False,
    policy: RadixSortPolicy | str | None = None,
    device: Device | None = None,
) -> Any:
    """Sort stably, with NaN as the highest key. Returns the keys, or (keys, values).

    With `indices`, it returns (keys, indices): the int64 index in the input of each sorted key.
    """
    descending, indices = flag("descending", descending), flag("indices", indices)
    if indices and values is not None:
        raise ValueError("indices=True takes the place of values; pass only one of them")
    found = run(plan, {"keys": keys, "values": values}, (descending, indices), policy, device)
    return found if len(found) > 1 else found[0]


def plan(card: Device, wanted: Any, keys: Layout, values: Layout | None, descending: bool, indices: bool) -> Plan:
    size = common_length(card, "keys", keys, "values", values)
    number_type("keys", keys.dtype)
    outputs = {"sorted_keys": (keys.shape, keys.dtype)}
    carried: tuple[np.dtype, ...] = (keys.dtype,)
    if values or indices:
        carried += (values.dtype if values else NARROW_INDEX,)
        number_type("values", carried[1])
        outputs["sorted_values"] = keys.shape, values.dtype if values else INDEX
    policy = choose(RECORD, wanted, card, carried, {"size": size})
    if not size:
        return Plan(outputs)
    strided = keys.is_strided or bool(values and values.is_strided)
    program = _program(card, policy, carried, descending, strided, indices)
    hw, tile, onesweep = card.profile, program.tile_items, looks_back(policy)
    radix, passes, tiles = 1 << policy.bits_per_pass, sort_passes(policy, keys.dtype.itemsize), -(-size // tile)
    span = -(-tiles // (SPANS_PER_SM * hw.sm_count)) * tile
    spans = -(-size // span)
    figures = {
        "keys_stride": keys.strides[0],
        "values_stride": values.strides[0] if values else 0,
        "size": size,
        "span": span,
    }
    scratch = {"totals": 4 * passes * (radix + 1)}
    if passes > 1:
        scratch["other_keys"] = size * keys.dtype.itemsize
        if len(carried) > 1:
            scratch["other_values"] = size * carried[1].itemsize
    turns = _turns(passes, len(carried) > 1, onesweep)
    if size <= min(ALONE_TILES * tile, ALONE_ITEMS):
        return Plan(outputs, [program.launch("sort_alone", 1, changes=turns[0])], figures, scratch)

    scratch["places"] = 4 * radix * (tiles if onesweep else spans)
    if onesweep:
        scratch["next_places"] = scratch["places"]
        steps: Steps = [Fill("totals", scratch["totals"]), program.launch("count_digits", spans, changes=turns[0])]
        steps += [program.launch("sort_tiles", tiles, changes=turn) for turn in (None, *turns[1:])]
        return Plan(outputs, steps, figures, scratch, may_fault=True)
    scanning = program.launch("scan_spans", -(-radix * hw.warp_size // program.threads))
    sorting, steps = program.launch("sort_tiles", spans), []
    for turn in turns:
        steps += program.launch("count_digits", spans, changes=turn), scanning, sorting
    return Plan(outputs, steps, figures, scratch)


@cache
def _turns(passes: int, has_values: bool, onesweep: bool) -> list[Changes]:
    """What each pass reads and writes. They write to two sets of arrays in turn, and the last to the outputs."""
    turns: list[Changes] = []
    for done in range(passes):
        to, other = ("sorted", "other") if (passes - done) % 2 else ("other", "sorted")
        turn: dict[str, int | str] = {"pass": done}
        for part in ("keys", "values")[: 1 + has_values] * (passes > 1):
            turn[f"sorted_{part}"] = f"{to}_{part}"
            # The first pass reads the input. One block alone makes all passes from its arguments.
            turn |= {part: f"{other}_{part}", f"{part}_stride": 1} if done else {f"other_{part}": f"{other}_{part}"}
        if onesweep and done:  # a pass clears the look-back words of the next
            turn["places"], turn["next_places"] = ("next_places", "places") if done % 2 else ("places", "next_places")
        turns.append(turn)
    return turns


@per_device
def _program(
    device: Device, policy: RadixSortPolicy, types: tuple[np.dtype, ...], descending: bool, strided: bool, indices: bool
) -> Program:
    sizes = item_sizes(types)
    needed = RECORD.shared_bytes(policy, device.profile, *sizes)
    # Values follow the keys in the same registers, and half a register keeps each one's place.
    words = -(-max(sizes) // 4) + 0.5 * (len(types) - 1)
    registers = policy.items_per_thread * words + REGISTERS_BESIDE_ITEMS
    resident = min(blocks_with_registers(policy, registers), device.profile.smem_per_block // needed)
    return Program(
        SOURCE,
        MEMBERS,
        policy,
        needed,
        key_type=number_type("keys", types[0]),
        value_bytes=sizes[1],
        descending=descending,
        indices=indices,
        staggered=is_staggered(policy, sizes[1]),
        strided_input=strided,
        resident_blocks=max(1, min(MOST_RESIDENT, resident)),
    )
