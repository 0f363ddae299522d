"""An audit as text and as JSON."""

import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from itertools import groupby
from typing import Any

from muhlab.lab.porting.audit.findings import Entry, Flag
from muhlab.lab.porting.audit.walk import Audit
from muhlab.lab.showing.tables import Table
from muhlab.policy import Policy

AUDIT_FORMAT = 1
MEANINGS = {
    Flag.OVERFLOW: "illegal: more shared memory than a block may have",
    Flag.PARTIAL_WARP: "illegal: the threads are not whole warps",
    Flag.MISSING_FEATURE: "illegal: needs a feature that the card lacks",
    Flag.OVER_LIMIT: "illegal: breaks another limit of the card or the kernel; --json names it",
    Flag.IGNORED_FIELD: "a delay or cache hint has no effect on this card",
    Flag.ESTIMATE_OVER: "too large by muh's estimate, though the kernel fits",
    Flag.NEEDLESS_CUT: "the cap took items for which the kernel has room",
    Flag.NO_KERNEL: "muhlab has no kernel for these sizes; judged and fitted by muh's estimate",
}


def as_json(audit: Audit) -> dict[str, Any]:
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
                "flags": {str(flag): reason for flag, reason in entry.flags.items()},
                "room_for_items": entry.room_for_items,
                "fitted": entry.fitted and entry.fitted.as_dict(),
                "fitted_bytes": entry.fitted_bytes,
            }
            for entry in audit.entries
        ],
        "unreachable": audit.unreachable,
        "differences": [asdict(case) | {"fields": changed} for case, changed in audit.differences()],
        "failures": audit.failures,
        "notes": audit.notes,
    }


def as_text(audit: Audit) -> str:
    hw = audit.hw
    subject = f"The selectors in {audit.headers}" if audit.headers else "muh's selectors"
    parts = [f"{subject}, on {hw.name}: {hw.smem_per_block} B of shared memory a block, warps of {hw.warp_size}."]
    parts += [repr(table(group, name)) for name, group in groupby(audit.entries, lambda entry: entry.case.algorithm)]
    if unlike := dict.fromkeys(entry.case.algorithm for entry in audit.entries if not entry.case.muh.has_header):
        parts.append(f"{' and '.join(unlike)} follow muh's stated rules, and are no copies of its tables.")
    parts.append("\n".join(f"{len(audit.flagged(f)):4} {f:<16} {MEANINGS[f]}" for f in Flag if audit.flagged(f)))
    lines = [f"{len(audit.unreachable)} rows are never reached."]
    for (algorithm, where), rows in groupby(audit.unreachable, lambda row: (row["algorithm"], row["where"])):
        listed = f"  {algorithm}, {where}: {', '.join(row['row'] for row in rows)}"
        lines.append(textwrap.fill(listed, 120, subsequent_indent="    "))
    parts.append("\n".join(lines))
    if audit.headers:
        lines = [f"{len(audit.differences())} answers differ from muhlab's."]
        for case, changed in audit.differences():
            moves = (f"{name} is {sides['theirs']}, not {sides['ours']}" for name, sides in changed.items())
            lines.append(f"  {case}: {'; '.join(moves)}")
        parts.append("\n".join(lines))
    parts.append("\n".join(audit.notes))
    parts += [f"{failure['header']} {failure['reason']}".replace("\n", "\n  ") for failure in audit.failures]
    return "\n\n".join(filter(None, [*parts, repr(audit)]))


def table(entries: Iterable[Entry], caption: str = "") -> Table:
    return Table(map(_line, entries), caption)


def _line(entry: Entry) -> dict[str, Any]:
    key_size, value_size = entry.case.sizes
    defaults = entry.case.defaults
    others = {n: v for n, v in entry.case.arguments.items() if n not in ("key_size", "value_size")}
    return {
        "key": key_size,
        "value": value_size or "-",
        "with": " ".join(f"{n}={int(v)}" for n, v in others.items() if v != defaults[n]),
        "policy": _shape(entry.policy),
        "estimate, B": entry.estimate_bytes,
        "kernel, B": entry.kernel_bytes or "-",
        "fitted": _shape(entry.fitted) if entry.fitted else "none fits",
        "fitted, B": entry.fitted_bytes or "-",
        "flags": " ".join(f"{f}({entry.room_for_items})" if f is Flag.NEEDLESS_CUT else f for f in entry.flags),
    }


def _shape(policy: Policy) -> str:
    shape = f"{policy.threads_per_block} x {policy.items_per_thread}"
    if bits := getattr(policy, "bits_per_pass", 0):
        shape += f", {bits} bits"
    if rows := getattr(policy, "max_batches_per_block", 0):
        shape += f", {rows} rows"
    return shape + ", bulk" * getattr(policy, "use_bulk_copy", False)
