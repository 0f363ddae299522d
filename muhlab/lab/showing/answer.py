"""What a notebook has found."""

import html
from typing import Any

import pandas as pd

from muhlab.lab.showing import labels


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
        source = f"<p>{html.escape(self._source())}</p>" * bool(self.cards)
        return f'<blockquote class="answer"><p><b>{html.escape(self.text)}</b></p>{source}</blockquote>'

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        return {}, {"muhlab": {"answer": self.text, "cards": self.cards}}
