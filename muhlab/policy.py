"""The enums of muh's common.cuh, and one frozen policy class for each algorithm."""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

from muhlab.checks import flag, one_of, whole_number


class Choice(str, Enum):
    """An enum whose members are their own lower-case names, in the order of the C++ enum."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name.lower()

    def __str__(self) -> str:
        return self.value

    __hash__ = str.__hash__  # Enum's is that of the upper-case name, and slow


class BlockLoadAlgorithm(Choice):
    DIRECT = auto()
    VECTORIZE = auto()
    TRANSPOSE = auto()
    WARP_TRANSPOSE = auto()
    WARP_TRANSPOSE_TIMESLICED = auto()
    STRIPED = auto()


class BlockStoreAlgorithm(Choice):
    DIRECT = auto()
    WARP_TRANSPOSE = auto()
    WARP_TRANSPOSE_TIMESLICED = auto()
    STRIPED = auto()


class BlockReduceAlgorithm(Choice):
    RAKING = auto()
    RAKING_COMMUTATIVE_ONLY = auto()
    WARP_REDUCTIONS = auto()
    WARP_REDUCTIONS_NONDETERMINISTIC = auto()


class BlockScanAlgorithm(Choice):
    RAKING = auto()
    RAKING_MEMOIZE = auto()
    WARP_SCANS = auto()


class CacheLoadModifier(Choice):
    DEFAULT = auto()
    CA = auto()
    CG = auto()
    CS = auto()
    CV = auto()
    LDG = auto()


class LookbackDelayAlgorithm(Choice):
    NO_DELAY = auto()
    FIXED_DELAY = auto()
    EXPONENTIAL_BACKOFF = auto()
    EXPONENTIAL_BACKOFF_JITTER = auto()
    EXPONENTIAL_BACKOFF_JITTER_WINDOW = auto()
    EXPONENTIAL_BACKON_JITTER_WINDOW = auto()
    EXPONENTIAL_BACKON_JITTER = auto()
    EXPONENTIAL_BACKON = auto()


class Type(Choice):
    """muh's `type_t`."""

    BOOLEAN = auto()
    INT8 = auto()
    INT16 = auto()
    INT32 = auto()
    INT64 = auto()
    INT128 = auto()
    UINT8 = auto()
    UINT16 = auto()
    UINT32 = auto()
    UINT64 = auto()
    UINT128 = auto()
    FLOAT32 = auto()
    FLOAT64 = auto()
    OTHER = auto()


class OpKind(Choice):
    """muh's `op_kind_t`."""

    PLUS = auto()
    MIN = auto()
    MAX = auto()
    OTHER = auto()


class Strategy(Choice):
    """How a tile learns its prefix. muh knows only look-back; in multi-pass no block waits for another."""

    LOOKBACK = auto()
    MULTI_PASS = auto()


class MergeStrategy(Choice):
    """Who finds a tile's ranges of the inputs: a launch before the merge, as in muh, or the tile's own block."""

    PARTITIONED = auto()
    FUSED = auto()


class TopkStrategy(Choice):
    """How top-k finds its cut-off. muh knows only radix select; the other guesses it from a sample."""

    RADIX = auto()
    SAMPLED = auto()


P = TypeVar("P", bound="Policy")

_LONGEST_SLEEP_NS = 1_000_000  # the most that __nanosleep honours
_RANGES = {
    "delay_ns": (0, _LONGEST_SLEEP_NS),
    "l2_write_latency": (0, _LONGEST_SLEEP_NS),
    "bits_per_pass": (1, 16),
}


