"""What a notebook has found. A report's index gathers it."""

import html
from dataclasses import astuple, dataclass
from typing import Any

import pandas as pd

from muhlab.lab.showing import labels

HEADINGS = ("What holds", "What does not", "What to use instead")
MARK = "muhlab-verdict"


class Answer:
    """A notebook's answer, in a few plain sentences. `muhlab report` puts it at the top of its index.

    If the answer rests on times, pass their `rows`, and it names their card.

    >>> rows = lab.benchmark("merge", sizes=2**24)
    >>> lab.Answer(f"The fastest contender took {rows.median_us.min():.0f} µs.", rows=rows)
    """

    def __init__(self, *sentences: str, rows: pd.DataFrame | None = None) -> None:
        self.text = labels.joined(*map(str, sentences), by=" ")
        self.cards = [] if rows is None else list(dict.fromkeys(labels.sources(rows)))

    def _source(self) -> str:
        return f"The times are from {' and '.join(self.cards)}." * bool(self.cards)

    def __repr__(self) -> str:
        return labels.joined(self.text, self._source(), by="\n")

    def _repr_html_(self) -> str:
        text, source = html.escape(self.text), html.escape(self._source())
        return f'<blockquote class="answer"><p><b>{text}</b></p><p>{source}</p></blockquote>'

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        return {}, {"muhlab": {"answer": self.text, "cards": self.cards}}


@dataclass(frozen=True, repr=False)
class Verdict:
    """An answer in three lines, as users' copies of the notebooks give it."""

    holds: str
    fails: str
    instead: str

    def __repr__(self) -> str:
        return "\n".join(f"{heading}: {line}" for heading, line in zip(HEADINGS, astuple(self), strict=True))

    def _repr_html_(self) -> str:
        lines = zip(HEADINGS, map(html.escape, astuple(self)), strict=True)
        return f'<div class="{MARK}">' + "".join(f"<p><b>{head}.</b> {line}</p>" for head, line in lines) + "</div>"
