"""The host's side of include/runs.cuh, which run-length encode and reduce-by-key share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from muhlab import annotation
from muhlab.algorithm import Algorithm
from muhlab.devices.arrays import KEPT_ITEMS, WASTE, Layout
from muhlab.hardware import Profile
from muhlab.kernels.blocks import CHAIN_MEMBERS, chain_scratch, input_members, needs_neighbours, state_alignment
from muhlab.policy import RunPolicy
from muhlab.runtime.elements import equality_type
from muhlab.runtime.executor import COUNT
from muhlab.runtime.fitting import looks_back
from muhlab.runtime.plan import NOTHING, Fill, Plan
from muhlab.runtime.program import Program

WHOLE, SHORT = ("run_keys", "results"), ("short_keys", "short_results")  # outputs
MEMBERS = (  # an algorithm adds those of `more`
    *CHAIN_MEMBERS,
    *input_members("keys"),
    *("run_keys=runs.keys", "results=runs.results", "count=run_count"),
    *("short_keys=short_runs.keys", "short_results=short_runs.results", "short_size", "size"),
    *("noted_keys", "notes", "most_notes", "safe_runs", "note_span", "tiles_per_block"),
)
RESIDENT_THREADS = 1536  # on an SM
NOTED_BYTES = 14 << 20  # all scratch must stay under 5% of the input and 16 MiB
# The outputs' share for notes, without values and with. Keys alone are quicker read again if runs have under 5 items.
LENT_SIXTEENTHS = 3, 9
LAST_THREADS = 1024  # on an SM in the last pass, whose blocks take so many tiles that all of them run at once
LEAST_TEAM = 32  # threads for a tile there
LONGEST_STRIP = 4  # the most totals that a thread of the last pass adds up; with more, a launch in between does
FEW_ITEMS = 180_000  # with fewer, the time goes on launches and on the first loads, and a look-back takes one step
MEDIUM_ITEMS, MEDIUM_BYTES = 1 << 22, 35 << 20  # with fewer, most tiles run at once on a large card
MOST_SHORT_ITEMS = 1 << 16
NOTES_BEAT_FENCES = (
    "Here each step of a look-back needs a memory fence, so it is quicker to note the runs in one launch and to move "
    "them in another."
)

R = TypeVar("R", bound=RunPolicy)


class RunAlgorithm(Algorithm[R]):
    wide_keys = True

    def regime(self, hw: Profile, key_size: int, value_size: int, shape: Mapping[str, int]) -> str:
        items, nbytes = shape["size"], shape["size"] * (key_size + value_size)
        if items < FEW_ITEMS:
            return "small"
        if items < MEDIUM_ITEMS and nbytes < MEDIUM_BYTES:
            return "medium"
        return "huge" if nbytes > 2 * hw.l2_bytes else "large"

    def obstacles(self, policy: R, hw: Profile) -> list[str]:
        return needs_neighbours(policy)

    def tokens(self, key_size: int) -> dict[str, Any]:
        loads = annotation.each_of("load_algorithm", *annotation.MOVEMENTS)
        hints = annotation.each_of("load_modifier", "default", "ca")
        return {**annotation.TILE, "trp": loads, "ld": hints, **annotation.WAITS}

    def implied(self, key_size: int) -> dict[str, Any]:
        return {"scan_algorithm": "warp_scans"}


class Sizes(NamedTuple):
    """In bytes. `value` is 0 where there are none."""

    key: int
    value: int
    note: int
    prefix: int


class Notes(NamedTuple):
    """Where the first of several passes keeps each tile's runs for the last. include/runs.cuh explains the figures."""

    room: int
    safe_runs: int
    span: int
    scratch: Mapping[str, int] = NOTHING
    within: Mapping[str, tuple[str, int]] = NOTHING


