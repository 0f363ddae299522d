"""Top-k: checks, the division of rows among blocks, and launch."""

import math
from functools import cache
from typing import Any

import numpy as np

from muhlab.checks import flag, whole_number
from muhlab.devices.arrays import Array, kind_of
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.call import Call, as_array, input_words
from muhlab.kernels.elements import bits_of, extreme, number_type
from muhlab.kernels.fitting import resolve
from muhlab.kernels.footprint import MOST_RANKS, most_rows, rank_bytes, select_bytes
from muhlab.kernels.program import Program, build, per_device
from muhlab.kernels.tunings import choose
from muhlab.policy import TopkPolicy

INDEX = np.dtype(np.int64)
AXES = 4  # leading axes in a kernel's Batch
ITEMS_PER_STEP = 16  # that a thread aims to have in flight
BLOCKS_PER_SM = 2  # rows are split until the card has about this many
MOST_SCRATCH = 8 << 20


def topk(
    x: Any,
    k: int,
    *,
    largest: bool = True,
    sorted: bool = True,
    lengths: Any = None,
    policy: TopkPolicy | str | None = None,
    device: Device | None = None,
) -> tuple[Any, Any]:
    """The k best items along the last axis, best first, as (values, indices). Ties go to the lower index.

    `lengths` gives each row's valid prefix; slots that a short row cannot fill get index -1.
    `sorted=False` promises no order. It returns the same result, which then depends on no policy or device.
    """
    with Call(device, x=x) as call:
        length, dtype = call.length("x", rows_allowed=True), call.dtype("x")
        k, largest = whole_number("k", k, least=0, most=length), flag("largest", largest)
        flag("sorted", sorted)
        rows = math.prod(leading := tuple(call.arrays["x"].shape[:-1]))
        wanted = choose(call.device, policy, "topk", dtype, None, size=length, rows=rows, k=k)
        chosen = _policy(call.device, wanted, dtype)
        prefixes = None if lengths is None else _read_lengths(call, lengths, leading)
        values, indices = call.output((*leading, k), dtype), call.output((*leading, k), INDEX)
        if values.size:
            x = call.read("x")
            batch = (
                *input_words(x),
                *_leading_axes(x),
                *(rows, length, k),
                *((0, 0) if prefixes is None else input_words(prefixes)),
                *(values.address, indices.address, _worst_bits(dtype, largest), call.device.trace_address),
            )
            variant = (dtype, INDEX if prefixes is None else prefixes.dtype, largest, x.is_strided)
            _launch(call, chosen, variant, batch, rows, length, k)
        return call.result(values), call.result(indices)


@cache
def _worst_bits(dtype: np.dtype, largest: bool) -> int:
    return bits_of(extreme(dtype, highest=not largest), dtype)


def _read_lengths(call: Call, lengths: Any, leading: tuple[int, ...]) -> Array:
    lengths = as_array("lengths", lengths)
    dtype = kind_of(lengths).dtype(lengths)
    if tuple(lengths.shape) != leading:
        raise ValueError(f"lengths has shape {tuple(lengths.shape)}; it needs one for each row of x: {leading}")
    if (dtype.kind not in "iu" or not dtype.isnative) and 0 not in leading:
        raise TypeError(f"lengths has type {dtype}; convert it to an integer type")
    return call.read_foreign(lengths.reshape(-1))


