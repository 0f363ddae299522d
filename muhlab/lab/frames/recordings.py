"""Which stored rows may answer for a benchmark, and what to ask for where none does."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, results


def identity(row: results.Row) -> tuple:
    return tuple(row[name] for name in results.IDENTITY)


def of_benchmarks(rows: Iterable[results.Row]) -> list[results.Row]:
    """Experiments vary the policy or time whole calls, so their rows answer other questions."""
    on_device = (row for row in rows if contenders.role(row["implementation"]).clock == "device")
    return [row for row in on_device if row["experiment"] in results.BENCHMARKS]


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
    parameters = inspect.signature(case.listed).parameters
    names = [name for name in parameters if name in {*given} - {axis.option, "seed"}]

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

    def changes(choice: tuple[tuple, str]) -> tuple[int, int, int]:
        """Of equally near choices, the defaults win, and not whichever file was read first."""
        changed = len({*choice[0]} - kept) + choices[choice].isdisjoint(points)
        unusual = sum(value != parameters[name].default for name, value in choice[0])
        return changed, results.BENCHMARKS.index(choice[1]), unusual

    best = min(choices, key=changes)
    found: dict[str, Any] = {axis.option: sorted(choices[best] & points or choices[best]), **dict(best[0])}
    return f"Times are recorded for {spelled(found | ({'data': []} if wanted[0].is_own else {}))}.\n"
