import html
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from IPython.core.formatters import DisplayFormatter
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from tqdm import tqdm

from muhlab import __version__, files, lab
from muhlab.cli import main
from muhlab.lab.reporting import pages
from muhlab.lab.reporting.report import plan

AWKWARD = '<script>"\'\\n{k}</script>\nprint("ran")'


def write(path, prose, defaults, *code):
    cells = [new_markdown_cell(prose), new_code_cell(defaults, metadata={"tags": ["parameters"]})]
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells + [new_code_cell(source) for source in code]), path)


def read(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def printed(path):
    cells = nbformat.read(path, as_version=4).cells
    return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))


def dead_links(out):
    links = [(page, link["href"]) for page in out.rglob("*.html") for link in read(page).select("a")]
    assert links
    return [href for page, href in links if not (page.parent / unquote(href.partition("#")[0])).exists()]


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    folder = tmp_path / "notebooks"
    write(folder / "00_tour.ipynb", "# Tour\n\n[On](01_top_k.ipynb)", "seed = 0", "print(seed)")
    write(folder / "01_top_k.ipynb", "# Top-k", "seed = 0\nk = 50", "print(seed, k)")
    monkeypatch.setattr(files, "NOTEBOOKS", folder)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """One report in which a notebook raises and a kernel dies, between two that work."""
    root = tmp_path_factory.mktemp("mixed")
    folder = root / "notebooks"
    write(
        folder / "00_first.ipynb",
        "# The first\n\nIt *opens* the report.\n\n[last](03_last.ipynb#A-plot), [absent](09_absent.ipynb)",
        "profile = 'bi-v100'\nlabel = ''",
        "import json, pathlib, sys, helper\n"
        "print(json.dumps([sys.executable, pathlib.Path(profile).read_text(), label, helper.NAME]))",
        "pathlib.Path('measurements.csv').write_text('row')",
    )
    write(folder / "01_raises.ipynb", "# Raises", "", "print('before')", "raise KeyError('<b>')", "'after'")
    write(folder / "02_dies.ipynb", "# Dies", "", "print('before')", "import os; os._exit(1)")
    write(
        folder / "03_last.ipynb",
        "# The last\n\n## A plot\n\n![sketch](sketch.svg)",
        "",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()",
    )
    (folder / "sketch.svg").write_text("<svg/>")
    (root / "card.toml").write_text("my card")
    (root / "lib").mkdir()
    (root / "lib/helper.py").write_text("NAME = 'found'")
    (root / "kernels/python3").mkdir(parents=True)
    (root / "kernels/python3/kernel.json").write_text('{"argv": ["false"], "display_name": "Other"}')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "NOTEBOOKS", folder)
        patch.chdir(root)
        patch.setenv("JUPYTER_PATH", str(root))
        patch.setenv("PYTHONPATH", "lib", prepend=os.pathsep)
        patch.setenv("MPLBACKEND", "Agg")
        patch.setenv("PATH", os.defpath)
        status = main(["report", "--out", "a {b}", "--set", "profile=card.toml", "--set", f"label={AWKWARD}"])
    return status, root / "a {b}"


def test_notebooks_run_in_this_interpreter_with_the_given_values(report):
    _, out = report
    assert json.loads(printed(out / "00_first.ipynb")) == [sys.executable, "my card", AWKWARD, "found"]


def test_failures_keep_the_other_results(report):
    status, out = report
    assert status == 1
    index = read(out / "index.html")
    statuses = [tag["class"][1] for tag in index.select(".status")]
    assert statuses == ["finished", "failed", "failed", "finished"]
    assert index.select_one(".error").text == "KeyError: '<b>'"
    for name, error, cell in (("01_raises", "KeyError", "raise"), ("02_dies", "died", "os._exit")):
        page = read(out / f"{name}.html")
        assert error in page.select_one(".notice").text
        assert cell in page.select_one("#failure").text
        assert page.select_one(".output").text.strip() == "before"
        assert "'after'" not in page.text


def test_the_index_describes_each_notebook(report):
    index = read(report[1] / "index.html")
    entry = index.select_one(".entry")
    assert (entry.h3.text, entry.p.text) == ("The first", "It opens the report.")
    assert f"label = {AWKWARD!r}" in entry.text
    assert index.find("a", href="measurements.csv")


