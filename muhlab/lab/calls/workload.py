"""The input of a call."""

from typing import Any

import numpy as np

from muhlab.lab.cases.listing import one_problem


def workload(algorithm: str, **options: Any) -> tuple[np.ndarray, ...]:
    """The arrays that `benchmark` would time for one problem, in the order of the call's arguments.

    It takes the options of `benchmark`, with one value each, and `size` for `sizes`. What is left out takes the
    first of the benchmark's values. Merge's two sides are sorted with the best first, for `descending=True`.

    >>> (logits,) = lab.workload("topk", rows=4, length=50257)
    >>> keys, values = lab.workload("scan_by_key", size=10_000, value_type="int32")
    """
    return one_problem(algorithm, options).inputs()
