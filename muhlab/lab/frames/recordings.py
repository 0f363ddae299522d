"""Which stored rows may answer for a benchmark, and what to ask for where none does."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import results, suite

IDENTITY = [name for name in results.PROBLEM if name != "seed"]  # a recording stands for every seed
# What `muhlab bench` records, with the fullest contest first. Only stored rows have the experiment "peers".
BENCHMARKS = ("", "peers", suite.EXPERIMENT)


def identity(row: results.Row) -> tuple:
    return tuple(row[name] for name in IDENTITY)


def of_benchmarks(rows: Iterable[results.Row]) -> list[results.Row]:
    """Experiments vary the policy or time whole calls, so their rows answer other questions."""
    return [row for row in rows if row["experiment"] in BENCHMARKS and row["implementation"] not in results.WALL_CLOCK]


def matching(rows: Iterable[results.Row], problems: Iterable[Problem]) -> list[results.Row]:
    wanted = {identity(results.columns_of(problem)) for problem in problems}
    return [row for row in rows if identity(row) in wanted]


def lacking(rows: Iterable[results.Row], problems: Iterable[Problem]) -> list[Problem]:
    present = set(map(identity, rows))
    return [problem for problem in problems if identity(results.columns_of(problem)) not in present]


def spelled(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def nearest_choice(wanted: Sequence[Problem], given: Collection[str], rows: Iterable[results.Row]) -> str:
    """A sentence with a value for each of the `given` options, under which every problem is among the rows.

    The other options keep their defaults, since a notebook may have no parameter for them.
    """
    case, axis = type(wanted[0]), wanted[0].axis
    names = [name for name in inspect.signature(case.listed).parameters if name in {*given} - {axis.option, "seed"}]

    def options_of(problem: Problem) -> tuple:
        return tuple((name, getattr(problem, "size" if name == "length" else name)) for name in names)

    recorded = {(row["experiment"], identity(row)): row for row in rows if row["algorithm"] == wanted[0].algorithm}
    choices: dict[tuple[tuple, str], set[int]] = {}
    for (experiment, _), row in recorded.items():
        options = options_of(results.problem_of(row))
        try:
            asked = case.listed([row[axis.field]], **dict(options))
        except ValueError:  # these options do not go with the defaults of the others
            continue
        if all((experiment, identity(results.columns_of(problem))) in recorded for problem in asked):
            choices.setdefault((options, experiment), set()).add(row[axis.field])
    if not choices:
        return ""
    kept = {option for problem in wanted for option in options_of(problem)}
    points = {getattr(problem, axis.field) for problem in wanted}

    def changes(choice: tuple[tuple, str]) -> tuple[int, int]:
        return len({*choice[0]} - kept) + choices[choice].isdisjoint(points), BENCHMARKS.index(choice[1])

    best = min(choices, key=changes)
    found: dict[str, Any] = {axis.option: sorted(choices[best] & points or choices[best]), **dict(best[0])}
    return f"Times are recorded for {spelled(found | ({'data': []} if wanted[0].is_own else {}))}.\n"