def test_pages_are_linked(report):
    _, out = report
    first, last = read(out / "00_first.html"), read(out / "03_last.html")
    assert [link["href"] for link in first.select("main a")] == ["03_last.html#A-plot"]
    assert "absent" in first.main.text
    assert last.find(id="A-plot")
    assert first.find(rel="next")["href"] == "01_raises.html"
    assert last.find(rel="prev")["href"] == "02_dies.html"
    assert dead_links(out) == []


def test_the_report_stands_alone(report):
    _, out = report
    images = [image["src"].partition(";")[0] for image in read(out / "03_last.html").select("img")]
    assert images == ["data:image/svg+xml", "data:image/png"]
    for path in out.glob("*.html"):
        assert not read(path).select("script, link")
        assert "://" not in path.read_text(encoding="utf-8")
    for path in out.glob("*.ipynb"):
        text = path.read_text(encoding="utf-8")
        nbformat.validate(nbformat.reads(text, as_version=4))
        assert "papermill" not in text
        assert str(out.parent) not in text


def test_sets_get_their_own_folders_and_a_rerun_marks_old_pages(shipped, forked_kernels):
    Path("sets.yaml").write_text("small: {k: 1, seed: 5}\n../<i>big: {k: 2^10}")
    assert main(["report", "top_k", "--parameters", "sets.yaml", "--set", "seed=9"]) == 0
    out = Path("report")
    assert printed(out / "small/01_top_k.ipynb") == "9 1\n"
    assert printed(out / "i-big/01_top_k.ipynb") == "9 1024\n"
    assert [heading.text for heading in read(out / "index.html").select("h2")] == ["small", "../<i>big"]
    assert not read(out / "i-big/01_top_k.html").select(".outdated")

    (out / "small/measurements.csv").write_text("row")
    Path("sets.yaml").write_text("small: {k: 2}")
    assert main(["report", "01_top_k", "--parameters", "sets.yaml"]) == 0
    assert printed(out / "small/01_top_k.ipynb") == "0 2\n"
    assert not read(out / "small/01_top_k.html").select(".outdated")
    assert read(out / "i-big/01_top_k.html").select(".outdated")
    assert (out / "small/measurements.csv").read_text() == "row"
    assert dead_links(out) == []


def showing(value, picture=False, **metadata):
    """An executed cell, with the output that IPython makes of the value."""
    data, notes = DisplayFormatter().format(value)
    output = new_output("display_data", data | ({"image/png": "AAAA"} if picture else {}), metadata=notes)
    return new_code_cell("value", outputs=[output], metadata=metadata)


def ran(out, name, *cells, set_name="", error="", **values):
    notebook = new_notebook(cells=[new_markdown_cell(f"# {name}"), *cells])
    defaults = {"profile": "bi-v100", "k": 50, "seed": 0}
    return pages.Run(Path(name), set_name, out / set_name, notebook, defaults, values, 1, len(cells) + 1, error)


def merge_rows(*sizes):
    return lab.benchmark("merge", sizes=sizes, device=lab.device("recorded")).query("build == 'default'")


def test_the_index_opens_with_the_cards_and_the_findings(tmp_path):
    rows = merge_rows(2**20)
    figure = lab.plot(rows.assign(device="16-SM slice of <i>Other", origin="measured live"), kind="ratios")
    runs = [
        ran(tmp_path, "plain", showing(figure, picture=True), k=50, seed=3),
        ran(tmp_path, "question", showing(lab.Answer(AWKWARD, "Yes.", rows=rows))),
        ran(tmp_path, "broken", showing(lab.Answer("Unfinished.")), error="KeyError"),
        ran(tmp_path, "speed", showing(figure, picture=True, tags=["finding"])),
    ]
    pages.write_index(tmp_path, runs)
    index = read(tmp_path / "index.html")
    assert index.select_one("#cards b").text == "<i>Other (measured live) and NVIDIA H100 80GB HBM3 (recorded)"
    assert "does not say where times were taken" in index.select_one("#cards").text
    assert [heading.text for heading in index.select(".finding h2")] == ["question", "speed"]
    assert [answer.p.text for answer in index.select(".answer")] == [f"{AWKWARD} Yes."]
    assert [image["alt"] for image in index.select("img")] == [repr(figure)]
    assert not index.select_one(".entry").find_all_next(class_="finding") and not index.select("script, #sets")
    assert [item.text for item in index.select(".parameters li")] == ["seed = 3"]


