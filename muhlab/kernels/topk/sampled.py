"""Top-k from a sampled bound: the size of the buffer, the division of rows among blocks, and the launches."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import scan_bytes, storage
from muhlab.kernels.topk import large
from muhlab.kernels.topk.batch import (
    BATCH_MEMBERS,
    MOST_RANKS,
    MOST_SCRATCH,
    Figures,
    Variant,
    Work,
    constants,
    most_rows,
    rank_bytes,
)
from muhlab.policy import TopkPolicy
from muhlab.runtime.program import Program, members, per_device

SOURCE = Path(__file__).with_suffix(".cu")
MEMBERS = members(*BATCH_MEMBERS, "capacity", "parts", "part", "gathered")
CROWD = 32  # as in bucket_sort.cuh
USUAL_RANKS = 1024  # a small k still gathers a few hundred, since the sample is small
TILES_WORTH_A_LAUNCH = 4  # splitting a row must spare each block this many
PART_ALIGNMENT = 128
RESIDENT_THREADS = 1024  # on an SM
SMALL_BLOCK = 128


class Build(NamedTuple):
    """One serves every buffer of up to `most` ranks, launched with the shared memory for that buffer."""

    program: Program
    most: int
    buffer_for: Callable[[int], tuple[int, int, int]]  # for a k: its ranks, their bytes, and the block's shared bytes


def sampled_bytes(policy: TopkPolicy, hw: Profile, key_size: int, capacity: int) -> int:
    rank, dealt = rank_bytes(key_size), capacity // 2 + CROWD
    sort = (rank + 8) * capacity + (rank + 2) * dealt + 16 + scan_bytes(policy, hw, 4)
    spreads = storage(3 * rank // 2 * (policy.threads_per_block // hw.warp_size))
    return sort + spreads + 4 * policy.threads_per_block + 16


def work(card: Device, policy: TopkPolicy, variant: Variant, rows: int, length: int, k: int, figures: Figures) -> Work:
    hw, key_size = card.profile, variant[0].itemsize
    if teams := warps_with_a_row(policy, hw, length, k):
        items = _doubled(1, -(-length // hw.warp_size), policy.items_per_thread)
        name = f"pick_from_{items if items < policy.items_per_thread else 'all'}"
        return (
            [_build(card, policy, variant, True).program.launch(name, -(-rows // teams), shared_bytes=0)],
            figures,
            {},
        )
    # The kernels for short rows double the time of a build. Small blocks are meant for such rows, and always get them.
    program, most, buffer_for = _build(card, policy, variant, policy.threads_per_block <= SMALL_BLOCK)
    # Narrow keys take so few passes that sorting most of a row is quicker by radix.
    if 2 * k > most or (key_size <= 2 and k > large.DESIGNED_K and 2 * k > length):
        return large.work(card, variant, rows, length, k, figures)
    figures["capacity"], buffer_bytes, shared_bytes = buffer_for(k)
    figures["part"] = part = part_length(policy, hw, rows, length, buffer_bytes)
    figures["parts"] = parts = -(-length // part)
    sifting = program.launch("sift_rows", rows * parts, shared_bytes=shared_bytes)
    if parts == 1:
        return [sifting], figures, {}
    sorting = program.launch("sort_gathered", rows, shared_bytes=shared_bytes)
    return [sifting, sorting], figures, {"gathered": rows * parts * (buffer_bytes + 4)}


def warps_with_a_row(policy: TopkPolicy, hw: Profile, length: int, k: int) -> int:
    """0 unless a row fits one warp's items, in order, and its result one warp's lanes."""
    fits = length <= hw.warp_size * policy.items_per_thread and k <= hw.warp_size and policy.load_algorithm != "striped"
    return min(most_rows(policy), policy.threads_per_block // hw.warp_size) if fits else 0


def part_length(policy: TopkPolicy, hw: Profile, rows: int, length: int, buffer_bytes: int) -> int:
    if (tiles := -(-length // policy.tile_items)) <= TILES_WORTH_A_LAUNCH:
        return length
    affordable = MOST_SCRATCH // (rows * buffer_bytes)
    parts = max(1, min(_resident_blocks(policy) * hw.sm_count // rows, tiles, policy.threads_per_block, affordable))
    if tiles - tiles / parts < TILES_WORTH_A_LAUNCH:
        return length
    return -(-length // (parts * PART_ALIGNMENT)) * PART_ALIGNMENT


def _resident_blocks(policy: TopkPolicy) -> int:
    return max(1, RESIDENT_THREADS // policy.threads_per_block)


def _affordable_blocks(policy: TopkPolicy, key_size: int) -> int:
    """As many as an SM's registers hold. Asked for fewer, the compiler spends the rest on the buffer's addresses."""
    held = policy.items_per_thread * key_size
    return max(1, (1536 if held <= 32 else 1280 if held <= 64 else RESIDENT_THREADS) // policy.threads_per_block)


def _doubled(size: int, wanted: int, most: int) -> int:
    while size < most and size < wanted:
        size *= 2
    return size


@per_device
def _build(device: Device, policy: TopkPolicy, variant: Variant, short_rows: bool) -> Build:
    key_size, most = variant[0].itemsize, 2 * MOST_RANKS
    bytes_for = partial(sampled_bytes, policy, device.profile, key_size)
    while bytes_for(most) > device.profile.smem_per_block:
        most //= 2

    @cache
    def buffer_for(k: int) -> tuple[int, int, int]:
        capacity = _doubled(min(USUAL_RANKS, most), 4 * k, most if 2 * k > MOST_RANKS else min(MOST_RANKS, most))
        return capacity, capacity * rank_bytes(key_size), bytes_for(capacity)

    sizes = {"buffer_ranks": most, "resident_blocks": _affordable_blocks(policy, key_size)}
    program = Program(SOURCE, MEMBERS, policy, bytes_for(most), **constants(*variant), **sizes, short_rows=short_rows)
    return Build(program, most, buffer_for)
