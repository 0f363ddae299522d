"""Rows of a CSV file, also after a spreadsheet has saved it again."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

SEPARATORS = ",;\t"


def lines(content: bytes, path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Where each line is, and its cells by column. The file must have `columns`, and may have more."""
    try:
        text = re.sub(r"\Asep=.\r?\n", "\n", content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8, or name another file") from None
    separator = max(SEPARATORS, key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t")
    try:
        filled = (cells for cells in reader if "".join(cells).strip())
        names = [_name(cell, columns) for cell in next(filled, columns)]
        if missing := [name for name in columns if name not in names]:
            raise ValueError(
                f"{path} is not a file of muhlab measurements: its first line lacks {', '.join(missing[:3])}. "
                "Remove any lines above the names of the columns, or name another file"
            )
        for cells in filled:
            where = f"{path}, line {reader.line_num}"
            if len(cells) != len(names):
                raise ValueError(f"{where} has not as many fields as the first line; mend or remove it")
            used = [(name, cell) for name, cell in zip(names, cells, strict=True) if name or cell]
            line = dict(used)
            if len(line) < len(used) or "" in line:
                raise ValueError(f"{where} has a cell in a column without a name of its own; name that column")
            yield where, line | {name: line[name].replace("\xa0", " ").strip() for name in columns}
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}; mend it, or name another file") from None


def _name(cell: str, columns: Sequence[str]) -> str:
    plain = "_".join(cell.lower().split())
    return plain if plain in columns else cell.strip()


def number(cell: str, kind: type, what: str) -> int | float:
    """muhlab writes two decimals at most, so a mark before three digits may as well group thousands."""
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?", cell):
        raise ValueError(f"{what} is {cell!r}, whose mark may be a decimal one or not; save it with no thousands marks")
    if kind is int and re.fullmatch(r"[\d.,]+E\+\d+", cell):
        raise ValueError(f"{what} is {cell!r}, which has lost digits; format that column as whole numbers")
    try:
        value = float(cell.replace(",", "."))
        if math.isfinite(value) and kind(value) == value:
            return kind(value)
    except ValueError:
        pass
    raise ValueError(f"{what} is {cell!r}; write it as a plain number")
