"""Plain NumPy answers to compare the kernels with. They share no code with them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def _comparable(array: np.ndarray) -> np.ndarray:
    """NumPy sorts and compares its own floats as muhlab promises, so half types are widened. Bools become 0 or 1."""
    if array.dtype.kind == "b":
        return array.view(np.uint8) != 0
    return array.astype(np.float32) if _is_float(array) and array.itemsize == 2 else array


def _order(array: np.ndarray, descending: bool) -> np.ndarray:
    """The stable order, in which NaN is the highest value."""
    if descending:
        return len(array) - 1 - np.argsort(_comparable(array[::-1]), kind="stable")[::-1]
    if array.dtype.kind in "iu" and array.itemsize == 4:  # quicker, with each index packed below its key
        packed = (array.astype(f"{array.dtype.kind}8") << 32).view(np.int64) | np.arange(len(array))
        return np.sort(packed.view(f"{array.dtype.kind}8")).astype(np.uint32).astype(np.intp)
    return np.argsort(_comparable(array), kind="stable")


def is_descending(array: np.ndarray) -> bool:
    array = _comparable(array)
    return bool(((array[:-1] >= array[1:]) | (array[:-1] != array[:-1])).all())


def run_starts(keys: np.ndarray) -> np.ndarray:
    keys = _comparable(keys)
    return np.flatnonzero(np.concatenate([np.ones(min(len(keys), 1), bool), keys[1:] != keys[:-1]]))


def rle_encode(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = run_starts(keys)
    counts = np.diff(starts, append=len(keys))
    return keys[starts + counts - 1], counts.astype(np.int32)


def worst(dtype: np.dtype, largest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return (not largest) if dtype.kind == "b" else -np.inf if largest else np.inf


def scan_by_key(
    keys: np.ndarray, values: np.ndarray, *, op: str = "sum", exclusive: bool = False, init: Any = None
) -> np.ndarray:
    """Float sums come back in float64, so that a kernel's rounding can be judged against them."""
    ufunc = UFUNCS[op]
    with np.errstate(invalid="ignore"):
        out = _comparable(values).astype(np.float64 if _is_float(values) else values.dtype)
    starts = run_starts(keys)
    if exclusive:
        out[1:] = out[:-1].copy()
        identity = 0 if op == "sum" else worst(values.dtype, largest=op == "max")
        out[starts] = np.array(identity if init is None else init, values.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(out)], strict=False):
            ufunc.accumulate(out[start:end], out=out[start:end], dtype=out.dtype)
    return out if op == "sum" and _is_float(values) else out.astype(values.dtype)


def reduce_by_key(keys: np.ndarray, values: np.ndarray, *, op: str = "sum") -> tuple[np.ndarray, np.ndarray]:
    """Float sums come back in float64."""
    starts, wide = run_starts(keys), np.float64 if _is_float(values) else values.dtype
    with np.errstate(invalid="ignore", over="ignore"):
        totals = UFUNCS[op].reduceat(_comparable(values).astype(wide, copy=False), starts, dtype=wide)
        totals = totals if op == "sum" and _is_float(values) else totals.astype(values.dtype)
    return keys[starts + np.diff(starts, append=len(keys)) - 1], totals


def radix_sort(keys: np.ndarray, values: Any = None, *, descending: bool = False) -> Any:
    if values is None and keys.dtype.kind in "iu":
        return np.sort(keys)[:: -1 if descending else 1].copy()  # equal integers cannot be told apart
    order = _order(keys, descending)
    return keys[order] if values is None else (keys[order], values[order])


def merge(a: np.ndarray, b: np.ndarray, a_values: Any = None, b_values: Any = None, *, descending: bool = False) -> Any:
    keys = np.concatenate([a, b])
    order = _order(keys, descending)
    return keys[order] if a_values is None else (keys[order], np.concatenate([a_values, b_values])[order])


