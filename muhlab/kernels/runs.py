"""The host's side of include/runs.cuh, which run-length encode and reduce-by-key share."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from muhlab import annotation
from muhlab.algorithm import Algorithm
from muhlab.devices.arrays import KEPT_ITEMS, WASTE
from muhlab.hardware import Profile
from muhlab.kernels.blocks import CHAIN_MEMBERS, chain_bytes, input_members, needs_neighbours, state_alignment
from muhlab.policy import RunPolicy
from muhlab.runtime.elements import equality_type
from muhlab.runtime.executor import COUNT
from muhlab.runtime.fitting import looks_back
from muhlab.runtime.plan import Figures, Fill, ForShapes, Launch, Plan, Sized
from muhlab.runtime.program import Program, members

MEMBERS = members(
    *CHAIN_MEMBERS,
    *input_members("keys"),
    *("run_keys=runs.keys", "results=runs.results", "count=run_count"),
    *("short_keys=short_runs.keys", "short_results=short_runs.results", "short_size", "size"),
    *("noted_keys", "notes", "most_notes", "safe_runs", "note_span", "tiles_per_block"),
    *("values=more.data", "values_stride=more.stride"),
)
LENT = {"noted_keys": "run_keys", "notes": "results"}  # the output in which each may lie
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
NOTES_BEAT_FENCES = "A look-back has fences here, so it is quicker to note runs in one launch and move them in another."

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


def place_notes(sizes: Sizes, size: int, result_bytes: int, tiles: int, tile_items: int) -> Figures:
    """Where the first of several passes keeps each tile's runs for the last. include/runs.cuh explains the figures.

    They lie in scratch, or in the outputs' ends if those have more room. Only very short runs ever reach that far.
    """
    key, value, note, _ = sizes
    width, end = -(-note // result_bytes), size & -32  # a note takes the place of `width` results
    lent = end * LENT_SIXTEENTHS[value > 0] // (16 * width * tiles) & -32
    room = NOTED_BYTES // tiles // (key + note)
    if lent <= (room := room if room < tile_items else tile_items):
        slots = tiles * room or 1
        return {"most_notes": room, "safe_runs": size, "note_span": 0, "noted_keys": slots * key, "notes": slots * note}
    return {
        "most_notes": lent,
        "safe_runs": end - tiles * lent * width,
        "note_span": lent * width,
        "noted_keys": (end - tiles * lent) * key,
        "notes": end * result_bytes - tiles * lent * note,
    }


def planner(hw: Profile, program: Program, sizes: Sizes, keys: np.dtype, results: np.dtype, waits: bool) -> ForShapes:
    """For one policy. Unless the call `waits` for the count of runs, that is a third output, and nothing is cut."""
    policy, one_pass = program.policy, looks_back(program.policy)
    tile, threads, result_bytes = policy.tile_items, policy.threads_per_block, results.itemsize
    head_bytes, tile_bytes = chain_bytes(policy, hw, sizes.prefix)
    at_once, most_together = hw.sm_count * max(1, LAST_THREADS // threads), max(1, threads // LEAST_TEAM)
    whole, counted = {"run_keys": keys, "results": results} | ({} if waits else {"count": COUNT}), 2 if waits else 0
    with_short = whole | {"short_keys": keys, "short_results": results}

    @cache
    def in_one_pass(has_short: bool) -> Plan:
        steps, fixed = (Fill("chain"), Launch(program, "scan_tiles", "tiles")), {"tiles_per_block": 1}
        return Plan(with_short if has_short else whole, steps, ["chain"], fixed=fixed, may_fault=True, counted=counted)

    @cache
    def in_passes(has_short: bool, has_middle_pass: bool, lends: bool) -> Plan:
        middle = [Launch(program, "scan_totals", 1)] if has_middle_pass else []
        steps = [Launch(program, "total_tiles", "tiles"), *middle, Launch(program, "scan_tiles", "last_blocks")]
        scratch, within = (["chain"], LENT) if lends else (["chain", *LENT], {})
        return Plan(with_short if has_short else whole, steps, scratch, within, counted=counted)

    empty = Plan(whole, [] if waits else [Fill("count")])

    def sized(size: int, keys_stride: int, values_stride: int = 0) -> Sized:
        tiles = -(-size // tile)
        figures: Figures = {
            "run_keys": (size,),
            "results": (size,),
            "chain": head_bytes + tiles * tile_bytes,
            "keys_stride": keys_stride,
            "values_stride": values_stride,
            "size": size,
            "tiles": tiles,
        }
        if not waits:
            figures["count"] = (1,)
        if not size:
            return empty, figures
        # A few runs must not keep the large arrays alive, and a copy after the wait would take as long as a small call.
        if has_short := size > KEPT_ITEMS:
            figures["short_size"] = few = size // WASTE if size < WASTE * MOST_SHORT_ITEMS else MOST_SHORT_ITEMS
            figures["short_keys"] = figures["short_results"] = (few,)
        if one_pass:
            return in_one_pass(has_short), figures
        figures |= place_notes(sizes, size, result_bytes, tiles, tile)
        figures["tiles_per_block"] = together = (
            -(-tiles // at_once) if tiles < at_once * most_together else most_together
        )
        figures["last_blocks"] = -(-tiles // together)
        return in_passes(has_short, tiles > LONGEST_STRIP * threads, figures["note_span"] > 0), figures

    return sized
