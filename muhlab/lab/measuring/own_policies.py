"""The user's policies in a benchmark."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from muhlab.checks import brief, one_of
from muhlab.devices.base import Device
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring.contenders import users_name
from muhlab.policy import Policy

# By name: what a call's `policy=` takes, a text for `_changed`, or a function that gives either for a problem,
# or None to leave that problem out.
Policies = Mapping[str, Policy | str | Callable[[Problem], Policy | str | None]]


def resolved(policies: Policies, problem: Problem, device: Device) -> dict[str, Policy]:
    """Each is checked against the card."""
    found = {}
    for name, given in policies.items():
        stored_as = users_name(name, "a policy")
        try:
            wanted: Any = given(problem) if callable(given) else given
            if wanted is None and callable(given):
                continue
            if isinstance(wanted, str) and ("=" in wanted or wanted.lstrip().startswith("{")):
                wanted = _changed(problem.policy("fitted", device), wanted)
            found[stored_as] = problem.policy(wanted, device)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the policy {brief(name)} does not suit {problem}: {error}") from None
    return found


def _changed(policy: Policy, text: str) -> Policy:
    """`text` has fields as NAME=VALUE with commas between, or as the JSON that `muhlab select` prints."""
    if text.lstrip().startswith("{"):
        try:
            changes = json.loads(text)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error})") from None
    else:
        pairs = (map(str.strip, pair.partition("=")[::2]) for pair in text.split(",") if pair.strip())
        words = {"true": True, "false": False}
        changes = {name: int(word) if word.isdecimal() else words.get(word.lower(), word) for name, word in pairs}
    known = [name for name, field in policy.__dataclass_fields__.items() if field.init]
    return replace(policy, **{one_of("field", name, known): value for name, value in changes.items()})
