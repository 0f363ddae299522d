"""Tunings as C++: a tuning header in muh's form, and a policy selector for CUB. The templates hold the rules."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from muhlab import __version__, annotation, selectors
from muhlab.checks import INT32_MAX
from muhlab.hardware import profile
from muhlab.kernels.tunings import Tuning
from muhlab.lab import spelling
from muhlab.policy import Choice, Policy, ScanByKeyPolicy

MARK = "// Written by `muhlab export`"  # begins every header, and lets a later export replace it
# With CUB on the include path, common.cuh offers these only through their enums.
NOT_REEXPORTED = ("BLOCK_LOAD_TRANSPOSE", "BLOCK_LOAD_STRIPED", "BLOCK_SCAN_RAKING_MEMOIZE", "LOAD_CV")


class Form(NamedTuple):
    sees: Callable[[Tuning], Hashable]  # all that its selector can know of a call
    file_name: Callable[[Tuning], str | None]  # None where the algorithm lacks this form
    render: Callable[[Sequence[Tuning]], str]


def sizes_of(tuning: Tuning) -> tuple[int, ...]:
    """Of a key and of a value, which is 0 if there are none."""
    return (*(np.dtype(name).itemsize for name in tuning.types), 0)[:2]


def kernel_of(tuning: Tuning) -> str:
    return "CUB's kernel" if tuning.kernel == "cub" else "muhlab's kernel"


def scope_of(tuning: Tuning) -> str:
    spans = [
        f"{name} {least} {'and up' if most == INT32_MAX else f'to {most}'}"
        for name, (least, most) in tuning.holds.items()
    ]
    return ", ".join(["/".join(tuning.types), *spans])


def _muh_header(rows: Sequence[Tuning]) -> str:
    name = rows[0].policy.algorithm
    return _render(f"tuning_{name}", rows, table=_muh_table(name))


def _cub_header(rows: Sequence[Tuning]) -> str:
    return _render("cub_selector", rows, types={name for row in rows for name in row.types})


FORMS = (
    Form(
        lambda tuning: (sizes_of(tuning), *tuning.holds.get("k", ())),
        lambda tuning: f"tuning_{tuning.policy.algorithm}.cuh",
        _muh_header,
    ),
    Form(
        lambda tuning: (tuning.types, *tuning.holds.get("k", ())),
        lambda tuning: f"cub_{tuning.algorithm}.cuh" if tuning.algorithm in spelling.SELECTORS else None,
        _cub_header,
    ),
)


def _muh_table(algorithm: str) -> Any:
    """The rows of muh's own that its selector can reach, before any cap."""
    if algorithm == "merge":
        return {bool(row["use_bulk_copy"]): row for row in selectors.table("merge")}
    reachable: dict[Any, Policy] = {}
    ample = replace(profile("bi-v100"), smem_per_block=1 << 30)
    if algorithm == "reduce_by_key":
        pairs = ((row["key_size"], row["value_size"]) for row in selectors.table(algorithm))
        reachable = {sizes: selectors.reduce_by_key(ample, *sizes) for sizes in pairs}
    elif algorithm == "rle_encode":
        reachable = {
            row["key_size"]: selectors.rle_encode(ample, row["key_size"]) for row in selectors.table(algorithm)
        }
    elif algorithm == "scan_by_key":
        for row in selectors.table(algorithm):
            policy = selectors.from_row(ScanByKeyPolicy, row, scan_algorithm="warp_scans")
            reachable.setdefault((row["key_size"], row["value_size"], row["requires"]), policy)
    return reachable


def _muh_value(name: str, value: Any) -> str:
    if name in spelling.PREFIXES:
        word = spelling.PREFIXES[name] + value.upper()
        return f"{type(value).__name__}::{word}" if word in NOT_REEXPORTED else word
    return f"{type(value).__name__}::{value}" if isinstance(value, Choice) else str(value).lower()


def _muh_fields(policy: Policy) -> str:
    """In the order of muh's structs, with the three of the delay in their own braces."""
    words = [_muh_value(name, getattr(policy, name)) for name in policy.as_dict()]
    if hasattr(policy, "delay_kind"):
        words[-3:] = [f"{{{', '.join(words[-3:])}}}"]
    return ", ".join(words)


def _c_types(tuning: Tuning) -> str:
    return ", ".join([*map(spelling.c_type, tuning.types), "void"][:2])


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
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("header_templates")),
        finalize=_inert,  # for every value, so that no template can forget it
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(mark=MARK, version=__version__, spelling=spelling, muh_value=_muh_value)
    environment.filters.update(
        annotation=_annotation, c_types=_c_types, fields=_muh_fields, kernel=kernel_of, scope=scope_of, sizes=sizes_of
    )
    return environment