def constants(policy: RunPolicy, hw: Profile, keys: np.dtype, sizes: Sizes, strided: bool) -> dict[str, object]:
    loads_words = policy.load_algorithm == "vectorize" and policy.items_per_thread % 4 == 0 and not strided
    compares_words = loads_words and sizes.key == 1
    found = {
        "key_type": equality_type("keys", keys),
        "strided_input": strided,
        "compares_words": compares_words,
        "state_alignment": state_alignment(policy, hw),
        "longest_strip": LONGEST_STRIP,
    }
    # Or code that seldom runs, for the last tile or the look-back, would set the count of registers.
    is_light = policy.items_per_thread <= 12 and max(sizes.key, sizes.value) <= 4 and policy.strategy == "lookback"
    if is_light if sizes.value else compares_words:
        found["resident_blocks"] = max(1, RESIDENT_THREADS // policy.threads_per_block)
    return found


def place_notes(sizes: Sizes, size: int, result_bytes: int, tiles: int, tile_items: int) -> Notes:
    """In scratch, or in the outputs' ends if those have more room. Only very short runs ever reach that far."""
    width, end = -(-sizes.note // result_bytes), size & -32  # a note takes the place of `width` results
    lent = end * LENT_SIXTEENTHS[sizes.value > 0] // (16 * width * tiles) & -32
    room = min(NOTED_BYTES // tiles // (sizes.key + sizes.note), tile_items)
    if lent <= room:
        slots = max(1, tiles * room)
        return Notes(room, size, 0, scratch={"noted_keys": slots * sizes.key, "notes": slots * sizes.note})
    places = {
        "noted_keys": ("run_keys", (end - tiles * lent) * sizes.key),
        "notes": ("results", end * result_bytes - tiles * lent * sizes.note),
    }
    return Notes(lent, end - tiles * lent * width, lent * width, within=places)


def plan(
    hw: Profile, program: Program, sizes: Sizes, keys: Layout, results: np.dtype, figures: dict[str, int], waits: bool
) -> Plan:
    """Unless the call `waits` for the count of runs, that is its third output, and the first two are not cut to it."""
    (size,) = keys.shape
    outputs = {"run_keys": (keys.shape, keys.dtype), "results": (keys.shape, results)}
    if not waits:
        outputs["count"] = (1,), COUNT
    if not size:
        return Plan(outputs, [] if waits else [Fill("count", COUNT.itemsize)])
    # A few runs must not keep the large arrays alive, and a copy after the wait would take as long as a small call.
    if few := min(size // WASTE, MOST_SHORT_ITEMS) if size > KEPT_ITEMS else 0:
        outputs["short_keys"], outputs["short_results"] = ((few,), keys.dtype), ((few,), results)
    counted = () if not waits else (SHORT, WHOLE) if few else (WHOLE,)
    tiles = -(-size // program.tile_items)
    figures |= {"tiles": tiles, "keys_stride": keys.strides[0], "short_size": few, "size": size, "tiles_per_block": 1}
    chain_bytes, steps = chain_scratch(program.policy, hw, tiles, sizes.prefix)
    if looks_back(program.policy):
        steps.append(program.launch("scan_tiles", tiles))
        return Plan(outputs, steps, figures, {"chain": chain_bytes}, may_fault=True, counted=counted)

    notes = place_notes(sizes, size, results.itemsize, tiles, program.tile_items)
    at_once = hw.sm_count * max(1, LAST_THREADS // program.threads)
    together = min(-(-tiles // at_once), max(1, program.threads // LEAST_TEAM))
    figures |= {
        "most_notes": notes.room,
        "safe_runs": notes.safe_runs,
        "note_span": notes.span,
        "tiles_per_block": together,
    }
    steps.append(program.launch("total_tiles", tiles))
    if tiles > LONGEST_STRIP * program.threads:
        steps.append(program.launch("scan_totals", 1))
    steps.append(program.launch("scan_tiles", -(-tiles // together)))
    return Plan(outputs, steps, figures, {"chain": chain_bytes, **notes.scratch}, within=notes.within, counted=counted)
