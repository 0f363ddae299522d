"""An answer in three lines, as users' copies of the notebooks give it. A report's index gathers it."""

import html
from dataclasses import astuple, dataclass

HEADINGS = ("What holds", "What does not", "What to use instead")
MARK = "muhlab-verdict"


@dataclass(frozen=True, repr=False)
class Verdict:
    holds: str
    fails: str
    instead: str

    def __repr__(self) -> str:
        return "\n".join(f"{heading}: {line}" for heading, line in zip(HEADINGS, astuple(self), strict=True))

    def _repr_html_(self) -> str:
        lines = zip(HEADINGS, map(html.escape, astuple(self)), strict=True)
        return f'<div class="{MARK}">' + "".join(f"<p><b>{head}.</b> {line}</p>" for head, line in lines) + "</div>"
