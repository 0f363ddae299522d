"""What top-k's strategies share: the host's side of rank.cuh."""

import numpy as np

from muhlab.kernels.per_row import axes_members
from muhlab.policy import TopkPolicy
from muhlab.runtime.elements import number_type
from muhlab.runtime.plan import Steps

BATCH_MEMBERS = (
    *("x=batch.items.data", "stride=batch.items.stride", *axes_members("batch.axes")),
    *("rows=batch.rows", "length=batch.length", "k=batch.k"),
    *("lengths=batch.lengths.data", "lengths_stride=batch.lengths.stride"),
    *("values=batch.values", "indices=batch.indices", "worst=batch.worst", "trace=batch.trace"),
)
MOST_SCRATCH = 8 << 20
FEWEST_RANKS, MOST_RANKS = 512, 4096  # in a block's buffer

Variant = tuple[np.dtype, np.dtype, bool, bool]  # the arguments of `constants`, which shape a build besides the policy
Figures = dict[str, int]  # those of the batch, to which a strategy adds its own
Work = tuple[Steps, Figures, dict[str, int]]  # of a plan: its steps, figures and scratch


def most_rows(policy: TopkPolicy) -> int:
    return getattr(policy, "max_batches_per_block", 1)


def rank_bytes(key_size: int) -> int:
    return 2 * max(4, key_size)


def constants(keys: np.dtype, lengths: np.dtype, largest: bool, strided: bool) -> dict[str, object]:
    types = {"key_type": number_type("x", keys), "length_type": number_type("lengths", lengths)}
    return {**types, "largest": largest, "strided_input": strided}
