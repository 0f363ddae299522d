"""Measures every problem that a target names, once for each build and slice that it is wanted on."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import muhlab
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.problem import Problem, Target
from muhlab.lab.measuring import contenders, cub, peers, results, wall_clock
from muhlab.lab.measuring.targets import AUTO, PEERS, TARGETS
from muhlab.lab.measuring.timing import HOST_BYTES, Benchmark, Prepared, Stopwatch
from muhlab.policy import Policy

EXPERIMENT = PEERS
SLICE_SMS = muhlab.profile("bi-v100").sm_count
# How many input items the host holds at once. With its reference, an item of 8 bytes takes up to 32.
BATCH_ITEMS = min(2**31, HOST_BYTES // 32)


class Contest(NamedTuple):
    """One problem on one build and slice, with the implementations that a suite's targets name for it."""

    problem: Problem
    device: CudaDevice
    suite: str
    names: set[str]

    @property
    def has_cub(self) -> bool:
        """In the suite "peers", CUB is timed for the plots even where no target needs it."""
        in_peers = self.suite == PEERS and "cub_unordered" not in self.names
        return bool(self.problem.cub) and ("cub" in self.names or in_peers)

    def policies(self) -> dict[str, Policy]:
        """Ours that are timed on the device."""
        problem, device = self.problem, self.device
        if self.suite == PEERS:
            found = {"muhlab": problem.policy(None, device)}
            if AUTO in self.names:
                found[AUTO] = problem.policy(AUTO, device)
                found["tuned_or_fitted"] = contenders.tuned_or_fitted(problem, device)
            return found
        if AUTO not in self.names:
            return {}
        if "torch" in self.names:
            return {AUTO: problem.policy(AUTO, device)}
        return contenders.beside_auto(problem, device, multi_pass=device.portable)


def run(
    device: CudaDevice, out: Path, progress: Callable[[str], object] = print, targets: Sequence[Target] = TARGETS
) -> list[results.Row]:
    results.append(out, [])
    say_once, stopwatch, rows = cache(print), cache(Stopwatch), []
    wanted: dict[Problem, dict[tuple, Contest]] = {}
    # PyTorch's turn comes first, since it cannot use the memory that our own pool goes on to hoard.
    for target in sorted(targets, key=lambda target: (not target.rival.startswith("torch"), len(target.problems))):
        try:
            where = variant(device, target.portable, target.sliced), target.suite
        except (muhlab.DeviceError, ValueError) as error:
            say_once(f"The slice is left out: {error}")
            continue
        for problem in target.problems:
            contest = wanted.setdefault(problem, {}).setdefault(where, Contest(problem, *where, set()))
            contest.names.update((target.ours, target.rival))

    with device.current():
        for batch in _batches(wanted):
            cases, measured = _prepared(batch, wanted, device), []
            try:
                while cases:
                    benchmark = Benchmark(cases.pop(0), device)
                    for contest in wanted[benchmark.problem].values():
                        found = _measure(benchmark := benchmark.on(contest.device), contest, stopwatch, say_once)
                        measured += [row | {"experiment": contest.suite} for row in found]
                        if found:
                            progress(_line(contest, found))
            finally:  # an interrupted batch keeps what it has measured
                results.append(out, measured)
            rows += measured
    return rows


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


