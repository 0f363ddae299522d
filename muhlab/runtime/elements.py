"""The supported element types, and their names in include/types.cuh."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from muhlab.checks import brief, one_of
from muhlab.devices.arrays import BFLOAT16
from muhlab.hardware import Profile

FLOATS: dict[np.dtype, str] = {
    np.dtype("float16"): "Float16",
    BFLOAT16: "BFloat16",
    np.dtype("float32"): "Float32",
    np.dtype("float64"): "Float64",
}
NUMBERS: dict[np.dtype, str] = {
    np.dtype("bool"): "Bool",
    **{np.dtype(f"int{8 * size}"): f"Signed<{size}>" for size in (1, 2, 4, 8)},
    **{np.dtype(f"uint{8 * size}"): f"Unsigned<{size}>" for size in (1, 2, 4, 8)},
    **FLOATS,
}
OPERATORS = ("sum", "min", "max")
WIDE_KEY = np.dtype("V16")
WIDE_SUM = np.dtype("int64")  # of integers and bools, as in PyTorch


def element_type(name: str, value: Any, wide: bool = False) -> np.dtype:
    return np.dtype(one_of(name, value, [*map(str, NUMBERS), *["V16"] * wide]))


def item_sizes(types: Sequence[Any]) -> tuple[int, int]:
    """Bytes of a key and of a value, which has 0 where there are none."""
    return np.dtype(types[0]).itemsize, np.dtype(types[1]).itemsize if len(types) > 1 else 0


def number_type(name: str, dtype: np.dtype, also: str = "") -> str:
    if dtype not in NUMBERS:
        raise TypeError(f"{name} has type {dtype}; convert it to one of {', '.join(map(str, NUMBERS))}{also}")
    return NUMBERS[dtype]


def equality_type(name: str, dtype: np.dtype) -> str:
    """For keys that are only tested for equality: the sign does not matter, and 16 bytes are allowed."""
    return "Unsigned<16>" if dtype == WIDE_KEY else number_type(name, dtype, ", V16").replace("Signed", "Unsigned")


def is_widened(values: np.dtype) -> bool:
    """Whether a sum of this type is WIDE_SUM by default."""
    return values.kind in "biu" and values.itemsize < WIDE_SUM.itemsize


def result_type(op: str, values: np.dtype, wanted: Any, hw: Profile | None = None) -> np.dtype:
    """Of a scan or a reduction, for the call's `dtype`."""
    number_type("values", values)
    if not (isinstance(op, str) and op in OPERATORS):
        one_of("op", op, OPERATORS)
    is_sum = op == "sum"
    if is_sum and hw and not hw.has_float64 and values == np.float64:
        raise TypeError(f"values has type float64, which {hw.label} cannot add; convert it to float32")
    usual = WIDE_SUM if is_sum and is_widened(values) else values
    if wanted is None:
        return usual
    allowed = {usual: None} if is_sum and values.kind == "b" else dict.fromkeys((usual, values))
    is_torchs = type(wanted).__module__ == "torch"
    with suppress(TypeError, ValueError):
        if (found := np.dtype(str(wanted).removeprefix("torch.") if is_torchs else wanted)) in allowed:
            return found
    raise TypeError(
        f"dtype is {brief(wanted)}, but the {op} of {values} values can only be {' or '.join(map(str, allowed))}; "
        "leave dtype out, or convert the values"
    )


def operator_name(op: str, values: np.dtype, results: np.dtype) -> str:
    """In include/operators.cuh."""
    return op.title() if results == values else "WideSum"


def extreme(dtype: np.dtype, highest: bool) -> float | int:
    """The type's highest or lowest value, NaN aside."""
    if dtype in FLOATS:
        return np.inf if highest else -np.inf
    if dtype.kind == "b":
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def bits_of(value: float | int, dtype: np.dtype) -> int:
    """The value's bits as a kernel argument: a signed 64-bit word whose low bytes hold them."""
    return int.from_bytes(np.array(value, dtype).tobytes(), "little", signed=True)


def extreme_bits(dtype: np.dtype, highest: bool) -> int:
    return bits_of(extreme(dtype, highest), dtype)
