"""Top-k from a sampled bound: the size of the buffer, the division of rows among blocks, and the launches."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import scan_bytes, storage
from muhlab.kernels.topk import large
from muhlab.kernels.topk.batch import BATCH_MEMBERS, MOST_RANKS, MOST_SCRATCH, ForBatch, Variant, most_rows, rank_bytes
from muhlab.policy import TopkPolicy
from muhlab.runtime.plan import Figures, Launch, Plan
from muhlab.runtime.program import Program, members, per_device

SOURCE = Path(__file__).with_suffix(".cu")
MEMBERS = members(*BATCH_MEMBERS, "capacity", "parts", "part", "gathered")
CROWD = 32  # as in bucket_sort.cuh
USUAL_RANKS = 1024  # a small k still gathers a few hundred, since the sample is small
TILES_WORTH_A_LAUNCH = 4  # splitting a row must spare each block this many
PART_ALIGNMENT = 128
RESIDENT_THREADS = 1024  # on an SM
SMALL_BLOCK = 128


def sampled_bytes(policy: TopkPolicy, hw: Profile, key_size: int, capacity: int) -> int:
    rank, dealt = rank_bytes(key_size), capacity // 2 + CROWD
    sort = (rank + 8) * capacity + (rank + 2) * dealt + 16 + scan_bytes(policy, hw, 4)
    spreads = storage(3 * rank // 2 * (policy.threads_per_block // hw.warp_size))
    return sort + spreads + 4 * policy.threads_per_block + 16


def planner(card: Device, policy: TopkPolicy, variant: Variant) -> ForBatch:
    hw, key_size = card.profile, variant.keys.itemsize
    most = _most_capacity(hw, policy, key_size)
    (longest_short_row, teams), part_length = short_rows(policy, hw), divider(policy, hw)

    # The kernels for short rows double the time of a build. Small blocks are meant for them, and always get them.
    program = _program(card, policy, variant, policy.threads_per_block <= SMALL_BLOCK)
    # One build serves every capacity, launched with the shared memory for this one.
    sifting = Launch(program, "sift_rows", "blocks", shared_bytes="shared_bytes")
    sorting = Launch(program, "sort_gathered", "rows", shared_bytes="shared_bytes", overlaps=True)
    whole, in_parts = variant.plan([sifting]), variant.plan([sifting, sorting], ["gathered"])

    @cache
    def picking(items: int) -> Plan:
        items = _doubled(1, items, policy.items_per_thread)
        name = f"pick_from_{items if items < policy.items_per_thread else 'all'}"
        return variant.plan([Launch(_program(card, policy, variant, True), name, "blocks", shared_bytes=0)])

    @cache
    def buffer_for(k: int) -> tuple[int, int, int]:
        capacity = _doubled(min(USUAL_RANKS, most), 4 * k, most if 2 * k > MOST_RANKS else min(MOST_RANKS, most))
        return capacity, sampled_bytes(policy, hw, key_size, capacity), capacity * rank_bytes(key_size)

    def for_batch(rows: int, length: int, k: int, figures: Figures) -> Plan:
        if length <= longest_short_row and k <= hw.warp_size:
            figures["blocks"] = -(-rows // teams)
            return picking(-(-length // hw.warp_size))
        # Narrow keys take so few passes that sorting most of a row is quicker by radix.
        if 2 * k > most or (key_size <= 2 and k > large.DESIGNED_K and 2 * k > length):
            return large.planner(card, variant)(rows, length, k, figures)
        figures["capacity"], figures["shared_bytes"], buffer_bytes = buffer_for(k)
        figures["part"] = part = part_length(rows, length, buffer_bytes)
        figures["parts"] = parts = -(-length // part)
        figures["blocks"] = rows * parts
        if parts == 1:
            return whole
        figures["gathered"] = rows * parts * (buffer_bytes + 4)
        return in_parts

    return for_batch


def short_rows(policy: TopkPolicy, hw: Profile) -> tuple[int, int]:
    """The longest row that fits one warp's items, in order, and how many such rows a block takes."""
    longest = 0 if policy.load_algorithm == "striped" else hw.warp_size * policy.items_per_thread
    return longest, min(most_rows(policy), policy.threads_per_block // hw.warp_size)


def divider(policy: TopkPolicy, hw: Profile) -> Callable[[int, int, int], int]:
    tile, threads, at_once = policy.tile_items, policy.threads_per_block, _resident_blocks(policy) * hw.sm_count

    def part_length(rows: int, length: int, buffer_bytes: int) -> int:
        if (tiles := -(-length // tile)) <= TILES_WORTH_A_LAUNCH:
            return length
        parts = min(at_once // rows, tiles, threads, MOST_SCRATCH // (rows * buffer_bytes)) or 1
        if tiles - tiles / parts < TILES_WORTH_A_LAUNCH:
            return length
        return -(-length // (parts * PART_ALIGNMENT)) * PART_ALIGNMENT

    return part_length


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


def _most_capacity(hw: Profile, policy: TopkPolicy, key_size: int) -> int:
    capacity = 2 * MOST_RANKS
    while sampled_bytes(policy, hw, key_size, capacity) > hw.smem_per_block:
        capacity //= 2
    return capacity


@per_device
def _program(device: Device, policy: TopkPolicy, variant: Variant, with_short: bool) -> Program:
    hw, key_size = device.profile, variant.keys.itemsize
    most = _most_capacity(hw, policy, key_size)
    sizes = {"buffer_ranks": most, "resident_blocks": _affordable_blocks(policy, key_size), "short_rows": with_short}
    return Program(SOURCE, MEMBERS, policy, sampled_bytes(policy, hw, key_size, most), **variant.constants, **sizes)
