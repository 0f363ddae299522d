"""The questions that an audit puts to the selectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from muhlab.algorithm import Algorithm, by_selector
from muhlab.hardware import Profile
from muhlab.lab.cases import case_of
from muhlab.lab.cases.counterparts import Muh
from muhlab.lab.tree.compiled_selector import spelled
from muhlab.lab.tree.naming import defaults_of
from muhlab.policy import Policy

SIZES = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Question:
    algorithm: str  # the selector's name
    arguments: dict[str, int]

    @property
    def record(self) -> Algorithm:
        return by_selector()[self.algorithm][1]

    @property
    def muh(self) -> Muh:
        return case_of(self.record.name).muh

    @property
    def sizes(self) -> tuple[int, int]:
        """Of a key and of a value."""
        return self.arguments["key_size"], self.arguments.get("value_size", 0)

    @property
    def has_kernel(self) -> bool:
        key_size, value_size = self.sizes
        known_key = key_size in (1, 2, 4, 8) or (key_size == 16 and self.record.wide_keys)
        as_in_our_kernel = all(self.arguments[name] == values[0] for name, values in self.muh.questions.items())
        return known_key and value_size in (0, 1, 2, 4, 8) and as_in_our_kernel

    def __str__(self) -> str:
        return f"{self.algorithm}({spelled(self.arguments)})"

    def select(self, hw: Profile) -> Policy:
        return by_selector()[self.algorithm][0](hw, **self.arguments)

    def uncut_items(self, hw: Profile) -> int:
        return self.muh.uncut_items(by_selector()[self.algorithm][0], hw, self.arguments)

    def estimate(self, policy: Policy) -> int:
        return self.muh.estimate(policy, *self.sizes)


def questions(sizes: Sequence[int]) -> list[Question]:
    """Every combination of a selector's arguments. For given sizes, the selector's defaults come first."""
    found = []
    for name, (_, record) in by_selector().items():
        tried = {
            "key_size": sizes,
            "value_size": (0, *sizes) if record.values_optional else sizes,
            **case_of(record.name).muh.questions,
        }
        choices = {
            argument: tried.get(argument, (default, not default) if isinstance(default, bool) else (default,))
            for argument, default in defaults_of(name).items()
        }
        found += [Question(name, dict(zip(choices, values, strict=True))) for values in product(*choices.values())]
    return found
