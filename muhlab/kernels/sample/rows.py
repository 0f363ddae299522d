"""Sampling from an array's rows: the calls and their plan."""

import secrets
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.arrays import BFLOAT16, kind_of
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.per_row import axes_members, leading_axes
from muhlab.kernels.sample import options
from muhlab.kernels.sample.record import GROUP, NEAR_GROUPS, RECORD, team_lanes
from muhlab.policy import SamplePolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.plan import Extent, Fill, ForShapes, Items, Plan, Steps, rows_and_length
from muhlab.runtime.program import Kernel, Program, members, per_device

SOURCE = Path(__file__).with_name("kernel.cu")
LOGITS = (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16)
TOKEN = np.dtype(np.int64)
MEMBERS = members(
    *("logits", "stride", *axes_members("axes"), "length", *options.MEMBERS, "tokens", "kept", "summaries"),
    *("rows", "row_threads", "tile_threads", "tiles"),
)
LONGEST_ROW = 2**22  # so that a row's mass fits 64 bits
SHORT_ROW = 2**15
SUMMARY_BYTES = CUT_BYTES = 8
TILE_THREADS = 256
FEWEST_ROW_THREADS = 256
MOST_SETTLING_THREADS = 512  # of a block that is given the summaries: more would only make its barriers slower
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
    numbers = options.sorted_out((temperature, top_p, min_p, top_k, seed, step), arrays := {"logits": logits})
    return run(planner, (True, tuple(arrays)), arrays, policy, device, numbers, (), options.OPTIONS)[0]


def truncate(logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, policy: Any, device: Any) -> Any:
    numbers = options.sorted_out((temperature, top_p, min_p, top_k, 0, 0), arrays := {"logits": logits})
    return run(planner, (False, tuple(arrays)), arrays, policy, device, numbers, (), options.OPTIONS)[0]


def planner(
    card: Device, wanted: Any, draws: bool, names: tuple[str, ...], logits: Items, *option_items: Items
) -> ForShapes:
    """`names` are those of the arrays: the logits, and then the options that are no numbers."""
    if (dtype := logits.dtype) not in LOGITS:
        raise TypeError(f"logits has type {dtype}; convert it to one of {', '.join(map(str, LOGITS))}")
    hw, option_figures = card.profile, options.planner(dict(zip(names[1:], option_items, strict=True)))

    def prepare(policy: SamplePolicy) -> tuple[Any, ...]:
        program, threads = _program(card, policy, dtype), min(policy.threads_per_block, TILE_THREADS)
        streaming = [Kernel(program, name, threads, shared_bytes=0) for name in ("summarise_groups", "write_rows")]
        return policy, cache(partial(Kernel, program, "settle_rows")), *streaming

    chosen = chooser(RECORD, wanted, card, [dtype], prepare)

    def plan(logits: Extent, *option_extents: Extent) -> Plan:
        shape, strides = logits
        rows, length = rows_and_length(card, "logits", shape)
        if length > LONGEST_ROW:
            raise ValueError(f"logits has rows of {length} tokens; the limit is {LONGEST_ROW}")
        policy, settling, summarising, writing = chosen({"size": length, "rows": rows})
        figures = option_figures(option_extents, leading := shape[:-1])
        outputs = {"tokens": (leading, TOKEN)} if draws else {"kept": (shape, dtype)}
        if not (rows and length):
            return Plan(outputs, [Fill("tokens", 0xFF)] if draws and rows else [], figures)  # all are -1

        groups, alone = -(-length // GROUP), reads_alone(hw, rows, length, draws)
        lanes = groups * team_lanes(policy)
        threads = row_threads(policy, hw, rows, lanes, RESIDENT_THREADS if alone else MOST_SETTLING_THREADS)
        figures |= leading_axes("logits", shape, strides)
        figures["stride"], figures["length"], figures["rows"], figures["row_threads"] = (
            strides[-1],
            length,
            rows,
            threads,
        )
        if alone:
            return Plan(outputs, [(settling(threads), rows)], figures)
        tiles = -(-lanes // (summarising.threads * policy.items_per_thread))
        figures["tile_threads"], figures["tiles"] = summarising.threads, tiles
        steps: Steps = [(summarising, rows * tiles), (settling(threads), rows)]
        if not draws:
            steps.append((writing, rows * tiles))
        return Plan(outputs, steps, figures, {"summaries": rows * (groups * SUMMARY_BYTES + CUT_BYTES)})

    return plan


def reads_alone(hw: Profile, rows: int, length: int, draws: bool) -> bool:
    """Whether a row's own block summarises it, which saves a launch.

    That pays for a short row, and for rows enough to fill the card. A long row is truncated in three launches all
    the same, since the last then writes it without reading most of it again.
    """
    return length <= SHORT_ROW or (draws and 2 * rows >= hw.sm_count and length <= NEAR_GROUPS * GROUP)


def row_threads(policy: SamplePolicy, hw: Profile, rows: int, lanes: int, most: int) -> int:
    """No more than the `lanes` of a team for each group, and fewer where that lets more rows run at once."""
    share = max(FEWEST_ROW_THREADS, RESIDENT_THREADS // -(-rows // hw.sm_count))
    return min(policy.threads_per_block, share, most, lanes + hw.warp_size - 1) // hw.warp_size * hw.warp_size


@per_device
def _program(device: Device, policy: SamplePolicy, dtype: np.dtype) -> Program:
    shared_bytes = RECORD.shared_bytes(policy, device.profile, dtype.itemsize, 0)
    resident = max(1, RESIDENT_THREADS // policy.threads_per_block)
    return Program(SOURCE, MEMBERS, policy, shared_bytes, key_type=FLOATS[dtype], resident_blocks=resident)
