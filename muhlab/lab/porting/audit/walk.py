"""Walking every selector, ours or a porter's."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from muhlab.algorithm import ALGORITHMS
from muhlab.checks import whole_number
from muhlab.hardware import Profile, profile
from muhlab.lab.cases import case_of
from muhlab.lab.porting.audit import headers as tree
from muhlab.lab.porting.audit.findings import Entry, Flag, judge
from muhlab.lab.porting.audit.questions import SIZES, Question, questions
from muhlab.policy import Policy

LARGEST_SIZE = 1024  # beyond it, the headers' products of threads, items and sizes may wrap


@dataclass(frozen=True, repr=False)
class Audit:
    hw: Profile
    entries: list[Entry]
    unreachable: list[dict[str, str]]
    headers: Path | None = None
    failures: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def illegal(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.legal]

    @property
    def passed(self) -> bool:
        return not self.illegal and not self.failures

    def flagged(self, flag: Flag | str) -> list[Entry]:
        return [entry for entry in self.entries if Flag(flag) in entry.flags]

    def differences(self) -> list[tuple[Question, dict[str, dict]]]:
        """Each case that the tree answers otherwise than we do, with the fields that differ."""
        found = []
        for entry in self.entries:
            ours, theirs = entry.case.select(self.hw).as_dict(), entry.policy.as_dict()
            if changed := {n: {"ours": ours[n], "theirs": theirs[n]} for n in theirs if ours[n] != theirs[n]}:
                found.append((entry.case, changed))
        return found

    def __repr__(self) -> str:
        failures = f"; {len(self.failures)} failures in the headers" if self.failures else ""
        return f"{len(self.illegal)} of {len(self.entries)} policies are illegal on {self.hw.name}{failures}."


def audit(
    hw: Profile | str = "bi-v100", headers: str | os.PathLike[str] | None = None, extra_sizes: Iterable[int] = ()
) -> Audit:
    """Audit muh's selectors for a card: our port of them, or those of the muh tree at `headers`."""
    hw = profile(hw)
    asked = questions(sorted({*SIZES, *(whole_number("a size", size, most=LARGEST_SIZE) for size in extra_sizes)}))
    if headers is None:
        answers = [(case, case.select(hw), case.uncut_items(hw)) for case in asked]
        return Audit(hw, _entries(answers, hw), _unreachable_rows(hw))
    found = tree.ask(Path(headers), [case for case in asked if case.muh.has_header], hw)
    return Audit(hw, _entries(found.answers, hw), found.unreachable, found.folder, found.failures, found.notes)


def _unreachable_rows(hw: Profile) -> list[dict[str, str]]:
    rows = [(name, *row) for name in ALGORITHMS if (muh := case_of(name).muh) for row in muh.unreachable_rows(hw)]
    return [dict(zip(("algorithm", "where", "row"), row, strict=True)) for row in rows]


def _entries(answers: Iterable[tuple[Question, Policy, int]], hw: Profile) -> list[Entry]:
    """Arguments that change nothing, in the answer or in ours, share the entry of the first."""
    entries: dict[tuple, Entry] = {}
    for case, policy, uncut_items in answers:
        if (key := (case.sizes, case.has_kernel, policy, case.select(hw))) not in entries:
            entries[key] = judge(case, policy, uncut_items, hw)
    return list(entries.values())
