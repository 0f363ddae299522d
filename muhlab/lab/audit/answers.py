"""Judging any selector's answer by its fields alone, whether or not we have a kernel for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from muhlab.hardware import Profile
from muhlab.lab.audit.entries import ILLEGAL, Entry, Flag
from muhlab.lab.tree.naming import Values, dormant, means
from muhlab.lab.tree.parsing import Member

# In a switch's name or an enum's value. CUB's look-ahead stages its tiles with bulk copies.
BULK = re.compile(r"bulk|ublkcp|lookahead|memcpy_async|async_copy|cp_async|ldgsts|(\b|_)tma(\b|_)", re.IGNORECASE)
SUB_WARP = re.compile("threads_per_warp|warp_threads")
THREADS, SHARED_MEMORY = "threads", "shared memory"


@dataclass(frozen=True)
class JudgedAnswer:
    """A policy from a tree, in the tree's own names."""

    header: str
    line: int | None  # of the row that gave it
    inputs: Mapping[str, int | str]
    fields: dict[str, int | str]
    flags: dict[Flag, str]
    unjudged: dict[str, str]  # each check that could not be made, and why
    entry: Entry | None = field(default=None, repr=False)  # the same policy in our kernel

    @property
    def where(self) -> str:
        return f"{self.header}:{self.line}" if self.line else self.header

    @property
    def legal(self) -> bool | None:
        """None where nothing is wrong, but not all could be judged."""
        if any(flag in ILLEGAL for flag in self.flags):
            return False
        return None if self.unjudged else True


def unjudged_threads(members: Sequence[Member]) -> dict[str, str]:
    known = [one for one in members if means(one, "threads_per_block") or SUB_WARP.fullmatch(one.name)]
    if strange := [one.path for one in members if "threads" in one.name and one not in known]:
        return {THREADS: f"muhlab does not know the meaning of {', '.join(strange)}"}
    return {} if known else {THREADS: "no field of the policy is known as a number of threads"}


def field_faults(members: Sequence[Member], answer: Values, hw: Profile) -> Iterator[tuple[Flag, str]]:
    idle = dormant(members, answer)
    for member in members:
        value, said = answer[member.path], f"{member.path} = {answer[member.path]}"
        is_threads = means(member, "threads_per_block")
        if member in idle and not (is_threads and value):
            continue
        if (is_threads or means(member, "items_per_thread")) and value < 1:
            yield Flag.OVER_LIMIT, f"{said} is less than 1"
        elif is_threads:
            if value % hw.warp_size:
                yield Flag.PARTIAL_WARP, f"{said} is not whole warps of {hw.warp_size}"
            if value > hw.max_threads_per_block:
                yield Flag.OVER_LIMIT, f"{said} exceeds the limit of {hw.max_threads_per_block}"
        elif SUB_WARP.fullmatch(member.name) and member.is_number and (value < 1 or hw.warp_size % value):
            yield Flag.OVER_LIMIT, f"{said} does not divide a warp of {hw.warp_size}"
        elif not hw.has_bulk_copy and _needs_bulk_copy(member, value):
            yield Flag.MISSING_FEATURE, f"{said}, but the card has no bulk copies"
        elif (means(member, "load_modifier") and value != "LOAD_DEFAULT" and not hw.has_cache_hints) or (
            means(member, "delay_kind") and value != "no_delay" and not hw.has_sleep
        ):
            yield Flag.IGNORED_FIELD, f"the card ignores {member.path}"


def _needs_bulk_copy(member: Member, value: int | str) -> bool:
    if isinstance(value, str):
        return bool(BULK.search(value)) and not value.lower().startswith("no_")
    return bool(value and BULK.search(member.name) and (member.type == "bool" or member.name.startswith("use_")))
