"""Sampling from an array's rows: the calls and their plan."""

import secrets
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.arrays import BFLOAT16, Layout, kind_of
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.per_row import axes_members, leading_axes
from muhlab.kernels.sample import options
from muhlab.kernels.sample.record import GROUP, NEAR_GROUPS, RECORD, team_lanes
from muhlab.policy import SamplePolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.plan import Fill, Plan, rows_and_length
from muhlab.runtime.program import Program, members, per_device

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
    return run(plan, arrays, (tuple(arrays), True), policy, device, numbers, options.OPTIONS)[0]


def truncate(logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, policy: Any, device: Any) -> Any:
    numbers = options.sorted_out((temperature, top_p, min_p, top_k, 0, 0), arrays := {"logits": logits})
    return run(plan, arrays, (tuple(arrays), False), policy, device, numbers, options.OPTIONS)[0]


def plan(card: Device, wanted: Any, logits: Layout, *others: Any) -> Plan:
    """`others` are the layouts of the options that are arrays, the names of all arrays, and whether the call draws."""
    *layouts, names, draws = others
    hw, dtype, leading = card.profile, logits.dtype, logits.shape[:-1]
    rows, length = rows_and_length(card, "logits", logits)
    if dtype not in LOGITS:
        raise TypeError(f"logits has type {dtype}; convert it to one of {', '.join(map(str, LOGITS))}")
    if length > LONGEST_ROW:
        raise ValueError(f"logits has rows of {length} tokens; the limit is {LONGEST_ROW}")
    policy = choose(RECORD, wanted, card, (dtype,), {"size": length, "rows": rows})
    figures = options.figures(zip(names[1:], layouts, strict=True) if layouts else (), leading)
    outputs = {"tokens": (leading, TOKEN)} if draws else {"kept": (logits.shape, dtype)}
    if not (rows and length):
        return Plan(outputs, [Fill("tokens", rows * TOKEN.itemsize, 0xFF)] if draws and rows else [])  # all are -1

    program, groups, alone = _program(card, policy, dtype), -(-length // GROUP), reads_alone(hw, rows, length, draws)
    threads = row_threads(policy, hw, rows, groups, RESIDENT_THREADS if alone else MOST_SETTLING_THREADS)
    figures |= {"stride": logits.strides[-1], "length": length, "rows": rows, "row_threads": threads}
    figures |= leading_axes("logits", logits)
    settling = program.launch("settle_rows", rows, threads)
    if alone:
        return Plan(outputs, [settling], figures)
    figures["tile_threads"] = tile_threads = min(policy.threads_per_block, TILE_THREADS)
    figures["tiles"] = tiles = -(-groups * team_lanes(policy) // (tile_threads * policy.items_per_thread))
    steps = [program.launch("summarise_groups", rows * tiles, tile_threads, shared_bytes=0), settling]
    if not draws:
        steps.append(program.launch("write_rows", rows * tiles, tile_threads, shared_bytes=0))
    return Plan(outputs, steps, figures, {"summaries": rows * (groups * SUMMARY_BYTES + CUT_BYTES)})


def reads_alone(hw: Profile, rows: int, length: int, draws: bool) -> bool:
    """Whether a row's own block summarises it, which saves a launch.

    That pays for a short row, and for rows enough to fill the card. A long row is truncated in three launches all
    the same, since the last then writes it without reading most of it again.
    """
    return length <= SHORT_ROW or (draws and 2 * rows >= hw.sm_count and length <= NEAR_GROUPS * GROUP)


def row_threads(policy: SamplePolicy, hw: Profile, rows: int, groups: int, most: int) -> int:
    """No more than a team for each group, and fewer where that lets more rows run at once."""
    share = max(FEWEST_ROW_THREADS, RESIDENT_THREADS // -(-rows // hw.sm_count))
    warps = min(min(share, most) // hw.warp_size, -(-groups * team_lanes(policy) // hw.warp_size))
    return min(policy.threads_per_block, warps * hw.warp_size)


@per_device
def _program(device: Device, policy: SamplePolicy, dtype: np.dtype) -> Program:
    shared_bytes = RECORD.shared_bytes(policy, device.profile, dtype.itemsize, 0)
    resident = max(1, RESIDENT_THREADS // policy.threads_per_block)
    return Program(SOURCE, MEMBERS, policy, shared_bytes, key_type=FLOATS[dtype], resident_blocks=resident)
