"""Which tunings go into which header, and writing the headers."""

import shlex
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from muhlab import hardware
from muhlab.algorithm import ALGORITHMS, named
from muhlab.checks import INT32_MAX, brief, one_of, whole_number
from muhlab.files import replacing
from muhlab.hardware import REPORTED, Profile
from muhlab.lab.audit.entries import Flag, faults
from muhlab.lab.cases import counterparts
from muhlab.lab.export import header_text
from muhlab.lab.export.header_text import CUB_FORM, MUH_FORM, HeaderForm
from muhlab.lab.export.insertion import AddedRow, HeaderCopy
from muhlab.lab.tree.markers import ADDED
from muhlab.lab.tree.tuning_headers import PATTERN, Tree, file_of
from muhlab.runtime import tunings
from muhlab.runtime.elements import element_type
from muhlab.runtime.tunings import Tuning

Headers = dict[str, tuple[bytes, list[Tuning]]]  # by file name: the text, and its rows


class Export(NamedTuple):
    written: dict[Path, str]  # each header, and what it holds
    notes: list[str]  # what was left out, and why


def export(
    paths: Sequence[str | Path] = (),
    out: str | Path = "exported",
    *,
    card: str | None = None,
    algorithm: str | None = None,
    kernel: str | None = None,
    portable: bool = False,
    size: int | None = None,
    into: str | Path | None = None,
    profile: Profile | str | None = None,
) -> Export:
    """Write the tunings in these files and folders, by default the stored ones, as headers in the folder `out`.

    They get the rows that the card `profile` can run, by default the BI-V100 as its owners report it. With `into`, the
    headers are copies of that muh tree's own.
    """
    hw = hardware.profile(REPORTED if profile is None else profile)
    wanted = {"build": "portable"} if portable else {}
    if algorithm is not None:
        wanted["algorithm"] = named(algorithm).name
    if kernel is not None:
        wanted["kernel"] = one_of("kernel", kernel, tunings.KERNELS)
    if size is not None:
        whole_number("size", size)
    found, folder = _of_one_card(_load(paths), card, wanted), Path(out).expanduser()

    tree = None if into is None else Tree(into)
    if tree and folder.resolve().is_relative_to(tree.root):
        raise ValueError(f"{folder} is inside {tree.root}, which an export never changes; choose another --out")

    headers, notes = Headers(), list[str]()
    for name in ALGORITHMS:
        ranked = _ranked(_of_one_kernel([tuning for tuning in found if tuning.algorithm == name]), size, notes)
        headers |= _copies(ranked, tree, hw, notes) if tree else _whole_headers(ranked, hw, notes)
    if tree:
        left = [path for path in sorted(folder.glob(PATTERN)) if path.name not in headers and path.is_file()]
        notes += [f"{path} is not from this export, and was left as it is." for path in left]
    notes = list(dict.fromkeys(notes))
    if not headers:
        raise ValueError("\n".join(["there is nothing to export.", *notes]))
    for name, (text, _) in headers.items():
        _refuse_to_lose(folder / name, text, tree)
    written = {}
    for name, (text, rows) in headers.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(text)
        count = f"{len(rows)} measured row{'s' * (len(rows) > 1)}"
        written[folder / name] = f"{count}, from {header_text.kernel_of(rows[0])} on {rows[0].card}"
    return Export(written, notes)


def _whole_headers(ranked: list[Tuning], hw: Profile, notes: list[str]) -> Headers:
    headers = {}
    for form in (MUH_FORM, CUB_FORM):
        if rows := _rows(ranked, form, hw, notes):
            headers[form.file_name(rows[0])] = header_text.sealed(form.render(rows).encode()), rows
    return headers


def _copies(ranked: list[Tuning], tree: Tree, hw: Profile, notes: list[str]) -> Headers:
    if not (wanted := _rows(ranked, MUH_FORM, hw, notes)):
        return {}
    # The selector that a call uses, though a tuning's own policy class may be that of another.
    name, rows = named(wanted[0].algorithm).selectors[-1].__name__, dict[str, AddedRow]()
    try:
        copy = HeaderCopy(tree, name, hw)
        for tuning in wanted:
            try:
                row = copy.row(tuning)
                if rows.setdefault(str(row.conditions), row) is not row:
                    raise ValueError(f"the selector in {copy.file} cannot tell its calls from those of another row")
            except ValueError as error:
                notes.append(f"Refused {_label(tuning)}: {error}.")
        if not rows:
            return {}
        text, remarks = copy.with_rows(list(rows.values()))
    except ValueError as error:
        notes.append(f"Refused every row for {file_of(name)}: it {' '.join(str(error).split())}.")
        return {}
    notes += remarks
    return {copy.file: (text, [row.tuning for row in rows.values()])}


def _load(paths: Sequence[str | Path]) -> list[Tuning]:
    """In order of precedence, which among named files is the newest first."""
    found = [] if paths else tunings.stored()
    for path in (Path(path).expanduser() for path in paths):
        if not (files := tunings.files_in(path) if path.is_dir() else [path]):
            raise ValueError(f"{path} holds no .toml file; name a folder that `muhlab tune` wrote to")
        found += [tuning for file in files for tuning in tunings.read(file)]
    if not found:
        raise ValueError(f"there are no tunings in {tunings.folder()}; run `muhlab tune --exportable`, or name a file")
    for tuning in found:
        try:
            _check(tuning)
        except ValueError as error:
            raise ValueError(f"{tuning.file} cannot be exported ({error}); mend it, or move it away") from None
    return sorted(found, key=lambda tuning: tuning.moment, reverse=True) if paths else found


