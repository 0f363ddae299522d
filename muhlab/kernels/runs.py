"""The host's side of include/runs.cuh, which run-length encode and reduce-by-key share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from muhlab import annotation
from muhlab.algorithm import Algorithm
from muhlab.devices.arrays import KEPT_ITEMS, WASTE, Array
from muhlab.hardware import Profile
from muhlab.kernels.blocks import chain_words, needs_neighbours, state_alignment
from muhlab.policy import RunPolicy
from muhlab.runtime.call import Call, input_words
from muhlab.runtime.elements import equality_type
from muhlab.runtime.program import Program
from muhlab.runtime.symbols import largest, smallest

COUNT = np.dtype(np.int32)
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


class Outputs(NamedTuple):
    """The runs' keys and results at their largest size, and the count of runs."""

    keys: Array
    results: Array
    runs: Array
    short: tuple[Array, ...]  # none, or small arrays that get the first keys and results too


class Notes(NamedTuple):
    """Where the first of several passes keeps each tile's runs for the last. include/runs.cuh explains the fields."""

    keys: int = 0
    notes: int = 0
    room: int = 0
    safe_runs: int = 0
    span: int = 0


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


def outputs(call: Call, size: int, keys: np.dtype, results: np.dtype) -> Outputs:
    whole = call.output((size,), keys), call.output((size,), results), call.output((1,), COUNT)
    if not size:
        call.device.fill(whole[2], 0, call.stream)
    if size <= KEPT_ITEMS:
        return Outputs(*whole, ())
    # A few runs must not keep the large arrays alive, and a copy after the wait would take as long as a small call.
    few = smallest(size // WASTE, MOST_SHORT_ITEMS)
    return Outputs(*whole, (call.output((few,), keys), call.output((few,), results)))


def place_notes(call: Call, sizes: Sizes, to: Outputs, tiles: int, tile_items: int) -> Notes:
    """In scratch, or in the outputs' ends if those have more room. Only very short runs ever reach that far."""
    size, result = to.keys.size, to.results.dtype.itemsize
    width, end = -(-sizes.note // result), size & -32  # a note takes the place of `width` results
    lent = end * LENT_SIXTEENTHS[sizes.value > 0] // (16 * width * tiles) & -32
    room = smallest(NOTED_BYTES // tiles // (sizes.key + sizes.note), tile_items)
    if lent <= room:
        keys, notes = (call.scratch(largest(1, tiles * room) * nbytes).address for nbytes in (sizes.key, sizes.note))
        return Notes(keys, notes, room, size)
    keys = to.keys.address + (end - tiles * lent) * sizes.key
    notes = to.results.address + end * result - tiles * lent * sizes.note
    return Notes(keys, notes, lent, end - tiles * lent * width, lent * width)


def launch(call: Call, program: Program, sizes: Sizes, keys: Array, to: Outputs, *more: int) -> None:
    tiles = -(-keys.size // program.policy.tile_items)
    short = (*(array.address for array in to.short), to.short[0].size) if to.short else (0, 0, 0)
    chain = chain_words(call, program, tiles, sizes.prefix)
    words = (*chain, *input_words(keys), to.keys.address, to.results.address, to.runs.address, *short, keys.size)
    if program.policy.strategy == "lookback":
        call.launch(program, "scan_tiles", tiles, *words, *Notes(), 1, *more)
        return
    notes = place_notes(call, sizes, to, tiles, program.policy.tile_items)
    threads = program.policy.threads_per_block
    at_once = call.device.profile.sm_count * max(1, LAST_THREADS // threads)
    together = smallest(-(-tiles // at_once), max(1, threads // LEAST_TEAM))
    words = (*words, *notes, together, *more)
    call.launch(program, "total_tiles", tiles, *words)
    if tiles > LONGEST_STRIP * threads:
        call.launch(program, "scan_totals", 1, *words)
    call.launch(program, "scan_tiles", -(-tiles // together), *words)


def cut_to_count(call: Call, found: Outputs) -> tuple[Any, ...]:
    return call.counted_results(found.runs, found[:2], found.short)
