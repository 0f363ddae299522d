"""From a notebook's keywords to problems."""

import inspect
import os
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from muhlab.checks import one_of
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring.bench import chosen_problems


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
        return chosen_problems([algorithm], {"data": data} | {n: given[n] for n in case.option_fields() if n in given})
    for name in given.keys() & {"key_type", "value_type"}:
        given[name] = [_type_name(value) for value in given[name]]
    axis = {name: given.pop(name) for name in given.keys() & {case.axis.option}}
    points = (dict(zip(given, values, strict=True)) for values in product(*given.values()))
    return list(dict.fromkeys(problem for point in points for problem in case.listed(**axis, **point)))


def _type_name(value: Any) -> Any:
    """np.int32 and np.dtype("int32") stand for their names."""
    return (
        value if value is None or isinstance(value, str) else getattr(value, "__name__", None) or str(value).lstrip("|")
    )
