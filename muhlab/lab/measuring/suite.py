"""`muhlab bench --suite auto`: policy="auto" beside its peers, on problems that a seed draws."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

import muhlab
from muhlab.algorithm import ALGORITHMS
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import case_of
from muhlab.lab.cases.own_data import HOST_BYTES
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, cub, peers, results, wall_clock
from muhlab.lab.measuring.timing import Benchmark, Prepared, Stopwatch
from muhlab.policy import Policy

EXPERIMENT = "auto"
SEED = 7  # the rules were adjusted on the seeds before it, so those would flatter them
CALL_SIZES = [2**power for power in range(10, 27, 2)]  # by the wall clock
SLICE_SMS = muhlab.profile("bi-v100").sm_count
# How many input items the host holds at once. With its reference, an item of 8 bytes takes up to 32.
BATCH_ITEMS = min(2**31, HOST_BYTES // 32)


class Contest(NamedTuple):
    """One problem in one build, on the whole card or on a slice."""

    problem: Problem
    peers: tuple[str, ...]  # by their names in stored rows; with "torch_wall", only whole calls are timed
    portable: bool = False
    sliced: bool = False

    def policies(self, device: CudaDevice) -> dict[str, Policy]:
        if "cub" in self.peers:
            return contenders.beside_auto(self.problem, device, multi_pass=device.portable)
        return {"auto": self.problem.policy("auto", device)}


Placed = Mapping[Problem, Sequence[tuple[Contest, CudaDevice]]]


def contests(algorithms: Iterable[str] = ALGORITHMS, seed: int = SEED) -> list[Contest]:
    """An algorithm's problems depend on the seed alone, and not on which others are measured."""
    found = []
    for case in map(case_of, dict.fromkeys(algorithms)):
        entropy = [seed, *case.record.name.encode()]
        drawn = case.drawn(np.random.default_rng(entropy))
        beyond = case.beyond_cub(np.random.default_rng([*entropy, 1]))
        calls = [problem for items in CALL_SIZES for problem in case.by_the_wall_clock(items)]
        on_slice = ("cub",) if case.cub else ("torch",)
        # Another library may count on the whole card's SMs, and wait for blocks that a slice cannot start.
        on_card = (*on_slice, *(library.name for library in case.libraries))
        parts = (
            (drawn, on_card, False),
            (drawn, on_slice, True),
            (beyond, ("torch",), False),
            (calls, ("torch_wall",), False),
        )
        for portable, (problems, names, sliced) in product((False, True), parts):
            found += [Contest(replace(problem, seed=seed), names, portable, sliced) for problem in problems]
    return found


def run(
    chosen: Iterable[Contest], device: CudaDevice, out: results.Out, progress: Callable[[str], object] = print
) -> list[results.Row]:
    store = results.appender(out)
    say_once, stopwatch, rows = cache(print), cache(Stopwatch), []
    placed: dict[Problem, list[tuple[Contest, CudaDevice]]] = {}
    # PyTorch's turn comes first, since it cannot use the memory that our own pool goes on to hoard.
    for contest in sorted(chosen, key=lambda contest: "cub" in contest.peers):
        try:
            place = variant(device, contest.portable, contest.sliced)
        except (muhlab.DeviceError, ValueError) as error:
            say_once(f"The slice is left out: {error}")
            continue
        placed.setdefault(contest.problem, []).append((contest, place))

    with device.current():
        for batch in _batches(placed):
            cases, measured = _prepared(batch, placed, device), []
            try:
                while cases:
                    benchmark = Benchmark(cases.pop(0), device)
                    for contest, place in placed[benchmark.problem]:
                        found = _measure(benchmark := benchmark.on(place), contest, stopwatch, say_once)
                        measured += [row | {"experiment": EXPERIMENT} for row in found]
                        if found:
                            progress(_line(benchmark, found))
            finally:  # an interrupted batch keeps what it has measured
                store(measured)
            rows += measured
    return rows


def obstacle(device: CudaDevice) -> str:
    """Why this card cannot stand beside the recorded ones, if it cannot."""
    return "" if device.profile.vendor == "nvidia" else "CUB 3.6 does not build for it"


def variant(device: CudaDevice, portable: bool, sliced: bool) -> CudaDevice:
    """The same card, with that build, and whole or cut down to a BI-V100's number of SMs."""
    return muhlab.gpu(device.gpu_index, backend=device.backend, portable=portable, sms=SLICE_SMS if sliced else None)


