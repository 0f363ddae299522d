import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup
from IPython.core.formatters import DisplayFormatter
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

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
    return lab.load().query("algorithm == 'merge' and experiment == 'peers' and build == 'default' and size in @sizes")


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
