"""Top-k for a k that outgrows shared memory: the division of rows among blocks, scratch, and launch."""

from pathlib import Path

from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import storage
from muhlab.kernels.topk.batch import MOST_SCRATCH, Batch, Variant
from muhlab.policy import TopkPolicy
from muhlab.runtime.call import Call
from muhlab.runtime.choosing import sure_shared_bytes
from muhlab.runtime.program import Program, build, per_device
from muhlab.runtime.symbols import largest, smallest

TEAM, CUT_BYTES = 16, 32  # as in spans.cuh
MOST_BITS, MOST_ITEMS = 8, 16  # of a digit, and of a thread
RESIDENT_BLOCKS, WAVES = 4, 3  # rows are split until each SM gets this many blocks, this many times
SLACK = 8  # keeping one item in this many too much mostly spares the select its later passes
DESIGNED_K = 2048  # up to which scratch stays small
AMPLE_SCRATCH = 64 << 20  # beyond it; the passes over rows that share this much mostly stay in L2


def launch(call: Call, batch: Batch) -> None:
    rows, length, k, variant, words = batch
    hw, key_size = call.device.profile, variant.keys.itemsize
    counting, sorting = _programs(call.device, variant)
    tile, digit_bytes = sorting.policy.tile_items, 4 * sorting.policy.threads_per_block
    passes = -(-8 * key_size // sorting.policy.bits_per_pass)

    room = smallest(length, k + k // SLACK)
    row_bytes, block_bytes = 2 * room * (key_size + 4) + 8, 2 * digit_bytes + CUT_BYTES
    affordable = largest(1, (AMPLE_SCRATCH if k > DESIGNED_K else MOST_SCRATCH) // (row_bytes + block_bytes))
    groups = -(-rows // affordable)
    together = -(-rows // groups)
    select_parts = _parts(hw, together, length, tile)
    # One block sorts two tiles in less time than the launches that two blocks would need.
    sort_parts = _parts(hw, together, room, tile) if room > 2 * tile else 1
    work = call.scratch(together * (row_bytes + select_parts * block_bytes))
    has_teams = select_parts > TEAM
    teams = call.scratch(2 * passes * together * -(-select_parts // TEAM) * digit_bytes) if has_teams else work
    words = (*words, together, room, select_parts, work.address, teams.address)

    select_passes = passes if room < length else 0
    for group in range(groups):
        first = group * together
        count = smallest(together, rows - first)
        if has_teams:
            call.device.fill(teams, 0, call.stream)
        for step in range(select_passes):
            call.launch(counting, "narrow_cut", count * select_parts, *words, first, select_parts, step)
        call.launch(counting, "keep_items", count * select_parts, *words, first, select_parts, select_passes)
        if sort_parts == 1:
            call.launch(sorting, "sort_spans", count, *words, first, 1, passes)
            continue
        for step in range(passes, 2 * passes):
            call.launch(counting, "count_spans", count * sort_parts, *words, first, sort_parts, step)
            call.launch(sorting, "sort_spans", count * sort_parts, *words, first, sort_parts, step)


def _parts(hw: Profile, rows: int, items: int, tile: int) -> int:
    """Blocks for a row. Each reads the counts of the others, so one row gets no more than one wave."""
    wave = RESIDENT_BLOCKS * hw.sm_count
    return smallest(-(-WAVES * wave // rows), wave, -(-items // tile))


@per_device
def _programs(device: Device, variant: Variant) -> tuple[Program, Program]:
    """One build, without and with the sort's shared memory. The card shapes it, and the call's policy does not."""
    hw, limit = device.profile, sure_shared_bytes(device.profile)
    for bits in range(min(MOST_BITS, hw.max_threads_per_block.bit_length() - 1), hw.warp_size.bit_length() - 2, -1):
        threads, warps = 1 << bits, (1 << bits) // hw.warp_size
        books = 4 * threads + storage(4 * warps) + CUT_BYTES
        fixed, step_bytes = books + 4 * warps * threads, threads * (variant.keys.itemsize + 4)
        if (items := min(MOST_ITEMS, (limit - fixed) // step_bytes)) > 0:
            break
    fields: dict = {"load_algorithm": "striped", "scan_algorithm": "warp_scans"}
    policy, source = TopkPolicy(threads, items, bits_per_pass=bits, **fields), Path(__file__).with_suffix(".cu")
    shared_bytes = fixed + items * step_bytes
    resident = RESIDENT_BLOCKS - (variant.keys.itemsize > 4)  # wide keys need more registers
    program = build(device, source, policy, shared_bytes, **variant.constants, resident_blocks=resident)
    return program._replace(shared_bytes=books), program
