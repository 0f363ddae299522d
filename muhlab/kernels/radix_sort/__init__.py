"""Radix sort: the call, and the plan of its passes."""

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
from muhlab.runtime.plan import Extent, Figures, Fill, ForShapes, Items, Plan, Steps, length_of
from muhlab.runtime.program import Kernel, Program, members, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")
MEMBERS = members(
    *(*input_members("keys"), *input_members("values"), "sorted_keys", "sorted_values", "size", "pass", "span"),
    *("totals", "places", "next_places", "fault", "other_keys", "other_values"),
)
INDEX, NARROW_INDEX = np.dtype(np.int64), np.dtype(np.uint32)  # in the result, and between passes
CLEAR_TOTALS = Fill("totals")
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

    def plan(keys: Extent, values: Extent | None = None) -> Plan:
        size = length_of(card, "keys", keys[0], "values", values)
        figures = {"keys_stride": keys[1][0], "values_stride": values[1][0] if values else 0, "size": size}
        return chosen({"size": size})(size, figures)

    return plan


def _for_policy(hw: Profile, program: Program, carried: list[np.dtype], sorted_values: np.dtype) -> ForShapes:
    policy, (key_size, value_size), onesweep = program.policy, item_sizes(carried), looks_back(program.policy)
    tile, radix, passes = policy.tile_items, 1 << policy.bits_per_pass, sort_passes(policy, key_size)
    turns = [_renamed(done, passes, bool(value_size), onesweep) for done in range(passes)]
    counting = [Kernel(program, "count_digits", **turn) for turn in turns]
    scanning = [Kernel(program, "scan_spans", **turn) for turn in turns]
    sorting = [Kernel(program, "sort_tiles", **turn) for turn in turns]
    alone, most_alone = Kernel(program, "sort_alone", **turns[0]), min(ALONE_TILES * tile, ALONE_ITEMS)
    scanning_blocks = -(-radix * hw.warp_size // policy.threads_per_block)

    def plan(size: int, figures: Figures) -> Plan:
        outputs = {"sorted_keys": ((size,), carried[0])}
        if value_size:
            outputs["sorted_values"] = (size,), sorted_values
        if not size:
            return Plan(outputs, [], figures)
        scratch = {"totals": 4 * passes * (radix + 1)}
        if passes > 1:
            scratch["other_keys"], scratch["other_values"] = size * key_size, size * value_size
        tiles = -(-size // tile)
        figures["span"] = span = -(-tiles // (SPANS_PER_SM * hw.sm_count)) * tile
        if size <= most_alone:
            return Plan(outputs, [(alone, 1)], figures, scratch)

        spans = -(-size // span)
        scratch["places"] = 4 * radix * (tiles if onesweep else spans)
        steps: Steps = []
        if onesweep:  # a pass clears the look-back words of the next
            scratch["next_places"] = scratch["places"]
            steps += CLEAR_TOTALS, (counting[0], spans)
        for done in range(passes):
            if done:
                steps.append({"pass": done, "keys_stride": 1, "values_stride": 1})
            if not onesweep:
                steps += (counting[done], spans), (scanning[done], scanning_blocks)
            steps.append((sorting[done], tiles if onesweep else spans))
        return Plan(outputs, steps, figures, scratch, onesweep)

    return plan


def _renamed(done: int, passes: int, has_values: bool, onesweep: bool) -> dict[str, Any]:
    """What a pass reads and writes. Passes write to two sets of arrays in turn, and the last to the outputs."""
    to, other = ("sorted", "other") if (passes - done) % 2 else ("other", "sorted")
    names = {"places": "next_places", "next_places": "places"} if onesweep and done % 2 else {}
    for part in ("keys", "values") if has_values else ("keys",):
        names |= {f"sorted_{part}": f"{to}_{part}", f"other_{part}": f"{other}_{part}"}
        names |= {part: f"{other}_{part}"} if done else {}
    return names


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
