"""Where trials run: on this machine's card, or on the cards of a dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, TimeoutError
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from muhlab.lab.tuning import worker
from muhlab.lab.tuning.job import CandidateError, Card, Entrant, Job, Samples, TransientError

PATIENCE_S = 900  # beyond a trial's own limit, before the workers count as gone
SILENT = "no worker has answered for a long time; check them, then repeat the command to resume"


class Pool(NamedTuple):
    card: Card
    width: Callable[[], int]  # how many trials to keep under way
    submit: Callable[[Sequence[Entrant], int, int], Future]  # takes the last arguments of `worker.measure`
    failures: tuple[type[Exception], ...]  # which a search survives; only a CandidateError counts against a policy
    patience: int

    def samples(self, entries: Sequence[Entrant], draw: int, count: int) -> list[Samples]:
        try:
            return self.submit(entries, draw, count).result(self.patience * len(entries))
        except TimeoutError:
            raise RuntimeError(SILENT) from None


@contextmanager
def local(job: Job) -> Iterator[Pool]:
    card = worker.identify(job)
    width = 1 if job.replay else len(os.sched_getaffinity(0)) + 1  # every core compiles while the card measures
    threads = ThreadPoolExecutor(width)
    try:
        submit = partial(threads.submit, partial(worker.measure, job, card, job.baseline(card)))
        yield Pool(card, lambda: width, submit, (CandidateError, TransientError), job.time_limit + PATIENCE_S)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        worker.dismiss(job)


@contextmanager
def cluster(job: Job, address: str) -> Iterator[Pool]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise RuntimeError('a scheduler needs dask.distributed: pip install ".[cluster]"') from None
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"no dask scheduler answers at {address} ({error}); check the address") from None
    with client:
        try:
            cards = list(client.run(worker.identify, job).values())
            if not cards:
                raise RuntimeError(f"the scheduler at {address} has no workers; start one for each GPU")
            for other in cards:
                worker.require_alike(cards[0], other)
            submit = partial(
                client.get_executor(pure=False).submit, worker.measure, job, cards[0], job.baseline(cards[0])
            )
            failures, patience = (CandidateError, TransientError, KilledWorker), job.time_limit + PATIENCE_S
            yield Pool(cards[0], lambda: max(1, sum(client.nthreads().values())), submit, failures, patience)
        finally:
            client.run(worker.dismiss, job, on_error="ignore")