def test_a_page_describes_its_pictures_and_frames_its_tables(tmp_path):
    pictures = [showing(object(), picture=True, alt='A "line"'), showing(object(), picture=True)]
    run = ran(tmp_path, "page", *pictures, showing(lab.Table([{"a": 1}], "<b>Mine")), showing(lab.Answer(AWKWARD)))
    pages.write_pages(tmp_path, [run])
    page = read(tmp_path / "page.html")
    assert [image["alt"] for image in page.select("img")] == ['A "line"', "A picture that the notebook's code draws"]
    assert page.select_one(".scroll:has(table)").find_previous_sibling("figcaption").text == "<b>Mine"
    assert page.h1.find_next_sibling().p.text == AWKWARD and not page.select("script")


def test_a_joint_table_sets_only_like_times_side_by_side(tmp_path):
    rows = merge_rows(2**20, 2**24).query("value_type == ''").assign(median_us=10, low_us=9, high_us=11)
    sets = {"a": rows, "<b>": rows.query("size == 2**24").assign(median_us=10.5), "c": rows.assign(device="Other")}
    runs = [
        ran(tmp_path, "merge", showing(lab.table(shown)), showing(lab.Answer(f"{len(shown)}")), set_name=name, k=k)
        for k, (name, shown) in enumerate(sets.items(), 50)
    ]
    pages.write_index(tmp_path, runs)
    index = read(tmp_path / "index.html")
    changed, h100, other = (
        [[cell.text for cell in line.select("th, td")][-4:] for line in table.select("tr")]
        for table in index.select("#sets table")
    )
    assert changed == [["parameter", "a", "<b>", "c"], ["k", "default", "51", "52"]]
    assert h100[1:] == [["muhlab", "10.0 ± 1.0", "-", "-"], ["muhlab", "10.0 ± 1.0", "10.5 ± 1.0", "-"]]
    assert other[1:] == [["muhlab", "-", "-", "10.0 ± 1.0"]] * 2
    assert [[link.text for link in line.select("a")] for line in index.select(".finding .aside")] == [
        ["a", "c"],
        ["<b>"],
    ]


def page_of(out, *cells, **how):
    pages.write_pages(out, [ran(out, "page", *cells, **how)])
    return read(out / "page.html")


def test_a_picture_opens_and_is_embedded_once(tmp_path):
    linked = new_markdown_cell("[![badge](data:image/png;base64,BBBB)](#page)")
    cells = showing(object(), picture=True, tags=["finding"]), linked
    pages.write_index(tmp_path, [ran(tmp_path, "page", *cells)])
    for page in (page_of(tmp_path, *cells), read(tmp_path / "index.html")):
        assert [image["src"][-4:] for image in page.select("details.picture:not([open]) > summary > img")] == ["AAAA"]
        assert str(page).count("base64,AAAA") == 1


def test_long_cells_may_wrap_and_figures_may_not(tmp_path):
    line = {"a": "1234.5 ± 10.0", "b": "packed batch, int32/float32", "c": "word " * 9}
    cells = page_of(tmp_path, showing(lab.Table([line]))).select(".scroll thead + tbody td")
    assert [cell.get("class") for cell in cells] == [None, ["phrase"], ["prose"]]


