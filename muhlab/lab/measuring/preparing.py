"""What the host does before a timing. Inputs, references and builds are made side by side, under a progress bar."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial

from tqdm import tqdm

from muhlab.devices.base import Device
from muhlab.lab.cases.own_data import HOST_BYTES
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring.timing import Prepared
from muhlab.notices import ipython
from muhlab.policy import Policy

# How many input items the host holds at once. With its reference, an item of 8 bytes takes up to 32.
BATCH_ITEMS = min(2**31, HOST_BYTES // 32)

Builds = Mapping[str, Callable[[], object]]  # by their source, so that each is made once


def builds(problem: Problem, device: Device, policies: Iterable[Policy]) -> Builds:
    def build(source: str) -> None:
        with device.current():
            device.compile(source)

    sources = (source for policy in policies for source in problem.rehearsal(device, policy).sources)
    return {source: partial(build, source) for source in sources}


def prepared(problems: Iterable[Problem], wanted: Iterable[Builds]) -> Iterator[Prepared]:
    """Each distinct problem with its input, once all that is `wanted` lies in the disk cache.

    Nothing is made while the caller works, since a busy thread would hold up the launches between two events.
    A build that fails is passed over here. It fails again where it is needed, and is reported there.
    """
    distinct, tasks = dict.fromkeys(problems), {source: task for some in wanted for source, task in some.items()}
    with _bar("timing", len(distinct)) as timed:
        for batch in _batches(distinct):
            made, tasks = _side_by_side(batch, tasks), {}
            while made:
                for case in made.pop(0).result():
                    yield case
                    timed.update()


def _bar(what: str, total: int) -> tqdm:
    """A log or a pipe gets none, and neither does a step that is soon over."""
    is_watched, shape = ipython() or sys.stderr.isatty(), "{desc} |{bar}| {n}/{total} [{elapsed}]"
    return tqdm(
        desc=what,
        total=total,
        bar_format=shape,
        delay=2,
        mininterval=1,
        leave=False,
        position=0,
        disable=not is_watched,
    )


def _batches(problems: Iterable[Problem]) -> Iterator[list[list[Problem]]]:
    """Each batch holds groups of problems that share their input."""
    groups: dict[Hashable, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.input_identity, []).append(problem)
    batch: list[list[Problem]] = []
    for group in groups.values():
        if batch and sum(one.items * max(1, sum(one.sizes) / 8) for one, *_ in (*batch, group)) > BATCH_ITEMS:
            yield batch
            batch = []
        batch.append(group)
    yield batch


def _side_by_side(batch: list[list[Problem]], tasks: Builds) -> list[Future[list[Prepared]]]:
    def cases(group: list[Problem]) -> list[Prepared]:
        host = group[0].inputs()
        return [Prepared.of(problem, host) for problem in group]

    pool = ThreadPoolExecutor()
    try:
        # The largest start first, or one of them would be left to run alone.
        made = {group[0]: pool.submit(cases, group) for group in sorted(batch, key=lambda group: -group[0].items)}
        started: list[Future] = [*made.values(), *map(pool.submit, tasks.values())]
        with _bar("building", len(started)) as bar:
            for _ in as_completed(started):
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    return [made[group[0]] for group in batch]