def _prepared(
    batch: Sequence[Sequence[Problem]], wanted: Mapping[Problem, Mapping[tuple, Contest]], device: CudaDevice
) -> list[Prepared]:
    """Never beside a timing: a busy thread would hold up the launches between two events."""
    problems = [problem for group in batch for problem in group]
    contests = [contest for problem in problems for contest in wanted[problem].values()]
    in_cub = {
        False: [one.problem for one in contests if one.has_cub],
        True: [one.problem for one in contests if "cub_unordered" in one.names],
    }
    largest_first = sorted(batch, key=lambda group: -group[0].items)  # or one of them would be left to run alone
    with ThreadPoolExecutor() as pool:
        inputs = [pool.submit(group[0].inputs) for group in largest_first]
        # A task waits only for one that was submitted before it, so the pool cannot jam.
        cases = {
            problem: pool.submit(lambda problem, host: Prepared.of(problem, host.result()), problem, host)
            for group, host in zip(largest_first, inputs, strict=True)
            for problem in group
        }
        builds = [
            pool.submit(_build_cub, problem, device, unordered)
            for unordered, some in in_cub.items()
            for problem in cub.one_for_each_build(some, unordered)
        ]
        for build in [*builds, *(pool.submit(_build_ours, contest) for contest in contests)]:
            build.result()
    return [cases[problem].result() for problem in problems]


def _build_cub(problem: Problem, device: CudaDevice, unordered: bool) -> None:
    with suppress(muhlab.DeviceError):  # the measurement will say why CUB is left out
        cub.build_from_wheel(problem, device.profile.arch_version, (), None, unordered)


def _build_ours(contest: Contest) -> None:
    problem, device = contest.problem, contest.device
    with device.current():
        for policy in contest.policies().values() or [problem.policy(AUTO, device)]:
            problem.build(device, policy)


def _measure(
    benchmark: Benchmark, contest: Contest, stopwatch: Callable[[CudaDevice], Stopwatch], say: Callable[[str], object]
) -> list[results.Row]:
    rows = _device_times(benchmark, contest, stopwatch(contest.device), say) if contest.policies() else []
    if contest.names & {"host", "wall"}:
        try:
            rows += wall_clock.rows(benchmark, AUTO if contest.suite == AUTO else None, "unseen_wall" in contest.names)
        except (ImportError, muhlab.DeviceError) as error:
            say(f"The wall clock is left out, since it times calls on PyTorch's tensors: {error}")
    return rows


def _device_times(
    benchmark: Benchmark, contest: Contest, stopwatch: Stopwatch, say: Callable[[str], object]
) -> list[results.Row]:
    """A policy that has several names is timed once, and gets a row under each."""
    problem, device, _, names = contest
    aliases: dict[Policy, list[str]] = {}
    for name, policy in contest.policies().items():
        aliases.setdefault(policy, []).append(name)
    for policy, (name, *_) in aliases.items():
        benchmark.ours(name, policy)
    if contest.has_cub:
        benchmark.peers("CUB", partial(cub.default, problem, device, benchmark.inputs, None), say)
    if "cub_unordered" in names:
        benchmark.peers("CUB", partial(cub.unordered, problem, device, benchmark.inputs), say)
    for library in (library for library in problem.libraries if library.name in names):
        benchmark.peers(library.label, partial(peers.library, library, problem, device, benchmark.inputs), say)
    if "torch" in names:
        benchmark.peers("PyTorch", partial(peers.torch, problem, device, benchmark.host), say)
    rows = benchmark.rows(stopwatch, roof=True)
    ours = zip(rows, aliases.values(), strict=False)
    return [row | {"implementation": name} for row, alike in ours for name in alike] + rows[len(aliases) :]


def _line(contest: Contest, rows: Sequence[results.Row]) -> str:
    us, device = {row["implementation"]: row["median_us"] for row in rows}, contest.device
    if "copy" in us:
        ours, rivals = us.get("muhlab", us.get(AUTO, 0)), {"cub": "CUB", "torch": "PyTorch", **results.LIBRARIES}
        last = f"{us['copy'] / ours:.0%} of the roof"
    else:
        ours, rivals = us["wall"], {"torch_wall": "PyTorch"}
        last = "by the wall clock" + (f", {us['unseen_wall']:.1f} us for unseen shapes" if "unseen_wall" in us else "")
    against = "".join(f"{us[name] / ours:.2f}x {label}, " for name, label in rivals.items() if name in us)
    place = ", portable" * device.portable + f", {device.sms} SMs" * bool(device.sms)
    return f"{contest.problem}{place}: {ours:.1f} us, {against}{last}"
