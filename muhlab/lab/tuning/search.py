"""The search's loop: propose, measure, store."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from muhlab.lab.tuning.crew import SILENT, Crew
from muhlab.lab.tuning.proposer import Proposer
from muhlab.lab.tuning.store import Store, Trial
from muhlab.policy import Policy

SAMPLES = 7
REPORT_EVERY_S = 5
HOPELESS = 20  # this many failures with no success say that the fault is not the candidates'


def search(
    proposer: Proposer, store: Store, crew: Crew, problems: int, seconds: float, most: int, say: Callable[[str], object]
) -> None:
    """The budgets count what the store already holds. Trials that are under way when they run out still end."""
    spent = max((trial.seconds for trial in store.trials.values()), default=0)
    if store.trials:
        say(f"Resuming after {len(store.trials)} trials and {spent:.0f} of the {seconds:g} s.")
    begun, reported = time.monotonic() - spent, spent
    running: dict[Future, Policy] = {}
    failures: list[Trial] = []
    while True:
        room = min(crew.width(), most - len(proposer.times)) - len(running)
        while room > 0 and time.monotonic() - begun < seconds and (policy := proposer.next()):
            running[crew.submit([[policy] * problems], 0, SAMPLES)], room = policy, room - 1
        if not running:
            break
        if not (ended := wait(running, crew.patience, FIRST_COMPLETED).done):
            raise RuntimeError(SILENT)
        for future in ended:
            trial = _trial(future, running.pop(future), time.monotonic() - begun, crew)
            proposer.tell(trial.policy, trial.microseconds)
            failures += [trial] if trial.error else []
            if not trial.error:
                store.add(trial)
        # Until some policy has worked, a failure may be the machine's, and must not be kept against a candidate.
        while failures and proposer.best(1):
            store.add(failures.pop())
        if len(failures) >= HOPELESS:
            break
        if (now := time.monotonic() - begun) - reported >= REPORT_EVERY_S:
            reported = now
            say(f"  {now:4.0f} s  {_standing(proposer)}")
    if failures:
        raise RuntimeError(f"all {len(failures)} trials failed. The first: {failures[0].error}")
    say(f"Searched: {_standing(proposer)}")


def _trial(future: Future, policy: Policy, seconds: float, crew: Crew) -> Trial:
    try:
        (samples,) = future.result()
    except crew.failures as error:
        return Trial(policy, seconds, None, str(error))
    return Trial(policy, seconds, statistics.geometric_mean(map(statistics.median, samples)))


def _standing(proposer: Proposer) -> str:
    failed = sum(time is None for time in proposer.times.values())
    best = "".join(f", best {proposer.times[policy]:.1f} us" for policy in proposer.best(1))
    return f"{len(proposer.times)} trials, {failed} failed{best}"
