"""`muhlab bench --suite auto`: policy="auto" beside its peers, on problems that a seed draws."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

import muhlab
from muhlab.algorithm import ALGORITHMS
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, cub, peers, preparing, results, wall_clock
from muhlab.lab.measuring.timing import Benchmark, Stopwatch
from muhlab.policy import Policy

EXPERIMENT = "auto"
SEED = 9  # the kernels and their rules were adjusted on the seeds before it, so those would flatter them
CALL_SIZES = [2**power for power in range(10, 27, 2)]  # by the wall clock
SLICE_SMS = muhlab.profile("bi-v100").sm_count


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


def contests(algorithms: Iterable[str] = ALGORITHMS, seed: int = SEED, one_in: int = 1) -> list[Contest]:
    """An algorithm's problems depend on the seed alone. `one_in` keeps every so many of each kind."""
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
            found += [Contest(replace(problem, seed=seed), names, portable, sliced) for problem in problems[::one_in]]
    return found


def run(
    chosen: Iterable[Contest], device: CudaDevice, out: results.Out, progress: Callable[[str], object] = tqdm.write
) -> list[results.Row]:
    store = results.appender(out)
    say_once, stopwatch, rows = cache(print), cache(Stopwatch), list[results.Row]()
    placed: dict[Problem, list[tuple[Contest, CudaDevice]]] = {}
    # PyTorch's turn comes first, since it cannot use the memory that our own pool goes on to hoard.
    for contest in sorted(chosen, key=lambda contest: "cub" in contest.peers):
        try:
            place = variant(device, contest.portable, contest.sliced)
        except (muhlab.DeviceError, ValueError) as error:
            say_once(f"The slice is left out: {error}")
            continue
        placed.setdefault(contest.problem, []).append((contest, place))

    try:
        with device.current():
            for case in preparing.prepared(placed, _builds([*chain(*placed.values())])):
                benchmark = Benchmark(case, device)
                for contest, place in placed[case.problem]:
                    if found := _measure(benchmark := benchmark.on(place), contest, stopwatch, say_once):
                        rows += [row | {"experiment": EXPERIMENT} for row in found]
                        progress(_line(benchmark, found))
    finally:  # an interrupted run keeps what it has measured
        store(rows)
    return rows


def obstacle(device: CudaDevice) -> str:
    """Why this card cannot stand beside the recorded ones, if it cannot."""
    return "" if device.profile.vendor == "nvidia" else "CUB 3.6 does not build for it"


def variant(device: CudaDevice, portable: bool, sliced: bool) -> CudaDevice:
    """The same card, with that build, and whole or cut down to a BI-V100's number of SMs."""
    return muhlab.gpu(device.gpu_index, backend=device.backend, portable=portable, sms=SLICE_SMS if sliced else None)


def _builds(entries: Sequence[tuple[Contest, CudaDevice]]) -> Iterator[preparing.Builds]:
    """CUB's come first, since they take longest."""
    yield from (cub.builds(contest.problem, place) for contest, place in entries if "cub" in contest.peers)
    yield from (
        preparing.builds(contest.problem, place, contest.policies(place).values()) for contest, place in entries
    )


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