LOOK = """
const view = this.contentWindow, page = view.document, box = name => page.querySelector(name).getBoundingClientRect();
const frame = page.querySelector('.scroll'), summary = page.querySelector('.picture summary');
const seen = {page: page.documentElement.scrollWidth, cut: box('table').width > frame.clientWidth + 1};
frame.scrollIntoView();
frame.scrollTo(200, 300);
view.scrollBy(0, frame.scrollTop ? 0 : 300);
Object.assign(seen, {header: box('th').top, left: box('td').left - box('.scroll').left, first: box('td').width});
summary.click();
summary.scrollTo(100, 0);
Object.assign(seen, {open: box('img').width, panned: summary.scrollLeft});
summary.click();
document.body.textContent = JSON.stringify({...seen, closed: box('img').width});
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [390, 1280])
def test_tables_and_pictures_in_a_browser(tmp_path, width):
    table = lab.Table([{"card": "a long name " * 9} | dict.fromkeys("abcdefgh", "1234.5 ± 10.0")] * 60)
    drawing = '<svg xmlns="http://www.w3.org/2000/svg" width="1500" height="500"/>'
    picture = new_code_cell("value", outputs=[new_output("display_data", {"image/svg+xml": drawing})])
    page = html.escape(str(page_of(tmp_path, showing(table), picture)))
    # A headless window cannot be as narrow as a phone, but a frame can.
    frame = f'<meta charset="utf-8"><iframe width="{width}" height="700" srcdoc="{page}" onload="{LOOK}"></iframe>'
    (file := tmp_path / "look.html").write_text(frame, encoding="utf-8")
    flags = ["--headless", "--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dumped = subprocess.run(["chromium", *flags, file.as_uri()], capture_output=True, check=True, timeout=120).stdout
    seen = json.loads(BeautifulSoup(dumped, "html.parser").body.text)
    assert seen["page"] <= width and seen["cut"] == (width == 390)
    assert abs(seen["header"]) < 1 and abs(seen["left"]) < 1 and seen["first"] < 0.4 * width
    assert (seen["open"], seen["panned"]) == (1500, 100) and seen["closed"] < width


def joint_lines(out, **sets):
    """The lines of the index's table of times, for sets that each show a table for each list of changes to one row."""
    row = lab.load().query("algorithm == 'topk' and implementation == 'fitted' and build == 'default'").iloc[:1]
    row = row.assign(workload="logits", rows=8, size=4096, k=50, key_type="float32", low_us=1, high_us=1)
    runs = []
    for name, tables in sets.items():
        shown = [showing(lab.table(pd.concat([row.assign(**change) for change in table]))) for table in tables]
        runs.append(ran(out, "topk", *shown, set_name=name))
    pages.write_index(out, runs)
    _, table = read(out / "index.html").select("#sets table")
    lines = [[cell.get_text("|", strip=True) for cell in line.select("td")] for line in table.select("tr:has(td)")]
    return [[problem, *cells] for problem, _, *cells in lines]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ({"k": 20}, {"k": 512}, ["topk: 8 x 4096, logits, float32", "1.0 ± 0.0|k=20", "2.0 ± 0.0|k=512"]),
        ({}, {"key_type": "float16"}, ["topk: 8 x 4096, logits, k=50", "1.0 ± 0.0|float32", "2.0 ± 0.0|float16"]),
        (
            {"algorithm": "merge", "k": 0, "rows": 1},
            {"algorithm": "merge", "k": 0, "rows": 1, "value_type": "int8"},
            ["merge: 2^12, logits", "1.0 ± 0.0|float32", "2.0 ± 0.0|float32/int8"],
        ),
        (
            {"algorithm": "sample", "k": 0, "top_k": "0"},
            {"algorithm": "sample", "k": 0, "top_k": "20"},
            [
                "sample: 8 x 4096, logits, float32, temperature=0.8, top_p=0.9, min_p=0.0",
                "1.0 ± 0.0|top_k=0",
                "2.0 ± 0.0|top_k=20",
            ],
        ),
    ],
)
def test_sets_that_differ_in_options_or_types_share_a_line(tmp_path, one, other, expected):
    assert joint_lines(tmp_path, a=[[one | {"median_us": 1}]], b=[[other | {"median_us": 2}]]) == [expected]


def test_every_time_of_a_set_with_several_problems_can_be_told(tmp_path):
    half, k20 = {"key_type": "float16"}, {"k": 20}
    a = [[{"median_us": 1}, half | {"median_us": 2}]]
    b = [[{"median_us": 1}], [k20 | {"median_us": 3}], [k20 | {"median_us": 3}]]
    assert joint_lines(tmp_path, a=a, b=b) == [
        ["topk: 8 x 4096, logits, float16, k=50", "2.0 ± 0.0", "-"],
        ["topk: 8 x 4096, logits, float32", "1.0 ± 0.0|k=50", "1.0 ± 0.0|k=50|3.0 ± 0.0|k=20"],
    ]


