"""One card's share of a search. Any number of threads compile, and one at a time measures."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from muhlab.devices.base import DeviceError
from muhlab.files import lock_for
from muhlab.lab.cases import own_data
from muhlab.lab.measuring import child, cub
from muhlab.lab.tuning import timer
from muhlab.lab.tuning.job import CandidateError, Card, Entrant, Job, Samples, TransientError, WrongResultError
from muhlab.lab.tuning.replay import Replay

PREPARING_S = 600  # to open the card, and to make the inputs and their references


class Worker:
    def __init__(self, job: Job) -> None:
        self.job, self.device = job, job.device()
        self._timer: child.Child | None = None
        self._draw: int | None = None  # whose inputs the timer has
        self._turn, self._stopped = threading.Lock(), False
        device = self.device
        own_data.require_room(job.problems[0], device)
        if job.kernel == "cub" and device.profile.vendor != "nvidia":
            raise ValueError(f"the target is cub, but CUB 3.6 does not build for {device.name}; leave it out")
        ours = job.problems[0].record.kernel_version
        version = f"cuda-cccl {cub.wheel_of_headers().version}" if job.kernel == "cub" else ours
        facts = (device.driver, device.profile, device.trusts_lookback(job.problems[0].algorithm))
        self.card = Card(device.name, device.build, version, *facts)

    def samples(self, entries: Sequence[Entrant], draw: int, count: int) -> list[Samples]:
        try:
            for entry in entries:
                self.job.build(self.device, entry)
        except DeviceError as error:
            raise CandidateError(f"it does not build: {error}") from None
        # The file lock is for other searches on this card, whose kernels would spoil our times.
        card = f"gpu {os.environ.get('CUDA_VISIBLE_DEVICES')} {self.job.index}"
        with self._turn:
            if self._stopped:
                raise DeviceError("the search has stopped")
            if draw != self._draw:
                self._draw = self._ask(timer.prepare, PREPARING_S, draw)
            with lock_for(card).acquire(poll_interval=0.003):
                return self._ask(timer.samples, self.job.time_limit * len(entries), draw, entries, count)

    def _ask(self, task: child.Task, seconds: int, *arguments: Any) -> Any:
        self._timer = self._timer or child.Child()
        found, error, hung = self._timer.run(task, seconds, self.job, *arguments)
        if found and not error:
            return found[0]
        self._timer.close()
        self._timer = self._draw = None
        if found and isinstance(found[0], WrongResultError):
            raise found[0]
        raise CandidateError(f"hung for {seconds} s. {child.HUNG}" if hung else error)

    def build_uncached(self, entry: Entrant) -> None:
        if self._stopped:
            raise DeviceError("the search has stopped")
        if error := child.run(timer.build_uncached, PREPARING_S, self.job, entry).error:
            raise CandidateError(error)

    def stop(self) -> None:
        self._stopped = True
        if running := self._timer:
            running.close()


# The functions below are what a coordinator calls, in its own process or through dask.

_workers: dict[Job, Worker | Replay] = {}
_opening = threading.Lock()


def _worker(job: Job) -> Worker | Replay:
    with _opening:
        if job not in _workers:
            _workers[job] = Replay(job) if job.replay else Worker(job)
        return _workers[job]


def identify(job: Job) -> Card:
    return _worker(job).card


def measure(job: Job, card: Card, control: Entrant, entries: Sequence[Entrant], draw: int, count: int) -> list[Samples]:
    """The entries' samples, taken in turns on the inputs of one draw.

    A failure counts against them only if `control`, which is known to be good, then works and they fail again.
    """
    require_alike(card, identify(job))  # a worker may join a cluster in mid-search
    worker = _worker(job)
    try:
        return worker.samples(entries, draw, count)
    except CandidateError as failure:
        try:
            worker.build_uncached(control)
            worker.samples([control, control], draw, 1)  # the host checks the first result, and the card the second
        except CandidateError as error:
            raise DeviceError(
                f"the baseline policy fails too, so the fault is the machine's and no policy is blamed: {error}\n"
                "Mend that, then repeat the command to resume."
            ) from None
        if isinstance(failure, WrongResultError):
            raise
        worker.samples(entries, draw, count)
        raise TransientError(str(failure)) from None


def require_alike(card: Card, other: Card) -> None:
    if str(card) != str(other):
        raise ValueError(f"the workers have unlike cards, {card} and {other}; give each kind a cluster of its own")


def dismiss(job: Job) -> None:
    if worker := _workers.pop(job, None):
        worker.stop()
