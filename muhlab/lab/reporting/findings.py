"""What a report reads from executed cells: answers, pictures, and the cards and times that they showed.

`lab.Answer`, `lab.plot` and `lab.table` leave notes for it under the key "muhlab" of their output's metadata.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nbformat import NotebookNode

TAG = "finding"  # the index shows the pictures of a cell with this tag
UNIT = ", µs"

Cells = Sequence[NotebookNode]


class Picture(NamedTuple):
    url: str
    alt: str
    width: int | None  # at which a high-resolution plot is meant to be seen


class Finding(NamedTuple):
    answers: tuple[tuple[str, str], ...]  # each with the cards that it names
    pictures: tuple[Picture, ...]


def finding(cells: Cells) -> Finding:
    answers = [(note["answer"], " and ".join(note["cards"])) for note in _notes(cells) if "answer" in note]
    tagged = [cell for cell in cells if TAG in cell.metadata.get("tags", [])]
    pictures = [picture(output, cell) for cell in tagged for output in cell.get("outputs", [])]
    return Finding(tuple(answers), tuple(filter(None, pictures)))


def cards(cells: Cells) -> list[str]:
    return list(dict.fromkeys(card for note in _notes(cells) for card in note.get("cards", [])))


def times(sets: Mapping[str, Cells]) -> dict[str, dict[tuple[str, ...], dict[str, list[str]]]]:
    """The times of muhlab's and the user's policies in each set's tables: by card, problem and policy, and set."""
    found: dict = {}
    for set_name, cells in sets.items():
        for line in (line for note in _notes(cells) for line in note.get("lines", [])):
            for heading in (heading for heading in line if heading.endswith(UNIT)):
                problem = (line["algorithm"], line["input"], line["size"], heading.removesuffix(UNIT))
                known = found.setdefault(line["card"], {}).setdefault(problem, {}).setdefault(set_name, [])
                known += [line[heading]] * (line[heading] not in known)
    return found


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
