from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import numpy as np

import muhlab
from muhlab.checks import whole_number
from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.kernels.topk.batch import most_rows
from muhlab.kernels.topk.record import RECORD
from muhlab.kernels.topk.rows import INDEX
from muhlab.lab.cases.checking import Bounds, best_first, comparable, stable_order, worst
from muhlab.lab.cases.counterparts import Cub, Muh, Torch
from muhlab.lab.cases.per_row import SERVED_LOGITS, RowsProblem, served_shape
from muhlab.lab.cases.problem import LARGE, Problem, ShapeAndType, log_uniform
from muhlab.lab.cases.topk_sample_flashinfer import MOST_SORTED_K, FlashInfer

ROWS = (1, 8, 64, 256, 1024)
TYPES = ("float32", "bfloat16", "float16", "float64")
SERVED_TYPES, SERVED_PROBLEMS = ("float32", "float32", "float32", "bfloat16"), 12  # sorted, and as many unsorted
LARGE_K_ITEMS = 2**25  # at most, since the reference has to sort most of them


def reference(x: np.ndarray, k: int, *, largest: bool = True, lengths: Any = None) -> tuple[np.ndarray, np.ndarray]:
    if lengths is None and x.ndim == 2 and len(x) > 4096 and k <= x.shape[1] <= 256:  # too many rows for a loop
        order = stable_order(x, descending=largest)[:, :k].astype(np.int64)
        return np.take_along_axis(x, order, axis=1), order
    values = np.full((*x.shape[:-1], k), worst(x.dtype, largest), x.dtype)
    indices = np.full(values.shape, -1, np.int64)
    for at in np.ndindex(x.shape[:-1]):
        row = x[at] if lengths is None else x[at][: max(0, int(np.asarray(lengths)[at]))]
        contenders = _contenders(comparable(row), k, largest)
        best = contenders[stable_order(row[contenders], descending=largest)[:k]]
        values[at][: len(best)], indices[at][: len(best)] = row[best], best
    return values, indices


def _contenders(row: np.ndarray, k: int, largest: bool) -> np.ndarray:
    """All but the items that clearly lose to the k-th best, so that a long row need not be sorted."""
    if not 0 < k < len(row):
        return np.arange(len(row))
    place = len(row) - k if largest else k - 1
    kth = np.partition(row, place)[place]
    return np.flatnonzero(~(row < kth if largest else row > kth))


def _torch_values(found: Any, problem: Any, x: Any) -> tuple:
    """PyTorch breaks ties as it likes: its indices need only be distinct and lead to its values."""
    if not (x.gather(1, found.indices).equal(found.values) and (found.indices.sort().values.diff() > 0).all()):
        raise AssertionError("its indices do not lead to its values")
    return (found.values if problem.sorted else found.values.sort(descending=True).values,)


def _in_flashinfer(problem: Any) -> tuple[int, list[str]]:
    return problem.k, ["sorted"] * (problem.k <= MOST_SORTED_K) if problem.sorted else ["unsorted"]


def _drawn_shape(rng: np.random.Generator, shortest: int, most_items: int) -> tuple[int, int]:
    rows = length = most_items
    while rows * length > most_items:
        rows, length = log_uniform(rng, 1, 4096), log_uniform(rng, shortest, 10**6)
    return rows, length


class InMuh(Muh):
    has_header = True
    seen_shape = {"k": "max_k"}

    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        return policy.tile_items * key_size + most_rows(policy) * (4 << policy.bits_per_pass)


