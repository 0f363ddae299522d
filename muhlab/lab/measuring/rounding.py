"""Where two results of a user's kernel differ, beyond what another order of additions explains."""

from typing import NamedTuple

import numpy as np

from muhlab.lab.cases.checking import comparable, is_float

TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


class Difference(NamedTuple):
    """The first item in which an argument differs, and how many do."""

    argument: int
    item: tuple[int, ...]
    expected: object
    got: object
    items: int

    def describe(self, expected_from: str, got_from: str) -> str:
        place = f"args[{self.argument}][{', '.join(map(str, self.item)) or '()'}]"
        others = f" {self.items} items differ in all." * (self.items > 1)
        return f"{place} is {self.expected!s} {expected_from} and {self.got!s} {got_from}.{others}"


def first_difference(
    expected: dict[int, np.ndarray], got: dict[int, np.ndarray], tolerance: float | None = None
) -> Difference | None:
    for argument, array in expected.items():
        if (wrong := ~_alike(array, got[argument], tolerance)).any():
            item = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            return Difference(argument, item, array[item], got[argument][item], int(wrong.sum()))
    return None


def _alike(expected: np.ndarray, got: np.ndarray, tolerance: float | None) -> np.ndarray:
    if got.dtype.names:
        fields = [_alike(expected[name], got[name], tolerance) for name in got.dtype.names]
        return np.all([field.reshape(*got.shape, -1).all(axis=-1) for field in fields], axis=0)
    if not (is_float(got) or got.dtype.kind == "c"):
        return np.asarray(expected == got)
    if tolerance is None:
        tolerance = TOLERANCES.get(got.real.dtype.name, 0)
    expected, got = comparable(expected), comparable(got)
    # A sum that cancels to almost nothing keeps the error of its terms, so small items get a typical one's allowance.
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.median(sizes) if sizes.size else 0
    with np.errstate(invalid="ignore", over="ignore"):
        close = np.abs(got - expected) <= tolerance * np.maximum(np.abs(expected), typical)
    return np.where(np.isfinite(expected), close, (got == expected) | (np.isnan(got) & np.isnan(expected)))
