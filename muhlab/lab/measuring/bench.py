"""Measure a list of problems, and store each one's rows as it ends."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from tqdm import tqdm

import muhlab
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import own_data
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, own_policies, peers, preparing, results
from muhlab.lab.measuring import cub as cub_peer
from muhlab.lab.measuring.own_policies import Policies
from muhlab.lab.measuring.timing import Benchmark, Prepared, Stopwatch
from muhlab.policy import Policy


def bench(
    chosen: Sequence[Problem],
    device: CudaDevice,
    out: results.Out,
    progress: Callable[[str], object] = tqdm.write,
    cub: Path | bool = True,
    selector: Path | None = None,
    policies: Policies | None = None,
) -> list[results.Row]:
    """`cub`: True for the wheel's, a folder for another, False for none. `selector` is an exported header."""
    for problem in chosen:
        own_data.require_room(problem, device)
    own = {problem: own_policies.resolved(policies or {}, problem, device) for problem in chosen}
    store = results.appender(out)
    progress(f"Median times on {device}, in microseconds:")
    rows, say_once = [], cache(print)
    ours = {problem: _policies(problem, device) | own[problem] for problem in chosen}
    builds = [cub_peer.builds(problem, device) for problem in chosen if cub is True]
    builds += [preparing.builds(problem, device, ours[problem].values()) for problem in chosen]
    with device.current():
        stopwatch = Stopwatch(device)
        for case in preparing.prepared(chosen, builds):
            store(measured := _measure(case, stopwatch, cub, selector, ours[case.problem], say_once))
            times = ", ".join(f"{row['implementation']} {row['median_us']:.1f}" for row in measured)
            progress(f"{case.problem}: {times}")
            rows += measured
    if out:
        progress(f"Added {len(rows)} rows to {out}")
    return rows


def _policies(problem: Problem, device: CudaDevice) -> dict[str, Policy]:
    """The tuned policy if there is one, "auto", muh's (or fitted, where the card needs that) and multi-pass."""
    muh = problem.record.selectors and problem.policy("muh", muhlab.profile("bi-v100"))
    found = contenders.beside_auto(problem, device)
    return {"muh" if (name, policy) == ("fitted", muh) else name: policy for name, policy in found.items()}


def _measure(
    case: Prepared,
    stopwatch: Stopwatch,
    cub: Path | bool,
    selector: Path | None,
    ours: Mapping[str, Policy],
    say: Callable[[str], object],
) -> list[results.Row]:
    problem, device = case.problem, stopwatch.device
    benchmark = Benchmark(case, device)
    for name, policy in ours.items():
        benchmark.ours(name, policy)
    if cub and problem.cub:
        benchmark.peers(
            "CUB", partial(cub_peer.default, problem, device, benchmark.inputs, None if cub is True else cub), say
        )
    if selector:
        benchmark.peers(
            "The selector", partial(cub_peer.with_selector, problem, device, benchmark.inputs, selector), say
        )
    for library in problem.libraries if cub else ():  # without CUB, no peer is compiled
        benchmark.peers(library.label, partial(peers.library, library, problem, device, benchmark.inputs), say)
    benchmark.peers("PyTorch", partial(peers.torch, problem, device, benchmark.host), say)
    if problem.torch and problem.torch.waits and benchmark.contenders[-1].name == "torch":
        benchmark.ours("waiting", problem.policy(None, device), waits=True)
    return [*benchmark.rows(stopwatch, roof=True), *benchmark.rows_of_alternatives(stopwatch)]
