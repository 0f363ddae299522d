"""What gets measured: a problem's description, its inputs, our call and the check of any result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import muhlab
from muhlab.checks import one_of, whole_number
from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.devices.rehearsal import Rehearsal
from muhlab.hardware import Profile
from muhlab.kernels import fitting, tunings
from muhlab.kernels import reduce_by_key as reducing
from muhlab.kernels import rle_encode as encoding
from muhlab.kernels.call import Call
from muhlab.kernels.elements import NUMBERS
from muhlab.lab import references, workloads
from muhlab.lab.array_files import Stored
from muhlab.policy import Policy, TopkPolicy

SIZES = (2**16, 2**20, 2**22, 2**24, 2**26, 2**28)
ROWS = (1, 8, 64, 256, 1024)
POLICY_KINDS = tunings.KINDS | {"topk": TopkPolicy}
USUAL_WORKLOADS = {
    "scan_by_key": ("packed_batch",),
    "rle_encode": ("causal_mask", "sequence_ids", "random_runs_4"),
    "merge": ("beam_candidates",),
    "topk": ("logits", "uniform", "narrow_range", "many_ties"),
    "reduce_by_key": ("packed_batch", "random_runs_4"),
    "radix_sort": ("random_bits",),
}
WORKLOADS = USUAL_WORKLOADS | {
    "rle_encode": (*USUAL_WORKLOADS["rle_encode"], "random_runs_256"),
    "topk": ("logits", *workloads.SYNTHETIC),
    "reduce_by_key": (*USUAL_WORKLOADS["reduce_by_key"], "random_runs_256"),
    "radix_sort": ("random_bits", "logits"),
}
OWN = "file "  # begins the workload of a problem whose input is the user's
BY_KEY = ("scan_by_key", "rle_encode", "reduce_by_key")  # these only test keys for equality
NEEDING_VALUES = ("scan_by_key", "reduce_by_key")
CHAINED = ("scan_by_key", "rle_encode", "reduce_by_key", "radix_sort")  # a tile may wait for earlier ones
COUNTING = ("rle_encode", "reduce_by_key")  # their third output says how much of the other two is filled


def element_type(name: str, value: Any, wide: bool = False) -> np.dtype:
    return np.dtype(one_of(name, value, [*map(str, NUMBERS), *["V16"] * wide]))


class Expectation(NamedTuple):
    check: Callable[[tuple], None]  # of downloaded results
    nbytes: int  # to move: each input and output once, for top-k the input alone
    bounds: list[tuple[np.ndarray, np.ndarray]]  # the least and most of each output of `Problem.run`


def _exactly(*arrays: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(array, array) for array in arrays]


@dataclass(frozen=True)
class Problem:
    """`size` counts items: for top-k those of one row, for merge both sides together."""

    algorithm: str
    size: int
    key_type: str
    value_type: str | None = None
    workload: str = ""
    seed: int = 0
    rows: int = 1
    k: int = 0
    source: tuple[Stored, ...] = ()

    def __post_init__(self) -> None:
        choices = WORKLOADS[one_of("algorithm", self.algorithm, WORKLOADS)]
        if not self.is_own:
            object.__setattr__(self, "workload", one_of("workload", self.workload or choices[0], choices))
        whole_number("rows x size", whole_number("rows", self.rows) * whole_number("size", self.size))
        whole_number("seed", self.seed, least=0)
        if self.algorithm == "topk":
            whole_number("k", self.k, most=self.size)
        element_type("key_type", self.key_type, wide=self.algorithm in BY_KEY)
        if self.value_type is not None or self.algorithm in NEEDING_VALUES:
            element_type("value_type", self.value_type)

    @property
    def is_own(self) -> bool:
        return str(self.workload).startswith(OWN)

    @property
    def sizes(self) -> tuple[int, int]:
        """Bytes of a key and of a value."""
        return np.dtype(self.key_type).itemsize, np.dtype(self.value_type).itemsize if self.value_type else 0

    def __str__(self) -> str:
        shape = f"{self.rows} x {self.size}, k={self.k}" if self.algorithm == "topk" else f"{self.size} items"
        types = "/".join(filter(None, (self.key_type, self.value_type)))
        return f"{self.algorithm} of {self.workload}, {types}, {shape}"

    @property
    def shape(self) -> dict[str, int]:
        """The figures that a tuning has ranges for."""
        return {"size": self.size} | ({"rows": self.rows, "k": self.k} if self.algorithm == "topk" else {})

    def policy(self, source: str | None, hw: Profile | Device) -> Policy:
        """What a call with this `policy=` would run."""
        if isinstance(hw, Device):
            types = np.dtype(self.key_type), np.dtype(self.value_type) if self.value_type else None
            source = tunings.choose(hw, source, self.algorithm, *types, **self.shape)
        return fitting.resolve(POLICY_KINDS[self.algorithm], source, hw, *self.sizes)

    def inputs(self) -> tuple[np.ndarray, ...]:
        size, keys, values, seed = self.size, self.key_type, self.value_type, self.seed
        if self.is_own:
            return self._own_inputs()
        match self.workload:
            case "beam_candidates":
                a, b, *tokens = workloads.beam_candidates(size, keys, seed)
                return (a, b, *(side.astype(values, copy=False) for side in tokens if values))
            case "packed_batch" | "sequence_ids":
                return workloads.packed_batch(size, keys, values or "uint8", seed)[: 2 if values else 1]
            case "causal_mask":
                return (workloads.causal_mask(size, keys, seed),)
            case "random_runs_4" | "random_runs_256":
                runs = workloads.random_runs(size, int(self.workload.rpartition("_")[2]), keys, seed)
                return (runs, workloads.packed_batch(size, "uint8", values, seed)[1]) if values else (runs,)
            case "random_bits":
                drawn = workloads.random_bits(size, keys, seed)
            case "logits":
                drawn = workloads.logits(self.rows, size, keys, seed)
            case _:
                drawn = workloads.synthetic_rows(self.workload, self.rows, size, keys, seed)
        if self.algorithm == "topk":
            return (drawn,)
        return (drawn.ravel(), workloads.positions(size, values)) if values else (drawn.ravel(),)

    def _own_inputs(self) -> tuple[np.ndarray, ...]:
        arrays = tuple(stored.load() for stored in self.source)
        if self.algorithm != "merge":
            return (arrays[0].reshape(self.rows, self.size),) if self.algorithm == "topk" else arrays
        for step in (1, -1):  # a benchmark merges the best first, so ascending lists are turned around
            if all(references.is_descending(side[::step]) for side in arrays[:2]):
                return tuple(np.ascontiguousarray(array[::step]) for array in arrays)
        raise ValueError(f"{self.source[0]} and {self.source[1]} are not both sorted in one direction; sort them")

    def run(self, device: Device, inputs: tuple[Array, ...], policy: Policy | None) -> tuple[Array, ...]:
        """Enqueue our kernels on arrays that the device holds. Nothing waits, so this can be timed."""
        how: dict[str, Any] = {"policy": policy, "device": device}
        match self.algorithm:
            case "scan_by_key":
                return (muhlab.scan_by_key(*inputs, **how),)
            case "merge":
                merged = muhlab.merge(*inputs, descending=True, **how)
                return merged if self.value_type else (merged,)
            case "topk":
                return muhlab.topk(inputs[0], self.k, **how)
            case "radix_sort":
                ordered = muhlab.radix_sort(*inputs, **how)
                return ordered if self.value_type else (ordered,)
        with Call(device, **dict(zip(("keys", "values"), inputs, strict=False))) as call:
            return (reducing.enqueue if self.value_type else encoding.enqueue)(call, how["policy"])

    def build(self, device: Device, policy: Policy) -> None:
        """Compile the kernels that `run` will need. Several threads may do so at once."""
        stage = Rehearsal(device)
        types = [np.dtype(name) for name in (self.key_type, self.value_type) if name]
        shapes: dict = {"topk": [(self.rows, self.size)], "merge": [(self.size - self.size // 2,), (self.size // 2,)]}
        layouts = product(types, shapes.get(self.algorithm, [(self.size,)]))
        self.run(stage, tuple(stage.empty(shape, dtype) for dtype, shape in layouts), policy)

    def download(self, device: Device, outputs: tuple[Array, ...]) -> tuple[np.ndarray, ...]:
        if self.algorithm in COUNTING:
            runs = int(device.download(outputs[2])[0])
            outputs = tuple(array._replace(shape=(runs,)) for array in outputs[:2])
        return tuple(map(device.download, outputs))

    def expectation(self, inputs: tuple[np.ndarray, ...]) -> Expectation:
        read = sum(array.nbytes for array in inputs)
        match self.algorithm:
            case "scan_by_key":
                edges = references.scan_bounds(*inputs)
                return Expectation(
                    lambda got: references.assert_between(got[0], *edges), read + edges[0].nbytes, [edges]
                )
            case "topk":
                best = references.topk(inputs[0], self.k)
                # A peer that promises no order among ties hands in its values alone.
                return Expectation(lambda got: references.assert_same(got, best[: len(got)]), read, _exactly(*best))
            case "reduce_by_key":
                keys, least, most = references.reduce_bounds(inputs[0], inputs[1])
                bounds = [(keys, keys), (least, most), *_exactly(np.array([len(keys)], np.int32))]
                check = partial(references.assert_reduced, keys, least, most)
                return Expectation(check, read + keys.nbytes + least.nbytes, bounds)
            case "merge" | "radix_sort":
                merging = self.algorithm == "merge"
                ordered = references.merge(*inputs, descending=True) if merging else references.radix_sort(*inputs)
                expected = ordered if self.value_type else (ordered,)
                bounds = _exactly(*expected)
            case _:
                expected = references.rle_encode(*inputs)
                bounds = _exactly(*expected, np.array([len(expected[0])], np.int32))
        nbytes = read + sum(array.nbytes for array in expected)
        return Expectation(partial(references.assert_same, expected=expected), nbytes, bounds)


def scan_by_key(
    sizes: Sequence[int] = SIZES, key_type: str = "int32", value_type: str = "float32", seed: int = 0
) -> list[Problem]:
    return [Problem("scan_by_key", size, key_type, value_type, seed=seed) for size in sizes]


def rle_encode(
    sizes: Sequence[int] = SIZES, key_type: str = "int32", workload: str | None = None, seed: int = 0
) -> list[Problem]:
    names = [workload] if workload else USUAL_WORKLOADS["rle_encode"]
    return [Problem("rle_encode", size, key_type, workload=name, seed=seed) for name in names for size in sizes]


def merge(
    sizes: Sequence[int] = SIZES, key_type: str = "float32", value_type: str | None = "int32", seed: int = 0
) -> list[Problem]:
    """Keys alone, and with a value type pairs too."""
    carried = [None, value_type] if value_type else [None]
    return [Problem("merge", size, key_type, values, seed=seed) for values in carried for size in sizes]


def topk(
    rows: Sequence[int] = ROWS,
    length: int | Sequence[int] = 151936,
    k: int | Sequence[int] = 50,
    key_type: str = "float32",
    seed: int = 0,
) -> list[Problem]:
    shapes = product(np.ravel(length).tolist(), np.ravel(k).tolist(), rows)
    return [Problem("topk", size, key_type, seed=seed, rows=count, k=best) for size, best, count in shapes]


def reduce_by_key(
    sizes: Sequence[int] = SIZES,
    key_type: str = "int32",
    value_type: str = "float32",
    workload: str | None = None,
    seed: int = 0,
) -> list[Problem]:
    names = [workload] if workload else USUAL_WORKLOADS["reduce_by_key"]
    return [Problem("reduce_by_key", size, key_type, value_type, name, seed) for name in names for size in sizes]


def radix_sort(
    sizes: Sequence[int] = SIZES,
    key_type: str = "uint32",
    value_type: str | None = "uint32",
    workload: str | None = None,
    seed: int = 0,
) -> list[Problem]:
    """Keys alone, and with a value type pairs too."""
    carried = [None, value_type] if value_type else [None]
    return [Problem("radix_sort", size, key_type, values, workload or "", seed) for values in carried for size in sizes]