class InCub(Cub):
    header, policy = "batched_topk", None

    def call(self, problem: Any) -> tuple[str, str]:
        return "DeviceBatchedTopK::MaxPairs", "BATCH_ARGUMENTS"

    def code(self, problem: Any) -> str:
        settings = f"#define ROW_LENGTH {problem.size}\n#define TOP_K {problem.k}\n#define SORTS {problem.sorted:d}\n"
        return settings + Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")

    def results(self, problem: Any, got: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Its indices are int32, in the first half of the room for ours. It lists equal values in any order."""
        values = got[0]
        if not problem.sorted:
            return (best_first(values),)
        indices = got[1].ravel().view(np.int32)[: values.size].reshape(values.shape)
        ties = np.cumsum(values != np.roll(values, 1, axis=1), axis=1)
        return values, np.take_along_axis(indices, np.lexsort((indices, ties)), axis=1).astype(INDEX)


@dataclass(frozen=True)
class Topk(RowsProblem):
    record, call, reference = RECORD, muhlab.topk, reference
    drawn_types = [(name,) for name in TYPES]
    muh, cub, torch = InMuh(), InCub(), Torch(lambda problem, x: x.topk(**problem.options), _torch_values)
    libraries = (FlashInfer(_in_flashinfer),)

    k: int = 50
    sorted: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("k", self.k, most=self.size)

    @classmethod
    def listed(
        cls,
        rows: Sequence[int] = ROWS,
        length: int | Sequence[int] = 151936,
        k: int | Sequence[int] = 50,
        key_type: str = "float32",
        seed: int = 0,
        workload: str | None = None,
    ) -> list["Topk"]:
        shapes = product(np.ravel(length).tolist(), np.ravel(k).tolist(), rows)
        return [cls(size, key_type, count, best, workload=workload or "", seed=seed) for size, best, count in shapes]

    @classmethod
    def draw(cls, rng: np.random.Generator, types: tuple[str, ...]) -> "Topk":
        rows, length = _drawn_shape(rng, 256, LARGE)
        return cls(length, types[0], rows, log_uniform(rng, 1, min(2048, length // 2)))

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> list[Problem]:
        problems = list(super().drawn(rng))
        served = list(islice(zip(cycle(SERVED_TYPES), cycle(SERVED_LOGITS)), SERVED_PROBLEMS))
        for sorts, (key_type, workload) in product((True, False), served):
            (length, rows), k = served_shape(rng), log_uniform(rng, 2, 2048)
            problems.append(cls(length, key_type, rows, k, workload=workload, sorted=sorts))
        return problems

    @classmethod
    def beyond_cub(cls, rng: np.random.Generator) -> list["Topk"]:
        problems = []
        for whole_row, key_type in product((True, False, False, False), TYPES):
            rows, length = _drawn_shape(rng, 2049, LARGE_K_ITEMS)
            problems.append(cls(length, key_type, rows, length if whole_row else log_uniform(rng, 2049, length)))
        return problems

    @classmethod
    def by_the_wall_clock(cls, items: int) -> list["Topk"]:
        """A few long rows, as in sampling, and many short ones, as in routing to experts."""
        length = min(items // 4, 2**17)
        return [cls(length, "float32", items // length, 50), cls(256, "float32", items // 256, 8)]

    @classmethod
    def self_test(cls) -> list["Topk"]:
        """One block, packed rows, a split row, a k beyond the buffer, and a full buffer."""
        shapes = ((1, 100, 5), (4096, 256, 8), (1, 151936, 50), (2, 20_000, 5000), (64, 151936, 2048))
        return [cls(size, "float32", rows, k) for rows, size, k in shapes]

    @classmethod
    def expected(cls, x: Any, k: int, dim: int = -1, sorted: bool = True, **options: Any) -> Bounds:  # type: ignore[override]
        found = [np.moveaxis(array, -1, dim) for array in reference(np.moveaxis(x, dim, -1), k, **options)]
        return [(array, array) for array in found]

    @classmethod
    def in_order(cls, got: tuple[np.ndarray, ...], options: Mapping[str, Any]) -> tuple[np.ndarray, ...]:
        if options.get("sorted", True):
            return got
        dim = options.get("dim", -1)
        values, indices = (np.moveaxis(array, dim, -1) for array in got)
        order = np.argsort(indices)
        ranked = stable_order(np.take_along_axis(values, order, -1), descending=options.get("largest", True))
        order = np.take_along_axis(order, ranked, -1)
        empty_last = np.argsort(np.take_along_axis(indices, order, -1) < 0, kind="stable")
        order = np.take_along_axis(order, empty_last, -1)
        return tuple(np.moveaxis(np.take_along_axis(array, order, -1), -1, dim) for array in (values, indices))

    @property
    def work(self) -> str:
        return self.algorithm + ", unsorted" * (not self.sorted)

    @property
    def options(self) -> dict[str, Any]:  # type: ignore[override]
        return {"k": self.k} if self.sorted else {"k": self.k, "sorted": False}

    def download(self, device: Device, outputs: tuple[Array, ...]) -> tuple[np.ndarray, ...]:
        return self.in_order(super().download(device, outputs), self.options)

    def output_layouts(self) -> list[ShapeAndType]:
        return [((self.rows, self.k), dtype) for dtype in (self.dtypes[0], INDEX)]


CASE = Topk
