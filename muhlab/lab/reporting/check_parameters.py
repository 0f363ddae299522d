"""The check of a notebook's parameters cell."""

import math
import os
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import muhlab
from muhlab.algorithm import ALGORITHMS, Algorithm, named
from muhlab.checks import INT32_MAX, brief, one_of, whole_number
from muhlab.lab.calls.device import MODES, device
from muhlab.lab.cases import case_of, own_data
from muhlab.lab.cases.listing import several, type_name
from muhlab.lab.firstrun import archive
from muhlab.lab.reporting.parameters import convert
from muhlab.lab.workloads import MASK_WIDTH
from muhlab.runtime.elements import NUMBERS, WIDE_KEY

Namespace = MutableMapping[str, Any]
Check = Callable[[str, Any], Any]  # takes a parameter's name and value, and returns the value in its usual form
FIRST_SEEN = "_muhlab_parameters"


class ParameterError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the stack, which does not hold the line that set the parameter."""
        return [f"{type(self).__name__}: {self}"]


def check_parameters(
    values: Namespace, algorithm: str | None = None, *, names: str | Sequence[str] | None = None
) -> None:
    """Check a notebook's parameters among `values`, and bring each to its usual form.

    `names` lists them, as text with spaces or as a list. Without it they are those parameters of the shipped notebooks
    that the notebook had set at its first call, so that a second run leaves the variables of later cells alone.

    One value stands for a list of one, and text is read as `muhlab report --set` reads it, so that papermill's
    `-p rows 1,8` works. A wrong value raises a ValueError that names the parameter and its choices.
    `algorithm` decides which types are allowed. If `data` names files, they set the types and the shape.

    >>> rows, k = 64, 20
    >>> lab.check_parameters(globals(), "topk", names="rows k")
    >>> rows
    [64]
    """
    record, known = named(algorithm) if algorithm else None, [*CHECKS, "key_type", "value_type", "k"]
    if names is None:
        present = [name for name in known if name in values]
        # Only a namespace gains variables between two calls.
        own = values.setdefault(FIRST_SEEN, present) if "__builtins__" in values else present
    else:
        own = [one_of("parameter", name, known) for name in (names.split() if isinstance(names, str) else names)]
        if unset := [name for name in own if name not in values]:
            raise ParameterError(f"{unset[0]} is not set; run the cell with the parameters first")
    parameters = {name: values[name] for name in own if name in values}
    _check(parameters, record)
    if names is None and record and record.needs_values and "value_type" in parameters:
        _check_sum(parameters)  # the notebooks that list their names go on with a card that can add
    values.update(parameters)


def _check(values: Namespace, record: Algorithm | None) -> None:
    for name, value in values.items():
        with _blaming(name):
            values[name] = _from_text(name, value)
    checks = CHECKS | dict.fromkeys(("key_type", "value_type"), partial(_element_type, record))
    for name, check in checks.items():
        if name in values:
            with _blaming(name):
                values[name] = check(name, values[name])
    if record and values.get("data"):
        with _blaming("data"):
            values.update(_told_by_data(record, values))
    if "length" in values:
        _check_rows(values)


def _from_text(name: str, value: Any) -> Any:
    """papermill passes on as text whatever is no plain number, and makes a float of 1e6."""
    example = next((example for example, names in EXAMPLES if name in names), 1)
    if isinstance(value, float) and value.is_integer() and example in (1, [1]):
        return int(value)
    if not isinstance(value, str) or not value or (example in ("text", ["text"]) and os.path.exists(value)):
        return value
    try:
        return convert(value, example)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ParameterError(f"{name}: cannot read {error.filename} ({error.strerror}); check the path") from None
    except (TypeError, ValueError) as error:
        is_named = str(error).startswith((f"{name} ", f"unknown {name} "))
        raise ParameterError(str(error) if is_named else f"{name}: {error}") from None


def _list_of(check: Check, may_be_empty: bool = False) -> Check:
    def check_each(name: str, value: Any) -> list:
        items = [] if value is None or (isinstance(value, str) and not value) else several(value)
        if not items and not may_be_empty:
            raise ValueError(f"{name} is empty; give one value or a list")
        return [check(name, item) for item in items]

    return check_each


def _element_type(record: Algorithm | None, name: str, value: Any) -> str | None:
    is_optional = name == "value_type" and (record is None or record.values_optional)
    if is_optional and value in (None, "None"):
        return None
    choices = list(map(str, NUMBERS))
    if name == "key_type" and (record is None or record.wide_keys):
        choices.append(type_name(WIDE_KEY))
    if name == "value_type" and record and record.needs_values:
        choices.remove("bool")
        if type_name(value) == "bool":
            raise ValueError(f"{name} is 'bool', and a benchmark sums in that type; choose from {', '.join(choices)}")
    return one_of(name, type_name(value), choices + ["None"] * is_optional)


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} takes the names of files, not {brief(value)}")
    return os.fspath(value)


def _archive(name: str, value: Any) -> str:
    archive.read(path := _path(name, value))
    return path


def _profile(name: str, value: Any) -> Any:
    if not isinstance(value, str | os.PathLike | muhlab.Profile):
        raise TypeError(f"{name} takes a profile's name or a .toml path, not {brief(value)}")
    muhlab.profile(value)
    return value


def _seconds(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} is {brief(value)}; it must be a number above 0")
    return value


def _field(field: str) -> Check:
    policy = next(record.policy for record in ALGORITHMS.values() if field in record.policy.__dataclass_fields__)
    return lambda name, value: policy.checked(field, value)


def _batch_shape(name: str, value: Any) -> list[int]:
    if len(figures := several(value)) != 3:
        raise ValueError(f"{name} is {brief(value)}; it must be [rows, length, k], such as [64, 151936, 50]")
    length = whole_number("the length", figures[1])
    return [
        whole_number("rows", figures[0], most=INT32_MAX // length),
        length,
        whole_number("k", figures[2], 1, length),
    ]


def _option(algorithm: str, name: str, value: Any) -> Any:
    return getattr(replace(case_of(algorithm).listed()[0], **{name: value}), name)


CHECKS: dict[str, Check] = {
    # A case checks its own options. The limit of k depends on the length, so it is checked last.
    **{name: partial(_option, one) for one in ALGORITHMS for name in case_of(one).option_fields() if name != "k"},
    "mode": lambda name, value: one_of(name, value, MODES),
    "seed": partial(whole_number, least=0),
    "profile": _profile,
    "others": _list_of(_profile, may_be_empty=True),
    "archives": _list_of(_archive, may_be_empty=True),
    "data": _list_of(_path, may_be_empty=True),
    "algorithms": _list_of(lambda name, value: one_of(name, value, ALGORITHMS), may_be_empty=True),
    "seconds": _seconds,
    "widths": _list_of(_field("bits_per_pass")),
    "delays": _list_of(_field("delay_ns")),
    "latencies": _list_of(_field("l2_write_latency")),
    "nominal_threads": partial(whole_number, most=1024),
    **dict.fromkeys(("long_rows", "short_rows"), _batch_shape),
    **dict.fromkeys(("sizes", "rows", "limits"), _list_of(whole_number)),
    **dict.fromkeys(("length", "sort_size", "smaller_limit", "nominal_items", "most_trials"), whole_number),
    **dict.fromkeys(("requests", "vocabulary", "one_in"), whole_number),
    "chunk_rows": partial(whole_number, most=INT32_MAX // MASK_WIDTH),
}

# A value of each parameter's type. All others are whole numbers.
EXAMPLES: list[tuple[Any, Sequence[str]]] = [
    ("text", ("mode", "profile", "key_type", "value_type")),
    (["text"], ("others", "archives", "data", "algorithms")),
    ([1], ("sizes", "rows", "limits", "widths", "delays", "latencies", "long_rows", "short_rows")),
    (0.5, ("seconds", "temperature", "top_p", "min_p")),
]


def _device(values: Namespace) -> Any:
    return device(**{name: values[name] for name in ("mode", "profile", "seed") if name in values})


def _told_by_data(record: Algorithm, values: Namespace) -> dict[str, Any]:
    """Only the files' headers are read. Options such as k have their own check, which needs the shape."""
    case = case_of(record.name)
    problem = own_data.problem(record.name, values["data"], **dict.fromkeys(case.option_fields(), 1))
    own_data.require_room(problem, _device(values))
    told = {name: getattr(problem, name, None) for name in ("key_type", "value_type")}
    told |= {"length": problem.size, case.axis.option: [getattr(problem, case.axis.field)]}
    return {name: value for name, value in told.items() if name in values}


def _check_rows(values: Namespace) -> None:
    length = values["length"]
    if "k" in values:
        with _blaming("k"):
            try:
                values["k"] = whole_number("k", values["k"], most=length)
            except ValueError as error:
                raise ValueError(f"{error}, which is the length of a row") from None
    if (most := max(values.get("rows", [1]))) * length > INT32_MAX:
        raise ParameterError(f"rows has {most}; with a length of {length} it must be at most {INT32_MAX // length}")


def _check_sum(values: Namespace) -> None:
    if values["value_type"] == "float64" and not (hw := _device(values).profile).has_float64:
        raise ParameterError(f"value_type is 'float64', which {hw.label} cannot add; choose another, such as float32")
