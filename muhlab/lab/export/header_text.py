"""Tunings as C++: a tuning header in muh's form, and a policy selector for CUB. The templates hold the rules."""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from muhlab import __version__, annotation
from muhlab.checks import INT32_MAX
from muhlab.lab import cases
from muhlab.lab.cases import case_of, counterparts
from muhlab.lab.tree.markers import ADDED, BEGIN, END
from muhlab.lab.tree.tuning_headers import file_of
from muhlab.policy import Choice, Policy
from muhlab.runtime.elements import item_sizes
from muhlab.runtime.tunings import Tuning

MARK = "// Written by `muhlab export`"  # begins every header, and lets a later export replace it
# Of all that is not between the markers, so that a later export can tell whether the file was edited.
UNSEALED, SEAL = ", checksum ?", re.compile(rb", checksum ([0-9a-f]{16}|\?)(?=\))")
# With CUB on the include path, common.cuh offers these only through their enums.
NOT_REEXPORTED = ("BLOCK_LOAD_TRANSPOSE", "BLOCK_LOAD_STRIPED", "BLOCK_SCAN_RAKING_MEMOIZE", "LOAD_CV")


class HeaderForm(NamedTuple):
    sees: Callable[[Tuning], Hashable]  # all that its selector can know of a call
    file_name: Callable[[Tuning], str]  # empty where the algorithm lacks this form
    render: Callable[[Sequence[Tuning]], str]
    lacking: str  # what to say then


def checksum(text: bytes) -> bytes:
    return hashlib.sha256(SEAL.sub(b"", ADDED.sub(b"", text))).hexdigest()[:16].encode()


def sealed(text: bytes) -> bytes:
    return text.replace(f"{UNSEALED})".encode(), b", checksum %s)" % checksum(text), 1)


def added_parts(rows: Sequence[Any], policy: str) -> list[str]:
    """What `--into` puts before the body of a selector's call operator, and after it."""
    text = _render("added", rows, policy=policy, begin=BEGIN, end=END)
    return [block.decode() for block in ADDED.findall(text.encode())]


def sizes_of(tuning: Tuning) -> tuple[int, int]:
    return item_sizes(tuning.types)


def seen_shape(tuning: Tuning) -> dict[str, tuple[int, ...]]:
    """Its ranges of the figures that muh's selector is told."""
    muh = case_of(tuning.algorithm).muh
    return {name: tuple(tuning.holds.get(name, ())) for name in (muh.seen_shape if muh else ())}


def kernel_of(tuning: Tuning) -> str:
    return "CUB's kernel" if tuning.kernel == "cub" else "muhlab's kernel"


def scope_of(tuning: Tuning) -> str:
    spans = [
        f"{name} {least} {'and up' if most == INT32_MAX else f'to {most}'}"
        for name, (least, most) in tuning.holds.items()
    ]
    return ", ".join(["/".join(tuning.types), *spans])


def _muh_file(tuning: Tuning) -> str:
    return file_of(tuning.policy.algorithm) if case_of(tuning.algorithm).muh else ""


def _muh_header(rows: Sequence[Tuning]) -> str:
    return _render(rows[0].algorithm, rows, table=case_of(rows[0].algorithm).muh.reachable_rows())


def _cub_file(tuning: Tuning) -> str:
    cub = case_of(tuning.algorithm).cub
    return f"cub_{tuning.algorithm}.cuh" if cub and cub.policy else ""


def _cub_header(rows: Sequence[Tuning]) -> str:
    types = {name for row in rows for name in row.types}
    return _render("cub_selector", rows, types=types, cub=case_of(rows[0].algorithm).cub)


MUH_FORM = HeaderForm(
    lambda tuning: (sizes_of(tuning), *seen_shape(tuning).values()),
    _muh_file,
    _muh_header,
    "muh has no {}, so there is no header in its form.",
)
CUB_FORM = HeaderForm(
    lambda tuning: (tuning.types, *seen_shape(tuning).values()),
    _cub_file,
    _cub_header,
    "CUB 3.6 has no public {} policy with muh's fields, so there is no header in its form.",
)


def _muh_value(name: str, value: Any) -> str:
    if name in counterparts.PREFIXES:
        word = counterparts.PREFIXES[name] + value.upper()
        return f"{type(value).__name__}::{word}" if word in NOT_REEXPORTED else word
    return f"{type(value).__name__}::{value}" if isinstance(value, Choice) else str(value).lower()


def _muh_fields(policy: Policy) -> str:
    """In the order of muh's structs, with the three of the delay in their own braces."""
    words = [_muh_value(name, getattr(policy, name)) for name in policy.as_dict()]
    if hasattr(policy, "delay_kind"):
        words[-3:] = [f"{{{', '.join(words[-3:])}}}"]
    return ", ".join(words)


def _c_types(tuning: Tuning) -> str:
    return ", ".join([*map(counterparts.c_type, tuning.types), "void"][:2])


def _annotation(tuning: Tuning) -> str:
    return f"{annotation.write(tuning.policy, sizes_of(tuning)[0])} {annotation.scores(tuning.speedups)}"


def _inert(value: object) -> str:
    """Spell out each character that could end a comment or carry it on to the next line."""
    text = str(value)
    risky = {match.start() for match in re.finditer(r"\\|(?<=\?)\?|(?<=\*)/|(?<=/)\*", text)}
    return "".join(f"<U+{ord(c):04X}>" if i in risky or not c.isprintable() else c for i, c in enumerate(text))


def _render(template: str, rows: Sequence[Tuning], **values: Any) -> str:
    return _templates().get_template(f"{template}.cuh.j2").render(rows=rows, first=rows[0], **values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), *cases.__path__]),
        finalize=_inert,  # for every value, so that no template can forget it
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(mark=MARK, version=__version__, seal=UNSEALED, muh_value=_muh_value)
    environment.filters.update(
        annotation=_annotation, c_types=_c_types, fields=_muh_fields, kernel=kernel_of, scope=scope_of, sizes=sizes_of
    )
    return environment
