"""One card's share of a search. Any number of threads compile, and one at a time measures."""

import os
import threading
from collections.abc import Sequence

from muhlab.devices.base import DeviceError
from muhlab.files import lock_for
from muhlab.kernels import tunings
from muhlab.lab import cub, own_data
from muhlab.lab.tuning.job import CandidateError, Card, Entry, Job, Samples
from muhlab.lab.tuning.replay import Replay
from muhlab.lab.tuning.timer import Timer


class Worker:
    def __init__(self, job: Job) -> None:
        self.job, self.device, self.timer = job, job.device(), Timer(job)
        self._turn, self._stopped = threading.Lock(), False
        device = self.device
        own_data.require_room(job.problems[0], device)
        if job.kernel == "cub" and device.profile.vendor != "nvidia":
            raise ValueError(f"the target is cub, but CUB 3.6 does not build for {device.name}; leave it out")
        ours = tunings.KERNEL_VERSIONS[job.problems[0].algorithm]
        version = f"cuda-cccl {cub.wheel_of_headers().version}" if job.kernel == "cub" else ours
        facts = (device.driver, device.profile, device.trusts_lookback)
        self.card = Card(device.name, device.build, version, *facts)

    def samples(self, entries: Sequence[Entry], draw: int, count: int) -> list[Samples]:
        try:
            for entry in entries:
                self._build(entry)
        except DeviceError as error:
            raise CandidateError(f"it does not build: {error}") from None
        # The file lock is for other searches on this card, whose kernels would spoil our times.
        card = f"gpu {os.environ.get('CUDA_VISIBLE_DEVICES')} {self.job.index}"
        with self._turn:
            if self._stopped:
                raise DeviceError("the search has stopped")
            self.timer.prepare(draw)
            with lock_for(card).acquire(poll_interval=0.003):
                return self.timer.samples(entries, count)

    def _build(self, entry: Entry) -> None:
        for problem, policy in zip(self.job.problems, entry, strict=True):
            if policy and self.job.kernel == "muhlab":
                problem.build(self.device, policy)
            else:
                cub.build_from_wheel(problem, self.device.profile.arch_version, [policy] if policy else [])

    def stop(self) -> None:
        self._stopped = True
        self.timer.stop()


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


def measure(job: Job, card: Card, entries: Sequence[Entry], draw: int, count: int) -> list[Samples]:
    """The entries' samples, taken in turns on the inputs of one draw."""
    require_alike(card, identify(job))  # a worker may join a cluster in mid-search
    return _worker(job).samples(entries, draw, count)


def require_alike(card: Card, other: Card) -> None:
    if str(card) != str(other):
        raise ValueError(f"the workers have unlike cards, {card} and {other}; give each kind a cluster of its own")


def dismiss(job: Job) -> None:
    if worker := _workers.pop(job, None):
        worker.stop()
