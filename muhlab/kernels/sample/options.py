"""The options of a call: their checks, and the members of the kernel's `Option`."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from muhlab.checks import brief, whole_number
from muhlab.devices.arrays import BFLOAT16, HELD, kind_of
from muhlab.kernels.per_row import row_stride, with_one_stride
from muhlab.runtime.call import as_array
from muhlab.runtime.elements import FLOATS, NUMBERS
from muhlab.runtime.plan import Extent, Figures, Items, Shape

OPTIONS = ("temperature", "top_p", "min_p", "top_k", "seed", "step")  # in the order of the kernel's OptionName
MEMBERS = [
    f"{name}{suffix}=options.each[{name.upper()}].{suffix[1:] or 'source'}"
    for name in OPTIONS
    for suffix in ("", "_stride", "_bytes", "_encoding")
] + ["rows_share_seed=options.rows_share_seed"]
IEEE_FLOAT, BRAIN_FLOAT, UNSIGNED, SIGNED = range(4)
ENCODINGS = {"u": UNSIGNED, "i": SIGNED, "f": IEEE_FLOAT}  # by NumPy's kind
FLOAT32 = np.finfo(np.float32)
TINY = float(FLOAT32.tiny)
LEAST_WHOLE, MOST_WHOLE = -(2**63), 2**64 - 1  # any 64-bit integer, signed or not
# The most that each real option may be, and how to say its range.
REAL = {
    "temperature": (float(FLOAT32.max), "finite and at least 0, which is greedy"),
    "top_p": (1.0, "from 0 to 1, which is off"),
    "min_p": (1.0, "from 0, which is off, to 1"),
}
# For each option, the type and range of the numbers that a kernel takes as they are. So it does 0.
_READY = [(name, *((float, TINY, REAL[name][0]) if name in REAL else (int, 0, 2**63 - 1))) for name in OPTIONS]


def sorted_out(logits: Any, *values: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A call's arrays and its checked numbers, from the values of OPTIONS."""
    arrays, found, usual_array = {"logits": logits}, {}, hasattr(logits, "ndim") and type(logits)
    for (name, ready, least, most), value in zip(_READY, values):  # noqa: B905  # strict is slow
        # The first two branches only spare the usual values the checks of the others.
        if type(value) is ready and (least <= value <= most or value == 0):
            found[name] = value
        elif type(value) is usual_array and value.ndim <= 1:
            arrays[name] = value
        elif not _is_number(value):
            arrays[name] = with_one_stride(name, value)
        elif name in REAL:  # a temperature above 0 must not round to 0, which would break ties differently
            found[name] = (number := real_number(name, value)) and max(number, TINY)
        else:
            found[name] = _signed_bits(name, value)
    return arrays, found


def encodings(arrays: Mapping[str, Items]) -> dict[str, int]:
    """The fixed figures of the options that are arrays, by name. With all its figures 0, an option is a number."""
    found = {}
    for name, (dtype, _) in arrays.items():
        found[f"{name}_bytes"] = dtype.itemsize
        found[f"{name}_encoding"] = BRAIN_FLOAT if dtype == BFLOAT16 else ENCODINGS.get(dtype.kind, 0)
    return found


def strider(arrays: Mapping[str, Items]) -> Callable[[Figures, Sequence[Extent], Shape], None]:
    """What checks those arrays against the shape of the rows, and adds their other figures."""
    wrong = [(name, dtype) for name, (dtype, _) in arrays.items() if not _suits(name, dtype)]
    options = [(name, f"{name}_stride", dtype.itemsize) for name, (dtype, _) in arrays.items()]

    def add_strides(figures: Figures, extents: Sequence[Extent], leading: Shape) -> None:
        for (name, stride, itemsize), (shape, strides) in zip(options, extents):  # noqa: B905  # strict is slow
            if shape == leading:
                figures[stride] = (strides[0] if len(shape) == 1 else row_stride(shape, strides)) * itemsize
            elif shape not in ((), (1,)):
                raise ValueError(
                    f"{name} has shape {shape}; it needs one value for each row of logits, {leading}, or just one"
                )
            if name == "seed":
                figures["rows_share_seed"] = shape != leading
        if wrong and 0 not in leading:
            name, dtype = wrong[0]
            raise TypeError(
                f"{name} has type {dtype}; convert it to {'float32' if name in REAL else 'an integer type'}"
            )

    return add_strides


def _suits(name: str, dtype: np.dtype) -> bool:
    return dtype in NUMBERS and (dtype.kind in "iu" or (name in REAL and dtype in FLOATS))


def _is_number(value: Any) -> bool:
    """Anything but an array or a list, so that a wrong type gets a number's message."""
    return isinstance(value, np.generic) or not (hasattr(value, "shape") or isinstance(value, list | tuple | range))


def _signed_bits(name: str, value: Any) -> int:
    number = whole_number(name, value, LEAST_WHOLE, MOST_WHOLE)
    return number - 2**64 if number >= 2**63 else number


def real_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) or getattr(value, "dtype", None) == BFLOAT16):
        raise TypeError(f"{name} must be a number or an array with one value a row, not {brief(value)}")
    most, words = REAL[name]
    if not 0 <= (value if isinstance(value, int) else float(value)) <= most:
        raise ValueError(f"{name} is {brief(value)}; it must be {words}")
    return float(value)


def as_option_array(name: str, value: Any) -> Any:
    """Values on the host are checked here. Those on a device cannot be without a wait, so the kernel clamps them."""
    kind = kind_of(values := as_array(name, value))
    is_on_host = kind is not HELD and kind.gpu_index(values) is None
    if is_on_host and name in REAL and _suits(name, kind.dtype(values)) and 0 not in values.shape:
        host = kind.to_numpy(values).astype(np.float64)
        for extreme in (host.min(), host.max()):
            real_number(name, float(extreme))
    # NumPy makes floats or objects of integers that none of its integer types holds together.
    if name not in REAL and isinstance(values, np.ndarray) and values.dtype.kind in "fO":
        items = np.array(value, object).ravel()
        if all(isinstance(item, numbers.Integral) for item in items):
            return np.array([_signed_bits(name, item) for item in items], np.int64).reshape(values.shape)
    return values
