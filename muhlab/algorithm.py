"""The record that tells shared code about an algorithm's kernels. Each folder in kernels/ registers one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from muhlab.checks import one_of, require_attributes
from muhlab.hardware import Profile
from muhlab.policy import P, Policy


class Algorithm(ABC, Generic[P]):
    """Sizes are in bytes, and `value_size` is 0 where there are no values."""

    name: ClassVar[str]
    # Raise it when a change to the kernel makes earlier winners slow. Older tunings then open, but no longer apply.
    kernel_version: ClassVar[str]
    policy: type[P]
    selectors: ClassVar[Sequence[Callable[..., Policy]]]  # muh's; none if muh lacks the algorithm
    arrays: ClassVar[Mapping[str, str]]  # the call's, in order, each with the name of its type
    values_optional: ClassVar[bool] = False
    wide_keys: ClassVar[bool] = False  # keys are only tested for equality, and so may have 16 bytes
    shape: ClassVar[Sequence[str]] = ("size",)  # the figures of a call for which a tuning has ranges
    choices: ClassVar[Mapping[str, Sequence]] = {}  # what a search tries in a field, where the usual will not do

    @abstractmethod
    def default(self, hw: Profile, key_size: int, value_size: int) -> P:
        """What policy="muh" stands for, and "fitted" starts from."""

    def regime(self, hw: Profile, key_size: int, value_size: int, shape: Mapping[str, int]) -> str:
        """All that `auto` needs to know of a call's shape, as one of at most four words. Every call asks for it."""
        return "any"

    def auto(self, hw: Profile, key_size: int, value_size: int, regime: str, may_wait: bool) -> P:
        """muhlab's own policy with its reasons, before it is fitted. `may_wait` says whether look-back is trusted."""
        return self.default(hw, key_size, value_size)

    @abstractmethod
    def shared_bytes(self, policy: P, hw: Profile, key_size: int, value_size: int) -> int:
        """The least that a block needs. Every build asserts that its figure is the compiler's."""

    def obstacles(self, policy: P, hw: Profile) -> list[str]:
        """Why the kernel cannot run this policy, beyond the limits that all kernels have."""
        return []

    def shrunk(self, policy: P, hw: Profile, key_size: int) -> dict[str, Any]:
        """The next change that saves shared memory. When there is none, fitting takes a warp away."""
        return {"items_per_thread": policy.items_per_thread - 1} if policy.items_per_thread > 1 else {}

    def tokens(self, key_size: int) -> dict[str, Any]:
        """What each token of an annotation means to CUB's benchmark of this algorithm, in that one's order."""
        return {}

    def implied(self, key_size: int) -> dict[str, Any]:
        """The fields that an annotation need not name."""
        return {}

    @property
    def tuned_policy(self) -> type[P]:
        """The class whose fields a search varies and a tuning holds."""
        return self.policy

    @property
    def needs_values(self) -> bool:
        return "value_type" in self.arrays.values() and not self.values_optional

    @property
    def strategies(self) -> list[Any]:
        field: Any = self.policy.__dataclass_fields__.get("strategy")
        return list(field.type) if field else []

    @property
    def may_wait(self) -> bool:
        """Whether it has a form in which a block waits for another."""
        return "lookback" in self.strategies


A = TypeVar("A", bound=Algorithm)

ALGORITHMS: dict[str, Algorithm] = {}  # in the order of the list in muhlab/__init__.py


def register(record: A) -> A:
    require_attributes(type(record), Algorithm)
    ALGORITHMS[record.name] = record
    return record


def named(name: Any) -> Algorithm:
    return ALGORITHMS[one_of("algorithm", name, ALGORITHMS)]


def taking(kind: type) -> Algorithm:
    """The algorithm that takes policies of this class."""
    for record in ALGORITHMS.values():
        if issubclass(kind, record.policy):
            return record
    raise TypeError(f"no algorithm takes a {kind.__name__}; pass a policy from muhlab.selectors or muhlab.policy")


def by_selector() -> dict[str, tuple[Callable[..., Policy], Algorithm]]:
    return {select.__name__: (select, record) for record in ALGORITHMS.values() for select in record.selectors}
