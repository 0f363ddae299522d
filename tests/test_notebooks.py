"""Strict nbval on the second run of each committed notebook in one kernel, always in recorded mode."""

import html
import os
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file

from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.cli import main
from muhlab.files import NOTEBOOKS
from muhlab.lab.cases.topk import ROWS
from muhlab.lab.measuring import results
from muhlab.lab.reporting.parameters import declared

nbformat = pytest.importorskip("nbformat")
pytestmark = pytest.mark.usefixtures("forked_kernels")
ALL = sorted(NOTEBOOKS.glob("*.ipynb"))
OTHER_PARAMETERS = {"profile": "h100", "key_type": "int64", "value_type": "int16", "length": 9000, "seed": 3}
OTHER_PARAMETERS |= {"algorithms": "merge", "most_trials": 40, "mode": "recorded"}


@pytest.fixture
def nbval(monkeypatch, capsys):
    """Gives pytest's output."""
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("MUHLAB_DEVICE", "emulator")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    # The last of these would collect this large process's garbage five times.
    plugins = ["nbval.plugin", "no:cacheprovider", "no:faulthandler", "no:unraisableexception"]

    def run(path):
        pytest.main(["-qs", *(f"-p{name}" for name in plugins), "--nbval", "--nbval-current-env", str(path)])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("path", ALL, ids=lambda path: path.stem)
def test_strict_nbval_passes_after_a_run_with_other_parameters(nbval, path, tmp_path):
    """The committed outputs are a fresh kernel's."""
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    # nbval would also pass a notebook that was never run.
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
    changes = [f"{name} = {value!r}" for name, value in OTHER_PARAMETERS.items() if name in declared(cells[0].source)]
    # A warning that comes once would escape the second run.
    strict = "import warnings; warnings.simplefilter('error', UserWarning)"
    sources = ["\n".join([strict, cells[0].source, *changes]), *(cell.source for cell in cells[1:])]
    first = [nbformat.v4.new_code_cell(source, metadata={"tags": ["nbval-ignore-output"]}) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=first + cells), twice := tmp_path / path.name)
    said = nbval(twice)
    assert f"{2 * len(cells)} passed" in said, said


def test_a_changed_derived_value_fails_nbval(nbval, tmp_path):
    source = 'import muhlab\nprint(muhlab.selectors.scan_by_key("bi-v100").items_per_thread)'
    outputs = [nbformat.v4.new_output("stream", name="stdout", text=f"{items}\n") for items in (13, 14)]
    cells = [nbformat.v4.new_code_cell(source, execution_count=1, outputs=[output]) for output in outputs]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), changed := tmp_path / "changed.ipynb")
    assert "1 failed, 1 passed" in nbval(changed)


def test_a_plot_shows_its_rows_and_names_their_card():
    """nbval does not look at pictures."""
    wanted = {"algorithm": "topk", "key_type": "float32", "k": 50, "build": "default"}
    rows = results.frame([row for row in results.recorded() if wanted.items() <= row.items()], "recorded")
    figure = lab.plot(rows)
    assert figure.get_suptitle() == "topk on NVIDIA H100 80GB HBM3 (recorded)"
    drawn = {series.get_label(): series[0] for series in figure.axes[0].containers}
    cub = rows.query("implementation == 'cub'").sort_values("rows")
    assert list(drawn["CUB 3.6.0"].get_xdata()) == list(ROWS)
    assert list(drawn["CUB 3.6.0"].get_ydata()) == pytest.approx(list(cub["rows"] * 151936 * 4e-3 / cub["median_us"]))


def test_plain_papermill_takes_a_list_as_set_does(tmp_path, monkeypatch):
    monkeypatch.setenv("MUHLAB_DEVICE", "emulator")
    words = ["-m", "papermill", NOTEBOOKS / "15_sampling.ipynb", "out.ipynb", "-p", "rows", "1,2", "-p", "top_k", "20"]
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True, capture_output=True)
    cells = nbformat.read(tmp_path / "out.ipynb", 4).cells
    (table,) = next(cell for cell in cells if cell.source == "lab.table(measured)").outputs
    assert re.findall(r"\d+ x 151936", table.data["text/plain"]) == ["1 x 151936", "2 x 151936"]


def test_plain_nbval_passes_where_a_gpu_would_be_used():
    """With this setting, a notebook fails without a card, and shows other outputs with one."""
    words = ["-m", "pytest", "-q", "-pno:cacheprovider", "--nbval", NOTEBOOKS / "05_hardware.ipynb"]
    done = subprocess.run([sys.executable, *words], env=os.environ | {"MUHLAB_DEVICE": "cupy"}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_no_paragraph_or_long_cell_recurs():
    """Apart from a notebook's set-up, and a sentence that links to where a thing is explained."""
    cells = [cell for path in ALL for cell in nbformat.read(path, 4).cells[3:]]
    parts = [part for cell in cells for part in cell.source.split("\n\n") if len(part) > 200]
    assert [part for part, count in Counter(parts).items() if count > 2] == []


def test_a_report_takes_other_parameters(tmp_path):
    settings = ["mode=recorded", "profile=bi-v100", "key_type=int64", "value_type=int16"]
    assert main(["report", "scan_by_key", "--out", str(tmp_path), *(f"--set={setting}" for setting in settings)]) == 0
    index = html.unescape((tmp_path / "index.html").read_text(encoding="utf-8"))
    assert "profile = 'bi-v100' (the card as muh's headers assume it)" in index
    page = (tmp_path / "01_scan_by_key.html").read_text(encoding="utf-8")
    assert "8-byte keys and 2-byte values" in page and "No times are recorded" in page


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_algorithm_s_notebook_takes_the_user_s_arrays(tmp_path, algorithm):
    array = (np.arange(333) // 3).astype("bfloat16")
    save_file(dict.fromkeys(ALGORITHMS[algorithm].arrays, array), file := tmp_path / "<b>mine.safetensors")
    assert main(["report", algorithm, "--out", str(tmp_path), "--set=mode=recorded", f"--set=data={file}"]) == 0
    pages = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("*.html"))
    assert "file &lt;b&gt;mine.safetensors" in pages and "<b>mine" not in pages
    assert re.search(r"\b(333|111) (items|runs|sequences|agree|\+)", pages)
