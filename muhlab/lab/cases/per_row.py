"""What the cases share whose one array holds rows of logits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from muhlab.checks import whole_number
from muhlab.lab import workloads
from muhlab.lab.cases.array_files import Stored
from muhlab.lab.cases.problem import Axis, Problem, ShapeAndType, log_uniform

SERVED_LOGITS = ("logits", "zipf", "normal")  # peaked, with a long tail, and flat
MOST_DRAWN_ITEMS = 2**26  # since PyTorch's sampler sorts them all, and keeps that memory


def served_shape(rng: np.random.Generator, shortest: int = 4096) -> tuple[int, int]:
    """The length and the number of rows of a batch that a server might have."""
    length = log_uniform(rng, shortest, 2**18)
    return length, log_uniform(rng, 1, min(1024, MOST_DRAWN_ITEMS // length))


@dataclass(frozen=True)
class RowsProblem(Problem):
    """`size` is the length of a row."""

    workloads = ("logits", *workloads.SYNTHETIC)
    axis = Axis("rows", "rows", tuned=(64,), short=(1, 64, 1024))

    rows: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("rows x size", whole_number("rows", self.rows) * self.size)

    @classmethod
    def shape_of(cls, arrays: Mapping[str, Stored]) -> dict[str, int]:
        ((name, array),) = arrays.items()
        if not array.shape:
            raise ValueError(f"{array} has shape (), and {name} must have one axis or more; save it as a row")
        return {"size": array.shape[-1], "rows": array.size // array.shape[-1]}

    def generate(self) -> tuple[np.ndarray, ...]:
        if self.workload == "logits":
            return (workloads.logits(self.rows, self.size, self.key_type, self.seed),)
        return (workloads.synthetic_rows(self.workload, self.rows, self.size, self.key_type, self.seed),)

    @property
    def input_identity(self) -> Hashable:
        return type(self), self.rows, self.size, self.key_type, self.workload, self.seed, self.source

    def load(self) -> tuple[np.ndarray, ...]:
        return (super().load()[0].reshape(self.rows, self.size),)

    def input_layouts(self) -> list[ShapeAndType]:
        return [((self.rows, self.size), self.dtypes[0])]

    def bytes_moved(self, inputs: tuple[np.ndarray, ...], results: Sequence[np.ndarray]) -> int:
        return inputs[0].nbytes
