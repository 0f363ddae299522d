"""What an audit found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from muhlab.hardware import Profile
from muhlab.lab.audit import summary
from muhlab.lab.audit.answers import JudgedAnswer
from muhlab.lab.audit.entries import Entry, Flag
from muhlab.lab.audit.questions import Question
from muhlab.lab.audit.surveys import Survey


@dataclass(frozen=True, repr=False)
class Audit:
    hw: Profile
    entries: list[Entry]  # the policies of the algorithms that we have kernels for
    unreachable: list[dict[str, str]]
    headers: Path | None = None
    failures: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    surveys: list[Survey] = field(default_factory=list)  # one for each tuning header of a tree

    @property
    def answers(self) -> list[JudgedAnswer]:
        """The policies of all of a tree's headers, in the tree's own names."""
        return [answer for survey in self.surveys for answer in survey.answers]

    @property
    def illegal(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.legal]

    @property
    def passed(self) -> bool:
        return not self.illegal and not self.failures and all(answer.legal is not False for answer in self.answers)

    def flagged(self, flag: Flag | str) -> list[Entry]:
        return [entry for entry in self.entries if Flag(flag) in entry.flags]

    def differences(self) -> list[tuple[Question, dict[str, dict]]]:
        """Each case that the tree answers otherwise than we do, with the fields that differ."""
        found = []
        for entry in self.entries:
            select, theirs = entry.case.select(self.hw), entry.policy.as_dict()
            ours = {name: str(getattr(select, name)) for name in theirs} | select.as_dict()
            if changed := {n: {"ours": ours[n], "theirs": theirs[n]} for n in theirs if ours[n] != theirs[n]}:
                found.append((entry.case, changed))
        return found

    def __repr__(self) -> str:
        return summary.verdict(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)