def _check(tuning: Tuning) -> None:
    """Reading a tuning lets any text through as its card and types, and they become C++."""
    if not tuning.card:
        raise ValueError(f"card must be a name, not {tuning.card!r}")
    record, (key_type, *value_types) = named(tuning.algorithm), tuning.types
    element_type("key_type", key_type, wide=record.wide_keys)
    if value_types and "value_type" not in record.arrays.values():
        raise ValueError(f"types is {brief(tuning.types)}, but {tuning.algorithm} has no values")
    if value_types or record.needs_values:
        element_type("value_type", ", ".join(value_types))


def _of_one_card(everything: list[Tuning], card: str | None, wanted: dict[str, str]) -> list[Tuning]:
    # A card's name is part of its slices' names, so an exact name must not reach them.
    matching = [tuning for tuning in everything if tuning.card.casefold() == (card or "").casefold()]
    matching = matching or [tuning for tuning in everything if (card or "").casefold() in tuning.card.casefold()]
    found = [tuning for tuning in matching if wanted.items() <= vars(tuning).items()]
    if not found:
        kinds = sorted({f"  {t.algorithm}, {t.kernel} kernel, {t.build} build, on {t.card}" for t in everything})
        raise ValueError("\n".join(["no tuning matches the options; these can be chosen:", *kinds]))
    if len(cards := sorted({tuning.card for tuning in found})) > 1:
        options = " or ".join(f"--card {shlex.quote(name)}" for name in cards)
        raise ValueError(f"the tunings are of {len(cards)} cards, and a header holds one; choose with {options}")
    return found


def _of_one_kernel(found: list[Tuning]) -> list[Tuning]:
    """Of one build too: the default one, unless there is only the portable."""
    found = [tuning for tuning in found if tuning.build == "default"] or found
    if len({tuning.kernel for tuning in found}) > 1:
        raise ValueError(
            f"{found[0].algorithm} was tuned on two kernels, and a header holds one; "
            "choose with --kernel muhlab or --kernel cub"
        )
    return found


def _span(tuning: Tuning, name: str) -> list[int]:
    return tuning.holds.get(name, [1, INT32_MAX])


def _ranked(found: list[Tuning], size: int | None, notes: list[str]) -> list[Tuning]:
    """Those that cover `size`, the most wanted first. Ties keep their precedence."""

    def rank(tuning: Tuning) -> tuple[int, ...]:
        record, seen = named(tuning.algorithm), header_text.seen_shape(tuning)
        current = tuning.kernel == "cub" or tuning.kernel_version == record.kernel_version
        exportable = not counterparts.unexportable(tuning.policy)
        others = [_span(tuning, name)[1] for name in record.shape if name not in ("size", *seen)]
        return size or _span(tuning, "size")[1], *others, exportable, current

    covering = [t for t in found if size is None or _span(t, "size")[0] <= size <= _span(t, "size")[1]]
    for tuning in found:
        if all(tuning.types != other.types for other in covering):
            notes.append(f"Skipped {_label(tuning)}: it does not cover --size {size}.")
    return sorted(covering, key=rank, reverse=True)


def _rows(ranked: list[Tuning], form: HeaderForm, hw: Profile, notes: list[str]) -> list[Tuning]:
    """The first exportable tuning that the card can run, for each case that a selector can tell apart."""
    rows: dict[Hashable, Tuning] = {}
    for tuning in ranked:
        if form.sees(tuning) in rows:
            continue
        if ours := counterparts.unexportable(tuning.policy):
            notes.append(
                f"Skipped {_label(tuning)}: only muhlab's kernel has {' and '.join(ours)}. "
                f"Measure it again with `muhlab tune {tuning.algorithm} --exportable`."
            )
            continue
        found = faults(tuning.policy, hw, header_text.sizes_of(tuning), any_kernel=tuning.kernel != "muhlab")
        remark = found.pop(Flag.MUHLAB_LIMIT, None)
        if found:
            notes.append(
                f"Refused {_label(tuning)}: {hw.label} cannot run it: {'; '.join(found.values())}. "
                "Tune on that card, or name the header's card with --profile."
            )
            continue
        rows[form.sees(tuning)] = tuning
        if remark:
            notes.append(f"Check that CUB's kernel for {_label(tuning)} fits {hw.label}: {remark}.")
    if rows and not form.file_name(ranked[0]):
        notes.append(form.lacking.format(ranked[0].algorithm))
        return []
    return list(rows.values())


def _label(tuning: Tuning) -> str:
    return f"{tuning.algorithm} of {header_text.scope_of(tuning)}"


def _refuse_to_lose(path: Path, new: bytes, tree: Tree | None) -> None:
    if tree and path.exists() and any(path.samefile(own) for own in tree.paths if own.exists()):
        raise ValueError(f"{path} is a link to the tree's own header; remove it, or choose another --out")
    if not path.exists():
        return
    text = path.read_bytes() if path.is_file() else b""
    is_whole, has_rows = text.startswith(header_text.MARK.encode()), ADDED.search(text)
    if not (is_whole or (tree and has_rows)):
        raise ValueError(f"{path} was not written by `muhlab export`; move it away, or choose another --out")
    # The checksum tells an edited copy from one that the tree has moved on from. A whole header may have none.
    seals = header_text.SEAL.findall(text)
    if (seals or has_rows) and header_text.checksum(text) not in (*seals, header_text.checksum(new)):
        cause = "was edited after its export" if seals else "differs from the tree's header"
        fix = "put it over the tree's header or move it away" if tree else "move it away"
        raise ValueError(f"{path} {cause}, and this export would lose that; {fix}, or choose another --out")
