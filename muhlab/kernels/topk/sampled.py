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

SOURCE = Path(__file__).with_suffix(".cu")
CROWD = 32  # as in bucket_sort.cuh
USUAL_RANKS = 1024  # a small k still gathers a few hundred, since the sample is small
TILES_WORTH_A_LAUNCH = 4  # splitting a row must spare each block this many
PART_ALIGNMENT = 128
RESIDENT_THREADS = 1024  # on an SM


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
        items = min(policy.items_per_thread, _power_of_two(-(-length // hw.warp_size)))
        call.launch(_short_program(device, policy, variant, items), "pick_from_rows", -(-rows // teams), *words)
        return
    capacity = _capacity(policy, hw, key_size, k)
    if 2 * k > capacity:
        large.launch(call, batch)
        return
    program, buffer_bytes = _program(device, policy, variant, capacity), capacity * rank_bytes(key_size)
    part = part_length(policy, hw, rows, length, buffer_bytes)
    parts = -(-length // part)
    if parts == 1:
        call.launch(program, "sift_rows", rows, *words, 1, length, 0)
        return
    words = (*words, parts, part, call.scratch(rows * parts * (buffer_bytes + 4)).address)
    call.launch(program, "sift_rows", rows * parts, *words)
    call.launch(program, "sort_gathered", rows, *words)


def warps_with_a_row(policy: TopkPolicy, hw: Profile, length: int, k: int) -> int:
    """0 unless a row fits one warp's items, in order, and its result one warp's lanes."""
    fits = length <= hw.warp_size * policy.items_per_thread and k <= hw.warp_size and policy.load_algorithm != "striped"
    return fits * min(most_rows(policy), policy.threads_per_block // hw.warp_size)


def part_length(policy: TopkPolicy, hw: Profile, rows: int, length: int, buffer_bytes: int) -> int:
    tiles = -(-length // policy.tile_items)
    affordable = MOST_SCRATCH // (rows * buffer_bytes)
    parts = max(1, min(_resident_blocks(policy) * hw.sm_count // rows, tiles, policy.threads_per_block, affordable))
    if tiles - tiles / parts < TILES_WORTH_A_LAUNCH:
        return length
    return -(-length // (parts * PART_ALIGNMENT)) * PART_ALIGNMENT


def _resident_blocks(policy: TopkPolicy) -> int:
    return max(1, RESIDENT_THREADS // policy.threads_per_block)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _capacity(policy: TopkPolicy, hw: Profile, key_size: int, k: int) -> int:
    capacity = min(max(USUAL_RANKS, _power_of_two(4 * k)), MOST_RANKS * (1 + (2 * k > MOST_RANKS)))
    while sampled_bytes(policy, hw, key_size, capacity) > hw.smem_per_block:
        capacity //= 2
    return capacity


@per_device
def _program(device: Device, policy: TopkPolicy, variant: Variant, capacity: int) -> Program:
    shared_bytes = sampled_bytes(policy, device.profile, variant.keys.itemsize, capacity)
    sizes = {"buffer_ranks": capacity, "resident_blocks": _resident_blocks(policy)}
    return build(device, SOURCE, policy, shared_bytes, **variant.constants, **sizes)


@per_device
def _short_program(device: Device, policy: TopkPolicy, variant: Variant, items: int) -> Program:
    return build(device, SOURCE.with_name("short.cu"), policy, 0, **variant.constants, items_per_thread=items)
