"""Rows of a CSV file, also after pandas or a spreadsheet has saved it again."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from decimal import Decimal
from itertools import count, takewhile
from pathlib import Path

import dateutil.parser
import pandas as pd

from muhlab.checks import brief, moment

# It makes a spreadsheet take a cell as text. The space tells it from an apostrophe that a user typed.
GUARD = "' "
# What a spreadsheet would run, or reading would trim. A negative number is no formula.
_FRAGILE = re.compile(rf"({GUARD})*(?!-[\d.,]+([eE][+-]?\d+)?%?\Z)([=+\-@\s]|.*[\t\r\n]\Z)", re.DOTALL)
_SHEET_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+(,?[ T]+\d+:[\d:.]+\s?(AM|PM|UTC|Z|[+-][\d:]+)?)?", re.IGNORECASE)
_NO_NAME = re.compile(r"(Unnamed: [\d.]+)?")  # of an index that pandas saved, and read again
_ABOVE = re.compile(r"(sep=.\r?\n)?(\s*\n)?")  # the names of the columns: Excel's hint, and blank lines
_LAYOUT = "Remove any lines above the names of the columns and give each line as many fields, or name another file"


def as_line(cells: Iterable[object]) -> str:
    text = io.StringIO()
    # The writer quotes a carriage return only if its own line ending has one.
    csv.writer(text).writerow(
        GUARD + cell if isinstance(cell, str) and _FRAGILE.match(cell) else cell for cell in cells
    )
    return text.getvalue().removesuffix("\r\n") + "\n"


def _unguarded(cell: str) -> str | None:
    text = cell.removeprefix(GUARD)
    return text if text != cell and _FRAGILE.match(text) else None


def table(content: bytes, path: Path, columns: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """The cells as text, by line and column. The file must have `columns`, but `optional` ones may be made empty."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8, or name another file") from None
    above = _ABOVE.match(text)[0]  # type: ignore[index]
    if not (text := text.removeprefix(above)).strip():
        return pd.DataFrame(columns=columns)
    try:
        cells = pd.read_csv(
            io.StringIO(text, newline=""),
            sep=max(",;\t", key=text.partition("\n")[0].count),  # pandas' own guess fails on punctuation in a name
            engine="python",
            dtype=object,
            keep_default_na=False,  # NA is a user's text, and only the fields that a line lacks are missing
            header=None,  # pandas would rename a repeated name
            skip_blank_lines=False,  # they count in a line's number
            skipinitialspace=True,
        ).rename(lambda at: at + 1 + above.count("\n"))
    except (csv.Error, ValueError) as error:
        raise ValueError(f"{path} is not a file of muhlab measurements: {error}. {_LAYOUT}") from None
    cells = cells[[bool("".join(line).strip()) for line in cells.to_numpy(na_value="")]]
    names = [_unguarded(cell) or _name(cell, columns) for cell in cells[:1].to_numpy(na_value="").flat]
    if missing := [name for name in columns if name not in (*names, *optional)]:
        lacks = f"its first line lacks {', '.join(missing[:3])}"
        raise ValueError(f"{path} is not a file of muhlab measurements: {lacks}. {_LAYOUT}")
    if (short := cells.isna().any(axis=1)).any():
        raise ValueError(f"{path}, line {short.idxmax()} has not as many fields as the first line; mend or remove it")
    body, kept = cells[1:], {}
    for at, name in _without_row_numbers(names, body).items():
        if name and name not in kept:
            kept[name] = [_unguarded(cell) or (_trimmed(cell) if name in columns else cell) for cell in body[at]]
        elif name or any(body[at]):
            raise ValueError(f"{path}: column {at + 1} lacks a name of its own; name that column")
    return pd.DataFrame(kept | {name: "" for name in optional if name not in kept}, body.index, dtype=object)


def _without_row_numbers(names: Sequence[str], body: pd.DataFrame) -> dict[int, str]:
    """The columns by position. An index that holds labels is the user's data, so it stays and gets a name."""
    kept = dict(enumerate(names))
    unused = (name for level in count() if (name := f"level_{level}") not in names)
    for at, name in enumerate(takewhile(_NO_NAME.fullmatch, names)):
        if all(re.fullmatch(r"\s*(\d+([.,]0+)?)?\s*", cell) for cell in body[at]):
            del kept[at]
        else:
            kept[at] = name or next(unused)
    return kept


def _trimmed(cell: str) -> str:
    return cell.replace("\xa0", " ").strip()


def _name(cell: str, columns: Sequence[str]) -> str:
    plain = "_".join(cell.lower().split())
    return plain if plain in columns else cell.strip()


def time(cell: str, day_first: bool) -> datetime | None:
    """A stored time, if it can be read. The column is in UTC, also where a spreadsheet has dropped the zone."""
    with suppress(ValueError):
        return moment("time", cell)
    with suppress(ValueError, OverflowError):
        if _SHEET_TIME.fullmatch(cell):  # dateutil would make up whatever is missing
            found = dateutil.parser.parse(cell, dayfirst=day_first and not cell[:4].isdigit())
            return moment("time", found.replace(tzinfo=found.tzinfo or timezone.utc))
    return None


def number(cell: str, kind: type, what: str) -> int | float:
    """muhlab writes two decimals at most, so a mark before three digits may as well group thousands."""
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?", cell):
        raise ValueError(
            f"{what} is {brief(cell)}, whose mark may be a decimal one or not; save it with no thousands marks"
        )
    if kind is int and re.fullmatch(r"[\d.,]+E\+\d+", cell):
        raise ValueError(f"{what} is {brief(cell)}, which has lost digits; format that column as whole numbers")
    if math.isfinite(real(cell, what)):
        exact = Decimal(cell.replace(",", "."))  # a float would lose the last digits of a seed
        if kind is float or int(exact) == exact:
            return kind(exact)
    raise ValueError(f"{what} is {brief(cell)}; write it as a plain number")


def real(cell: str, what: str) -> float:
    """With any number of decimals, behind a point or a comma."""
    with suppress(ValueError):
        if not math.isnan(value := float(cell.replace(",", "."))):
            return value
    raise ValueError(f"{what} is {brief(cell)}; write it as a plain number")


def truth(cell: str, what: str) -> bool:
    if not (found := re.fullmatch(r"(?i)(true|1(?:[.,]0+)?)|false|0([.,]0+)?", cell)):
        raise ValueError(f"{what} is {brief(cell)}; write it as True or False")
    return bool(found[1])
