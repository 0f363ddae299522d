"""What top-k's strategies share: the host's side of rank.cuh."""

from typing import NamedTuple

import numpy as np

from muhlab.policy import TopkPolicy
from muhlab.runtime.elements import number_type

MOST_SCRATCH = 8 << 20
FEWEST_RANKS, MOST_RANKS = 512, 4096  # in a block's buffer


def most_rows(policy: TopkPolicy) -> int:
    return getattr(policy, "max_batches_per_block", 1)


def rank_bytes(key_size: int) -> int:
    return 2 * max(4, key_size)


class Variant(NamedTuple):
    """What shapes a build, besides the policy."""

    keys: np.dtype
    lengths: np.dtype
    largest: bool
    strided: bool

    @property
    def constants(self) -> dict[str, object]:
        types = {"key_type": number_type("x", self.keys), "length_type": number_type("lengths", self.lengths)}
        return {**types, "largest": self.largest, "strided_input": self.strided}


class Batch(NamedTuple):
    rows: int
    length: int
    k: int
    variant: Variant
    words: tuple[int, ...]  # the fields of the kernels' Batch
