"""The rows of muhlab's experiments, and what they show."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from muhlab.algorithm import ALGORITHMS, named
from muhlab.checks import brief, one_of
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.files import user_path
from muhlab.lab import trials
from muhlab.lab.interface import calls
from muhlab.lab.interface.options import several
from muhlab.lab.measuring import results, suite
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels
from muhlab.lab.studies import recordings


def _algorithms(algorithms: Sequence[str] = tuple(ALGORITHMS)) -> list[str]:
    return [named(name).name for name in algorithms]


TRIALS: dict[str, Callable[..., list]] = {
    "delay": trials.delay,
    "bits": trials.bits,
    "sort_bits": trials.sort_bits,
    "cap": trials.cap,
    suite.EXPERIMENT: _algorithms,
}
CASE = ["device", "build", *(name for name in results.PROBLEM if name != "seed")]


def experiment(
    name: str, *, device: Device | None = None, out: str | os.PathLike[str] | None = None, **options: Any
) -> pd.DataFrame:
    """The rows of one of muhlab's experiments: measured now on a GPU, and otherwise the recorded ones.

    "delay" times the ways to wait in a look-back. Its options are `sizes`, `delays` and `latencies`.
    "bits" times top-k's digit widths. Its options are `widths` and `shapes`, a list of (rows, length, k).
    "sort_bits" does so for radix sort. Its options are `widths` and `size`.
    "cap" times scan-by-key with and without muh's shared-memory cap. Its option is `sizes`.
    These four also take a `seed`, and run twice on different inputs.
    "auto" times policy="auto" once on problems drawn at random. Its option is `algorithms`, by default all.

    The first four come whole if they are recorded. `out` is a CSV file to append live rows to.

    Beside the stored columns, there is one for each field of the policy and of an instrumented build's trace. `card`
    names the card and says whether the rows are recorded, `part` is "whole card" or "16-SM slice", and `kernel` is
    "muhlab" or "CUB".

    >>> lab.experiment("cap").groupby(["part", "kernel", "size", "items_per_thread"]).median_us.mean()
    """
    make, device = TRIALS[one_of("experiment", name, TRIALS)], calls.device() if device is None else device
    if not isinstance(device, Device):
        raise TypeError(f"device must be muhlab.gpu() or muhlab.emulator(), not {brief(device)}")
    known = inspect.signature(make).parameters
    for option, value in options.items():
        if isinstance(known[one_of(f"option of {name}", option, known)].default, tuple):
            options[option] = several(value)
            if not options[option]:
                raise ValueError(f"{option} is empty; name at least one")
    chosen, gpu = make(**options), device if isinstance(device, CudaDevice) else None
    with tempfile.TemporaryDirectory() as scratch:
        file = user_path(out) if out else Path(scratch, "rows.csv")
        if name == suite.EXPERIMENT:
            rows, origin = _suite_rows(chosen, gpu, file)
        else:
            rows, origin = _trial_rows(chosen, gpu, file)
            if origin == "recorded" and chosen != make():
                defaults = recordings.spelled({option: one.default for option, one in known.items()})
                print(f"The recorded rows of {name!r} were taken with {defaults}. Other options need a live run.")
    return _widened(results.frame(rows, origin))


def _trial_rows(chosen: Sequence[trials.Trial], gpu: CudaDevice | None, out: Path) -> tuple[list[results.Row], str]:
    """The rows, and how they came about."""
    if gpu and not (obstacle := trials.obstacle(chosen, gpu)):
        return trials.run(chosen, gpu, out), "measured live"
    if gpu:
        print(f"The recorded rows stand in for {gpu.name}: {obstacle}.")
    return results.recorded({trial.experiment for trial in chosen}), "recorded"


def _suite_rows(algorithms: Sequence[str], gpu: CudaDevice | None, out: Path) -> tuple[list[results.Row], str]:
    if gpu and gpu.profile.vendor == "nvidia":
        return suite.run(suite.contests(algorithms), gpu, out, lambda line: None), "measured live"
    if gpu:
        print(f"The recorded rows stand in for {gpu.name}: CUB 3.6 does not build for it.")
    recorded = results.recorded([suite.EXPERIMENT])
    if not (rows := [row for row in recorded if row["algorithm"] in algorithms]):
        present = sorted({row["algorithm"] for row in recorded})
        raise ValueError(f"'auto' has no rows for {', '.join(algorithms)}; it has them for algorithms={present}")
    return rows, "recorded"


def _widened(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.reset_index(drop=True)
    fields = [json.loads(row.policy or "{}") | json.loads(row.trace or "{}") for row in rows.itertuples()]
    parts = [name.partition(" of ")[0] if results.is_slice(name) else "whole card" for name in rows["device"]]
    kernels = rows["implementation"].map({"muhlab": "muhlab", "cub": "CUB"}).fillna("")
    return rows.join(pd.DataFrame(fields)).assign(card=labels.sources(rows), part=parts, kernel=kernels)


def speedups(rows: pd.DataFrame, rivals: pd.DataFrame) -> pd.DataFrame:
    """How some rows of an experiment do against others, with one line for each card, problem and kernel in both.

    `ratio` is the rival's time over that of `rows`, as the geometric mean over the runs. `verdict` is "faster" or
    "slower" only if the samples say so in every run, and otherwise "same". The other columns are those of `rows`,
    and the rival's with the prefix `rival_`.

    Where a side has several policies, the fastest in the first run stands for it. The best of many is also lucky,
    which is why the second run must agree. Where each side has one kernel, those two are compared.

    >>> cap = lab.experiment("cap")
    >>> lab.speedups(cap.query("items_per_thread == 20"), cap.query("items_per_thread == 13")).ratio.max()
    """
    for side in (rows, rivals):
        labels.require_columns(side, [*CASE, "implementation", "policy", "run", *results.DURATIONS])
    key = CASE + ["implementation"] * any(side["implementation"].nunique() > 1 for side in (rows, rivals))
    ours, theirs = ({case: _best(group) for case, group in side.groupby(key, sort=False)} for side in (rows, rivals))
    lines = []
    for case in filter(theirs.__contains__, ours):
        if not (runs := [(row, theirs[case][run]) for run, row in ours[case].items() if run in theirs[case]]):
            continue
        wins, loses = all(faster(*pair) for pair in runs), all(faster(*pair[::-1]) for pair in runs)
        ratio = geometric_mean(rival["median_us"] / row["median_us"] for row, rival in runs)
        verdict = "faster" if wins else "slower" if loses else "same"
        lines.append([*runs[0][0].values(), *runs[0][1].values(), ratio, verdict])
    return pd.DataFrame(lines, columns=[*rows, *rivals.add_prefix("rival_"), "ratio", "verdict"])


def _best(group: pd.DataFrame) -> dict[int, results.Row]:
    """By run, the rows of the policy that won the first."""
    names = list(group)
    found = [dict(zip(names, values, strict=True)) for values in group.to_numpy(object)]
    found.sort(key=lambda row: (row["run"], row["median_us"]))
    return {row["run"]: row for row in found if row["policy"] == found[0]["policy"]}
