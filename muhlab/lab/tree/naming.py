"""What the members of a tree's structs mean. Revisions rename them, so each meaning has a pattern of names."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

from muhlab.algorithm import by_selector
from muhlab.hardware import Profile, profile
from muhlab.lab.cases import case_of
from muhlab.lab.cases.counterparts import PREFIXES
from muhlab.lab.tree.compiled_selector import CompiledSelector
from muhlab.lab.tree.parsing import Member
from muhlab.lab.tree.row_search import is_size
from muhlab.lab.tree.tuning_headers import Header
from muhlab.policy import Choice, Policy

Values = Mapping[str, Any]  # by path, with enums as words

SIZE_ARGUMENTS = ("key_size", "value_size")
NAMES = {
    "key_size": r"key\w*_(size|bytes)",
    "value_size": r"(val|accum)\w*_(size|bytes)",
    "threads_per_block": r"(\w+_)?(threads_per_(block|cta)|(block|cta)_threads|tpb)"
    r"|(num_|n_?)?threads|thread_count|block_(size|dim)",
    "items_per_thread": r"(items|elements|elems|keys)(_per_thread)?|thread_items|ipt",
    "bits_per_pass": r"(radix_|digit_)?bits(_per_pass)?",
    "use_bulk_copy": r"\w*bulk\w*",
    "delay_ns": r"delay(_ns)?|ns",
    "l2_write_latency": r"l2_?w\w*",
}
TYPES = {1: "int8", 2: "int16", 4: "int32", 8: "int64", 16: "int128"}


class Unmatched(ValueError):
    """A selector or its answer has no counterpart in our kernel. The message goes on from the header's name."""


def defaults_of(selector: str) -> dict[str, Any]:
    """Of the arguments that our selector of this name takes after the card."""
    _, *parameters = inspect.signature(by_selector()[selector][0]).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


def means(member: Member, ours: str) -> bool:
    if ours in PREFIXES:
        return any(word.startswith(PREFIXES[ours]) for word in member.values)
    if ours == "delay_kind":
        return "no_delay" in member.values
    return not member.values and bool(re.fullmatch(NAMES.get(ours, ours), member.name))


def _within(member: Member, part: str) -> bool:
    return not part or member.path.startswith(f"{part}.")


def dormant(members: Sequence[Member], answer: Values) -> list[Member]:
    """Those of a part that an enum beside it could have chosen by name, and did not."""
    parts = [f"{one.part}.{word}".lstrip(".") for one in members for word in one.values if word != answer[one.path]]
    return [member for member in members if member.path.startswith(tuple(f"{part}." for part in parts))]