def test_the_manual_s_sets_work(tmp_path, forked_kernels):
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", (files.ROOT / "docs/reports.md").read_text(encoding="utf-8"))
    (sets := tmp_path / "sets.yaml").write_text(example)
    assert {run.source for run in plan([], tmp_path, [], sets)} == set(files.NOTEBOOKS.glob("*.ipynb"))
    options = ["--parameters", str(sets), "--set", "mode=recorded", "--out", str(tmp_path)]
    assert main(["report", "scan_by_key", "topk", *options]) == 0
    lines = read(tmp_path / "index.html").select("#sets tr")
    assert ["k=50", "k=20", "k=2048"] in [[note.text for note in line.select("small")] for line in lines]


def streamed(*pieces):
    """A cell that printed these. A piece in a list went to stderr."""
    names = ["stderr" if isinstance(piece, list) else "stdout" for piece in pieces]
    outputs = [new_output("stream", name=name, text="".join(piece)) for name, piece in zip(names, pieces, strict=True)]
    return new_code_cell("work()", outputs=outputs)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["a", " <b>", "\n", "c\r\n"], ["a <b>\nc\n"]),
        (["12345", "\rab", "\b\b\bX\n"], ["Xb345\n"]),
        (["\x1b[31mred\x1b[0m\rR\n", "long\r\x1b[Ks\n", "long\x1b[2K\rs"], ["Red\ns\ns"]),
        (["a\n", ["warning\n"], "b\n"], ["a\n", "warning\n", "b\n"]),
        (["a\n", ["\r 10%"], "b\n", ["\r 50%"], "c\n", ["\r    \r"]], ["a\nb\nc\n"]),
        ([["\r 10%"], "a\n", ["\r100%\n"]], ["a\n", "100%\n"]),
    ],
)
def test_printed_text_is_as_a_terminal_shows_it(tmp_path, pieces, expected):
    cell = streamed(*pieces)
    assert [block.text for block in page_of(tmp_path, cell).select(".output pre")] == expected
    assert cell.outputs == streamed(*pieces).outputs


def test_nested_progress_bars_leave_nothing(tmp_path):
    how = {"file": io.StringIO(), "leave": False, "mininterval": 0}
    for _ in tqdm(range(2), **how):
        list(tqdm(range(2), **how))
    drawn = how["file"].getvalue()
    assert "\x1b[A" in drawn and not page_of(tmp_path, streamed([drawn])).select(".output")


def test_cuda_source_is_highlighted(tmp_path):
    excerpt = lab.source("merge", "warp_inclusive_scan")
    code = 'a = """void, in prose"""\nb = r"""\n__global__ void f(int x) { x = x <b> 1; }\n"""\nimport os\n'
    page = page_of(tmp_path, new_code_cell(code), showing(excerpt))
    python, cuda = page.select_one(".highlight"), page.select_one(".output .highlight")
    assert python.text.strip() == code.strip() and cuda.text.strip() == excerpt
    assert [word.text for word in python.select(".kt, .kn")] == ["void", "int", "import"]
    assert "return" in [word.text for word in cuda.select(".k")]
    # All that nbval compares, and nothing in it comes from Pygments.
    assert showing(excerpt).outputs[0].data == {"text/plain": excerpt, "text/markdown": f"```c++\n{excerpt}\n```"}


def test_an_answer_is_shown_once(tmp_path):
    answer = showing(lab.Answer("It is.", "Mostly."))
    untitled = ran(tmp_path, "untitled", showing(1), answer)
    del untitled.notebook.cells[0]
    pages.write_pages(tmp_path, [untitled])
    for page in (page_of(tmp_path, showing(1), answer), read(untitled.page)):
        assert page.text.count("It is. Mostly.") == 1 and page.select_one(".output a")["href"] == "#answer"
        assert page.select_one("#answer .answer") and not page.select_one("#answer").find_previous(class_="cell")
    failed = page_of(tmp_path, answer, showing(1), error="KeyError")
    assert failed.select(".answer") == failed.select(".output .answer") != []


