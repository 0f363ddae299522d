"""The tasks of the child process that checks and times candidates, so that a crash takes nothing else with it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from muhlab.devices.base import DeviceError
from muhlab.files import cache_folder
from muhlab.lab.measuring import cub
from muhlab.lab.measuring.timing import Benchmark, Prepared, Stopwatch
from muhlab.lab.tuning.job import Entrant, Job, Samples, WrongResultError
from muhlab.policy import Policy


@lru_cache(maxsize=1)
def _cases(job: Job, draw: int) -> list[Prepared]:
    return [Prepared.of(replace(problem, seed=problem.seed + draw)) for problem in job.problems]


@lru_cache(maxsize=1)
def _on_card(job: Job, draw: int) -> tuple[Stopwatch, list[Benchmark]]:
    device = job.device()
    return Stopwatch(device), [Benchmark(case, device) for case in _cases(job, draw)]


def prepare(job: Job, draw: int) -> Iterator[int]:
    """Each `draw` has inputs of its own. Making them launches nothing."""
    _on_card.cache_clear()
    device = job.device()
    device.runtime.setDevice(device.gpu_index)
    _cases(job, draw)
    yield draw


def samples(job: Job, draw: int, entries: Sequence[Entrant], count: int) -> Iterator[list[Samples] | WrongResultError]:
    stopwatch, benchmarks = _on_card(job, draw)
    times = []
    for number, benchmark in enumerate(benchmarks):
        benchmark.contenders.clear()
        try:
            for entry in entries:
                _admit(job, benchmark, entry[number])
        except (AssertionError, DeviceError) as error:
            if isinstance(error, AssertionError) or isinstance(error.__context__, AssertionError):
                yield WrongResultError(str(error))
            raise  # it may have written anywhere, so this process ends
        times.append(stopwatch.samples([contender.run for contender in benchmark.contenders], count))
    yield [list(samples) for samples in zip(*times, strict=True)]


def _admit(job: Job, benchmark: Benchmark, policy: Policy | None) -> None:
    if policy is None:
        benchmark.admit(*cub.default(benchmark.problem, benchmark.device, benchmark.inputs, None))
    elif job.kernel == "cub":
        benchmark.admit(*cub.with_policies(benchmark.problem, benchmark.device, benchmark.inputs, [policy]))
    else:
        benchmark.ours("", policy)


def build_uncached(job: Job, entry: Entrant) -> Iterator[Entrant]:
    device = job.device()  # first, since the cache also holds what the probe found
    with tempfile.TemporaryDirectory(dir=cache_folder()) as empty:  # on the cache's disk, which may be the full one
        os.environ["MUHLAB_CACHE"] = empty
        job.build(device, entry)
    yield entry
