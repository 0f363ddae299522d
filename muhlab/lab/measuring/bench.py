"""Measure a list of problems, and store each one's rows as it ends."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import muhlab
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import own_data
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, own_policies, peers, results
from muhlab.lab.measuring import cub as cub_peer
from muhlab.lab.measuring.own_policies import Policies
from muhlab.lab.measuring.timing import Benchmark, Stopwatch
from muhlab.policy import Policy


def bench(
    chosen: Sequence[Problem],
    device: CudaDevice,
    out: results.Out,
    progress: Callable[[str], object] = print,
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
    with device.current():
        stopwatch = Stopwatch(device)
        for problem in chosen:
            measured = _measure(problem, stopwatch, cub, selector, own[problem], say_once)
            store(measured)
            progress(f"{problem}: " + ", ".join(f"{row['implementation']} {row['median_us']:.1f}" for row in measured))
            rows += measured
    progress(f"Added {len(rows)} rows to {out}")
    return rows


def _measure(
    problem: Problem,
    stopwatch: Stopwatch,
    cub: Path | bool,
    selector: Path | None,
    own: Mapping[str, Policy],
    say: Callable[[str], object],
) -> list[results.Row]:
    """The tuned policy if there is one, "auto", muh's (or fitted, where the card needs that), multi-pass and peers."""
    device = stopwatch.device
    benchmark = Benchmark(problem, device)
    muh = problem.record.selectors and problem.policy("muh", muhlab.profile("bi-v100"))
    for name, policy in contenders.beside_auto(problem, device).items():
        benchmark.ours("muh" if (name, policy) == ("fitted", muh) else name, policy)
    for name, policy in own.items():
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