def test_the_index_shows_a_finding_s_tables_and_its_answer_in_place_of_its_paragraph(tmp_path):
    table, other = lab.Table([{"a": AWKWARD}], "<b>Mine"), lab.Table([{"a": 1}], "Not tagged")
    cells = new_markdown_cell("The question."), showing(table, tags=["finding"]), showing(other)
    pages.write_index(tmp_path, [ran(tmp_path, "a", *cells, showing(lab.Answer("Yes."))), ran(tmp_path, "b", *cells)])
    answered, unanswered = read(tmp_path / "index.html").select(".finding")
    assert [caption.text for caption in answered.select("figcaption")] == ["<b>Mine"]
    assert answered.select_one(".scroll td").text == AWKWARD
    assert [[p.text for p in one.select("p")] for one in (answered, unanswered)] == [["Yes."], ["The question."]]


def test_collapsed_code_is_folded_unless_it_fails(shipped, forked_kernels):
    hidden = {"jupyter": {"source_hidden": True}}
    cells = [new_code_cell("print('<b>')\nsecond = 2", metadata=hidden), new_code_cell("third = 3")]
    nbformat.write(new_notebook(cells=[*cells, new_code_cell("1 / 0", metadata=hidden)]), "folded.ipynb")
    assert main(["report", "folded.ipynb"]) == 1
    page = read(Path("report/folded.html"))
    (folded,) = page.select("details")
    assert folded.summary.text == "print('<b>') …" and "second = 2" in folded.text
    assert folded.find_next_sibling(class_="output").text.strip() == "<b>"
    assert "1 / 0" in page.select_one("#failure").text


def test_a_parameter_goes_to_the_notebooks_that_declare_it(shipped):
    runs = plan(["tour", "notebooks/01_top_k.ipynb", "00_tour"], Path("report"), ["k=3", "seed=1"], None)
    assert {run.name: run.values for run in runs} == {"00_tour": {"seed": 1}, "01_top_k": {"k": 3, "seed": 1}}
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["topk"], "Did you mean 'top_k'?"),
        (["--set", "sed=1"], "Did you mean 'seed'?"),
        (["tour", "--set", "k=1"], "no chosen notebook has a parameter 'k'"),
        (["--set", "k=many"], "k takes whole numbers"),
        (["--set", "k=1", "seed=2"], "its own --set"),
        (["--parameters", "absent.yaml"], "absent.yaml: No such file"),
        (["--parameters", "clash.yaml"], "would share"),
        (["broken.ipynb"], "not a Jupyter notebook"),
        (["index.ipynb"], "rename the notebook"),
        (["tour", "00_tour.ipynb"], "would share one page"),
        (["--out", "notebooks"], "would overwrite"),
        (["--out", "clash.yaml"], "is a file"),
    ],
)
def test_mistakes_stop_the_report_before_it_starts(shipped, capsys, arguments, message):
    Path("clash.yaml").write_text("a b:\nA/B:")
    for name in ("broken", "index", "00_tour"):
        Path(f"{name}.ipynb").write_text("[]")
    before = sorted(Path().rglob("*"))
    assert main(["report", *arguments]) == 1
    error = capsys.readouterr().err
    assert error.startswith("muhlab: ") and message in error
    assert sorted(Path().rglob("*")) == before


def test_ctrl_c_keeps_what_has_finished(shipped):
    write(Path("slow.ipynb"), "# Slow", "", "import time\nopen('started', 'w').close()\ntime.sleep(600)")
    # A test run in the background would otherwise pass on its deafness to Ctrl-C.
    program = "import signal; signal.signal(2, signal.default_int_handler); import muhlab.__main__"
    command = [sys.executable, "-c", program, "report", "notebooks/00_tour.ipynb", "slow.ipynb"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not Path("report/started").exists():
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == "muhlab: interrupted\n"
    assert process.returncode == 130
    assert sorted(os.listdir("report")) == ["00_tour.html", "00_tour.ipynb", "index.html", "started"]
    assert read(Path("report/index.html")).select(".status")[1].text == "not run"
    assert dead_links(Path("report")) == []


def test_version_loads_no_notebook_machinery():
    command = [sys.executable, "-X", "importtime", "-m", "muhlab", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"muhlab {__version__}\n"
    assert "papermill" not in result.stderr and "jupyter" not in result.stderr
