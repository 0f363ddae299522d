"""The policies that a search may try."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from typing import Any

from muhlab.algorithm import taking
from muhlab.checks import one_of
from muhlab.lab.cases import counterparts
from muhlab.lab.tuning.job import WAITS, Card, settled
from muhlab.policy import Choice, Policy
from muhlab.runtime.fitting import idle_fields, obstacles

Point = dict[str, int]  # for each field, an index into its choices
NUMBERS = {
    "items_per_thread": (*range(1, 25), 28, 32),
    "delay_ns": (0, 100, 200, 350, 500, 750, 1000, 1500, 2000),
    "l2_write_latency": (0, 50, 150, 300, 450, 600, 800, 1000, 1200),
    "bits_per_pass": range(4, 13),
    "use_bulk_copy": (False, True),
}


class Space:
    """`starts` are tried first. `narrowed` gives some fields their choices. `only` lists all that may be tried."""

    def __init__(
        self,
        starts: Sequence[Policy],
        card: Card,
        sizes: tuple[int, int],
        narrowed: Mapping[str, Any],
        exportable: bool,
        only: Sequence[Policy] = (),
    ) -> None:
        self.base, self.card, self.sizes, self.exportable, self.only = starts[0], card, sizes, exportable, set(only)
        kinds = {field.name: field.type for field in fields(self.base) if field.init}
        self.choices = {name: self._usual(name, kind, only or starts) for name, kind in kinds.items()}
        for name, given in narrowed.items():
            values: Any = given if isinstance(given, list | tuple | range) else [given]
            one_of("field", name, kinds)
            self.choices[name] = sorted({getattr(replace(self.base, **{name: value}), name) for value in values})
        if empty := [name for name, values in self.choices.items() if not values]:
            raise ValueError(f"the search space is empty: {empty[0]} has no choices; give it at least one")
        # A wait never makes a policy illegal, and the waits are most of the space.
        if not any(self.points(lambda name: bool(only) or name not in WAITS)):
            first = self.policy(dict.fromkeys(kinds, 0))
            raise ValueError(
                f"the search space is empty: no policy in it is legal on {card.name}. "
                f"In its first, {'; '.join(self.objections(first))}. Widen the fields' choices"
            )
        self.starts = [point for point in map(self.point, starts) if not self.objections(self.policy(point))]

    def _usual(self, name: str, kind: Any, known: Sequence[Policy]) -> list:
        hw, found = self.card.profile, {getattr(policy, name) for policy in known}
        if self.only:
            return sorted(found)
        numbers: dict = {**NUMBERS, **taking(type(self.base)).choices}
        numbers["threads_per_block"] = range(hw.warp_size, min(1024, hw.max_threads_per_block) + 1, hw.warp_size)
        small = replace(self.base, threads_per_block=hw.warp_size, items_per_thread=1)
        for value in kind if issubclass(kind, Choice) else numbers[name]:
            changed = replace(small, **{name: value})
            # Only values that some tile could use: the sampler would waste its guesses on the others.
            if name not in idle_fields(changed, hw) and (kind is int or not self.objections(changed)):
                found.add(value)
        return sorted(found)

    def objections(self, policy: Policy) -> list[str]:
        found = obstacles(policy, self.card.profile, *self.sizes)
        if not self.card.trusts(policy):
            found.append("look-back has not passed `muhlab selftest` on this card")
        if self.exportable:
            found += [f"muh and CUB have no {value}" for value in counterparts.unexportable(policy)]
        return found + ["the sweep lacks it"] * (bool(self.only) and policy not in self.only)

    def policy(self, point: Point) -> Policy:
        policy = settled(replace(self.base, **{name: self.choices[name][at] for name, at in point.items()}))
        return replace(policy, **idle_fields(policy, self.card.profile))

    def point(self, policy: Policy) -> Point:
        """A value that is not among its field's choices becomes the first that is."""
        values = {name: getattr(policy, name) for name in self.choices}
        return {n: self.choices[n].index(value) if value in self.choices[n] else 0 for n, value in values.items()}

    def __contains__(self, policy: Policy) -> bool:
        return self.policy(self.point(policy)) == policy and not self.objections(policy)

    def points(self, varied: Callable[[str], bool] = bool) -> Iterator[Point]:
        """The legal ones, in order."""
        ranges = [range(len(values) if varied(name) else 1) for name, values in self.choices.items()]
        points = (dict(zip(self.choices, indices, strict=True)) for indices in product(*ranges))
        return (point for point in points if not self.objections(self.policy(point)))

    def neighbours(self, point: Point) -> list[Point]:
        """Those that differ in one field: by any choice, or for a number by up to four steps."""
        return [
            point | {name: at}
            for name, values in self.choices.items()
            for at, value in enumerate(values)
            if at != point[name] and (isinstance(value, Choice) or abs(at - point[name]) <= 4)
        ]
