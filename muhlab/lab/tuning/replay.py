"""A recorded sweep in the place of a card, so that a search runs without a GPU."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import muhlab
from muhlab.algorithm import named
from muhlab.lab.measuring import results
from muhlab.lab.measuring.results import problem_of
from muhlab.lab.tuning.job import Card, Entrant, Job, Samples
from muhlab.policy import Policy

# Stands for the kernel's version in a stored search, which thus resumes on any recording of the same grid of policies.
GRID = "c0bd818f227d"


@cache
def sweep() -> list[results.Row]:
    return results.recorded(["sweep"])


def policy_of(row: results.Row) -> Policy:
    return named(row["algorithm"]).tuned_policy(**json.loads(row["policy"]))


class Replay:
    """The sweep ran twice, on different inputs: the search sees the first run, and the final the second."""

    def __init__(self, job: Job) -> None:
        rows = sweep()
        first = rows[0]
        if job.kernel != "muhlab" or [replace(p, seed=first["seed"]) for p in job.problems] != [problem_of(first)]:
            raise ValueError(f"the recorded sweep is of our {problem_of(first)}; only that can be replayed")
        name = f"replay of a sweep recorded on {first['device']}"
        self.card = Card(name, first["build"], GRID, first["driver"], muhlab.profile("h100"), True)
        self.recorded = {(policy_of(row), row["run"]): row["samples_us"].split() for row in rows}

    def samples(self, entries: Sequence[Entrant], draw: int, count: int) -> list[Samples]:
        return [[list(map(float, self.recorded[policy, draw + 1]))] for (policy,) in entries]  # type: ignore[index]

    def build_uncached(self, entry: Entrant) -> None:
        pass

    def stop(self) -> None:
        pass
