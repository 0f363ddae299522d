"""A report's HTML: a self-contained page for each executed notebook, and an index."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jinja2
from bs4 import BeautifulSoup
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from nbformat.v4 import new_output
from pygments import highlight, lexer, token
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer, PythonLexer

from muhlab import __version__, files
from muhlab.hardware import AS_ASSUMED, ASSUMED
from muhlab.lab.reporting import findings

INDEX = "index.html"
GENERATOR = "muhlab report"
LONGEST_FIGURE = 20  # characters of a table's cell that always stay on one line
LONGEST_PHRASE = 36  # and those that wrap only where that makes the table fit
# Every page holds this comment until a later run swaps it for the notice. `home` tells reports apart
# when one lies inside another's folder.
_CURRENT = "<!-- current in {home} -->"
_OUTDATED = (
    '<p class="notice outdated">This page is left from an earlier run. '
    'The <a href="{home}">index</a> lists the latest results.</p>'
)


@dataclass(eq=False)
class Run:
    """One notebook under one set of parameters."""

    source: Path
    set_name: str
    folder: Path
    notebook: NotebookNode  # as read, until the executed notebook replaces it
    defaults: dict[str, Any]
    values: dict[str, Any]
    seconds: float | None = None
    cells_reached: int = 0
    error: str = ""

    @property
    def name(self) -> str:
        return self.source.stem

    @property
    def status(self) -> str:
        return "not run" if self.seconds is None else "failed" if self.error else "finished"

    @property
    def page(self) -> Path:
        return self.folder / f"{self.name}.html"

    @property
    def notebook_file(self) -> Path:
        return self.folder / f"{self.name}.ipynb"

    @cached_property
    def _prose(self) -> BeautifulSoup:
        cells = [cell for cell in self.notebook.cells if cell.cell_type == "markdown"]
        return BeautifulSoup("".join(_markdown(cell.source, self) for cell in cells), "html.parser")

    @property
    def title(self) -> str:
        heading = self._prose.h1
        return heading.get_text() if heading else self.name

    @property
    def summary(self) -> str:
        return next((text for p in self._prose.select("p") if (text := p.get_text().strip())), "")

    @property
    def changed(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if value != self.defaults[name]}

    @property
    def cells(self) -> list[NotebookNode]:
        """Those that ran. The others may hold the outputs of some other run."""
        return self.notebook.cells[: self.cells_reached]

    @property
    def finding(self) -> findings.Finding:
        return findings.finding(self.cells if self.status == "finished" else [])


def is_generated(path: Path) -> bool:
    """Whether a report wrote this page or notebook, and so may replace it."""
    return re.search(rf'"generator"(: | content=)"{GENERATOR}"'.encode(), path.read_bytes()) is not None


def mark_outdated(out: Path) -> None:
    """Put a notice on the pages of earlier runs; it stays on those that this run does not replace."""
    for page, home in _stored_pages(out).items():
        text = page.read_text(encoding="utf-8")
        if (marker := _CURRENT.format(home=home)) in text:
            files.write_text(page, text.replace(marker, _OUTDATED.format(home=home), 1))


def write_pages(out: Path, runs: Sequence[Run]) -> None:
    """Write the pages of one parameter set, linked to each other."""
    for before, run, after in zip([None, *runs], runs, [*runs[1:], None], strict=False):
        home = INDEX if run.folder == out else f"../{INDEX}"
        article = _relink(_render("cells.html", run=run), runs)
        marker = _CURRENT.format(home=home)
        page = _render("page.html", run=run, before=before, after=after, home=home, marker=marker, article=article)
        files.write_text(run.page, page)


def write_index(out: Path, runs: Sequence[Run]) -> None:
    sets: dict[Path, list[Run]] = {}
    for run in runs:
        sets.setdefault(run.folder, []).append(run)
    current = {run.page for run in runs if run.status != "not run"}
    earlier = [page for page in _stored_pages(out) if page not in current]
    found: dict[str, dict[findings.Finding, list[Run]]] = {}  # sets that find the same share an entry
    for run in runs:
        if any(finding := run.finding):
            found.setdefault(run.name, {}).setdefault(finding, []).append(run)
    cards = findings.cards([cell for run in runs for cell in run.cells])
    joint = _joint_tables(list(sets.values())) if len(sets) > 1 else ""
    context: dict = {"sets": sets, "earlier": earlier, "found": found, "cards": cards, "joint": joint}
    files.write_text(out / INDEX, _render(INDEX, out=out, runs=runs, **context))


def _joint_tables(sets: Sequence[Sequence[Run]]) -> str:
    changed = {runs[0].set_name: dict(ChainMap(*(run.changed for run in runs))) for runs in sets}
    cells = {runs[0].set_name: [cell for run in runs for cell in run.cells] for runs in sets}
    return _render("joint.html", changed=changed, times=findings.times(cells))


def _stored_pages(out: Path) -> dict[Path, str]:
    """The notebook pages of this report that are on disk, each with its way to the index."""
    found = {}
    for pattern, home in (("[!.]*.html", INDEX), ("*/[!.]*.html", f"../{INDEX}")):
        signs = [sign.format(home=home).encode() for sign in (_CURRENT, _OUTDATED)]
        for page in sorted(out.glob(pattern)):
            if page.is_file() and any(sign in page.read_bytes() for sign in signs):
                found[page] = home
    return found


def _relink(html: str, runs: Sequence[Run]) -> str:
    """Point links to notebooks at their pages. A link to a file that the report lacks becomes text."""
    soup = BeautifulSoup(html, "html.parser")
    page_names = {run.notebook_file.name: run.page.name for run in runs}
    for link in soup.select("a[href]"):
        target, hash_sign, fragment = str(link["href"]).partition("#")
        if not target or re.match(r"[\w+.-]+:|//", target):
            continue
        path = Path(unquote(target))
        if path.name in page_names:
            link["href"] = quote(page_names[path.name]) + hash_sign + fragment
        elif path.suffix == ".ipynb" or not (runs[0].folder / path).exists():
            link.unwrap()
    for heading in soup.select("h1, h2, h3, h4, h5, h6"):
        heading.attrs.setdefault("id", heading.get_text().replace(" ", "-"))  # as Jupyter names them
    return _framed(soup)


def _framed(soup: BeautifulSoup) -> str:
    """The HTML, with frames in which a picture opens and a table scrolls. A caption stays outside, and wraps."""
    for image in soup.select("img:not(a img)"):
        image.wrap(soup.new_tag("summary")).wrap(soup.new_tag("details", attrs={"class": "picture"}))
    for table in soup.select("table"):
        figure = table.wrap(soup.new_tag("figure"))
        table.wrap(soup.new_tag("div", attrs={"class": "scroll", "tabindex": "0"}))
        if caption := table.select_one(":scope > caption"):
            caption.name = "figcaption"
            figure.insert(0, caption)
        for cell in table.select("td"):
            if (length := len(cell.get_text())) > LONGEST_FIGURE:
                kind = "prose" if length > LONGEST_PHRASE else "phrase"
                cell["class"] = " ".join(filter(None, [*cell.get_attribute_list("class"), kind]))
    return str(soup)


def _outputs(cell: NotebookNode) -> list[NotebookNode]:
    """A cell's outputs, with the pieces of each stream joined and drawn as in a terminal."""
    blocks = _joined(cell.outputs)
    latest: dict[str, NotebookNode] = {}
    streams = [block for block in blocks if block.output_type == "stream"]
    for block in streams:
        # A progress bar that other output interrupts is still one line, which its next piece redraws.
        if earlier := latest.get(block.name):
            done, newline, unfinished = earlier.text.rpartition("\n")
            if "\r" in unfinished:
                earlier.text, block.text = done + newline, unfinished + block.text
        latest[block.name] = block
    for block in streams:
        block.text = _drawn(block.text)
    return _joined([block for block in blocks if block.output_type != "stream" or block.text.strip()])


