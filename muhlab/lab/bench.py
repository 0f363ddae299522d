"""Measure a list of problems, and store each one's rows as it ends."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from muhlab.checks import one_of
from muhlab.devices.cuda import CudaDevice
from muhlab.lab import problems, results
from muhlab.lab.measure import Stopwatch, measure
from muhlab.lab.problems import Problem


def chosen_problems(algorithms: Sequence[str], options: dict[str, Any]) -> list[Problem]:
    """Each option goes to the algorithms that take it."""
    names = [one_of("algorithm", name.replace("-", "_"), problems.WORKLOADS) for name in algorithms]
    chosen, unused = [], set(options)
    for name in names or problems.WORKLOADS:
        series = getattr(problems, name)
        taken = options.keys() & inspect.signature(series).parameters
        chosen += series(**{option: options[option] for option in taken})
        unused -= taken
    if unused:
        raise ValueError(f"--{min(unused).replace('_', '-')} does not apply to {', '.join(names)}; leave it out")
    return chosen


def bench(
    chosen: Sequence[Problem], device: CudaDevice, out: Path, progress: Callable[[str], object] = print
) -> list[results.Row]:
    results.append(out, [])  # a file that cannot take rows is refused before any time is spent
    progress(f"Median times on {device.name}, in microseconds:")
    rows, say_once = [], cache(print)
    with device.current():
        stopwatch = Stopwatch(device)
        for problem in chosen:
            measured = measure(problem, stopwatch, say_once)
            results.append(out, measured)
            progress(f"{problem}: " + ", ".join(f"{row['implementation']} {row['median_us']:.1f}" for row in measured))
            rows += measured
    progress(f"Added {len(rows)} rows to {out}")
    return rows
