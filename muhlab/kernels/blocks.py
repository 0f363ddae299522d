"""The host's side of include/: the shared memory that its building blocks take, and the launch of a chain of tiles."""

from typing import Any

from muhlab.hardware import Profile
from muhlab.policy import Policy
from muhlab.runtime.call import Call
from muhlab.runtime.program import Program

CHAIN_BYTES = COUNTER_BYTES = 16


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


def needs_neighbours(policy: Any) -> list[str]:
    """The obstacle in a kernel that compares each item with the next."""
    reason = "striped loads part a thread's items from their neighbours (transpose loads rejoin them)"
    return [reason] if policy.load_algorithm == "striped" else []


def launch_chain(
    call: Call, program: Program, size: int, prefix_bytes: int, *words: int, tiles_per_block: int = 1
) -> None:
    """`words` are the arguments that follow the `TileChain`. `tiles_per_block` is for the last launch."""
    tiles = -(-size // program.policy.tile_items)
    # Room for the portable TileState, a flag and two payloads, which is larger than the other layouts.
    scratch = call.scratch(COUNTER_BYTES + tiles * (4 + 2 * prefix_bytes))
    words = (scratch.address, tiles, call.device.fault_address, call.device.trace_address, *words)
    if program.policy.strategy == "multi_pass":
        call.launch(program, "total_tiles", tiles, *words)
        call.launch(program, "scan_totals", 1, *words)
    else:
        call.device.fill(scratch, 0, call.stream)
    call.launch(program, "scan_tiles", -(-tiles // tiles_per_block), *words)
