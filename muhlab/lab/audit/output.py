"""An audit as text and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from itertools import groupby
from typing import Any

from muhlab.display import Table
from muhlab.lab.audit.answers import JudgedAnswer
from muhlab.lab.audit.entries import MEANINGS, Entry, Flag
from muhlab.lab.audit.result import REMARKS, WIDTH, Audit, findings, overview, policies, remarks, summary
from muhlab.lab.tree.naming import SIZE_ARGUMENTS, defaults_of
from muhlab.policy import Policy

AUDIT_FORMAT = 1


def as_json(audit: Audit, by_default: bool = False) -> dict[str, Any]:
    """`by_default` says that no profile was named, and so the card is the reported one."""
    return {
        "format": AUDIT_FORMAT,
        "profile": {name: value for name, value in asdict(audit.hw).items() if name != "sources"},
        "headers": audit.headers and str(audit.headers),
        "passed": audit.passed,
        "policies": [
            asdict(entry.case)
            | {
                "policy": entry.policy.as_dict(),
                "estimate_bytes": entry.estimate_bytes,
                "kernel_bytes": entry.kernel_bytes,
                "legal": entry.legal,
                "flags": entry.flags,
                "room_for_items": entry.room_for_items,
                "fitted": entry.fitted and entry.fitted.as_dict(),
                "fitted_bytes": entry.fitted_bytes,
                "where": entry.where or None,
            }
            for entry in audit.entries
        ],
        "unreachable": audit.unreachable,
        "differences": [asdict(case) | {"fields": changed} for case, changed in audit.differences()],
        "failures": audit.failures,
        "notes": audit.notes,
        "answers": list(map(_answer, audit.answers)),
        "surveyed": [
            {name: getattr(one, name) for name in ("header", "rows", "unreached", "dropped", "unasked")}
            for one in audit.surveys
        ],
        "summary": _counts(audit),
        "reported": _counts(audit) if by_default else None,
    }


def _answer(answer: JudgedAnswer) -> dict[str, Any]:
    return {name: value for name, value in vars(answer).items() if name != "entry"} | {"legal": answer.legal}


def _counts(audit: Audit) -> dict[str, Any]:
    verdicts = [answer.legal for answer in policies(audit)]
    counts = {"legal": verdicts.count(True), "illegal": verdicts.count(False), "unjudged": verdicts.count(None)}
    texts = {"findings": findings(audit), "remarks": remarks(audit)}
    return {"profile": audit.hw.name, **counts, **texts}


def as_text(audit: Audit) -> str:
    parts = [summary(audit)]
    if audit.headers:
        parts += [
            repr(overview(audit)),
            *(f"{failure['header']} {failure['reason']}".replace("\n", "\n  ") for failure in audit.failures),
            _section("Rows with illegal policies:", findings(audit)),
            _section(REMARKS, remarks(audit)),
            _unjudged(audit),
        ]
    for name, group in groupby(audit.entries, lambda entry: entry.case.algorithm):
        parts.append(repr(Table(map(_line, group), name)))
    unlike = dict.fromkeys(entry.case.algorithm for entry in audit.entries if not entry.case.muh.has_header)
    if unlike and not audit.headers:
        parts.append(f"{' and '.join(unlike)} follow muh's stated rules, and are no copies of its tables.")
    parts.append("\n".join(f"{len(audit.flagged(f)):4} {f:<16} {MEANINGS[f]}" for f in Flag if audit.flagged(f)))
    lines = [f"{len(audit.unreachable)} rows are never reached."]
    for (algorithm, where), rows in groupby(audit.unreachable, lambda row: (row["algorithm"], row["where"])):
        listed = f"  {algorithm}, {where}: {', '.join(row['row'] for row in rows)}"
        lines.append(textwrap.fill(listed, WIDTH, subsequent_indent="    "))
    parts.append("\n".join(lines))
    if audit.headers:
        lines = [f"{len(audit.differences())} answers differ from muhlab's."]
        for case, changed in audit.differences():
            moves = (f"{name} is {sides['theirs']}, not {sides['ours']}" for name, sides in changed.items())
            lines.append(f"  {case}: {'; '.join(moves)}")
        parts.append("\n".join(lines))
    parts.append("\n".join(audit.notes))
    return "\n\n".join(filter(None, [*parts, repr(audit)]))


def _section(title: str, lines: Iterable[str]) -> str:
    wrapped = [textwrap.fill(f"  {line}", WIDTH, subsequent_indent="    ") for line in lines]
    return "\n".join([title, *wrapped]) if wrapped else ""


def _unjudged(audit: Audit) -> str:
    lines = [f"{survey.header}: {what}" for survey in audit.surveys for what in survey.unasked]
    for survey in audit.surveys:
        lines += [f"{survey.header}:{row}: the preprocessor drops this row" for row in survey.dropped]
    gaps: dict[tuple[str, str], Counter[str]] = {}
    for answer in audit.answers:
        for gap in answer.unjudged.items():
            gaps.setdefault(gap, Counter())[answer.header] += 1
    for (check, why), headers in gaps.items():
        lines.append(f"the {check} of {headers.total()} policies ({why}): {', '.join(headers)}")
    return _section("Not judged:", lines)


def _line(entry: Entry) -> dict[str, Any]:
    key_size, value_size = entry.case.sizes
    defaults = defaults_of(entry.case.algorithm)
    others = {n: v for n, v in entry.case.arguments.items() if n not in SIZE_ARGUMENTS}
    return {
        "key": key_size,
        "value": value_size or "-",
        "with": " ".join(f"{n}={int(v)}" for n, v in others.items() if v != defaults[n]),
        "policy": _shape(entry.policy),
        "muh's estimate, B": entry.estimate_bytes,
        "muhlab's kernel, B": entry.kernel_bytes or "-",
        "fitted": _shape(entry.fitted) if entry.fitted else "none fits",
        "fitted, B": entry.fitted_bytes or "-",
        "flags": " ".join(f"{f}({entry.room_for_items})" if f is Flag.NEEDLESS_CUT else f for f in entry.flags),
    } | ({"line": entry.where.rpartition(":")[2]} if entry.where else {})


def _shape(policy: Policy) -> str:
    shape = f"{policy.threads_per_block} x {policy.items_per_thread}"
    if bits := getattr(policy, "bits_per_pass", 0):
        shape += f", {bits} bits"
    if rows := getattr(policy, "max_batches_per_block", 0):
        shape += f", {rows} rows"
    return shape + ", bulk" * getattr(policy, "use_bulk_copy", False)
