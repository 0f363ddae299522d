"""The input and the clock of the decode-step notebook."""

import os
from typing import Any

import numpy as np
import pandas as pd

from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.files import user_path
from muhlab.lab import workloads
from muhlab.lab.cases.problem import Work
from muhlab.lab.interface import calls
from muhlab.lab.interface.options import problems
from muhlab.lab.measuring import results
from muhlab.lab.measuring.wall_clock import before_and_after


def recorded_beams() -> tuple[np.ndarray, np.ndarray, list[str]]:
    """A beam search by GPT-2: its log-probabilities, the beams that it found, and the prompt and each beam as text.

    The log-probabilities have the shape (steps, beams, vocabulary), and the beams are rows of token ids.

    >>> log_probs, beams, (prompt, *texts) = lab.recorded_beams()
    """
    return workloads.beam_search()


def wall_clock(
    algorithm: str,
    before: Work,
    after: Work,
    *,
    device: Device | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Time a step of a PyTorch program in two versions, from the call until the card is done, and return two rows.

    `before` uses PyTorch alone, and `after` uses muhlab. `algorithm` and the options, which are those of `benchmark`,
    only describe the step's input in the rows. `out` is a CSV file to append them to. The emulator is never timed, so
    without a GPU neither function is called and there are no rows.

    >>> lab.wall_clock("topk", lambda: x.topk(50), lambda: muhlab.topk(x, 50), rows=64, length=151936, k=50)
    """
    problem, device = problems(algorithm, options)[-1], calls.device() if device is None else device
    rows = before_and_after(problem, device, before, after) if isinstance(device, CudaDevice) else []
    if rows and out:
        results.append(user_path(out), rows)
    return pd.DataFrame(rows, columns=results.COLUMNS).assign(origin="measured live")
