"""Top-k for a k that outgrows shared memory: the division of rows among blocks, scratch, and the launches."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels.blocks import storage
from muhlab.kernels.topk.batch import BATCH_MEMBERS, MOST_SCRATCH, ForBatch, Variant
from muhlab.policy import TopkPolicy
from muhlab.runtime.choosing import sure_shared_bytes
from muhlab.runtime.plan import Figures, Fill, Launch, Plan
from muhlab.runtime.program import Program, members, per_device

MEMBERS = members(
    *BATCH_MEMBERS, "group_rows=rows", "room", "most_parts", "cuts", "team_counts", "first_row", "parts", "step"
)
TEAM, CUT_BYTES = 16, 32  # as in spans.cuh
MOST_BITS, MOST_ITEMS = 8, 16  # of a digit, and of a thread
RESIDENT_BLOCKS, WAVES = 4, 3  # rows are split until each SM gets this many blocks, this many times
SLACK = 8  # keeping one item in this many too much mostly spares the select its later passes
DESIGNED_K = 2048  # up to which scratch stays small
AMPLE_SCRATCH = 64 << 20  # beyond it; the passes over rows that share this much mostly stay in L2


@per_device
def planner(card: Device, variant: Variant) -> ForBatch:
    hw, key_size, (program, books_bytes) = card.profile, variant.keys.itemsize, _program(card, variant)
    tile, digit_bytes = program.policy.tile_items, 4 * program.policy.threads_per_block
    passes, block_bytes = -(-8 * key_size // program.policy.bits_per_pass), 2 * digit_bytes + CUT_BYTES

    def launch(kernel: str, phase: str, step: int) -> Launch:
        shared_bytes = None if kernel == "sort_spans" else books_bytes
        return Launch(program, kernel, f"{phase}_blocks", None, shared_bytes, {"parts": f"{phase}_parts", "step": step})

    @cache
    def plan(has_teams: bool, select_passes: int, sorts_alone: bool) -> Plan:
        steps: list[Launch | Fill] = [Fill("team_counts")] if has_teams else []
        steps += [launch("narrow_cut", "select", step) for step in range(select_passes)]
        steps.append(launch("keep_items", "select", select_passes))
        if sorts_alone:
            steps.append(launch("sort_spans", "sort", passes))
        else:
            for step in range(passes, 2 * passes):
                steps += launch("count_spans", "sort", step), launch("sort_spans", "sort", step)
        return replace(variant.plan(steps, ["cuts", "team_counts"] if has_teams else ["cuts"]), rounds="groups")

    def for_batch(rows: int, length: int, k: int, figures: Figures) -> Plan:
        room = min(length, k + k // SLACK)
        row_bytes = 2 * room * (key_size + 4) + 8
        affordable = max(1, (AMPLE_SCRATCH if k > DESIGNED_K else MOST_SCRATCH) // (row_bytes + block_bytes))
        groups = -(-rows // affordable)
        together = -(-rows // groups)
        figures["select_parts"] = figures["most_parts"] = select_parts = _parts(hw, together, length, tile)
        # One block sorts two tiles in less time than the launches that two blocks would need.
        figures["sort_parts"] = sort_parts = _parts(hw, together, room, tile) if room > 2 * tile else 1
        figures |= {"group_rows": together, "room": room, "cuts": together * (row_bytes + select_parts * block_bytes)}
        if has_teams := select_parts > TEAM:
            figures["team_counts"] = 2 * passes * together * -(-select_parts // TEAM) * digit_bytes
        counts = {first: min(together, rows - first) for first in range(0, rows, together)}
        figures["groups"] = [
            {"first_row": first, "select_blocks": count * select_parts, "sort_blocks": count * sort_parts}
            for first, count in counts.items()
        ]
        return plan(has_teams, passes if room < length else 0, sort_parts == 1)

    return for_batch


def _parts(hw: Profile, rows: int, items: int, tile: int) -> int:
    """Blocks for a row. Each reads the counts of the others, so one row gets no more than one wave."""
    wave = RESIDENT_BLOCKS * hw.sm_count
    return min(-(-WAVES * wave // rows), wave, -(-items // tile))


def _program(device: Device, variant: Variant) -> tuple[Program, int]:
    """With the shared memory that all but the sort need. The card shapes it, and the call's policy does not."""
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
    program = Program(source, MEMBERS, policy, shared_bytes, **variant.constants, resident_blocks=resident)
    return program, books
