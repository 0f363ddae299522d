"""What the NumPy references share, and the comparison of a result with them. None of it is shared with the kernels."""

from typing import Any

import numpy as np

# For each result, its least and its most. Where no range fits, these are one right result and a test of any other.
Bounds = list[tuple[np.ndarray, Any]]

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def as_tuple(result: Any) -> tuple:
    return (result,) if hasattr(result, "dtype") else tuple(result)


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def comparable(array: np.ndarray) -> np.ndarray:
    """NumPy sorts and compares its own floats as muhlab promises, so half types are widened. Bools become 0 or 1."""
    if array.dtype.kind == "b":
        return array.view(np.uint8) != 0
    return array.astype(np.float32) if is_float(array) and array.itemsize == 2 else array


def stable_order(array: np.ndarray, descending: bool) -> np.ndarray:
    """Along the last axis. NaN is the highest value."""
    if descending:
        return array.shape[-1] - 1 - np.argsort(comparable(array[..., ::-1]), kind="stable")[..., ::-1]
    if is_float(array) and array.itemsize <= 4:
        array = _as_integers(comparable(array))
    if array.dtype.kind in "iu" and array.itemsize == 4:  # quicker, with each index packed below its key
        packed = (array.astype(f"{array.dtype.kind}8") << 32).view(np.int64) | np.arange(array.shape[-1])
        return np.sort(packed.view(f"{array.dtype.kind}8")).astype(np.uint32).astype(np.intp)
    return np.argsort(comparable(array), kind="stable")


def _as_integers(floats: np.ndarray) -> np.ndarray:
    """From float32, in the same order. Both zeros become one number, and so do all NaNs."""
    magnitudes = floats.view(np.int32) & 0x7FFFFFFF
    magnitudes *= floats.view(np.int32) >> 31 | 1
    magnitudes[np.isnan(floats)] = 0x7FFFFFFF
    return magnitudes


def best_first(rows: np.ndarray) -> np.ndarray:
    return np.take_along_axis(rows, stable_order(rows, descending=True), -1)


def has_one_sign(values: np.ndarray) -> bool:
    """Then the magnitudes need no sum of their own."""
    with np.errstate(invalid="ignore"):
        return bool((values <= 0).all() or (values >= 0).all())


def run_starts(keys: np.ndarray) -> np.ndarray:
    keys = comparable(keys)
    return np.flatnonzero(np.concatenate([np.ones(min(len(keys), 1), bool), keys[1:] != keys[:-1]]))


def total_type(values: np.ndarray, op: str, dtype: Any) -> np.dtype:
    """The type in which a reference scans or reduces. A float sum is kept in float64."""
    if is_float(values):
        return np.dtype(np.float64)
    if dtype is not None:
        return np.dtype(str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else dtype)
    return np.dtype(np.int64) if op == "sum" and values.dtype != np.uint64 else values.dtype


def worst(dtype: np.dtype, largest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return (not largest) if dtype.kind == "b" else -np.inf if largest else np.inf


def rounded(sums: np.ndarray, magnitudes: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Less and more by 64 roundings of the type that adds, each on the sum of the magnitudes."""
    with np.errstate(invalid="ignore", over="ignore"):
        slack = magnitudes * (64 * 2.0 ** (-53 if dtype.itemsize == 8 else -24))
        slack[~np.isfinite(slack)] = 0
        return (sums - slack).astype(dtype), (sums + slack).astype(dtype)


def assert_same(got: Any, expected: Any) -> None:
    """Equal in type, shape and every bit. Takes arrays, or tuples of them."""
    if isinstance(expected, tuple):
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other)
        return
    _require_layout(got, expected)
    bits = f"u{got.itemsize}" if got.itemsize <= 8 else "V16"
    _require(got.view(bits) == expected.view(bits), got, expected)


def assert_between(got: np.ndarray, least: np.ndarray, most: np.ndarray) -> None:
    """For floats the sign of a zero and a NaN's payload do not count."""
    if not is_float(least):
        return assert_same(got, least)
    _require_layout(got, least)
    with np.errstate(invalid="ignore"):
        got, least, most = map(comparable, (got, least, most))
        _require(((least <= got) & (got <= most)) | (np.isnan(got) & np.isnan(least)), got, least)


def assert_within(got: tuple[np.ndarray, ...], bounds: Bounds) -> None:
    """`got` may lack the last outputs: a count that has been used, or what a peer promises nothing of."""
    for array, (least, most) in zip(got, bounds[: max(1, len(got))], strict=True):
        if callable(most):
            _require_layout(array, least)
            _require(most(array), array, least)
        else:
            assert_same(array, least) if least is most else assert_between(array, least, most)


def _require_layout(got: np.ndarray, expected: np.ndarray) -> None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"got {got.dtype} {got.shape}, expected {expected.dtype} {expected.shape}")


def _require(right: np.ndarray, got: np.ndarray, expected: np.ndarray) -> None:
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(f"{(~right).sum()} wrong items, the first at {at}: got {got[at]}, expected {expected[at]}")
