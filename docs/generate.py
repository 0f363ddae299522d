"""Writes the manual's figures from the shipped rows and notebooks: `python docs/generate.py`.

A page asks for a passage with the lines `<!-- generated: NAME -->` and `<!-- end -->`. What lies between them is
replaced by the result of the function NAME below. tests/test_manual.py fails while a passage or the picture is stale.
"""

import hashlib
import json
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from muhlab import lab
from muhlab.lab.measuring import contenders, results
from muhlab.lab.showing import labels
from muhlab.lab.showing.ratios import PAIRS, against_libraries, in_words, summary

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
PICTURE = ROOT / "docs/speed.png"
PASSAGE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
QUESTIONS = {
    "06_delay": "Should a block poll without sleeping while it waits for earlier blocks (*delay v2*)?",
    "07_bits": "Should top-k look at 8 bits of a key in each pass (*bits=8*)?",
    "08_shared_memory": "Are the *caps* right, which shrink a block's work to fit shared memory?",
}
SUITE = results.recorded(["auto"])
HEADLINE = [row for row in SUITE if row["implementation"] in ("auto", "cub", "flashinfer")]
PICTURED = [row for row in HEADLINE if row["build"] == "portable" and not results.is_slice(row["device"])]
WRITERS: dict[str, Callable[[], str]] = {}


def passage(writer: Callable[[], str]) -> Callable[[], str]:
    WRITERS[writer.__name__] = writer
    return writer


def prose(text: str, bullet: bool = False) -> str:
    first, later = ("- ", "  ") if bullet else ("", "")
    return textwrap.fill(text, 120, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def table(rows: Sequence[results.Row]) -> str:
    shown = summary(rows)
    headings = [f"On an {results.MAIN_CARD}", *(name[0].upper() + name[1:] for name in shown.columns[1:])]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *shown.cells))


@passage
def answers() -> str:
    found = []
    for name, question in QUESTIONS.items():
        cells = json.loads((ROOT / f"notebooks/{name}.ipynb").read_bytes())["cells"]
        finding = "".join(cells[0]["source"]).split("\n\n")[1].partition(" Those findings are")[0]
        found.append(prose(f"**{question}** {finding} ([Notebook](notebooks/{name}.ipynb))", bullet=True))
    return "\n".join(found)


@passage
def losses() -> str:
    return prose(in_words(SUITE))


@passage
def headline() -> str:
    return table(HEADLINE)


@passage
def whole_table() -> str:
    return table(SUITE)


@passage
def worst_cases() -> str:
    lines: dict[str, str] = {}
    for one in sorted(against_libraries(SUITE), key=lambda one: one.value):
        if round(one.value, 2) < 1:
            text = f"{one.value:.2f} against {PAIRS[one.rival][1]}: {results.problem_of(one.ours)} ({one.place})."
            lines.setdefault(labels.work(one.ours), prose(text, bullet=True))
    return "\n".join(lines.values())


@passage
def host_time() -> str:
    def span(name: str) -> str:
        # A call that waits for its count of runs does not return before the card is done.
        times = [r["median_us"] for r in SUITE if r["implementation"] == name and r["algorithm"] != "rle_encode"]
        return f"{min(times):.0f} to {max(times):.0f} µs"

    return prose(
        f"A repeated call of top-k, the sampler or the sort took {span('host')} to return on this card's host, and one "
        f"trivial PyTorch operation {span('torch_host')}."
    )


@passage
def versions() -> str:
    libraries = contenders.LIBRARIES
    named = sorted(
        {f"{libraries[r['implementation']]} {r['version']}" for r in SUITE if r["implementation"] in libraries}
    )
    return prose(
        f"The suite was drawn with seed {SUITE[0]['seed']}, and ran with {SUITE[0]['driver']}, {', '.join(named)}."
    )


def refreshed(page: Path) -> str:
    return PASSAGE.sub(lambda old: f"{old[1]}\n{WRITERS[old[2]]()}\n\n{old[3]}", page.read_text(encoding="utf-8"))


def fingerprint() -> str:
    """Of the picture's rows. The picture carries it, since its pixels vary with the version of matplotlib."""
    lines = sorted(" ".join(str(row[name]) for name in (*results.CONTENDER, "median_us")) for row in PICTURED)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def main() -> None:
    for page in PAGES:
        page.write_text(refreshed(page), encoding="utf-8")
    lab.plot(pd.DataFrame(PICTURED), kind="ratios").savefig(PICTURE, dpi=100, metadata={"Rows": fingerprint()})


if __name__ == "__main__":
    main()
