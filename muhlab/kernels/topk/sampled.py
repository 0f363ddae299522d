"""Top-k from a sampled bound: the size of the buffer, the division of rows among blocks, and launch."""

from pathlib import Path

from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import scan_bytes, storage
from muhlab.kernels.topk import large
from muhlab.kernels.topk.batch import MOST_RANKS, MOST_SCRATCH, Batch, Variant, most_rows, rank_bytes
from muhlab.policy import TopkPolicy
from muhlab.runtime.call import Call
from muhlab.runtime.program import Program, build, per_device
from muhlab.runtime.symbols import largest, smallest

SOURCE = Path(__file__).with_suffix(".cu")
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


def launch(call: Call, policy: TopkPolicy, batch: Batch) -> None:
    rows, length, k, variant, words = batch
    device, key_size = call.device, variant.keys.itemsize
    hw = device.profile
    if teams := warps_with_a_row(policy, hw, length, k):
        items = _doubled(1, -(-length // hw.warp_size), policy.items_per_thread)
        name = f"pick_from_{items if items < policy.items_per_thread else 'all'}"
        call.launch(_program(device, policy, variant, 0), name, -(-rows // teams), *words)
        return
    most = _most_capacity(device, policy, key_size)
    # Narrow keys take so few passes that sorting most of a row is quicker by radix.
    if 2 * k > most or (key_size <= 2 and k > large.DESIGNED_K and 2 * k > length):
        large.launch(call, batch)
        return
    capacity = _doubled(min(USUAL_RANKS, most), 4 * k, most if 2 * k > MOST_RANKS else min(MOST_RANKS, most))
    program, buffer_bytes = _program(device, policy, variant, capacity), capacity * rank_bytes(key_size)
    part = part_length(policy, hw, rows, length, buffer_bytes)
    parts = -(-length // part)
    if parts == 1:
        call.launch(program, "sift_rows", rows, *words, capacity, 1, length, 0)
        return
    words = (*words, capacity, parts, part, call.scratch(rows * parts * (buffer_bytes + 4)).address)
    call.launch(program, "sift_rows", rows * parts, *words)
    call.launch(program, "sort_gathered", rows, *words)


def warps_with_a_row(policy: TopkPolicy, hw: Profile, length: int, k: int) -> int:
    """0 unless a row fits one warp's items, in order, and its result one warp's lanes."""
    fits = length <= hw.warp_size * policy.items_per_thread and k <= hw.warp_size and policy.load_algorithm != "striped"
    return fits * min(most_rows(policy), policy.threads_per_block // hw.warp_size)


def part_length(policy: TopkPolicy, hw: Profile, rows: int, length: int, buffer_bytes: int) -> int:
    tiles = -(-length // policy.tile_items)
    affordable = MOST_SCRATCH // (rows * buffer_bytes)
    parts = largest(
        1, smallest(_resident_blocks(policy) * hw.sm_count // rows, tiles, policy.threads_per_block, affordable)
    )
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
def _most_capacity(device: Device, policy: TopkPolicy, key_size: int) -> int:
    capacity = 2 * MOST_RANKS
    while sampled_bytes(policy, device.profile, key_size, capacity) > device.profile.smem_per_block:
        capacity //= 2
    return capacity


@per_device
def _program(device: Device, policy: TopkPolicy, variant: Variant, capacity: int) -> Program:
    """One build serves every capacity, launched with the shared memory for this one. Short rows need none."""
    shared_bytes = sampled_bytes(policy, device.profile, variant.keys.itemsize, capacity) if capacity else 0
    # The kernels for short rows double the time of a build. Small blocks are meant for such rows, and always get them.
    short_rows = not capacity or policy.threads_per_block <= SMALL_BLOCK
    return _built(device, policy, variant, short_rows)._replace(shared_bytes=shared_bytes)


@per_device
def _built(device: Device, policy: TopkPolicy, variant: Variant, short_rows: bool) -> Program:
    most = _most_capacity(device, policy, variant.keys.itemsize)
    shared_bytes = sampled_bytes(policy, device.profile, variant.keys.itemsize, most)
    sizes = {"buffer_ranks": most, "resident_blocks": _affordable_blocks(policy, variant.keys.itemsize)}
    return build(device, SOURCE, policy, shared_bytes, **variant.constants, **sizes, short_rows=short_rows)
