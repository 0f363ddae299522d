"""Adding measured rows to a copy of a user's own header. Nothing of theirs is changed or removed.

The body of the call operator becomes a lambda, and a row overwrites the measured fields of its answer. So the structs
stay as they are, and fields that we did not measure keep the tree's values. A row that would leave one of those stale
is refused.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from muhlab.hardware import Profile
from muhlab.lab.audit.entries import ILLEGAL
from muhlab.lab.audit.questions import SIZES
from muhlab.lab.audit.surveys import survey
from muhlab.lab.cases.counterparts import PREFIXES
from muhlab.lab.export import header_text
from muhlab.lab.tree.compiled_selector import shown, spelled
from muhlab.lab.tree.dataflow import origins
from muhlab.lab.tree.markers import ADDED, BEGIN, END
from muhlab.lab.tree.naming import SIZE_ARGUMENTS, Match, Unmatched, Values, means
from muhlab.lab.tree.parsing import Member
from muhlab.lab.tree.tuning_headers import Header, Tree, file_of
from muhlab.runtime.tunings import Tuning

# Fields that say by their names what they follow from, even where a table has them as plain numbers.
TILE = ("threads_per_block", "items_per_thread")
DERIVED = {
    r"(block_)?tile(_(size|items|bytes|len\w*))?|(items|keys|bytes)_per_(tile|block)|block_items": TILE,
    r"(dynamic_)?(smem|shared)(_mem\w*)?(_bytes|_size)?": (*TILE, "bits_per_pass", "max_batches_per_block"),
    r"(num_|n_|block_)?warps(_per_block)?|warp_count": ("threads_per_block",),
    r"(num_|n_|radix_)?(bins|buckets|digits)": ("bits_per_pass",),
}


class AddedRow(NamedTuple):
    tuning: Tuning
    conditions: list[str]
    settings: dict[str, str]


class HeaderCopy:
    """Of the header for one selector. Whatever stands in the way raises a ValueError that says why."""

    def __init__(self, tree: Tree, name: str, hw: Profile) -> None:
        self._tree, self._hw, self.file = tree, hw, file_of(name)
        if not (tree.folder / self.file).is_file():
            raise ValueError("is not in the tree; export without --into for a whole header")
        # The tree may hold the rows of an earlier export.
        text = (tree.folder / self.file).read_bytes()
        self._text = ADDED.sub(b"", text)
        if any(mark.encode() in self._text for mark in (BEGIN, END)):
            raise ValueError("has lost a marker of an earlier export's rows; restore it, or take those rows out")
        header = tree.build(tree.folder / self.file, hw) if text == self._text else self._built(self._text)
        self._match = Match(name, header)
        self._places, self._switches = self._match.places()
        if not self._match.selector.body or self._match.selector.made_from:
            raise ValueError("can take no rows: its selector has a constructor, or its call operator is elsewhere")
        self._origins = origins(self._match.selector.operator)
        self._answers = survey(header, hw, SIZES).answers

    def row(self, tuning: Tuning) -> AddedRow:
        members = {member.path: member for member in self._match.selector.fields}
        settings = {path: self._enum(members[path], word) for path, word in self._switches.items()}
        has_values = header_text.sizes_of(tuning)[1] > 0
        for name in tuning.policy.as_dict():
            value = getattr(tuning.policy, name)
            if name not in self._places and value is not False:
                raise ValueError(f"the policy in {self.file} has no field for {name}")
            for member in self._places.get(name, ()):
                if member.values:
                    word = PREFIXES[name] + value.upper() if name in PREFIXES else str(value)
                    settings[member.path] = self._enum(member, word)
                else:
                    idle = isinstance(value, bool) and "value" in member.name and not has_values
                    settings[member.path] = "false" if idle else str(value).lower()
        conditions = self._conditions(tuning)
        if stale := [f"{path} follows from {source}" for path, source in self._stale(tuning, settings)]:
            raise ValueError(
                f"in {self.file}, {' and '.join(stale)}, which the row changes; compute such a value in a member "
                "function of the policy, or give it a constant of its own if it is independent"
            )
        return AddedRow(tuning, conditions, settings)

    def _stale(self, tuning: Tuning, settings: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Each field that the row does not set, with one that it follows from and that the row changes."""
        sizes = header_text.sizes_of(tuning)
        answers = [one.fields for one in self._answers if one.entry and one.entry.case.sizes == sizes]
        changed = [
            path
            for path, word in settings.items()
            if {str(one[path]).lower() for one in answers} != {word.rpartition("::")[2].lower()}
        ]
        for path, own in self._origins.items():
            if path not in settings:
                traced = (one for one in changed if own().parts & self._origins[re.sub(r"\[\d+]", "", one)]().whole)
                evident = (one for one in self._evident_sources(path, answers, sizes) if one in changed)
                if source := next(chain(traced, evident), None):
                    yield path, source

    def _evident_sources(self, path: str, answers: Sequence[Values], sizes: tuple[int, int]) -> list[str]:
        """Where a table's author did the arithmetic, only a field's name or its values can tell."""
        (part, _, name), fields = path.rpartition("."), self._match.selector.fields
        threads, items = (self._places[one][0] for one in TILE)
        if part not in ("", threads.part) and any(one.part == part and means(one, TILE[0]) for one in fields):
            return []  # it belongs to another kernel's tile
        sources = next((found for names, found in DERIVED.items() if re.fullmatch(names, name.lower())), ())
        for factor in (1, *filter(None, sizes), sum(sizes)):
            if answers and all(one.get(path) == factor * one[threads.path] * one[items.path] for one in answers):
                sources = (*sources, *TILE)
        return [member.path for source in sources for member in self._places.get(source, ())]

    def with_rows(self, rows: Sequence[AddedRow]) -> tuple[bytes, list[str]]:
        """The new header, once it has been compiled and audited, and notes on what was wrong with it before."""
        assert self._match.selector.body
        start, end = self._match.selector.body
        head, body, tail = self._text[: start + 1], self._text[start + 1 : end - 1], self._text[end - 1 :]
        newline = b"\r\n" if b"\r\n" in self._text else b"\n"
        opening, closing = (
            part.encode().replace(b"\n", newline)
            for part in header_text.added_parts(rows, self._local(self._match.selector.policy))
        )
        # Whole lines are added. A brace that shares its line with code is given a line break first.
        first = re.match(rb"[ \t]*(//[^\n\\]*)?\r?\n", body)
        head, body = (head + first[0], body[first.end() :]) if first else (head + newline, body)
        last = re.search(rb"(?<=\n)[ \t]*\Z", body)
        body, tail = (body[: last.start()], last[0] + tail) if last else (body + newline, tail)
        text = header_text.sealed(head + opening + body + closing + tail)
        return text, self._audited(text, rows)

    def _built(self, text: bytes) -> Header:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, self.file)).write_bytes(text)
            try:
                header = self._tree.build(path, self._hw)
            except ValueError as error:
                raise ValueError(str(error).replace(f"{folder}/", "")) from None
        return header._replace(notes=[note.replace(f"{folder}/", "") for note in header.notes])

    def _audited(self, text: bytes, rows: Sequence[AddedRow]) -> list[str]:
        header = self._built(text)
        found, match = survey(header, self._hw, SIZES), Match(self._match.name, header)
        illegal = [answer for answer in found.answers if answer.legal is False]
        for answer in illegal:
            if answer.line in header.added:
                reasons = "; ".join(why for flag, why in answer.flags.items() if flag in ILLEGAL)
                raise ValueError(f"would fail the audit in a measured row, for {spelled(answer.inputs)}: {reasons}")
        for at, row in enumerate(rows):
            arguments = self._arguments(row.tuning)
            (reply,) = match.program.ask(self._hw, [match.inputs(arguments)])
            got = not reply.ending and match.policy(shown(match.selector.fields, reply.fields), self._hw, arguments)
            # Ranges of a shape may overlap, and then the earlier row answers.
            rivals = [one.tuning for one in rows[: at + 1] if self._covers(one.tuning, arguments)]
            if not got or not rivals[0].policy.as_dict().items() <= got.as_dict().items():
                raise ValueError(f"would not return the row for {header_text.scope_of(row.tuning)}")
        notes = [f"{self.file} {failure['reason']}." for failure in found.failures]
        own = f"{self.file} keeps {len(illegal)} policies of its own that are illegal on {self._hw.label}."
        return [*found.notes, *notes, *[f"{own} `muhlab audit --headers` lists them."] * bool(illegal)]

    def _arguments(self, tuning: Tuning) -> dict[str, Any]:
        """Of our selector, for a call that the tuning covers."""
        known = dict(zip(SIZE_ARGUMENTS, header_text.sizes_of(tuning), strict=True)) | self._match.muh.needed(
            tuning.policy
        )
        known |= {name: span[0] for name, span in self._spans(tuning).items() if span}
        return {name: known.get(name, default) for name, default in self._match.defaults.items()}

    def _spans(self, tuning: Tuning) -> dict[str, tuple[int, ...]]:
        """By the selector's argument."""
        return {self._match.muh.seen_shape[name]: span for name, span in header_text.seen_shape(tuning).items()}

    def _covers(self, tuning: Tuning, arguments: dict[str, Any]) -> bool:
        own, spans = self._arguments(tuning), self._spans(tuning)
        inside = all(span[0] <= arguments[name] <= span[1] for name, span in spans.items() if span)
        return inside and all(own.get(name) == arguments.get(name) for name in SIZE_ARGUMENTS)

    def _conditions(self, tuning: Tuning) -> list[str]:
        """Only calls like the measured one get the row: the same sizes, primitive types and 32-bit offsets."""
        match, arguments, spans = self._match, self._arguments(tuning), self._spans(tuning)
        if untold := [name for name in SIZE_ARGUMENTS if arguments.get(name) and name not in match.theirs]:
            raise Unmatched(f"the selector in {self.file} has no input for {untold[0]}")
        meanings, found = {member.path: name for name, member in match.theirs.items()}, []
        for member, value in zip(match.selector.inputs, match.inputs(arguments), strict=True):
            name, path = meanings.get(member.path), member.path
            if name in spans:
                found += [f"{path} {sign} {limit}" for sign, limit in zip((">=", "<="), spans[name], strict=False)]
            elif name and member.is_number:
                found.append(f"{path} == {value}")
            elif member.name == "keys_only":
                found.append(f"{'!' * (not value)}{path}")
            elif member.is_number and "offset" in member.name:
                found.append(f"{path} <= 4")
            elif member.type == "bool" and value and (name or "primitive" in member.name):
                # CUB does not count 16-byte keys as primitive.
                found += [path] * (not ("key" in member.name and arguments["key_size"] > 8))
        return found

    def _enum(self, member: Member, word: str) -> str:
        if word not in member.values:
            raise ValueError(f"the tree's {member.type} has no {word}")
        return f"{self._local(member.type)}::{word}"

    def _local(self, name: str) -> str:
        """Without the namespaces that the selector is in."""
        for outer in self._match.selector.name.split("::")[:-1]:
            name = name.removeprefix(f"{outer}::")
        return name
