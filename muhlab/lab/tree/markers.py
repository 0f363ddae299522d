"""The comments that enclose what `muhlab export --into` adds to a tree's header."""

import re

BEGIN, END = "// muhlab export: begin", "// muhlab export: end"
ADDED = re.compile(rf"^[ \t]*{BEGIN}(?:(?!{BEGIN}).)*?^[ \t]*{END}[ \t\r]*\n".encode(), re.DOTALL | re.MULTILINE)


def added_lines(text: bytes) -> set[int]:
    spans = ((text.count(b"\n", 0, block.start()), block[0].count(b"\n")) for block in ADDED.finditer(text))
    return {before + at + 1 for before, count in spans for at in range(count)}