def _joined(outputs: Sequence[NotebookNode]) -> list[NotebookNode]:
    blocks: list[NotebookNode] = []
    for name, group in groupby(outputs, lambda output: output.get("name")):
        pieces = list(group)
        blocks += [new_output("stream", name=name, text="".join(one.text for one in pieces))] if name else pieces
    return blocks


def _drawn(text: str) -> str:
    """What a terminal is left showing. Nested progress bars also move up a line, and some erase theirs."""
    lines, row, column = [""], 0, 0
    for piece in re.split(r"([\r\n\b]|\x1b\[(?:1?A|[02]?K))", text):
        if piece == "\n":
            row, column = row + 1, 0
            lines += [""] * (row == len(lines))
        elif piece in ("\r", "\b"):
            column = max(column - 1, 0) if piece == "\b" else 0
        elif piece in ("\x1b[A", "\x1b[1A"):
            row = max(row - 1, 0)
        elif piece in ("\x1b[K", "\x1b[0K", "\x1b[2K"):
            lines[row] = "" if "2" in piece else lines[row][:column]
        elif piece := strip_ansi(piece):
            lines[row] = lines[row][:column].ljust(column) + piece + lines[row][column + len(piece) :]
            column += len(piece)
    return re.sub(r"\n\n+\Z", "\n", "\n".join(line.rstrip() for line in lines))


class _PythonWithCuda(PythonLexer):
    """A triple-quoted string with `__global__` in it is CUDA source."""

    tokens = {
        "root": [
            (
                r"""([rRfF]{0,2})("{3}|'{3})((?:(?!\2)[\s\S])*?__global__[\s\S]*?)(\2)""",
                lexer.bygroups(token.String, token.String, lexer.using(CudaLexer), token.String),
            ),
            lexer.inherit,
        ]
    }


def _markdown(source: str, run: Run, attachments: Mapping[str, Mapping[str, str]] | None = None) -> str:
    """HTML with its pictures embedded, be they attached to the cell or files beside the notebook."""
    for name, formats in (attachments or {}).items():
        source = source.replace(f"attachment:{name}", findings.image_url(formats) or "")
    # What is left names no attachment, and the renderer would stop the whole report over it.
    source = source.replace("](attachment:", "](")
    renderer = IPythonRenderer(escape=False, exclude_anchor_links=True, embed_images=True, path=str(run.source.parent))
    return MarkdownWithMath(renderer).render(source)


@cache
def _templates() -> jinja2.Environment:
    # nbconvert's own templates load scripts from the network, and a --target install cannot find them.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(version=__version__, generator=GENERATOR)
    environment.filters.update(
        markdown=_markdown,
        picture=findings.picture,
        framed=lambda html: _framed(BeautifulSoup(html, "html.parser")),
        outputs=_outputs,
        python=lambda source: highlight(source, _PythonWithCuda(), HtmlFormatter()),
        strip_ansi=strip_ansi,
        literal=lambda value: repr(value).replace(repr(ASSUMED), f"{ASSUMED!r} ({AS_ASSUMED})"),
    )
    return environment


def _render(template: str, **context: Any) -> str:
    return _templates().get_template(template).render(now=datetime.now().astimezone(), **context)
