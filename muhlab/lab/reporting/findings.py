"""What a report reads from executed cells: answers, pictures, tables, and the cards and times that they showed.

`lab.Answer`, `lab.plot` and `lab.table` leave notes for it under the key "muhlab" of their output's metadata.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nbformat import NotebookNode

from muhlab.lab.showing.labels import joined

TAG = "finding"  # the index shows the pictures and captioned tables of a cell with this tag

Cells = Sequence[NotebookNode]


class Picture(NamedTuple):
    url: str
    alt: str
    width: int | None  # at which a high-resolution plot is meant to be seen


class Finding(NamedTuple):
    answers: tuple[tuple[str, str], ...]  # each with the cards that it names
    exhibits: tuple[Picture | str, ...]  # a table is its HTML


class Time(NamedTuple):
    set_name: str
    table: int  # which of the set's tables showed it
    details: Mapping[str, str]  # the words for its problem's types and options
    text: str


class Line(NamedTuple):
    problem: str
    timed: str
    cells: dict[str, list[tuple[str, str]]]  # each set's times, with the details that `problem` leaves open


def finding(cells: Cells) -> Finding:
    answers = [(note["answer"], " and ".join(note["cards"])) for note in _notes(cells) if "answer" in note]
    tagged = [cell for cell in cells if TAG in cell.metadata.get("tags", [])]
    exhibits = [_table(output) or picture(output, cell) for cell in tagged for output in cell.get("outputs", [])]
    return Finding(tuple(answers), tuple(filter(None, exhibits)))


def _table(output: NotebookNode) -> str:
    html = output.get("data", {}).get("text/html", "")
    return html if html.startswith("<table><caption>") else ""


def cards(cells: Cells) -> list[str]:
    return list(dict.fromkeys(card for note in _notes(cells) for card in note.get("cards", [])))


def times(sets: Mapping[str, Cells]) -> dict[str, list[Line]]:
    """The times of muhlab's and the user's policies in each set's tables, by card."""
    alike = defaultdict(list)
    for set_name, cells in sets.items():
        for table, note in enumerate(_notes(cells)):
            for line in note.get("lines", []):
                for timed, text in line["times"].items():
                    alike[line["card"], line["problem"], timed].append(Time(set_name, table, line["details"], text))
    found = defaultdict(list)
    for (card, problem, timed), group in alike.items():
        # Details that one table tells apart keep their own lines. Those that only the sets change share a line.
        tables = _grouped(group, lambda time: (time.set_name, time.table))
        apart = {name for table in tables for name in _varying(table)}
        for members in _grouped(group, lambda time, apart=apart: _words(time, apart)):
            found[card].append(_line(problem, timed, members))
    return found


def _line(problem: str, timed: str, members: Sequence[Time]) -> Line:
    varying = _varying(members)
    cells: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for time in members:
        if (entry := (time.text, _words(time, varying))) not in cells[time.set_name]:
            cells[time.set_name].append(entry)
    return Line(joined(problem, _words(members[0], members[0].details.keys() - varying)), timed, cells)


def _grouped(group: Sequence[Time], key: Callable[..., object]) -> list[list[Time]]:
    return [[time for time in group if key(time) == value] for value in dict.fromkeys(map(key, group))]


def _varying(group: Sequence[Time]) -> set[str]:
    return {name for one in group for name in one.details if len({time.details.get(name) for time in group}) > 1}


def _words(time: Time, names: set[str]) -> str:
    return joined(*(words for name, words in time.details.items() if name in names))


def _notes(cells: Cells) -> list[Mapping[str, Any]]:
    notes = (output.get("metadata", {}).get("muhlab") for cell in cells for output in cell.get("outputs", []))
    return [note for note in notes if isinstance(note, Mapping)]


def picture(output: NotebookNode, cell: NotebookNode) -> Picture | None:
    if not (url := image_url(output.get("data", {}))):
        return None
    text = output.data.get("text/plain", "")
    says_nothing = not text or text.startswith("<")  # such as "<Figure size 640x480 with 1 Axes>"
    alt = cell.metadata.get("alt") or ("A picture that the notebook's code draws" if says_nothing else text)
    return Picture(url, str(alt), output.metadata.get("image/png", {}).get("width"))


def image_url(formats: Mapping[str, str]) -> str | None:
    for kind in ("image/svg+xml", "image/png", "image/jpeg", "image/gif"):
        if data := formats.get(kind):
            encoded = base64.b64encode(data.encode()).decode() if "<svg" in data else "".join(data.split())
            return f"data:{kind};base64,{encoded}"
    return None
