from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

import muhlab
from muhlab import selectors
from muhlab.hardware import Profile
from muhlab.kernels.merge.record import RECORD
from muhlab.lab import workloads
from muhlab.lab.cases.checking import comparable, stable_order
from muhlab.lab.cases.counterparts import Cub, Muh, braces, cub_words
from muhlab.lab.cases.problem import SIZES, Problem, ShapeAndType


def reference(
    a: np.ndarray, b: np.ndarray, a_values: Any = None, b_values: Any = None, *, descending: bool = False
) -> Any:
    keys = np.concatenate([a, b])
    order = stable_order(keys, descending)
    return keys[order] if a_values is None else (keys[order], np.concatenate([a_values, b_values])[order])


def _is_descending(array: np.ndarray) -> bool:
    array = comparable(array)
    return bool(((array[:-1] >= array[1:]) | (array[:-1] != array[:-1])).all())


class InMuh(Muh):
    has_header = True

    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        return policy.tile_items * (key_size + value_size)

    def allowed(self, hw: Profile) -> dict[str, bool]:
        return {"can_bulk_copy": hw.has_bulk_copy}

    def needed(self, policy: Any) -> dict[str, bool]:
        return {"can_bulk_copy": True} if policy.use_bulk_copy else {}

    def reachable_rows(self) -> Mapping[Any, Any]:
        return {bool(row["use_bulk_copy"]): row for row in selectors.table("merge")}

    def unreachable_rows(self, hw: Profile) -> list[tuple[str, str]]:
        return [] if selectors.merge(hw, can_bulk_copy=True).use_bulk_copy else [("SM100 table", "bulk copy")]


class InCub(Cub):
    header, policy = "merge", "cub::MergePolicy"

    def call(self, problem: Any) -> tuple[str, str]:
        if problem.value_type:
            sides = "KEYS(0), VALUES(2), sizes[0], KEYS(1), VALUES(3), sizes[1]"
            return "DeviceMerge::MergePairs", f"{sides}, KEYS(4), VALUES(5), Descending{{}}"
        return "DeviceMerge::MergeKeys", "KEYS(0), sizes[0], KEYS(1), sizes[1], KEYS(2), Descending{}"

    def initializer(self, policy: Any) -> str:
        bulk = str(policy.use_bulk_copy).lower()
        return braces(*cub_words(policy)[:-1], bulk, bulk)  # for keys, and for values


@dataclass(frozen=True)
class Merge(Problem):
    """`size` counts both sides. The best come first, as in a beam search."""

    record, call, reference = RECORD, muhlab.merge, reference
    workloads = ("beam_candidates",)
    drawn_types = (("float32",), ("float32", "int32"), ("int64",), ("float64", "int64"))
    muh, cub, torch = InMuh(), InCub(), None

    value_type: str | None = None

    @classmethod
    def listed(
        cls, sizes: Sequence[int] = SIZES, key_type: str = "float32", value_type: str | None = "int32", seed: int = 0
    ) -> list["Merge"]:
        """Keys alone, and with a value type pairs too."""
        carried = [None, value_type] if value_type else [None]
        return [cls(size, key_type, values, seed=seed) for values in carried for size in sizes]

    def generate(self) -> tuple[np.ndarray, ...]:
        a, b, *tokens = workloads.beam_candidates(self.size, self.key_type, self.seed)
        return a, b, *(side.astype(self.value_type, copy=False) for side in tokens if self.value_type)

    def load(self) -> tuple[np.ndarray, ...]:
        arrays = super().load()
        for step in (1, -1):  # ascending lists are turned around
            if all(_is_descending(side[::step]) for side in arrays[:2]):
                return tuple(np.ascontiguousarray(array[::step]) for array in arrays)
        raise ValueError(f"{self.source[0]} and {self.source[1]} are not both sorted in one direction; sort them")

    @property
    def options(self) -> dict[str, Any]:
        return {"descending": True}

    def input_layouts(self) -> list[ShapeAndType]:
        return [((size,), dtype) for dtype, size in product(self.dtypes, (self.size - self.size // 2, self.size // 2))]


CASE = Merge
