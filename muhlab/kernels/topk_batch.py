"""What top-k's strategies share: the host's side of include/rank.cuh."""

from typing import NamedTuple

import numpy as np

from muhlab.kernels.elements import number_type

MOST_SCRATCH = 8 << 20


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
