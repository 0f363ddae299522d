"""A problem made of the user's own arrays."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from muhlab.checks import INT32_MAX, brief
from muhlab.devices.base import Device
from muhlab.lab.cases import array_files, case_of
from muhlab.lab.cases.array_files import Stored
from muhlab.lab.cases.problem import OWN, Problem
from muhlab.runtime.elements import element_type

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
COPIES = 8  # that a measurement holds: the input, its reference, each contender's results and a plain copy's two sides


def problem(algorithm: str, data: Data, **options: Any) -> Problem:
    """`data` is FILE or FILE:NAME for each array in the call's order, or one file with the call's names."""
    case = case_of(algorithm)
    type_of = case.record.arrays
    forms = [tuple(type_of)]
    if case.record.values_optional:
        forms.append(tuple(role for role in type_of if type_of[role] == "key_type"))
    arrays = _found([data] if isinstance(data, str | os.PathLike) else data, forms)
    roles = next((form for form in forms if len(form) == len(arrays)), None)
    if roles is None:
        raise ValueError(f"{algorithm} takes {_spelled(forms)}, and the data gives {', '.join(map(str, arrays))}")
    by_type: dict[str, list[Stored]] = {}
    for role, array in zip(roles, arrays, strict=True):
        _check(array, wide=case.record.wide_keys and type_of[role] == "key_type")
        by_type.setdefault(type_of[role], []).append(array)
    shape = case.shape_of(dict(zip(roles, arrays, strict=True)))
    for one, other in zip(by_type["key_type"], by_type.get("value_type", ()), strict=False):
        if one.size != other.size:
            raise ValueError(f"{one} has {one.size} items and {other} has {other.size}; they must be equal")
    for group in by_type.values():
        if len({array.type_name for array in group}) > 1:
            raise TypeError(f"{' and '.join(f'{a} has type {a.type_name}' for a in group)}; convert one to match")
    types = {name: group[0].type_name for name, group in by_type.items()}
    return case(**shape, **types, **options, workload=_label(arrays), source=tuple(arrays))


def require_room(problem: Problem, device: Device) -> None:
    """Before the arrays are read."""
    for array in problem.source:
        if device.most_items and array.size > device.most_items:
            raise ValueError(f"{array} has {array.size} items; the limit is {device.most_items} on the {device.name}")
    nbytes = problem.items * sum(problem.sizes) if problem.source else 0
    for place, memory in ((device.name, nbytes and device.memory_bytes), ("this host", HOST_BYTES)):
        if memory and nbytes > memory // COPIES:
            raise ValueError(
                f"the data has {nbytes} bytes; the limit is {memory // COPIES} on {place}, since a measurement holds "
                f"up to {COPIES} copies. Save a part of it"
            )


def _found(texts: Sequence[str | os.PathLike[str]], forms: Sequence[Sequence[str]]) -> list[Stored]:
    arrays = []
    for file, name in map(array_files.split, texts):
        held = array_files.arrays_in(Path(file))
        if name in held or (not name and len(held) == 1):
            arrays.append(held[name] if name else next(iter(held.values())))
        elif (
            not name
            and len(texts) == 1
            and (form := next((f for f in forms if held.keys() & set(forms[0]) == set(f)), None))
        ):
            arrays += [held[role] for role in form]
        else:
            names = ", ".join(map(brief, [*held][:12])) + " and more" * (len(held) > 12)
            cause = f"has no array {brief(name)}, and holds" if name else "holds"
            raise ValueError(
                f"{file} {cause} {names or 'nothing'}; choose with FILE:NAME, or name them {_spelled(forms)}"
            )
    return arrays


def _check(array: Stored, wide: bool) -> None:
    try:
        element_type("type", array.type_name, wide)
    except ValueError as error:
        raise TypeError(f"{array}: {error}. Convert the array, and save it again") from None
    if not 0 < array.size <= INT32_MAX:
        raise ValueError(f"{array} has {array.size} items; it must have from 1 to {INT32_MAX}")


def _spelled(forms: Sequence[Sequence[str]]) -> str:
    return " or ".join(f"({', '.join(form)})" for form in reversed(forms))


def _label(arrays: Sequence[Stored]) -> str:
    """It starts with a word and holds no separator, so that no spreadsheet finds a formula in it."""
    text = " + ".join(map(str, arrays))
    return OWN + re.sub("[;,]", "_", "".join(c if c.isprintable() else "_" for c in text))
