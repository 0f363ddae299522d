"""What muh, CUB, PyTorch and others have for an algorithm, and how the first two spell policies in C++."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from muhlab import selectors
from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.hardware import Profile, profile
from muhlab.policy import Policy

AMPLE_BYTES = 1 << 30  # shared memory at which no cap binds
AMPLE = replace(profile("bi-v100"), smem_per_block=AMPLE_BYTES)
C_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "V16": "__uint128_t",
}
PREFIXES = {
    "load_algorithm": "BLOCK_LOAD_",
    "load_modifier": "LOAD_",
    "store_algorithm": "BLOCK_STORE_",
    "scan_algorithm": "BLOCK_SCAN_",
}
STRIPED_STORE = ("store_algorithm", "striped")
DELAY_MEMBERS = ("delay_kind", "delay_ns", "l2_write_latency")


class Torch(NamedTuple):
    """Both take the problem and its tensors."""

    run: Callable[..., Any]
    outputs: Callable[..., Sequence[Any]] = lambda found, *_: found  # also what `run` found, to give it our form
    waits: bool = False  # for a count, so that a fair ratio needs our time with that wait too


class Way(NamedTuple):
    run: Callable[[int], Any]  # enqueues the work of a turn, as `Problem.run_turn` does
    results: Callable[[Any], tuple[np.ndarray, ...]]  # downloads what `run` returned, in the form of ours


class PeerLibrary(ABC):
    """A peer that only some algorithm has. Where it has several ways to solve a problem, the fastest counts."""

    name: ClassVar[str]  # in stored rows
    label: ClassVar[str]
    version: ClassVar[str]

    @abstractmethod
    def ways(self, problem: Any, device: Device, inputs: tuple[Array, ...]) -> dict[str, Way]:
        """By their names. There are none for a problem that it does not solve."""


class Cub(ABC):
    header: ClassVar[str]  # cub/device/device_HEADER.cuh
    policy: ClassVar[str | None]  # its public class with muh's fields, if it has one

    @abstractmethod
    def call(self, problem: Any) -> tuple[str, str]:
        """The function, and its arguments in the macros of cub_peer.cu, without the scratch and the stream."""

    def code(self, problem: Any) -> str:
        """The header, and whatever the arguments need beyond those macros."""
        return f"#include <cub/device/device_{self.header}.cuh>"

    def results(self, problem: Any, got: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Its outputs in the form of ours. It may leave out the last ones, if it promises nothing of them."""
        return got

    def initializer(self, policy: Any) -> str:
        """In braces, for the class `policy`."""
        raise NotImplementedError

    @property
    def selector(self) -> str:
        return str(self.policy).removeprefix("cub::").replace("Policy", "Selector")


class KernelForm(NamedTuple):
    """One of several kernels that muh's policy describes."""

    strategy: str  # ours that does the same
    word: str  # the enum value that chooses it
    part: str  # the struct that holds its tile


class Muh(ABC):
    """For the audit and the export. The export also needs the template NAME.cuh.j2 beside the case."""

    has_header: ClassVar[bool]  # if not, our selector follows muh's stated rules
    questions: ClassVar[Mapping[str, Sequence[int]]] = {}  # for its other arguments; our kernel has only the first
    seen_shape: ClassVar[Mapping[str, str]] = {}  # figures of a call's shape, each with the argument that tells it
    forms: ClassVar[Sequence[KernelForm]] = ()  # if a tree's policy has several tiles; the default strategy's first

    @abstractmethod
    def estimate(self, policy: Any, key_size: int, value_size: int) -> int:
        """The shared memory that muh believes a policy needs, with the headroom that it keeps back."""

    def allowed(self, hw: Profile) -> dict[str, bool]:
        """The selector's switches that a call on plain arrays sets on this card, where the defaults will not do."""
        return {}

    def needed(self, policy: Any) -> dict[str, bool]:
        """The selector's switches that are off by default, and without which this policy must not be chosen."""
        return {}

    def uncut_items(self, select: Callable[..., Policy], hw: Profile, arguments: Mapping[str, int]) -> int:
        """The items a thread would have without the shared-memory cap."""
        return select(replace(hw, smem_per_block=AMPLE_BYTES), **arguments).items_per_thread

    def reachable_rows(self) -> Mapping[Any, Any]:
        """The rows of its tables before any cap, as the template wants them."""
        return {}

    def unreachable_rows(self, hw: Profile) -> list[tuple[str, str]]:
        """The table and the name of each row that no arguments select on this card."""
        return []


def shadowed_rows(table: str) -> list[tuple[str, str]]:
    """Those whose condition a newer table's row has too."""
    found, tried = [], set()
    for row in sorted(selectors.table(table), key=lambda row: -int(row["table"].removeprefix("sm"))):
        sizes = "+".join(str(row[name]) for name in ("key_size", "value_size") if name in row)
        if (condition := (sizes, row.get("requires"))) in tried:
            found.append((f"{row['table'].upper()} table", f"{sizes} B"))
        tried.add(condition)
    return found


def c_type(name: str) -> str:
    return C_TYPES.get(name, f"{name}_t")


def unexportable(policy: Policy) -> list[str]:
    """What only our kernels understand. CUB's striped store skips the exchange, and would scramble the result."""
    found = policy.as_dict().items()
    return [f"{name}={value}" for name, value in found if name == "strategy" or (name, value) == STRIPED_STORE]


def cub_words(policy: Policy) -> list[str]:
    """Its fields as CUB spells them, with the three of the delay as one."""
    fields = policy.as_dict()
    waits = [str(fields.pop(name)) for name in DELAY_MEMBERS if name in fields]
    words = [f"cub::{PREFIXES[n]}{str(value).upper()}" if n in PREFIXES else str(value) for n, value in fields.items()]
    return [*words, braces(f"cub::LookbackDelayAlgorithm::{waits[0]}", *waits[1:])] if waits else words


def braces(*words: str) -> str:
    return f"{{{', '.join(words)}}}"