class Match:
    """A tree's selector, beside ours for the same algorithm."""

    def __init__(self, name: str, header: Header) -> None:
        self.name, (self.select, record) = name, by_selector()[name]
        self.muh, self.kind = case_of(record.name).muh, type(self.select(profile()))
        if not header.programs:
            raise Unmatched(f"has no selector that muhlab can ask: {'; '.join(header.unasked)}")
        self.program: CompiledSelector = min(
            header.programs, key=lambda one: not one.selector.name.endswith("policy_selector")
        )
        self.selector = self.program.selector
        self.defaults = defaults_of(name)

        inputs = self.selector.inputs
        self.theirs = {ours: one for ours in self.defaults for one in reversed(inputs) if means(one, ours)}
        self.theirs |= {one.name: one for one in inputs if one.name in self.defaults}
        spare = [one for one in inputs if is_size(one) and one not in self.theirs.values()]
        spare = [one for one in spare if not re.search("offset|align", one.name)]
        lacking = [ours for ours in SIZE_ARGUMENTS if ours in self.defaults and ours not in self.theirs]
        if len(spare) == len(lacking) == 1:
            self.theirs[lacking[0]] = spare[0]
        elif spare and lacking:
            raise Unmatched(f"has no input that is clearly {lacking[0]}; give one that name")

    def inputs(self, arguments: Values) -> tuple[int, ...]:
        """For our selector's arguments. The other inputs describe a plain call on integers, as our kernels take."""
        given = {member.path: int(arguments[ours]) for ours, member in self.theirs.items()}
        key_size, value_size = (arguments.get(name, 0) for name in SIZE_ARGUMENTS)

        def plain(member: Member, initial: int) -> int:
            if "int32" in member.values:
                size = value_size if re.search("val|accum", member.name) else key_size
                return member.values.get(TYPES.get(size, "other"), initial)
            if member.name == "keys_only":
                return not value_size
            if member.is_number:
                return initial or (4 if is_size(member) else 1)
            return initial or (member.type == "bool" and bool(re.search("primitive|trivial|contiguous", member.name)))

        pairs = zip(self.selector.inputs, self.program.initial, strict=True)
        return tuple(given.get(member.path, int(plain(member, initial))) for member, initial in pairs)

    def arguments(self, inputs: Values) -> dict[str, Any]:
        found = {ours: type(self.defaults[ours])(inputs[member.path]) for ours, member in self.theirs.items()}
        return self.defaults | found | ({"value_size": 0} if inputs.get("keys_only") and "value_size" in found else {})

    def places(self, answer: Values | None = None) -> tuple[dict[str, list[Member]], dict[str, str]]:
        """Where each field of our policy lies, and what the enums that choose a form must say for that to hold.

        Without an answer, it is for the form that our policies have by default.
        """
        members = self.selector.fields
        idle = dormant(members, answer) if answer else []
        tiles = [one.part for one in members if means(one, "threads_per_block") and one not in idle]
        forms = [form for form in self.muh.forms if not answer or form.word in answer.values()] or self.muh.forms
        named = [tile for tile in tiles if forms and tile.rpartition(".")[2] == forms[0].part]
        if len(named or tiles) != 1:
            raise Unmatched(f"has {len(tiles)} tiles in use in its policy, and muhlab's kernel takes one")
        (tile,) = named or tiles
        others = [one.part for one in members if means(one, "threads_per_block") and one.part not in (tile, "")]
        inside = [one for one in members if not any(_within(one, part) for part in others if part not in tile)]
        places = {}
        for field in fields(self.kind):
            found = [one for one in inside if field.default is MISSING and means(one, field.name)]
            if found := [one for one in found if _within(one, tile)] or found:
                places[field.name] = found if field.type is bool else found[:1]
        if "items_per_thread" not in places:
            raise Unmatched("has no field that is clearly items_per_thread; give one that name")
        words = {tile.rpartition(".")[2], *(form.word for form in forms[:1])}
        return places, {one.path: word for one in inside for word in one.values if word in words}

    def lacking(self, answer: Values | None = None) -> list[str]:
        """The fields of our policy that theirs does not have. A missing switch is simply off."""
        wanted = [field.name for field in fields(self.kind) if field.default is MISSING and field.type is not bool]
        places, _ = self.places(answer)
        return [name for name in wanted if name not in places]

    def unused(self, answer: Values | None = None) -> list[str]:
        """The fields of their policy that our kernel has no use for. A whole struct is named once."""
        places, switches = self.places(answer)
        used = [*switches, *(one.path for found in places.values() for one in found)]
        idle = [one.path for one in self.selector.fields if one.path not in used]
        whole = {path.partition(".")[0] for path in idle} - {path.partition(".")[0] for path in used}
        return list(dict.fromkeys(head if (head := path.partition(".")[0]) in whole else path for path in idle))

    def policy(self, answer: Values, hw: Profile, arguments: Values) -> Policy:
        """Our selector supplies what their policy lacks."""
        places, _ = self.places(answer)
        values: dict[str, Any] = self.select(hw, **arguments).as_dict()
        for field in fields(self.kind):
            given = [answer[one.path] for one in places.get(field.name, ())]
            if field.type is bool:
                values[field.name] = any(given)
            elif given and isinstance(field.type, type) and issubclass(field.type, Choice):
                values[field.name] = str(given[0]).removeprefix(PREFIXES.get(field.name, "")).lower()
                if values[field.name] not in list(field.type):
                    raise Unmatched(f"gives the {field.name} {given[0]}, which muhlab's kernel does not have")
            elif given:
                values[field.name] = given[0]
                try:
                    self.kind.checked(field.name, max(given[0], 1))  # too small a number is invalid in any kernel
                except ValueError as error:
                    raise Unmatched(f"gives what muhlab's kernel does not take: {error}") from None
        for form in self.muh.forms:
            if form.word in answer.values():
                values["strategy"] = form.strategy
        return self.kind(**values)
