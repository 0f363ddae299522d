"""Which blocks of a tree's files the preprocessor drops, as the compiler's own output shows it."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path

LINE_MARKER = re.compile(rb'# (\d+) "(.*)"([ \d]*)')
LEXEME = re.compile(rb"""//(?:\\\r?\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
DIRECTIVE = re.compile(rb"\s*#\s*(\w*)")
# Headers are read without CUB, so the branch that takes its enums is dropped on every card.
WITH_CUB = re.compile(rb"\s*#\s*if\s+__has_include\s*\(\s*<cub/[^>]*>\s*\)\s*")


def dropped_blocks(preprocessed: bytes) -> Iterator[tuple[Path, list[int]]]:
    """For each, its file and the lines of its rows: its return statements, or else the line where it starts."""
    for file, kept in _kept_lines(preprocessed).items():
        for block in _blocks(file.read_bytes()):
            if block and not kept & block.keys():
                yield file, [at for at, line in block.items() if re.search(rb"\breturn\b", line)] or [min(block)]


def _kept_lines(preprocessed: bytes) -> dict[Path, set[int]]:
    """Of each file that is not the system's."""
    by_name: dict[bytes, set[int]] = {}
    kept, at = set[int](), 0
    for line in preprocessed.split(b"\n"):
        if marker := LINE_MARKER.fullmatch(line):
            is_system = b"3" in marker[3] and marker[2] not in by_name  # a system macro marks a user's line too
            kept, at = set() if is_system else by_name.setdefault(marker[2], set()), int(marker[1])
        else:
            kept |= {at} if line.strip() else set()
            at += 1
    found: dict[Path, set[int]] = {}
    for name, kept in by_name.items():
        if (file := Path(os.fsdecode(codecs.escape_decode(name)[0]))).is_file():
            found.setdefault(file.resolve(), set()).update(kept)
    return found


def _blocks(text: bytes) -> Iterator[dict[int, bytes]]:
    """The lines of each branch of a conditional that would show in the output, without those of inner branches."""
    code = LEXEME.sub(lambda found: b"\n" * found[0].count(b"\n") if found[0][:1] == b"/" else b'""', text)
    branches: list[tuple[bytes, dict[int, bytes]]] = []
    word, continued = None, False
    for at, line in enumerate(code.split(b"\n"), 1):
        if not continued:
            word = directive[1] if (directive := DIRECTIVE.match(line)) else None
            if word and word.startswith((b"el", b"endif")) and branches:
                condition, block = branches.pop()
                if not WITH_CUB.fullmatch(condition):
                    yield block
            if word and word.startswith((b"if", b"el")):
                branches.append((line, {}))
        if branches and line.strip() and word in (None, b"define", b"include"):
            branches[-1][1][at] = line
        continued = line.rstrip().endswith(b"\\")
