"""A tree's selectors, called as ours are."""

import inspect
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from muhlab.algorithm import by_selector
from muhlab.checks import flag, one_of, whole_number
from muhlab.devices.base import Device
from muhlab.display import Table
from muhlab.hardware import REPORTED, Profile, profile
from muhlab.lab.cases.problem import Problem
from muhlab.lab.tree.compiled_selector import shown, spelled
from muhlab.lab.tree.naming import SIZE_ARGUMENTS, Match, Unmatched
from muhlab.lab.tree.parsing import Member
from muhlab.lab.tree.tuning_headers import Tree, file_of, macros_of
from muhlab.policy import Policy, derived
from muhlab.runtime.fitting import fit, looks_back, obstacles

OWN, FITTED = "tree", "tree, fitted"  # their names in stored rows


def selectors_from(folder: str | os.PathLike[str]) -> "Selectors":
    """The selectors of the muh tree in `folder`, for the algorithms that muhlab has kernels for.

    Each is called as its namesake in `muhlab.selectors` is, and also takes the header's own inputs as keywords. A
    header is compiled on first use. `unused(name)` lists the fields that our kernel has no use for.

    >>> tree = lab.selectors_from("~/port/muh")
    >>> tree.merge("bi-v100-reported", key_size=4, value_size=4).explain()
    >>> lab.benchmark("merge", policies=tree.policies(lab.device()))
    """
    return Selectors(Tree(folder))


class Selectors:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._matches = tree, dict[tuple, Match]()
        self.folder = tree.folder

    def __getattr__(self, name: str) -> Callable[..., Policy]:
        if name not in by_selector():
            raise AttributeError(f"muhlab has no kernel for {name!r}; choose from {', '.join(by_selector())}")
        return partial(self._select, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *by_selector()]

    def unused(self, name: str) -> list[str]:
        """The fields of this selector's policy that muhlab's kernel has no use for."""
        return self._match(name, profile(REPORTED)).unused()

    def policies(self, device: Device) -> dict[str, Callable[[Problem], Policy | None]]:
        """For a benchmark's `policies=`. One that the card cannot run is fitted to it, and timed under another name."""
        say = cache(print)

        @cache
        def chosen(problem: Problem) -> dict[str, Policy]:
            try:
                policy = self._policy_for(problem, device.profile)
                say(f"In the tree's {policy.algorithm} policy, {policy.explain().splitlines()[-1].partition('. ')[2]}")
                reasons = obstacles(policy, device.profile, *problem.sizes)
                if looks_back(policy) and not device.trusts_lookback(problem.algorithm):
                    reasons.append("`muhlab selftest` has not passed look-back on it")
                if not reasons:
                    return {OWN: policy}
                say(f"For {'/'.join(problem.types)} it is fitted to {device.name}, since {'; '.join(reasons)}.")
                return {FITTED: fit(policy, device, *problem.sizes)}
            except ValueError as error:
                say(f"No {problem.algorithm} policy of the tree's is run: {error}")
                return {}

        return {OWN: lambda problem: chosen(problem).get(OWN), FITTED: lambda problem: chosen(problem).get(FITTED)}

    def _policy_for(self, problem: Problem, hw: Profile) -> Policy:
        """From the selector that a call would use."""
        if not problem.record.selectors:
            raise ValueError("muh has no selector for it")
        name = problem.record.selectors[-1].__name__
        match = self._match(name, hw)
        known = dict(zip(SIZE_ARGUMENTS, problem.sizes, strict=True))
        known |= {argument: problem.shape[figure] for figure, argument in match.muh.seen_shape.items()}
        known |= match.muh.allowed(hw)
        return self._select(name, hw, **{key: value for key, value in known.items() if key in match.defaults})

    def _match(self, name: str, hw: Profile) -> Match:
        if (key := (one_of("selector", name, by_selector()), macros_of(hw))) not in self._matches:
            if not (path := self.folder / file_of(name)).is_file():
                raise ValueError(f"{self.folder} has no {path.name}; add it, or use muhlab's own selector")
            try:
                self._matches[key] = Match(name, self._tree.build(path, hw))
            except ValueError as error:
                raise ValueError(f"{path.name} {error}\nMend that header, or use muhlab's own selector.") from None
        return self._matches[key]

    def _select(self, name: str, /, hw: Profile | str, *positional: Any, **keywords: Any) -> Policy:
        match = self._match(name, hw := profile(hw))
        members = {member.path: member for member in match.selector.inputs}
        own = {one_of("input", key, match.defaults | members): keywords[key] for key in keywords}
        ours = {key: own.pop(key) for key in keywords if key in match.defaults}
        bound = inspect.signature(match.select).bind(hw, *positional, **ours)
        match.select(*bound.args, **bound.kwargs)  # which checks them
        arguments = match.defaults | dict(list(bound.arguments.items())[1:])
        given = {key: _number(members[key], value) for key, value in own.items()}
        arguments |= {key: given[one.path] for key, one in match.theirs.items() if one.path in given}
        inputs = dict(zip(members, match.inputs(arguments), strict=True)) | given

        (reply,) = match.program.ask(hw, [list(inputs.values())])
        asked = f"{self.folder / file_of(name)}, asked with {spelled(shown(match.selector.inputs, reply.inputs))}"
        if reply.ending:
            raise ValueError(f"{asked}, {reply.ending}; mend that header")
        answer = shown(match.selector.fields, reply.fields)
        try:
            policy = match.policy(answer, hw, arguments)
        except ValueError as error:
            cause = error if isinstance(error, Unmatched) else f"gives no valid policy: {error}"
            raise ValueError(f"{asked}, {cause}") from None
        steps = [f"{asked} on {hw.label}, ran the return statements at lines {', '.join(map(str, reply.rows))}."]
        if unheard := [key for key in arguments if key not in match.theirs and arguments[key] != match.defaults[key]]:
            steps.append(f"It has no input for {', '.join(unheard)}.")
        if lacking := match.lacking(answer):
            steps.append(f"Its policy has no {', '.join(lacking)}, so muhlab's selector supplies that.")
        return derived(policy, [*steps, _use_of(match.unused(answer))])

    def _remarks(self) -> dict[str, str]:
        def remark(name: str) -> str:
            try:
                return _use_of(self.unused(name))
            except ValueError as error:
                return " ".join(str(error).replace(f"{self.folder}/", "").split())

        return {name: remark(name) for name in by_selector()}

    def __repr__(self) -> str:
        lines = (f"  {name}: {remark}" for name, remark in self._remarks().items())
        return "\n".join([f"The selectors in {self.folder}", *lines])

    def _repr_html_(self) -> str:
        lines = ({"selector": name, "its policy": remark} for name, remark in self._remarks().items())
        return Table(lines, f"The selectors in {self.folder}")._repr_html_()


def _use_of(unused: list[str]) -> str:
    return f"muhlab's kernel has no use for {', '.join(unused)}." if unused else "muhlab's kernel uses every field."


def _number(member: Member, value: Any) -> int:
    if member.values:
        return member.values[one_of(member.path, value, member.values)]
    return whole_number(member.path, value, 0, member.most) if member.is_number else int(flag(member.path, value))
