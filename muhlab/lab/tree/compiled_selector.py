"""One selector, compiled into a program that answers questions."""

import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muhlab.hardware import Profile, profile
from muhlab.lab.tree.parsing import Member, Selector

PATIENCE_S = 60.0  # only for a selector that blocks: the harness ends loops by counting their steps
INITIAL = -1
ENDINGS = {0: "", -1: "did not end", -2: "threw an exception"}
FIGURES = {
    "vendor": "vendor",
    "arch_version": "arch(_version)?",
    "sm_count": "(sm|multiprocessor)_count|num_sms",
    "warp_size": "warp_(size|threads|width)",
    "max_threads_per_block": "max_threads(_per_block)?",
    "smem_per_block": "(max_)?(shared_mem(ory)?|smem)(_per_block)?(_bytes)?",
    "l2_bytes": r"l2_\w*(size|bytes)",
    "bandwidth_gb_s": r"\w*bandwidth_gb\w*",
    "has_bulk_copy": r"(has|supports)_bulk_cop\w+",
}


class Level(IntEnum):
    """How likely a caller is to ask a question, and so what makes its reply worth printing."""

    ODD = 0  # a new branch
    PLAUSIBLE = 1  # or a new number of turns in a loop, as in a walk through an array of rows
    ORDINARY = 2  # or a new answer


class HeaderError(ValueError):
    """A header does not build, or its selector gives no answer."""

    def __init__(self, reason: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(reason)
        self.file, self.line = file, line


class Reply(NamedTuple):
    ending: str  # empty if the selector returned
    level: Level
    leads_on: bool  # it took a new route, so questions near it may find more
    inputs: tuple[int, ...]
    fields: tuple[int, ...]
    rows: tuple[int, ...]  # the lines of the return statements that ran, outermost first
    operands: tuple[int, ...]  # of its comparisons, in pairs


def shown(members: Sequence[Member], numbers: Sequence[int]) -> dict[str, int | str]:
    return {member.path: member.shown(number) for member, number in zip(members, numbers, strict=True)}


def spelled(values: Mapping[str, int | str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


class CompiledSelector:
    def __init__(self, selector: Selector, path: Path) -> None:
        self.selector, self._path = selector, path

    @cached_property
    def initial(self) -> tuple[int, ...]:
        """The inputs of a selector that was given none."""
        return self.ask(profile(), [[INITIAL] * len(self.selector.inputs)])[0].inputs

    def ask(self, hw: Profile, questions: Sequence[Sequence[int]]) -> list[Reply]:
        """A reply for each."""
        rows = [(group, Level.ORDINARY, *inputs) for group, inputs in enumerate(questions)]
        return self.sift(hw, np.array(rows))

    def sift(self, hw: Profile, questions: np.ndarray) -> list[Reply]:
        """The replies that show something new within their group. A question is its group, level and inputs."""
        selector = self.selector
        words = [len(selector.inputs), len(selector.fields), *(_figure(one, hw) for one in selector.card.members)]
        command, given = [str(self._path), *map(str, words)], questions.astype(np.int64).tobytes()
        try:
            done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE_S, cwd=self._path.parent)
        except subprocess.TimeoutExpired:
            raise HeaderError(f"did not end within {PATIENCE_S:g} s") from None
        output = done.stdout.decode(errors="replace")
        if "\n@end\n" not in output:
            raise HeaderError(f"stopped with status {done.returncode}")
        replies = []
        for line in re.findall(r"^@ ([-\d |]*)$", output, re.MULTILINE):
            (status, level, leads_on), *lists = (tuple(map(int, part.split())) for part in line.split("|"))
            ending = ENDINGS[status] if status in ENDINGS else f"crashed ({signal.strsignal(status)})"
            replies.append(Reply(ending, Level(level), bool(leads_on), *lists))
        return replies


def _figure(member: Member, hw: Profile) -> int:
    """The profile's value for a member of the tree's card."""
    for figure, names in FIGURES.items():
        if re.fullmatch(names, member.name):
            value = getattr(hw, figure)
            if isinstance(value, str):
                vendors = {word.lower(): number for word, number in member.values.items()}
                return vendors.get(value, vendors.get("unknown", len(vendors)))
            return int(value)
    return INITIAL
