"""How text and tables look in a terminal and in Jupyter. pandas has no say in it, so strict nbval holds."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from muhlab.checks import brief


class Text(str):
    """A notebook shows it without quotes."""

    __repr__ = str.__str__


class Table:
    """A table with a caption, from a DataFrame or from one dict for each line.

    >>> lab.Table([{"threads": 128, "items": 7}], "My policies")
    """

    def __init__(self, rows: Iterable[Mapping[str, Any]] | Any, caption: str = "", columns: Sequence[str] = ()) -> None:
        given = rows.to_dict("records") if hasattr(rows, "to_dict") and hasattr(rows, "columns") else rows
        rows = list(given) if isinstance(given, Iterable) else [given]
        if not all(hasattr(row, "keys") for row in rows):
            raise TypeError(f"a table takes a DataFrame or a dict for each line, not {brief(given)}")
        columns = columns or list(dict.fromkeys(name for row in rows for name in row))
        self.caption, self.columns = caption, [str(name).replace("_", " ") for name in columns]
        self.cells = [[str(row.get(name, "")) for name in columns] for row in rows]

    def __repr__(self) -> str:
        lines = [self.columns, *self.cells]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self.caption, *("  ".join(map(str.rjust, line, widths)) for line in lines)]).strip("\n")

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(line(cells, "td") for cells in self.cells)
        head = f"<caption>{html.escape(self.caption)}</caption><thead>{line(self.columns, 'th')}</thead>"
        return f"<table>{head}<tbody>{body}</tbody></table>"


class AsTable:
    """Jupyter shows an object of this class as its `_table()`."""

    def _table(self) -> Table:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self._table()))
