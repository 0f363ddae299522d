"""Sampling from an array's rows: the calls and their plan."""

import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.arrays import BFLOAT16, kind_of
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.per_row import add_leading_axes, axes_members
from muhlab.kernels.sample import options
from muhlab.kernels.sample.record import GROUP, HISTOGRAM_BYTES, NEAR_GROUPS, RECORD, team_lanes
from muhlab.policy import SamplePolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.plan import Extent, Figures, Fill, ForShapes, Items, Launch, Plan, Sized, rows_and_length
from muhlab.runtime.program import Program, members, per_device

SOURCE = Path(__file__).with_name("kernel.cu")
LOGITS = (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16)
TOKEN = np.dtype(np.int64)
MEMBERS = members(
    *("logits", "stride", *axes_members("axes"), "length", *options.MEMBERS, "tokens", "kept", "summaries"),
    *("rows", "row_threads", "crew_bits", "tile_threads", "tiles"),
)
LONGEST_ROW = 2**22  # so that a row's mass fits 64 bits
SHORT_ROW = 2**15
SUMMARY_BYTES = CUT_BYTES = 8
POOL_BYTES = HISTOGRAM_BYTES + 4
MOST_IN_CREW = 16  # blocks that count one row together
TILE_THREADS = 256
FEWEST_ROW_THREADS = 256
MOST_DRAWING_THREADS = 512  # of a block that is given the summaries: a usual draw reads too little to pay for more
RESIDENT_THREADS = 1024  # on an SM


def sample(
    logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, seed: Any, step: Any, policy: Any, device: Any
) -> Any:
    if seed is None:
        if kind_of(logits).is_capturing(logits):
            raise ValueError(
                "seed is None while a CUDA graph is captured, so every replay would draw the same tokens; "
                "pass a seed, and a step on the device that you advance between replays"
            )
        seed = secrets.randbits(64)
    arrays, numbers = options.sorted_out(logits, temperature, top_p, min_p, top_k, seed, step)
    return run(planner, (True, tuple(arrays)), arrays, policy, device, numbers, (), options.as_option_array)[0]


def truncate(logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, policy: Any, device: Any) -> Any:
    arrays, numbers = options.sorted_out(logits, temperature, top_p, min_p, top_k, 0, 0)
    return run(planner, (False, tuple(arrays)), arrays, policy, device, numbers, (), options.as_option_array)[0]


def planner(
    card: Device, wanted: Any, draws: bool, names: tuple[str, ...], logits: Items, *option_items: Items
) -> ForShapes:
    """`names` are those of the arrays: the logits, and then the options that are no numbers."""
    if (dtype := logits.dtype) not in LOGITS:
        raise TypeError(f"logits has type {dtype}; convert it to one of {', '.join(map(str, LOGITS))}")
    hw, arrays = card.profile, dict(zip(names[1:], option_items, strict=True))
    out, add_strides = "tokens" if draws else "kept", options.strider(arrays)
    outputs = {out: TOKEN if draws else dtype}
    empty, nothing_to_draw = Plan(outputs), Plan(outputs, [Fill(out, 0xFF)])  # which is -1

    def prepare(policy: SamplePolicy) -> tuple[Plan, Plan, int, int, int]:
        program, tile_threads = _program(card, policy, dtype), min(policy.threads_per_block, TILE_THREADS)
        fixed = options.encodings(arrays) | {"tile_threads": tile_threads}
        plan = partial(Plan, outputs, fixed=fixed, floats=options.REAL.keys() - arrays.keys())
        settling = Launch(program, "settle_rows", "row_blocks", "row_threads")
        steps = [Launch(program, "summarise_groups", "tile_blocks", tile_threads, shared_bytes=0)]
        steps.append(replace(settling, overlaps=True))
        if not draws:
            steps.append(Launch(program, "write_rows", "tile_blocks", tile_threads, shared_bytes=0, overlaps=True))
        plans = plan([settling]), plan(steps, ["summaries"])
        return *plans, team_lanes(policy), policy.threads_per_block, tile_threads * policy.items_per_thread

    chosen = chooser(RECORD, wanted, card, [dtype], prepare)

    def sized(logits: Extent, *option_extents: Extent) -> Sized:
        shape, strides = logits
        rows, length = rows_and_length(card, "logits", shape)
        if length > LONGEST_ROW:
            raise ValueError(f"logits has rows of {length} tokens; the limit is {LONGEST_ROW}")
        alone, summarised, team, most_threads, tile_lanes = chosen({"size": length, "rows": rows})
        leading, groups = shape[:-1], -(-length // GROUP)
        figures: Figures = {
            out: leading if draws else shape,
            "stride": strides[-1],
            "length": length,
            "rows": rows,
            "row_blocks": rows,
            "crew_bits": 0,
            "rows_share_seed": leading != (),
        }
        add_leading_axes(figures, "logits", shape, strides)
        if option_extents:
            add_strides(figures, option_extents, leading)
        if not (rows and length):
            return nothing_to_draw if draws and rows else empty, figures
        if reads_alone(hw, rows, length, draws):
            figures["row_threads"] = row_threads(hw, rows, groups * team, most_threads)
            return alone, figures
        most_threads = min(most_threads, MOST_DRAWING_THREADS) if draws else most_threads
        figures["row_threads"] = row_threads(hw, rows, groups * team, most_threads)
        figures["tiles"] = tiles = -(-groups * team // tile_lanes)
        figures["crew_bits"] = bits = min(MOST_IN_CREW, hw.sm_count // rows or 1).bit_length() - 1
        figures["tile_blocks"], figures["row_blocks"] = rows * tiles, rows << bits
        figures["summaries"] = rows * (groups * SUMMARY_BYTES + CUT_BYTES + POOL_BYTES * bool(bits))
        return summarised, figures

    return sized


def reads_alone(hw: Profile, rows: int, length: int, draws: bool) -> bool:
    """Whether a row's own block summarises it, which saves a launch.

    That pays for a short row, and for rows enough to fill the card. A long row is truncated in three launches all
    the same, since the last then writes it without reading most of it again.
    """
    return length <= SHORT_ROW or (draws and 2 * rows >= hw.sm_count and length <= NEAR_GROUPS * GROUP)


def row_threads(hw: Profile, rows: int, lanes: int, most: int) -> int:
    """No more than the `lanes` of a team for each group, and fewer where that lets more rows run at once."""
    share = max(FEWEST_ROW_THREADS, RESIDENT_THREADS // -(-rows // hw.sm_count))
    return min(share, most, lanes + hw.warp_size - 1) // hw.warp_size * hw.warp_size


@per_device
def _program(device: Device, policy: SamplePolicy, dtype: np.dtype) -> Program:
    shared_bytes = RECORD.shared_bytes(policy, device.profile, dtype.itemsize, 0)
    resident = max(1, RESIDENT_THREADS // policy.threads_per_block)
    return Program(SOURCE, MEMBERS, policy, shared_bytes, key_type=FLOATS[dtype], resident_blocks=resident)