@dataclass(frozen=True)
class Policy:
    """Change one with `dataclasses.replace`; an enum field also takes its spelling, such as "direct"."""

    algorithm: ClassVar[str]

    threads_per_block: int
    items_per_thread: int
    # Outside __init__, so that `replace` drops a derivation that no longer holds.
    _steps: tuple[str, ...] = field(default=(), init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        for entry in fields(self):
            object.__setattr__(self, entry.name, self.checked(entry.name, getattr(self, entry.name)))

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """`value` as the field `name` holds it. A wrong one raises."""
        kind = cls.__dataclass_fields__[name].type
        if kind is int:
            return whole_number(name, value, *_RANGES.get(name, ()))
        if kind is bool:
            return flag(name, value)
        return kind(one_of(name, value, kind)) if isinstance(kind, type) and issubclass(kind, Choice) else value

    @property
    def tile_items(self) -> int:
        return self.threads_per_block * self.items_per_thread

    def as_dict(self) -> dict[str, int | str]:
        """The fields, flat. One that muh lacks appears only when it departs from muh's behaviour."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.init and getattr(self, f.name) != f.default}
        return {name: str(value) if isinstance(value, Choice) else int(value) for name, value in values.items()}

    def explain(self) -> str:
        """Which table and row this policy came from, and what each cap changed."""
        steps = self._steps or ("Set by hand: no selector derived these values.",)
        return _Steps("\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)))

    def __str__(self) -> str:
        lines = [f"  {name:<22} {value}" for name, value in self.as_dict().items()]
        return "\n".join([f"{self.algorithm} policy", *lines])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{name}</td><td>{value}</td></tr>" for name, value in self.as_dict().items())
        table = f'<table><thead><tr><th colspan="2">{self.algorithm} policy</th></tr></thead>{rows}</table>'
        return table + _Steps(self.explain())._repr_html_()


class _Steps(str):
    """Numbered lines, which Jupyter shows as a list."""

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html.escape(line.partition('. ')[2])}</li>" for line in self.splitlines())
        return f"<ol>{items}</ol>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def derived(policy: P, steps: Iterable[str], **changes: Any) -> P:
    """`policy` with `changes` made and `steps` added to its explanation."""
    result = replace(policy, **changes)
    object.__setattr__(result, "_steps", (*policy._steps, *steps))
    return result


@dataclass(frozen=True)
class RunPolicy(Policy):
    """The fields of the two algorithms that write a result for each run."""

    load_algorithm: BlockLoadAlgorithm
    load_modifier: CacheLoadModifier
    scan_algorithm: BlockScanAlgorithm
    delay_kind: LookbackDelayAlgorithm
    delay_ns: int
    l2_write_latency: int
    strategy: Strategy = Strategy.LOOKBACK


@dataclass(frozen=True)
class RleEncodePolicy(RunPolicy):
    algorithm = "rle_encode"


@dataclass(frozen=True)
class ReduceByKeyPolicy(RunPolicy):
    algorithm = "reduce_by_key"


@dataclass(frozen=True)
class RadixSortPolicy(Policy):
    """With look-back, this is onesweep."""

    algorithm = "radix_sort"

    scan_algorithm: BlockScanAlgorithm
    bits_per_pass: int
    strategy: Strategy = Strategy.LOOKBACK


@dataclass(frozen=True)
class ScanByKeyPolicy(Policy):
    algorithm = "scan_by_key"

    load_algorithm: BlockLoadAlgorithm
    load_modifier: CacheLoadModifier
    store_algorithm: BlockStoreAlgorithm
    scan_algorithm: BlockScanAlgorithm
    delay_kind: LookbackDelayAlgorithm
    delay_ns: int
    l2_write_latency: int
    strategy: Strategy = Strategy.LOOKBACK


@dataclass(frozen=True)
class MergePolicy(Policy):
    algorithm = "merge"

    load_modifier: CacheLoadModifier
    store_algorithm: BlockStoreAlgorithm
    use_bulk_copy: bool
    strategy: MergeStrategy = MergeStrategy.PARTITIONED


@dataclass(frozen=True)
class TopkPolicy(Policy):
    algorithm = "topk"

    load_algorithm: BlockLoadAlgorithm
    scan_algorithm: BlockScanAlgorithm
    bits_per_pass: int
    strategy: TopkStrategy = field(default=TopkStrategy.RADIX, kw_only=True)


@dataclass(frozen=True)
class BatchedTopkPolicy(TopkPolicy):
    algorithm = "batched_topk"

    max_batches_per_block: int


@dataclass(frozen=True)
class SamplePolicy(Policy):
    """`threads_per_block` is the most that a block has. An item is a thread's slice of a group of 128 tokens."""

    algorithm = "sample"

    wide_loads: bool  # of 16 bytes, or else of 4
