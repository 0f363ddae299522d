"""The host's side of include/runs.cuh, which run-length encode and reduce-by-key share."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from muhlab import annotation
from muhlab.algorithm import Algorithm
from muhlab.devices.arrays import Array
from muhlab.hardware import Profile
from muhlab.kernels import rules
from muhlab.kernels.blocks import launch_chain, needs_neighbours
from muhlab.policy import RunPolicy
from muhlab.runtime.call import Call, input_words
from muhlab.runtime.elements import equality_type
from muhlab.runtime.program import Program

COUNT = np.dtype(np.int32)
RESIDENT_THREADS = 1536  # on an SM
NOTED_SHARE = 0.03  # of the input's bytes; all scratch must stay under 5%
MOST_TOGETHER, LAST_BLOCKS_PER_SM = 8, 8  # in the last pass: tiles a block, as long as this many blocks remain

R = TypeVar("R", bound=RunPolicy)


class RunAlgorithm(Algorithm[R]):
    wide_keys = True
    few_items_per_sm: ClassVar[int]  # below this, large tiles leave SMs idle

    def regime(self, hw: Profile, key_size: int, value_size: int, shape: Mapping[str, int]) -> str:
        if shape["size"] < self.few_items_per_sm * hw.sm_count:
            return "small"
        caches = shape["size"] * (key_size + value_size) / hw.l2_bytes
        return "huge" if caches > 1 else "large" if caches > 0.5 else "medium"

    def second_pass(self, hw: Profile, regime: str, may_wait: bool) -> str:
        """Why several passes beat a look-back here, or nothing if they do not."""
        if not may_wait:
            return rules.UNTRUSTED
        if regime in ("large", "huge") and not hw.has_indivisible_64bit:
            return (
                "Here each step of a look-back needs a memory fence, so for this much input several passes are faster. "
                "The last one reads again only the tiles that have many runs."
            )
        return ""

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

    def notes(self, policy: RunPolicy) -> int:
        """How many runs of a tile the first of several passes keeps for the last."""
        room = int(NOTED_SHARE * policy.tile_items * (self.key + self.value)) // (self.key + self.note)
        return room if policy.strategy == "multi_pass" else 0


def constants(
    policy: RunPolicy, keys: np.dtype, sizes: Sizes, strided: bool, tiles_ahead: int = 0
) -> dict[str, object]:
    loads_words = policy.load_algorithm == "vectorize" and policy.items_per_thread % 4 == 0 and not strided
    compares_words = loads_words and sizes.key == 1
    found = {
        "key_type": equality_type("keys", keys),
        "strided_input": strided,
        "notes": sizes.notes(policy),
        "compares_words": compares_words,
        "tiles_ahead": tiles_ahead,
    }
    if compares_words and not sizes.value:
        # Or the item-by-item code, which then serves only the last tile, would set the count of registers.
        found["resident_blocks"] = max(1, RESIDENT_THREADS // policy.threads_per_block)
    return found


def outputs(call: Call, size: int, keys: np.dtype, results: np.dtype) -> tuple[Array, Array, Array]:
    """The runs' keys and results at their largest size, and the count of runs."""
    found = call.output((size,), keys), call.output((size,), results), call.output((1,), COUNT)
    if not size:
        call.device.fill(found[2], 0, call.stream)
    return found


def launch(call: Call, program: Program, sizes: Sizes, keys: Array, to: tuple[Array, ...], *more: int) -> None:
    tiles, together = -(-keys.size // program.policy.tile_items), 1
    noted = tiles * sizes.notes(program.policy)
    notes = [call.scratch(noted * nbytes).address if noted else 0 for nbytes in (sizes.key, sizes.note)]
    if noted:
        together = max(1, min(MOST_TOGETHER, tiles // (LAST_BLOCKS_PER_SM * call.device.profile.sm_count)))
    words = (*input_words(keys), *(array.address for array in to), keys.size, *notes, together, *more)
    launch_chain(call, program, keys.size, sizes.prefix, *words, tiles_per_block=together)


def cut_to_count(call: Call, run_keys: Array, results: Array, run_count: Array) -> tuple[Any, Any]:
    runs = int(call.device.download(run_count, call.stream)[0])
    return call.result(run_keys, runs), call.result(results, runs)
