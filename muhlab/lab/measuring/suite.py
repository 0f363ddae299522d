"""Measures every problem that a target names, once for each build and slice that it is wanted on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import muhlab
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.problem import Problem, Target
from muhlab.lab.measuring import cub, peers, results, wall_clock
from muhlab.lab.measuring.targets import TARGETS
from muhlab.lab.measuring.timing import HOST_BYTES, Benchmark, Prepared, Stopwatch
from muhlab.policy import Policy
from muhlab.runtime.fitting import looks_back

EXPERIMENT, AUTO = "peers", "auto"
SLICE_SMS = muhlab.profile("bi-v100").sm_count
# How many input items the host holds at once. With its reference, an item of 8 bytes takes up to 32.
BATCH_ITEMS = min(2**31, HOST_BYTES // 32)


def run(
    device: CudaDevice, out: Path, progress: Callable[[str], object] = print, targets: Sequence[Target] = TARGETS
) -> list[results.Row]:
    results.append(out, [])
    say_once, stopwatch, rows = cache(print), cache(Stopwatch), []
    wanted: dict[Problem, dict[CudaDevice, set[str]]] = {}
    for target in sorted(targets, key=lambda target: len(target.problems)):
        try:
            place = variant(device, target.portable, target.sliced)
        except (muhlab.DeviceError, ValueError) as error:
            say_once(f"The slice is left out: {error}")
            continue
        for problem in target.problems:
            wanted.setdefault(problem, {}).setdefault(place, set()).update((target.ours, target.rival))

    with device.current():
        for batch in _batches(list(wanted)):
            # Never beside a timing: a busy thread would hold up the launches between two events.
            with ThreadPoolExecutor() as pool:
                cases = list(pool.map(lambda problem: _prepared(problem, wanted[problem]), batch))
            measured = []
            while cases:
                benchmark = Benchmark(cases.pop(0), device)
                for place, names in wanted[benchmark.problem].items():
                    found = _measure(benchmark := benchmark.on(place), stopwatch(place), names, say_once)
                    progress(_line(benchmark.problem, place, found))
                    measured += [row | {"experiment": AUTO if AUTO in names else EXPERIMENT} for row in found]
            results.append(out, measured)
            rows += measured
    return rows


def variant(device: CudaDevice, portable: bool, sliced: bool) -> CudaDevice:
    """The same card, with that build, and whole or cut down to a BI-V100's number of SMs."""
    return muhlab.gpu(device.gpu_index, backend=device.backend, portable=portable, sms=SLICE_SMS if sliced else None)


def _batches(problems: Sequence[Problem]) -> Iterator[list[Problem]]:
    batch: list[Problem] = []
    for problem in problems:
        if sum(one.items * max(1, sum(one.sizes) / 8) for one in (*batch, problem)) > BATCH_ITEMS:
            yield batch
            batch = []
        batch.append(problem)
    yield batch


def _policies(problem: Problem, device: CudaDevice, names: set[str]) -> dict[str, Policy]:
    """Beside "auto" go muh's policy, any tuning, and in the portable build what runs until look-back is trusted."""
    if AUTO not in names:
        return {"muhlab": problem.policy(None, device)}
    found = {name: problem.policy(name, device) for name in (AUTO, "fitted")}
    if (default := problem.policy(None, device)) != found[AUTO]:
        found["tuned"] = default
    if device.portable and looks_back(found[AUTO]):
        found["multi_pass"] = problem.auto(device.profile, waits=False)
    return found


def _prepared(problem: Problem, places: Mapping[CudaDevice, set[str]]) -> Prepared:
    for place, names in places.items():
        with place.current():
            for policy in _policies(problem, place, names).values():
                problem.build(place, policy)
        with suppress(muhlab.DeviceError):  # the measurement will say why CUB is left out
            cub.build_from_wheel(problem, place.profile.arch_version, (), None, "cub_unordered" in names)
    return Prepared.of(problem)


def _measure(
    benchmark: Benchmark, stopwatch: Stopwatch, names: set[str], say: Callable[[str], object]
) -> list[results.Row]:
    problem, device = benchmark.problem, benchmark.device
    for name, policy in _policies(problem, device, names).items():
        benchmark.ours(name, policy)
    if problem.cub and names != {"muhlab", "cub_unordered"}:
        benchmark.peers("CUB", partial(cub.default, problem, device, benchmark.inputs, None), say)
    if "cub_unordered" in names:
        benchmark.peers("CUB", partial(cub.unordered, problem, device, benchmark.inputs), say)
    for library in (library for library in problem.libraries if library.name in names):
        benchmark.peers(library.label, partial(peers.library, library, problem, device, benchmark.inputs), say)
    if "torch" in names:
        benchmark.peers("PyTorch", partial(peers.torch, problem, device, benchmark.host), say)
    rows = benchmark.rows(stopwatch, roof=True)
    if names & {"host", "wall"}:
        try:
            rows += wall_clock.rows(benchmark)
        except (ImportError, muhlab.DeviceError) as error:
            say(f"The wall clock is left out, since it times calls on PyTorch's tensors: {error}")
    return rows


def _line(problem: Problem, device: CudaDevice, rows: Sequence[results.Row]) -> str:
    us = {row["implementation"]: row["median_us"] for row in rows}
    ours = rows[0]["median_us"]
    rivals = {"cub": "CUB", "torch": "PyTorch", **results.LIBRARIES}
    against = "".join(f"{us[name] / ours:.2f}x {label}, " for name, label in rivals.items() if name in us)
    place = ", portable" * device.portable + f", {device.sms} SMs" * bool(device.sms)
    return f"{problem}{place}: {ours:.1f} us, {against}{us['copy'] / ours:.0%} of the roof"
