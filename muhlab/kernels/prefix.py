"""The launches of a kernel whose tiles need a prefix: the host's side of include/prefix.cuh."""

from muhlab.kernels.call import Call
from muhlab.kernels.program import Program

COUNTER_BYTES = 16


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
