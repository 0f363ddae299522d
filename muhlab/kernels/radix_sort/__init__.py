"""Radix sort: the call, and the plan of its passes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import flag
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import blocks_with_registers, input_members
from muhlab.kernels.radix_sort.record import RECORD, is_staggered, sort_passes
from muhlab.policy import RadixSortPolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import item_sizes, number_type
from muhlab.runtime.fitting import looks_back
from muhlab.runtime.plan import Extent, Figures, Fill, ForShapes, Items, Launch, Plan, Sized, length_of
from muhlab.runtime.program import Program, members, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")
MEMBERS = members(
    *(*input_members("keys"), *input_members("values"), "sorted_keys", "other_keys", "sorted_values", "other_values"),
    *("size", "pass", "span", "totals", "places", "other_places", "fault"),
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
    arrays = {"keys": keys} if values is None else {"keys": keys, "values": values}
    found = run(planner, (descending, indices), arrays, policy, device)
    return tuple(found) if len(found) > 1 else found[0]


def planner(
    card: Device, wanted: Any, descending: bool, indices: bool, keys: Items, values: Items | None = None
) -> ForShapes:
    number_type("keys", keys.dtype)
    carried, strided = [keys.dtype], keys.is_strided or bool(values and values.is_strided)
    if values or indices:
        carried.append(values.dtype if values else NARROW_INDEX)
        number_type("values", carried[1])

    def prepare(policy: RadixSortPolicy) -> ForShapes:
        program = _program(card, policy, tuple(carried), descending, strided, indices)
        return _for_policy(card.profile, program, carried, INDEX if indices else carried[-1])

    chosen = chooser(RECORD, wanted, card, carried, prepare)

    def sized(keys: Extent, values: Extent | None = None) -> Sized:
        size = length_of(card, "keys", keys[0], "values", values)
        return chosen({"size": size})(size, keys[1][0], values[1][0] if values else 0)

    return sized


def _for_policy(hw: Profile, program: Program, carried: list[np.dtype], sorted_values: np.dtype) -> ForShapes:
    policy, (key_size, value_size), onesweep = program.policy, item_sizes(carried), looks_back(program.policy)
    tile, radix, passes = policy.tile_items, 1 << policy.bits_per_pass, sort_passes(policy, key_size)
    most_alone, most_spans = min(ALONE_TILES * tile, ALONE_ITEMS), SPANS_PER_SM * hw.sm_count
    parts = ("keys", "values") if value_size else ("keys",)
    outputs = {f"sorted_{part}": dtype for part, dtype in zip(parts, (carried[0], sorted_values), strict=False)}
    scratch = ["totals", *(f"other_{part}" for part in parts if passes > 1)]
    other_key_size, other_value_size = (key_size, value_size) if passes > 1 else (0, 0)

    steps: list[Launch | Fill] = [Fill("totals")] if onesweep else []
    for done in range(passes):
        launch = partial(Launch, program, instead={"pass": done})
        if not (onesweep and done):
            steps.append(launch("count_digits", "spans"))
        if not onesweep:
            steps.append(launch("scan_spans", -(-radix * hw.warp_size // policy.threads_per_block)))
        steps.append(launch("sort_tiles", "tiles" if onesweep else "spans"))
    places = ["places", "other_places"] if onesweep and passes > 1 else ["places"]
    in_passes, empty = Plan(outputs, steps, scratch + places, may_fault=onesweep), Plan(outputs)
    alone = Plan(outputs, [Launch(program, "sort_alone", 1)], scratch)

    def sized(size: int, keys_stride: int, values_stride: int) -> Sized:
        tiles = -(-size // tile)
        figures: Figures = {
            "sorted_keys": (size,),
            "sorted_values": (size,) if value_size else 0,
            "other_keys": size * other_key_size,
            "other_values": size * other_value_size,
            "totals": 4 * passes * (radix + 2),
            "keys_stride": keys_stride,
            "values_stride": values_stride,
            "size": size,
            "span": (span := -(-tiles // most_spans) * tile),
        }
        if size <= most_alone:
            return alone if size else empty, figures
        figures["spans"] = spans = -(-size // span)
        if onesweep:
            figures["tiles"] = tiles
        for name in places:
            figures[name] = 4 * radix * (tiles if onesweep else spans)
        return in_passes, figures

    return sized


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
