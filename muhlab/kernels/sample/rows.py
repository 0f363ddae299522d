"""Sampling from an array's rows: checks, the division of the work, and launch."""

import math
import secrets
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.arrays import BFLOAT16, kind_of
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.per_row import leading_axes
from muhlab.kernels.sample.options import counter, is_number, option_words
from muhlab.kernels.sample.record import GROUP, NEAR_GROUPS, RECORD, team_lanes
from muhlab.policy import SamplePolicy
from muhlab.runtime.call import Call, input_words
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.program import Program, build, per_device
from muhlab.runtime.replay import replayed
from muhlab.runtime.symbols import largest, smallest

SOURCE = Path(__file__).with_name("kernel.cu")
LOGITS = (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16)
TOKEN = np.dtype(np.int64)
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
    seed, step = counter("seed", seed), counter("step", step)
    return _settle(logits, temperature, top_k, top_p, min_p, seed, step, True, policy, device=device)


def truncate(logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, policy: Any, device: Any) -> Any:
    return _settle(logits, temperature, top_k, top_p, min_p, 0, 0, False, policy, device=device)


@replayed("logits", "temperature", "top_k", "top_p", "min_p", "seed", "step")
def _settle(
    logits: Any,
    temperature: Any,
    top_k: Any,
    top_p: Any,
    min_p: Any,
    seed: Any,
    step: Any,
    draws: bool,
    policy: Any,
    device: Device | None,
) -> Any:
    with Call(device, logits=logits) as call:
        length, dtype = call.length("logits", rows_allowed=True), call.dtype("logits")
        if dtype not in LOGITS:
            raise TypeError(f"logits has type {dtype}; convert it to one of {', '.join(map(str, LOGITS))}")
        if length > LONGEST_ROW:
            raise ValueError(f"logits has rows of {length} tokens; the limit is {LONGEST_ROW}")
        rows = math.prod(leading := tuple(call.arrays["logits"].shape[:-1]))
        chosen = choose(RECORD, policy, call.device, [dtype], size=length, rows=rows)
        # In the order of the kernel's OptionName.
        options = dict(temperature=temperature, top_p=top_p, min_p=min_p, top_k=top_k, seed=seed, step=step)
        words = [word for name, value in options.items() for word in option_words(call, name, value, leading)]
        out = call.output(leading, TOKEN) if draws else call.output((*leading, length), dtype)
        if rows and length:
            x = call.read("logits")
            shares_seed = (() if is_number(seed) else np.shape(seed)) != leading
            words = [*input_words(x), *leading_axes("logits", x), length, *words, shares_seed]
            words += (out.address, 0) if draws else (0, out.address)
            _launch(call, _program(call.device, chosen, dtype), rows, length, draws, words)
        elif out.size:
            call.device.fill(out, 0xFF, call.stream)  # -1
        return call.result(out)


def _launch(call: Call, program: Program, rows: int, length: int, draws: bool, words: list[int]) -> None:
    policy, hw, groups = program.policy, call.device.profile, -(-length // GROUP)
    alone = reads_alone(hw, rows, length, draws)
    threads = row_threads(policy, hw, rows, groups, RESIDENT_THREADS if alone else MOST_SETTLING_THREADS)
    if alone:
        call.launch(program, "settle_rows", rows, *words, 0, rows, threads, 0, 0, threads=threads)
        return
    tile_threads = min(policy.threads_per_block, TILE_THREADS)
    tiles = -(-groups * team_lanes(policy) // (tile_threads * policy.items_per_thread))
    scratch = call.scratch(rows * (groups * SUMMARY_BYTES + CUT_BYTES))
    words += scratch.address, rows, threads, tile_threads, tiles
    streaming = program._replace(shared_bytes=0)
    call.launch(streaming, "summarise_groups", rows * tiles, *words, threads=tile_threads)
    call.launch(program, "settle_rows", rows, *words, threads=threads)
    if not draws:
        call.launch(streaming, "write_rows", rows * tiles, *words, threads=tile_threads)


def reads_alone(hw: Profile, rows: int, length: int, draws: bool) -> bool:
    """Whether a row's own block summarises it, which saves a launch.

    That pays for a short row, and for rows enough to fill the card. A long row is truncated in three launches all
    the same, since the last then writes it without reading most of it again.
    """
    return length <= SHORT_ROW or (draws and 2 * rows >= hw.sm_count and length <= NEAR_GROUPS * GROUP)


def row_threads(policy: SamplePolicy, hw: Profile, rows: int, groups: int, most: int) -> int:
    """No more than a team for each group, and fewer where that lets more rows run at once."""
    share = largest(FEWEST_ROW_THREADS, RESIDENT_THREADS // -(-rows // hw.sm_count))
    warps = smallest(smallest(share, most) // hw.warp_size, -(-groups * team_lanes(policy) // hw.warp_size))
    return smallest(policy.threads_per_block, warps * hw.warp_size)


@per_device
def _program(device: Device, policy: SamplePolicy, dtype: np.dtype) -> Program:
    shared_bytes = RECORD.shared_bytes(policy, device.profile, dtype.itemsize, 0)
    resident = max(1, RESIDENT_THREADS // policy.threads_per_block)
    return build(device, SOURCE, policy, shared_bytes, key_type=FLOATS[dtype], resident_blocks=resident)