def _leading_axes(x: Array) -> list[int]:
    """Size and stride of each leading axis, innermost first, with axes that continue each other joined."""
    axes: list[int] = []
    for size, stride in zip(x.shape[-2::-1], x.strides[-2::-1], strict=True):
        if axes and stride == axes[-2] * axes[-1]:
            axes[-2] *= size
        elif size > 1:
            axes += (size, stride)
    if len(axes) > 2 * AXES:
        raise ValueError(f"x is a view with {len(axes) // 2} separate leading axes; the limit is {AXES}: pass a copy")
    return axes + [1, 0] * (AXES - len(axes) // 2)


def _tiles_per_step(policy: TopkPolicy) -> int:
    return max(1, ITEMS_PER_STEP // policy.items_per_thread)


def _buffer_ranks(policy: TopkPolicy, hw: Profile, key_size: int, histograms: int) -> int:
    room = (hw.smem_per_block - select_bytes(policy, hw, histograms)) // rank_bytes(key_size)
    return min(MOST_RANKS, room // 2 * 2)


def divide(device: Device, policy: TopkPolicy, key_size: int, rows: int, length: int, k: int) -> tuple[int, int]:
    """Rows a block and items a block. Short rows are packed, and long ones split when they are few."""
    hw, threads = device.profile, policy.threads_per_block
    step = _tiles_per_step(policy) * policy.tile_items
    room = _buffer_ranks(policy, hw, key_size, most_rows(policy)) // (4 * k)
    most_teams = min(most_rows(policy), step // length, rows // hw.sm_count, room, threads & -threads)
    if most_teams > 1:
        return 1 << (most_teams.bit_length() - 1), length
    # Beyond the square root, the winners of the parts would be more work than one part.
    affordable = MOST_SCRATCH // (rows * k * rank_bytes(key_size))
    parts = max(1, min(BLOCKS_PER_SM * hw.sm_count // rows, math.isqrt(length // k), affordable))
    return 1, -(-length // (parts * step)) * step


def _launch(call: Call, policy: TopkPolicy, variant: tuple, batch: tuple, rows: int, length: int, k: int) -> None:
    device, key_size = call.device, variant[0].itemsize
    if 2 * k > _buffer_ranks(policy, device.profile, key_size, 1):
        _launch_large(call, _program(device, policy, "large", *variant), batch, rows, k)
        return
    teams, part = divide(device, policy, key_size, rows, length, k)
    parts = -(-length // part)
    program = _program(device, policy, "packed" if teams > 1 else "single", *variant)
    winners = call.scratch(rows * parts * k * rank_bytes(key_size)).address if parts > 1 else 0
    call.launch(program, "select_rows", -(-rows // teams) * parts, *batch, teams, parts, part, winners)
    if parts > 1:
        call.launch(program, "select_winners", rows, *batch, teams, parts, part, winners)


def _launch_large(call: Call, program: Program, batch: tuple, rows: int, k: int) -> None:
    blocks = min(-(-rows * k // program.policy.threads_per_block), 16 * call.device.profile.sm_count)
    passes = (k - 1).bit_length()
    call.launch(program, "collect_rows", rows, *batch, 0, 0)
    for done in range(passes):
        call.launch(program, "merge_runs", blocks, *batch, 1 << done, done % 2)
    call.launch(program, "write_results", blocks, *batch, 0, passes % 2)


@per_device
def _policy(device: Device, wanted: Any, dtype: np.dtype) -> TopkPolicy:
    number_type("x", dtype)
    return resolve(TopkPolicy, wanted, device, dtype.itemsize)


@per_device
def _program(
    device: Device,
    policy: TopkPolicy,
    form: str,
    dtype: np.dtype,
    lengths: np.dtype,
    largest: bool,
    strided: bool,
) -> Program:
    hw, histograms = device.profile, most_rows(policy) if form == "packed" else 1
    ranks = 0 if form == "large" else _buffer_ranks(policy, hw, dtype.itemsize, histograms)
    return build(
        device,
        "topk_large.cu" if form == "large" else "topk.cu",
        policy,
        select_bytes(policy, hw, histograms) + ranks * rank_bytes(dtype.itemsize),
        key_type=number_type("x", dtype),
        length_type=number_type("lengths", lengths),
        largest=largest,
        strided_input=strided,
        packed_rows=form == "packed",
        buffer_ranks=ranks,
        tiles_per_step=_tiles_per_step(policy),
    )
