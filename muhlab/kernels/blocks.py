"""The host's side of include/: the shared memory that its building blocks take, and the scratch of a chain of tiles."""

import math
from typing import Any

from muhlab.hardware import Profile
from muhlab.kernels.rules import has_long_lookback, is_fenced
from muhlab.policy import Policy
from muhlab.runtime.fitting import looks_back

CHAIN_BYTES = 16
CHAIN_MEMBERS = ("chain=chain.scratch", "tiles=chain.tiles", "fault=chain.fault", "trace=chain.trace")
SECTOR_BYTES, LINE_BYTES = 32, 128  # of L2
REGISTERS_PER_SM, REGISTER_STEP = 65536, 8


def storage(nbytes: int) -> int:
    return max(16, (nbytes + 15) // 16 * 16)


def scan_bytes(policy: Any, hw: Profile, item_bytes: int) -> int:
    threads = policy.threads_per_block
    return storage(item_bytes * (threads // hw.warp_size if policy.scan_algorithm == "warp_scans" else threads + 1))


def exchanged_items(policy: Policy, hw: Profile, movement: str) -> int:
    """Items of shared memory that a load or store algorithm goes through."""
    if movement in ("direct", "vectorize"):
        return 0
    items = hw.warp_size * policy.items_per_thread if movement == "warp_transpose_timesliced" else policy.tile_items
    return items if policy.items_per_thread % 8 else items + items // 32


def blocks_with_registers(policy: Policy, registers: float) -> int:
    """How many blocks an SM holds if each thread needs so many."""
    return REGISTERS_PER_SM // (REGISTER_STEP * math.ceil(registers / REGISTER_STEP) * policy.threads_per_block)


def needs_neighbours(policy: Any) -> list[str]:
    """The obstacle in a kernel that compares each item with the next."""
    reason = "striped loads part a thread's items from their neighbours (transpose loads rejoin them)"
    return [reason] if policy.load_algorithm == "striped" else []


def state_alignment(policy: Policy, hw: Profile) -> int:
    """How far apart the tiles' look-back states lie. Small tiles cannot afford the scratch."""
    if policy.tile_items < 1024:
        return 16
    is_crowded = policy.tile_items >= 4096 and has_long_lookback(hw) and is_fenced(hw)
    return LINE_BYTES if is_crowded else SECTOR_BYTES


def chain_bytes(policy: Policy, hw: Profile, total_bytes: int) -> tuple[int, int]:
    """Of the scratch "chain": its head, and each tile's share. `total_bytes` is what a tile passes on."""
    if not looks_back(policy):  # a total and a prefix for each tile, or in a scan one total with its flag
        return 0, 2 * total_bytes
    alignment = state_alignment(policy, hw)  # the tile counter and each state fit within it
    return alignment, alignment


def input_members(name: str) -> tuple[str, str]:
    """Of a kernel's `Input` that has the array's name."""
    return f"{name}={name}.data", f"{name}_stride={name}.stride"
