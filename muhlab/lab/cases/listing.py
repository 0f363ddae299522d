"""From a notebook's keywords, or a command's options, to problems."""

import inspect
import os
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from muhlab.algorithm import ALGORITHMS
from muhlab.checks import one_of
from muhlab.lab.cases import case_of, own_data
from muhlab.lab.cases.problem import Problem


def several(value: Any) -> list:
    """A list as it is, and one value as a list of one."""
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | os.PathLike) else [value]


def problems(algorithm: str, options: dict[str, Any]) -> list[Problem]:
    """Every combination of the options' values. With `data`, the files decide the types and the shape."""
    case = case_of(algorithm)
    known = list(inspect.signature(case.listed).parameters)
    options = {"sizes" if name == "size" and "sizes" in known else name: value for name, value in options.items()}
    data = several(options.pop("data", None) or [])
    given = {
        one_of(f"option of {algorithm}", name, [*known, "data"]): several(value) for name, value in options.items()
    }
    if empty := [name for name, values in given.items() if not values]:
        raise ValueError(f"{empty[0]} is empty; name at least one")
    if data:
        return _own_problems([case], {"data": data} | {n: given[n] for n in case.option_fields() if n in given})
    for name in given.keys() & {"key_type", "value_type"}:
        given[name] = [type_name(value) for value in given[name]]
    axis = {name: given.pop(name) for name in given.keys() & {case.axis.option}}
    return list(dict.fromkeys(problem for point in _combinations(given) for problem in case.listed(**axis, **point)))


def one_problem(algorithm: str, options: dict[str, Any]) -> Problem:
    if many := [name for name, value in options.items() if name != "data" and len(several(value)) > 1]:
        raise ValueError(f"{many[0]} has several values, and this is about one problem; name one")
    found = problems(algorithm, options)
    # A benchmark of pairs starts with keys alone.
    return next(problem for problem in found if problem.types == found[-1].types)


def chosen_problems(algorithms: Sequence[str], options: dict[str, Any]) -> list[Problem]:
    """Each option goes to the algorithms that take it."""
    cases = {name: case_of(name.replace("-", "_")) for name in algorithms or ALGORITHMS}
    if "data" in options:
        return _own_problems(list(cases.values()), options)
    taken = {name: options.keys() & inspect.signature(case.listed).parameters for name, case in cases.items()}
    unused = options.keys() - set().union(*taken.values())
    # A workload goes only to those that have it. If none has, the first says what there is.
    lacking = [name for name, case in cases.items() if options.get("workload") not in case.workloads]
    if any("workload" in taken[name] for name in cases if name not in lacking):
        taken |= {name: taken[name] - {"workload"} for name in lacking}
    chosen = [p for name, case in cases.items() for p in case.listed(**{key: options[key] for key in taken[name]})]
    if unused:
        raise ValueError(f"--{min(unused).replace('_', '-')} does not apply to {', '.join(cases)}; leave it out")
    return chosen


def _own_problems(cases: Sequence[type[Problem]], options: dict[str, Any]) -> list[Problem]:
    if len(cases) != 1:
        raise ValueError("--data is the input of one algorithm; name that one")
    given = {name: several(value) for name, value in options.items() if name != "data"}
    if others := given.keys() - cases[0].option_fields():
        raise ValueError(
            f"--{min(others).replace('_', '-')} does not apply beside --data, which is the input; leave it out"
        )
    return [own_data.problem(cases[0].record.name, options["data"], **point) for point in _combinations(given)]


def _combinations(options: dict[str, list]) -> list[dict[str, Any]]:
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def type_name(value: Any) -> Any:
    """np.int32 and np.dtype("int32") stand for their names."""
    return (
        value if value is None or isinstance(value, str) else getattr(value, "__name__", None) or str(value).lstrip("|")
    )