def _batches(problems: Iterable[Problem]) -> Iterator[list[list[Problem]]]:
    """Each batch holds groups of problems that share their input."""
    groups: dict[Hashable, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.input_identity, []).append(problem)
    batch: list[list[Problem]] = []
    for group in groups.values():
        if sum(one.items * max(1, sum(one.sizes) / 8) for one, *_ in (*batch, group)) > BATCH_ITEMS:
            yield batch
            batch = []
        batch.append(group)
    yield batch


def _prepared(batch: Sequence[Sequence[Problem]], placed: Placed, device: CudaDevice) -> list[Prepared]:
    """Never beside a timing: a busy thread would hold up the launches between two events."""
    problems = [problem for group in batch for problem in group]
    entries = [entry for problem in problems for entry in placed[problem]]
    in_cub = cub.one_for_each_build(contest.problem for contest, _ in entries if "cub" in contest.peers)
    largest_first = sorted(batch, key=lambda group: -group[0].items)  # or one of them would be left to run alone
    with ThreadPoolExecutor() as pool:
        inputs = [pool.submit(group[0].inputs) for group in largest_first]
        # A task waits only for one that was submitted before it, so the pool cannot jam.
        cases = {
            problem: pool.submit(lambda problem, host: Prepared.of(problem, host.result()), problem, host)
            for group, host in zip(largest_first, inputs, strict=True)
            for problem in group
        }
        builds = [pool.submit(_build_cub, problem, device) for problem in in_cub]
        for build in [*builds, *(pool.submit(_build_ours, *entry) for entry in entries)]:
            build.result()
    return [cases[problem].result() for problem in problems]


def _build_cub(problem: Problem, device: CudaDevice) -> None:
    with suppress(muhlab.DeviceError):  # the measurement will say why CUB is left out
        cub.build_from_wheel(problem, device.profile.arch_version)


def _build_ours(contest: Contest, device: CudaDevice) -> None:
    with device.current():
        for policy in contest.policies(device).values():
            contest.problem.build(device, policy)


def _measure(
    benchmark: Benchmark, contest: Contest, stopwatch: Callable[[CudaDevice], Stopwatch], say: Callable[[str], object]
) -> list[results.Row]:
    if "torch_wall" not in contest.peers:
        return _device_times(benchmark, contest, stopwatch(benchmark.device), say)
    try:
        return wall_clock.rows(benchmark)
    except (ImportError, muhlab.DeviceError) as error:
        say(f"The wall clock is left out, since it times calls on PyTorch's tensors: {error}")
        return []


def _device_times(
    benchmark: Benchmark, contest: Contest, stopwatch: Stopwatch, say: Callable[[str], object]
) -> list[results.Row]:
    """A policy that has several names is timed once, and gets a row under each."""
    problem, device = benchmark.problem, benchmark.device
    aliases: dict[Policy, list[str]] = {}
    for name, policy in contest.policies(device).items():
        aliases.setdefault(policy, []).append(name)
    for policy, (name, *_) in aliases.items():
        benchmark.ours(name, policy)
    if "cub" in contest.peers:
        benchmark.peers("CUB", partial(cub.default, problem, device, benchmark.inputs, None), say)
    for library in (library for library in problem.libraries if library.name in contest.peers):
        benchmark.peers(library.label, partial(peers.library, library, problem, device, benchmark.inputs), say)
    if "torch" in contest.peers:
        benchmark.peers("PyTorch", partial(peers.torch, problem, device, benchmark.host), say)
    rows = benchmark.rows(stopwatch, roof=True)
    ours = zip(rows, aliases.values(), strict=False)
    return [row | {"implementation": name} for row, alike in ours for name in alike] + rows[len(aliases) :]


def _line(benchmark: Benchmark, rows: Sequence[results.Row]) -> str:
    us, device = {row["implementation"]: row["median_us"] for row in rows}, benchmark.device
    if "copy" in us:
        ours, rivals = us["auto"], contenders.LIBRARIES
        last = f"{us['copy'] / ours:.0%} of the roof"
    else:
        ours, rivals = us["wall"], {"torch_wall": "PyTorch"}
        last = f"by the wall clock, {us['unseen_wall']:.1f} us for unseen shapes"
    against = "".join(f"{us[name] / ours:.2f}x {label}, " for name, label in rivals.items() if name in us)
    place = ", portable" * device.portable + f", {device.sms} SMs" * bool(device.sms)
    return f"{benchmark.problem}{place}: {ours:.1f} us, {against}{last}"
