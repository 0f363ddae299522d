"""Whether two times really differ."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

LEAST_GAIN = 1.01  # tight samples can tell apart times that would not repeat in another process

Times: TypeAlias = Mapping[str, float] | pd.Series | pd.DataFrame  # with low_us, median_us and high_us


def faster(ours: Times, other: Times, by: float = LEAST_GAIN) -> bool:
    """The middle halves of the samples lie apart, and the medians by this factor: in every row, if there are many."""
    return bool(np.all((ours["high_us"] < other["low_us"]) & (other["median_us"] >= by * ours["median_us"])))
