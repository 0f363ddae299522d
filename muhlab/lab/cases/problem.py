"""The record that tells the lab about an algorithm: a subclass of `Problem`. An instance is one thing to measure."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from muhlab.algorithm import Algorithm
from muhlab.checks import one_of, require_attributes, whole_number
from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.devices.rehearsal import Rehearsal
from muhlab.hardware import Profile
from muhlab.lab.cases.array_files import Stored
from muhlab.lab.cases.checking import Bounds, as_tuple
from muhlab.lab.cases.counterparts import Cub, Muh, PeerLibrary, Torch
from muhlab.policy import Policy
from muhlab.runtime.choosing import automatic, chooser
from muhlab.runtime.elements import element_type, item_sizes

SIZES = (2**16, 2**20, 2**22, 2**24, 2**26, 2**28)
LARGE = SIZES[-1]
OWN = "file "  # begins the workload of a problem whose input is the user's
DRAWN_PROBLEMS = 24  # of each algorithm, in the suite

ShapeAndType = tuple[tuple[int, ...], np.dtype]


class Axis(NamedTuple):
    """The first argument of `listed`, the field that it sets, and its values in a search and in a short benchmark.

    A field other than `size` counts rows, each of `size` items.
    """

    option: str = "sizes"
    field: str = "size"
    tuned: Sequence[int] = (2**24,)
    short: Sequence[int] = (2**16, 2**20, 2**24, 2**26)


def log_uniform(rng: np.random.Generator, least: int, most: int) -> int:
    return min(most, int(np.exp(rng.uniform(np.log(least), np.log(most + 1)))))


@dataclass(frozen=True)
class Problem(ABC):
    """A subclass adds fields for its other types, its shape and its options. Each becomes a column of stored rows.

    A keyword-only field is a switch that only the suite sets.
    """

    record: ClassVar[Algorithm]
    call: ClassVar[Callable[..., Any]]
    reference: ClassVar[Callable[..., Any]]  # in NumPy, with the call's arguments
    workloads: ClassVar[Sequence[str]]  # the first is the default
    more_workloads: ClassVar[str | None] = None  # a pattern for names that hold a number
    drawn_types: ClassVar[Sequence[tuple[str, ...]]] = ()  # of its problems in the suite
    # Each is None where that library has no counterpart.
    muh: ClassVar[Muh | None]
    cub: ClassVar[Cub | None]
    torch: ClassVar[Torch | None]
    libraries: ClassVar[Sequence[PeerLibrary]] = ()  # its other peers
    notebook: ClassVar[str] = ""  # its name without the number, where that is not the algorithm's
    axis: ClassVar[Axis] = Axis()
    other_types: ClassVar[Sequence[tuple[str, ...]]] = (("bfloat16", "int8"), ("float64", "int64"))  # in the self-test
    near_the_roof: ClassVar[bool] = True  # if not, plots leave out the copy, which would flatten the other curves

    size: int
    key_type: str
    _: KW_ONLY
    workload: str = ""
    seed: int = 0
    source: tuple[Stored, ...] = ()
    alternative: str = ""  # the name of another call on the same input, if it is one of `alternatives`

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "record"):  # a base that several cases share has none
            require_attributes(cls, Problem)

    def __post_init__(self) -> None:
        if not (self.is_own or (self.more_workloads and re.fullmatch(self.more_workloads, str(self.workload)))):
            object.__setattr__(self, "workload", one_of("workload", self.workload or self.workloads[0], self.workloads))
        whole_number("size", self.size)
        whole_number("seed", self.seed, least=0)
        for name in self._type_fields():
            if getattr(self, name) is not None or name == "key_type" or not self.record.values_optional:
                element_type(name, getattr(self, name), wide=name == "key_type" and self.record.wide_keys)

    @classmethod
    @abstractmethod
    def listed(cls, *args: Any, **options: Any) -> Sequence["Problem"]:
        """The problems for these options, which become those of `muhlab bench` and `muhlab tune`."""

    @abstractmethod
    def generate(self) -> tuple[np.ndarray, ...]:
        """The call's arrays, for this workload and seed."""

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> Sequence["Problem"]:
        """The problems on which `muhlab bench --suite auto` sets it against its peers."""
        return [cls.draw(rng, types) for types in islice(cycle(cls.drawn_types), DRAWN_PROBLEMS)]

    @classmethod
    def draw(cls, rng: np.random.Generator, types: tuple[str, ...]) -> "Problem":
        """A problem of these types, at a size that no rule was made for."""
        size = log_uniform(rng, SIZES[0], LARGE - 1)
        return cls(size + (size & (size - 1) == 0), *types)

    @classmethod
    def beyond_cub(cls, rng: np.random.Generator) -> Sequence["Problem"]:
        """Drawn problems that CUB does not take, so that the suite sets them against PyTorch."""
        return []

    @classmethod
    def by_the_wall_clock(cls, items: int) -> Sequence["Problem"]:
        """The problems of so many items on which the suite times a whole call beside PyTorch's."""
        return []

    @classmethod
    def self_test(cls) -> Sequence["Problem"]:
        """From small to large, so as to reach every form of the kernel."""
        return cls.listed((1, 1000, 2**16 + 1, 2**20 + 3, 2**24))

    @classmethod
    def shape_of(cls, arrays: Mapping[str, Stored]) -> dict[str, int]:
        """For the user's arrays, by their names in the call. Refuses those that do not suit."""
        for role, array in arrays.items():
            if len(array.shape) != 1:
                raise ValueError(f"{array} has shape {array.shape}, and {role} must have one axis; save it flattened")
        return {"size": sum(array.size for role, array in arrays.items() if cls.record.arrays[role] == "key_type")}

    @property
    def input_identity(self) -> Hashable:
        """Problems that agree in this have the same arrays."""
        return self

    def load(self) -> tuple[np.ndarray, ...]:
        return tuple(stored.load() for stored in self.source)

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keywords of the call and of its reference."""
        return {name: getattr(self, name) for name in self.option_fields()}

    @classmethod
    def option_fields(cls) -> list[str]:
        """The fields that its arrays do not tell."""
        others = {field.name for field in fields(Problem)} | {*cls._type_fields(), cls.axis.field}
        return [field.name for field in fields(cls) if field.name not in others and not field.kw_only]

    @property
    def extent(self) -> str:
        """Its shape and options in words."""
        size = f"{self.size} items" if self.axis.field == "size" else f"{getattr(self, self.axis.field)} x {self.size}"
        switches = [one for one in fields(self)[len(fields(Problem)) :] if one.kw_only]
        names = [*self.option_fields(), *(one.name for one in switches if getattr(self, one.name) != one.default)]
        return ", ".join([size, *(f"{name}={getattr(self, name)}" for name in names)])

    @property
    def work(self) -> str:
        """Its algorithm in a summary. Options that make it another job altogether set it apart."""
        return self.algorithm

    def input_layouts(self) -> list[ShapeAndType]:
        return [((self.size,), dtype) for dtype in self.dtypes]

    def output_layouts(self) -> list[ShapeAndType]:
        return [((self.size,), dtype) for dtype in self.dtypes]

    @classmethod
    def expected(cls, *arrays: Any, **options: Any) -> Bounds:
        """The least and the most of each result of the call. One array as both asks for its very bits."""
        return [(array, array) for array in as_tuple(cls.reference(*arrays, **options))]

    @classmethod
    def in_order(cls, got: tuple[np.ndarray, ...], options: Mapping[str, Any]) -> tuple[np.ndarray, ...]:
        """The call's results in the order of `expected`, where the options leave that free."""
        return got

    def bounds(self, inputs: tuple[np.ndarray, ...]) -> Bounds:
        """Of each output of `run`."""
        return self.expected(*inputs, **self.options)

    def peer_bounds(self, inputs: tuple[np.ndarray, ...]) -> Bounds | None:
        """Only where a peer may rightly give other results than ours."""
        return None

    def arguments(self, upload: Callable[[np.ndarray], Any]) -> dict[str, Any]:
        """The keywords of a timed call. Any array among them goes through `upload`."""
        return self.options

    def alternatives(self) -> Sequence["Problem"]:
        """Other calls on its input that a benchmark times too, with no peer. Their rows are named by `alternative`."""
        return []

    def bytes_moved(self, inputs: tuple[np.ndarray, ...], results: Sequence[np.ndarray]) -> int:
        return sum(array.nbytes for array in (*inputs, *results))

    def run(self, device: Device, inputs: tuple[Any, ...], policy: Policy | None) -> tuple[Any, ...]:
        """Enqueue our kernels on arrays that the device holds. Nothing waits, so this can be timed."""
        return as_tuple(type(self).call(*inputs, **self.options, policy=policy, device=device))

    def run_turn(self, device: Device, inputs: tuple[Any, ...], policy: Policy | None, turn: int) -> tuple[Any, ...]:
        """One of the timed runs, which count from 0. An algorithm whose time depends on chance varies its seed here."""
        return self.run(device, inputs, policy)

    def download(self, device: Device, outputs: tuple[Array, ...]) -> tuple[np.ndarray, ...]:
        return tuple(map(device.download, outputs))

    # The rest follows from the above.

    def __str__(self) -> str:
        return f"{self.algorithm} of {self.workload}, {'/'.join(self.types)}, {self.extent}"

    @property
    def algorithm(self) -> str:
        return self.record.name

    @property
    def is_own(self) -> bool:
        return str(self.workload).startswith(OWN)

    @classmethod
    def _type_fields(cls) -> list[str]:
        return list(dict.fromkeys(cls.record.arrays.values()))

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(filter(None, (getattr(self, name) for name in self._type_fields())))

    def with_types(self, *names: str) -> "Problem":
        changes: dict = dict(zip(self._type_fields()[: len(self.types)], names, strict=False))
        return replace(self, **changes)

    @property
    def dtypes(self) -> list[np.dtype]:
        return list(map(np.dtype, self.types))

    @property
    def sizes(self) -> tuple[int, int]:
        """Bytes of a key and of a value."""
        return item_sizes(self.dtypes)

    @property
    def items(self) -> int:
        return self.size * (1 if self.axis.field == "size" else getattr(self, self.axis.field))

    @property
    def shape(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.record.shape}

    def inputs(self) -> tuple[np.ndarray, ...]:
        return self.load() if self.is_own else self.generate()

    def policy(self, source: Policy | str | None, card: Profile | Device) -> Any:
        """What a call with this `policy=` would run."""
        return chooser(self.record, source, card, self.dtypes, lambda policy: policy)(self.shape)

    def auto(self, hw: Profile, waits: bool) -> Any:
        """What policy="auto" gives on a card that does, or does not, trust look-back."""
        return automatic(hw, self.record, self.record.regime(hw, *self.sizes, self.shape), *self.sizes, waits)

    def rehearsal(self, device: Device, policy: Policy) -> Rehearsal:
        """It has what `run` would compile and launch."""
        card = Rehearsal(device)
        self.run(card, tuple(card.empty(*layout) for layout in self.input_layouts()), policy)
        return card
