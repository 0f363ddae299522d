"""What an audit found, and its summary on one screen: the verdict, the worst findings and what was not judged."""

import html
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from muhlab.checks import shortened
from muhlab.display import Table
from muhlab.hardware import Profile
from muhlab.lab.audit.answers import SHARED_MEMORY, THREADS, JudgedAnswer
from muhlab.lab.audit.entries import ILLEGAL, Entry, Flag, explained
from muhlab.lab.audit.questions import Question
from muhlab.lab.audit.surveys import Survey
from muhlab.lab.tree.compiled_selector import spelled

WIDTH = 120
MOST_LINES = 10  # for broken headers and findings together
MOST_REMARKS = 2
REMARKS = "Remarks on muhlab's kernels, which make no row illegal:"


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
        found = policies(self)
        more = f"; {len(self.failures)} failures in the headers" if self.failures else ""
        return f"{_illegal(found)} of {len(found)} policies are illegal on {self.hw.label}{more}."

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(summary(self))}</pre>{overview(self)._repr_html_()}"


def policies(audit: Audit) -> list[JudgedAnswer]:
    """Every policy of an audit in one form, whether it came from a tree or from our selectors."""
    if audit.headers:
        return audit.answers
    unknown = {SHARED_MEMORY: "muhlab has no kernel for these sizes"}
    return [
        JudgedAnswer(e.case.algorithm, None, e.case.arguments, {}, e.flags, {} if e.case.has_kernel else unknown, e)
        for e in audit.entries
    ]


def findings(audit: Audit) -> list[str]:
    """A line for each row with illegal policies."""
    return _by_row(audit, ILLEGAL)


def remarks(audit: Audit) -> list[str]:
    """A line for each row of a tree that our kernels could not run, though another kernel might."""
    return _by_row(audit, [Flag.MUHLAB_LIMIT])


def _by_row(audit: Audit, flags: Sequence[Flag]) -> list[str]:
    """The worst of each header come first."""
    by_row: dict[str, list[JudgedAnswer]] = {}
    for answer in sorted((one for one in policies(audit) if one.flags.keys() & flags), key=_rank):
        by_row.setdefault(answer.where, []).append(answer)
    lines, taken = [], Counter[str]()
    for where, (worst, *others) in by_row.items():
        reasons = "; ".join(worst.flags[flag] for flag in flags if flag in worst.flags)
        more = f" (and {len(others)} more policies)" * bool(others)
        lines.append((taken[worst.header], f"{where}: {reasons}, for {spelled(worst.inputs) or 'any call'}{more}"))
        taken[worst.header] += 1
    return [line for _, line in sorted(lines, key=lambda pair: pair[0])]


def summary(audit: Audit) -> str:
    subject = f"The selectors in {audit.headers}" if audit.headers else "muh's selectors"
    figures = f"{audit.hw.smem_per_block} B of shared memory a block, warps of {audit.hw.warp_size}"
    lines = [f"{subject}, on {audit.hw.label}: {figures}.", repr(audit)]
    broken, worst = list(map(_failure, audit.failures)), findings(audit)
    room = max(MOST_LINES - len(worst), MOST_LINES - 4)
    if broken:
        lines += [f"Of {len(audit.surveys)} tuning headers, these fail:", *_listed(broken, room)]
    if worst:
        lines += ["The worst findings:", *_listed(worst, MOST_LINES - min(room, len(broken)))]
    if remarked := remarks(audit):
        lines += [REMARKS, *_listed(remarked, MOST_REMARKS)]
    lines += textwrap.wrap(_unjudged(audit), WIDTH)
    return "\n".join(lines)


def overview(audit: Audit) -> Table:
    """A line for each header, or for each of our selectors."""
    groups: dict[str, list[JudgedAnswer]] = {survey.header: [] for survey in audit.surveys}
    for answer in policies(audit):
        groups.setdefault(answer.header, []).append(answer)
    lines, flags = {}, set[Flag]()
    for name, found in groups.items():
        counts = Counter(flag for answer in found for flag in answer.flags if flag in ILLEGAL)
        flags |= counts.keys()
        lines[name] = {
            "header" if audit.headers else "selector": name,
            "policies": len(found),
            "illegal": _illegal(found),
            "not fully judged": sum(answer.legal is None for answer in found),
            "flags": ", ".join(f"{count} {flag}" for flag, count in counts.items()),
        }
    for survey in audit.surveys:
        line = lines[survey.header]
        line["rows reached"] = f"{len(survey.rows) - len(survey.unreached)} of {len(survey.rows)}"
        if not survey.answers:
            line |= dict.fromkeys(list(line)[1:], "-")
        line["state"] = "FAILS" if survey.failures else "not all asked" if survey.unasked else "asked"
    caption = f"Policies on {audit.hw.label}. One that is not fully judged passed the checks that could be made."
    return Table(lines.values(), f"{caption}\n{explained(flags)}".strip())


def _illegal(found: Iterable[JudgedAnswer]) -> int:
    return sum(answer.legal is False for answer in found)


def _rank(answer: JudgedAnswer) -> tuple:
    """What our kernel confirms, before what an estimate suggests; then the gravest flag and the largest need."""
    by_estimate = Flag.NO_KERNEL in answer.flags and Flag.OVERFLOW in answer.flags
    need = answer.entry and answer.flags.keys() & {Flag.OVERFLOW, Flag.MUHLAB_LIMIT} and answer.entry.kernel_bytes
    return by_estimate, [flag not in answer.flags for flag in ILLEGAL], -(need or 0)


def _failure(failure: dict[str, Any]) -> str:
    header, file = failure["header"], Path(failure["file"] or failure["header"]).name
    where = f"{file}:{failure['line']}" if failure["line"] else file
    also = f" (also breaks {failure['also_breaks']})" if "also_breaks" in failure else ""
    reason = failure["reason"].split("error: ", 1)[-1].replace("\n", " ")
    reason = re.sub(r"(\w+::)+", "", reason)  # the full message follows the summary
    return f"{where if file == header else f'{header}, at {where}'}{also}: {reason}"


def _unjudged(audit: Audit) -> str:
    found = policies(audit)
    counts = Counter(check for answer in found for check in answer.unjudged)
    parts = [f"the {check} of {counts[check]} policies" for check in (SHARED_MEMORY, THREADS) if counts[check]]
    dropped = sum(len(survey.dropped) for survey in audit.surveys)
    parts += [f"{dropped} rows that the preprocessor drops"] * bool(dropped)
    parts.append(f"{len(audit.unreachable) - dropped} rows that no question reached")
    if silent := sum(bool(survey.failures) and not survey.answers for survey in audit.surveys):
        parts.append(f"all of {silent} failing headers")
    if unasked := [survey.header for survey in audit.surveys if survey.unasked]:
        parts.append(f"what could not be asked in {shortened(', '.join(unasked), 100)}")
    return f"{sum(bool(one.legal) for one in found)} policies passed every check. Not judged: {'; '.join(parts)}."


def _cut(line: str) -> str:
    return line if len(line) <= WIDTH - 2 else f"{line[: WIDTH - 5]}..."


def _listed(lines: Sequence[str], most: int) -> list[str]:
    more = [f"and {len(lines) - most} more"] * (len(lines) > most)
    return [f"  {_cut(line)}" for line in (*lines[:most], *more)]