def topk(x: np.ndarray, k: int, *, largest: bool = True, lengths: Any = None) -> tuple[np.ndarray, np.ndarray]:
    values = np.full((*x.shape[:-1], k), worst(x.dtype, largest), x.dtype)
    indices = np.full(values.shape, -1, np.int64)
    for at in np.ndindex(x.shape[:-1]):
        row = x[at] if lengths is None else x[at][: max(0, int(np.asarray(lengths)[at]))]
        contenders = _contenders(_comparable(row), k, largest)
        best = contenders[_order(row[contenders], descending=largest)[:k]]
        values[at][: len(best)], indices[at][: len(best)] = row[best], best
    return values, indices


def _contenders(row: np.ndarray, k: int, largest: bool) -> np.ndarray:
    """All but the items that clearly lose to the k-th best, so that a long row need not be sorted."""
    if not 0 < k < len(row):
        return np.arange(len(row))
    place = len(row) - k if largest else k - 1
    kth = np.partition(row, place)[place]
    return np.flatnonzero(~(row < kth if largest else row > kth))


def assert_same(got: Any, expected: Any) -> None:
    """Equal in type, shape and every bit. Takes arrays, or tuples of them."""
    if isinstance(expected, tuple):
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other)
        return
    _require_layout(got, expected)
    bits = f"u{got.itemsize}" if got.itemsize <= 8 else "V16"
    _require(got.view(bits) == expected.view(bits), got, expected)


def scan_bounds(keys: np.ndarray, values: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each result of a scan may be. They differ only by a float sum's rounding."""
    expected = scan_by_key(keys, values, **options)
    if not _is_float(values) or options.get("op", "sum") != "sum":
        return expected, expected
    with np.errstate(invalid="ignore"):
        one_sign = not options.get("init") and ((values <= 0).all() or (values >= 0).all())
    sizes: dict = options | {"init": abs(options.get("init") or 0)}
    return _rounded(
        expected, np.abs(expected) if one_sign else scan_by_key(keys, np.abs(values), **sizes), values.dtype
    )


def reduce_bounds(keys: np.ndarray, values: np.ndarray, op: str = "sum") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs' keys, and the least and the most that their totals may be."""
    run_keys, totals = reduce_by_key(keys, values, op=op)
    if not _is_float(values) or op != "sum":
        return run_keys, totals, totals
    return run_keys, *_rounded(totals, reduce_by_key(keys, np.abs(values))[1], values.dtype)


def assert_between(got: np.ndarray, least: np.ndarray, most: np.ndarray) -> None:
    """For floats the sign of a zero and a NaN's payload do not count."""
    if not _is_float(least):
        return assert_same(got, least)
    _require_layout(got, least)
    with np.errstate(invalid="ignore"):
        got, least, most = map(_comparable, (got, least, most))
        _require(((least <= got) & (got <= most)) | (np.isnan(got) & np.isnan(least)), got, least)


def scan_check(keys: np.ndarray, values: np.ndarray, **options: Any) -> Callable[[np.ndarray], None]:
    bounds = scan_bounds(keys, values, **options)
    return lambda got: assert_between(got, *bounds)


def reduce_check(keys: np.ndarray, values: np.ndarray, op: str = "sum") -> Callable[[tuple], None]:
    return partial(assert_reduced, *reduce_bounds(keys, values, op))


def assert_reduced(run_keys: np.ndarray, least: np.ndarray, most: np.ndarray, got: tuple) -> None:
    assert_same(got[0], run_keys)
    assert_between(got[1], least, most)


def _rounded(sums: np.ndarray, magnitudes: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Less and more by 64 roundings of the type that adds, each on the sum of the magnitudes."""
    with np.errstate(invalid="ignore", over="ignore"):
        slack = magnitudes * (64 * 2.0 ** (-53 if dtype.itemsize == 8 else -24))
        slack[~np.isfinite(slack)] = 0
        return (sums - slack).astype(dtype), (sums + slack).astype(dtype)


def _require_layout(got: np.ndarray, expected: np.ndarray) -> None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"got {got.dtype} {got.shape}, expected {expected.dtype} {expected.shape}")


def _require(right: np.ndarray, got: np.ndarray, expected: np.ndarray) -> None:
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(f"{(~right).sum()} wrong items, the first at {at}: got {got[at]}, expected {expected[at]}")
