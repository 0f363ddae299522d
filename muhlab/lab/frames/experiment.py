"""The rows of muhlab's experiments."""

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from muhlab.algorithm import ALGORITHMS, named
from muhlab.checks import one_of, whole_number
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.lab import trials
from muhlab.lab.calls.device import given_or_default
from muhlab.lab.cases.listing import several
from muhlab.lab.frames import recordings
from muhlab.lab.measuring import results, suite
from muhlab.lab.showing import labels


def _contests(algorithms: Sequence[str] = tuple(ALGORITHMS), one_in: int = 1) -> list[suite.Contest]:
    return suite.contests([named(name).name for name in algorithms], one_in=whole_number("one_in", one_in))


TRIALS: dict[str, Callable[..., list]] = {
    "delay": trials.delay,
    "timeline": trials.timeline,
    "bits": trials.bits,
    "sort_bits": trials.sort_bits,
    "cap": trials.cap,
    suite.EXPERIMENT: _contests,
}


def experiment(name: str, *, device: Device | None = None, out: results.Out = None, **options: Any) -> pd.DataFrame:
    """The rows of one of muhlab's experiments: measured now on a GPU, and otherwise the recorded ones.

    "delay" times the ways to wait in a look-back. Its options are `sizes`, `delays` and `latencies`.
    "timeline" is the part of it that logs when each tile starts, publishes its total and ends its look-back.
    "bits" times top-k's digit widths beside "auto". Its options are `widths` and `shapes`, a list of (rows, length, k).
    "sort_bits" does so for radix sort. Its options are `widths` and `size`.
    "cap" times scan-by-key with and without muh's shared-memory cap. Its option is `sizes`.
    These five also take a `seed`, and run twice on different inputs.
    "auto" times policy="auto" once on problems drawn at random. Its options are `algorithms`, by default all, and
    `one_in`, with which a live run takes only one problem in so many.

    Recorded rows come whole. `out` is a CSV file to append live rows to.

    Beside the stored columns, there is one for each field of the policy and of an instrumented build's trace. `card`
    names the card and says whether the rows are recorded, `part` is "whole card" or "16-SM slice", and `kernel` is
    "muhlab" or "CUB".

    >>> lab.experiment("cap").groupby(["part", "kernel", "size", "items_per_thread"]).median_us.mean()
    """
    make, device = TRIALS[one_of("experiment", name, TRIALS)], given_or_default(device)
    known = inspect.signature(make).parameters
    for option, value in options.items():
        if isinstance(known[one_of(f"option of {name}", option, known)].default, tuple):
            options[option] = several(value)
            if not options[option]:
                raise ValueError(f"{option} is empty; name at least one")
    chosen, gpu = make(**options), device if isinstance(device, CudaDevice) else None
    is_suite = name == suite.EXPERIMENT
    if gpu and not (obstacle := suite.obstacle(gpu) if is_suite else trials.obstacle(chosen, gpu)):
        rows = suite.run(chosen, gpu, out, lambda _: None) if is_suite else trials.run(chosen, gpu, out)
        return _widened(results.frame(rows, "measured live"))
    if gpu:
        print(f"The recorded rows stand in for {gpu.name}: {obstacle}.")
    if not is_suite and chosen != make():
        defaults = recordings.spelled({option: one.default for option, one in known.items()})
        print(f"The recorded rows of {name!r} were taken with {defaults}. Other options need a live run.")
    rows = _recorded_suite(chosen) if is_suite else results.recorded({trial.experiment for trial in chosen})
    return _widened(results.frame(rows))


def _recorded_suite(chosen: Sequence[suite.Contest]) -> list[results.Row]:
    recorded, algorithms = results.recorded([suite.EXPERIMENT]), sorted({one.problem.algorithm for one in chosen})
    if not (rows := [row for row in recorded if row["algorithm"] in algorithms]):
        present = sorted({row["algorithm"] for row in recorded})
        raise ValueError(f"'auto' has no rows for {', '.join(algorithms)}; it has them for algorithms={present}")
    return rows


def _widened(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.reset_index(drop=True)
    fields = [json.loads(row.policy or "{}") | json.loads(row.trace or "{}") for row in rows.itertuples()]
    parts = [name.partition(" of ")[0] if results.is_slice(name) else "whole card" for name in rows["device"]]
    kernels = rows["library"].map({"muhlab": "muhlab", "cub": "CUB"}).fillna("")
    return rows.join(pd.DataFrame(fields)).assign(card=labels.sources(rows), part=parts, kernel=kernels)
