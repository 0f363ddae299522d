"""The search's loop: propose, measure, store."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from muhlab.lab.tuning.job import CandidateError
from muhlab.lab.tuning.pool import SILENT, Pool
from muhlab.lab.tuning.proposer import Proposer
from muhlab.lab.tuning.store import CONFIRMED, SearchTrial, Store
from muhlab.policy import Policy

SAMPLES = 7
REPORT_EVERY_S = 5


def search(
    proposer: Proposer, store: Store, pool: Pool, problems: int, seconds: float, most: int, say: Callable[[str], object]
) -> None:
    """The budgets count what the store already holds. Trials that are under way when they run out still end."""
    spent = max((trial.seconds for trial in store.trials.values()), default=0)
    if store.trials:
        say(f"Resuming after {len(store.trials)} trials and {spent:.0f} of the {seconds:g} s.")
    if any(policy in proposer.space for policy in store.unconfirmed):
        seconds += spent  # or a search that has ended could never try them again
    begun, reported = time.monotonic() - spent, spent
    running: dict[Future, Policy] = {}
    while True:
        room = min(pool.width(), most - len(proposer.times)) - len(running)
        while room > 0 and time.monotonic() - begun < seconds and (policy := proposer.next()):
            running[pool.submit([[policy] * problems], 0, SAMPLES)], room = policy, room - 1
        if not running:
            break
        if not (ended := wait(running, pool.patience, FIRST_COMPLETED).done):
            raise RuntimeError(SILENT)
        for future in ended:
            policy, ended_at, microseconds = running.pop(future), time.monotonic() - begun, None
            try:
                (samples,) = future.result()
                microseconds = statistics.geometric_mean(map(statistics.median, samples))
                store.add(SearchTrial(policy, ended_at, microseconds))
            except pool.failures as error:
                note_failure(policy, ended_at, error, store, say)
            proposer.tell(policy, microseconds)
        if (now := time.monotonic() - begun) - reported >= REPORT_EVERY_S:
            reported = now
            say(f"  {now:4.0f} s  {_standing(proposer)}")
    say(f"Searched: {_standing(proposer)}")


def note_failure(policy: Policy, seconds: float, error: Exception, store: Store, say: Callable[[str], object]) -> None:
    if isinstance(error, CandidateError):
        store.add(SearchTrial(policy, seconds, None, f"{CONFIRMED}{error}"))
    else:
        say(f"A policy is left for the next run, since its failure may be the machine's: {error}")


def _standing(proposer: Proposer) -> str:
    failed = sum(time is None for time in proposer.times.values())
    best = "".join(f", best {proposer.times[policy]:.1f} us" for policy in proposer.best(1))
    return f"{len(proposer.times)} trials, {failed} failed{best}"
