"""Measure a list of problems, and store each one's rows as it ends."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import muhlab
from muhlab.checks import one_of
from muhlab.devices.cuda import CudaDevice
from muhlab.kernels.fitting import looks_back
from muhlab.lab import cub as cub_peer
from muhlab.lab import own_data, peers, problems, results
from muhlab.lab.measure import Bout, Stopwatch
from muhlab.lab.problems import Problem


def chosen_problems(algorithms: Sequence[str], options: dict[str, Any]) -> list[Problem]:
    """Each option goes to the algorithms that take it."""
    names = [one_of("algorithm", name.replace("-", "_"), problems.WORKLOADS) for name in algorithms]
    if "data" in options:
        return _own_problems(names, options)
    names = names or list(problems.WORKLOADS)
    taken = {name: options.keys() & inspect.signature(getattr(problems, name)).parameters for name in names}
    unused = options.keys() - set().union(*taken.values())
    # A workload goes only to those that have it. If none has, the first says what there is.
    lacking = [name for name in names if options.get("workload") not in problems.WORKLOADS[name]]
    if any("workload" in taken[name] for name in names if name not in lacking):
        taken |= {name: taken[name] - {"workload"} for name in lacking}
    chosen = [
        p for name in names for p in getattr(problems, name)(**{option: options[option] for option in taken[name]})
    ]
    if unused:
        raise ValueError(f"--{min(unused).replace('_', '-')} does not apply to {', '.join(names)}; leave it out")
    return chosen


def _own_problems(algorithms: Sequence[str], options: dict[str, Any]) -> list[Problem]:
    if len(algorithms) != 1:
        raise ValueError("--data is the input of one algorithm; name that one")
    (name,) = algorithms
    if others := options.keys() - {"data", *["k"] * (name == "topk")}:
        raise ValueError(
            f"--{min(others).replace('_', '-')} does not apply beside --data, which is the input; leave it out"
        )
    return [own_data.problem(name, options["data"], k) for k in np.ravel(options.get("k", 50)).tolist()]


def bench(
    chosen: Sequence[Problem],
    device: CudaDevice,
    out: Path,
    progress: Callable[[str], object] = print,
    cub: Path | bool = True,
    selector: Path | None = None,
) -> list[results.Row]:
    """`cub`: True for the wheel's, a folder for another, False for none. `selector` is an exported header."""
    for problem in chosen:
        own_data.require_room(problem, device)
    results.append(out, [])  # a file that cannot take rows is refused before any time is spent
    progress(f"Median times on {device}, in microseconds:")
    rows, say_once = [], cache(print)
    with device.current():
        stopwatch = Stopwatch(device)
        for problem in chosen:
            measured = _measure(problem, stopwatch, cub, selector, say_once)
            results.append(out, measured)
            progress(f"{problem}: " + ", ".join(f"{row['implementation']} {row['median_us']:.1f}" for row in measured))
            rows += measured
    progress(f"Added {len(rows)} rows to {out}")
    return rows


def _measure(
    problem: Problem, stopwatch: Stopwatch, cub: Path | bool, selector: Path | None, say: Callable[[str], object]
) -> list[results.Row]:
    """The tuned policy if there is one, then muh's (or fitted, where the card needs that), multi-pass and peers."""
    device = stopwatch.device
    bout, fitted = Bout(problem, device), problem.policy("fitted", device)
    if (default := problem.policy(None, device)) != fitted:
        bout.ours("tuned", default)
    bout.ours("muh" if fitted == problem.policy("muh", muhlab.profile("bi-v100")) else "fitted", fitted)
    if looks_back(fitted):
        changes: dict = {"strategy": "multi_pass"}
        bout.ours("multi_pass", replace(fitted, **changes))
    if cub:
        bout.peers("CUB", partial(cub_peer.default, problem, device, bout.inputs, None if cub is True else cub), say)
    if selector:
        bout.peers("The selector", partial(cub_peer.with_selector, problem, device, bout.inputs, selector), say)
    bout.peers("PyTorch", partial(peers.torch, problem, device, bout.host), say)
    return bout.rows(stopwatch, roof=True)
