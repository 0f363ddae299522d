"""Top-k by radix select: the division of rows among blocks, and the launches."""

import math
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

MEMBERS = members(*BATCH_MEMBERS, "teams", "parts", "part", "winners")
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
    parts = max(1, min(BLOCKS_PER_SM * hw.sm_count // rows, math.isqrt(length // k), affordable))
    return 1, -(-length // (parts * step)) * step


def planner(card: Device, policy: TopkPolicy, variant: Variant) -> ForBatch:
    key_size = variant.keys.itemsize
    most = _buffer_ranks(policy, card.profile, key_size, 1)

    @cache
    def plan(packed: bool, split: bool) -> Plan:
        selecting = Launch(program := _program(card, policy, packed, variant), "select_rows", "blocks")
        if not split:
            return variant.plan([selecting])
        return variant.plan([selecting, Launch(program, "select_winners", "rows")], ["winners"])

    def for_batch(rows: int, length: int, k: int, figures: Figures) -> Plan:
        if 2 * k > most:
            return large.planner(card, variant)(rows, length, k, figures)
        teams, part = divide(card, policy, key_size, rows, length, k)
        parts = -(-length // part)
        figures |= {"teams": teams, "parts": parts, "part": part, "blocks": -(-rows // teams) * parts}
        if parts > 1:
            figures["winners"] = rows * parts * k * rank_bytes(key_size)
        return plan(teams > 1, parts > 1)

    return for_batch


@per_device
def _program(device: Device, policy: TopkPolicy, packed: bool, variant: Variant) -> Program:
    hw, histograms = device.profile, most_rows(policy) if packed else 1
    ranks = _buffer_ranks(policy, hw, variant.keys.itemsize, histograms)
    return Program(
        Path(__file__).with_suffix(".cu"),
        MEMBERS,
        policy,
        select_bytes(policy, hw, histograms) + ranks * rank_bytes(variant.keys.itemsize),
        **variant.constants,
        packed_rows=packed,
        buffer_ranks=ranks,
        tiles_per_step=_tiles_per_step(policy),
    )
