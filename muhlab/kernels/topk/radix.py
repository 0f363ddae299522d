"""Top-k by radix select: the division of rows among blocks, and launch."""

from pathlib import Path

from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import scan_bytes, storage
from muhlab.kernels.topk import large
from muhlab.kernels.topk.batch import MOST_RANKS, MOST_SCRATCH, Batch, Variant, most_rows, rank_bytes
from muhlab.policy import TopkPolicy
from muhlab.runtime.call import Call
from muhlab.runtime.program import Program, build, per_device
from muhlab.runtime.symbols import largest, root, smallest

ITEMS_PER_STEP = 16  # that a thread aims to have in flight
BLOCKS_PER_SM = 2  # rows are split until the card has about this many


def select_bytes(policy: TopkPolicy, hw: Profile, histograms: int) -> int:
    return storage(histograms * (4 << policy.bits_per_pass)) + 16 * histograms + scan_bytes(policy, hw, 8)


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
    parts = largest(1, smallest(BLOCKS_PER_SM * hw.sm_count // rows, root(length // k), affordable))
    return 1, -(-length // (parts * step)) * step


def launch(call: Call, policy: TopkPolicy, batch: Batch) -> None:
    rows, length, k, variant, words = batch
    device, key_size = call.device, variant.keys.itemsize
    if 2 * k > _buffer_ranks(policy, device.profile, key_size, 1):
        large.launch(call, batch)
        return
    teams, part = divide(device, policy, key_size, rows, length, k)
    parts = -(-length // part)
    program = _program(device, policy, teams > 1, variant)
    winners = call.scratch(rows * parts * k * rank_bytes(key_size)).address if parts > 1 else 0
    call.launch(program, "select_rows", -(-rows // teams) * parts, *words, teams, parts, part, winners)
    if parts > 1:
        call.launch(program, "select_winners", rows, *words, teams, parts, part, winners)


@per_device
def _program(device: Device, policy: TopkPolicy, packed: bool, variant: Variant) -> Program:
    hw, histograms = device.profile, most_rows(policy) if packed else 1
    ranks = _buffer_ranks(policy, hw, variant.keys.itemsize, histograms)
    return build(
        device,
        Path(__file__).with_suffix(".cu"),
        policy,
        select_bytes(policy, hw, histograms) + ranks * rank_bytes(variant.keys.itemsize),
        **variant.constants,
        packed_rows=packed,
        buffer_ranks=ranks,
        tiles_per_step=_tiles_per_step(policy),
    )
