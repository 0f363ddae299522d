"""Pictures and errors as a notebook shows them. One kernel runs every cell, in order."""

import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from muhlab.lab.reporting.jupyter import kernel_options

START = "import numpy as np, muhlab\nx, cpu = np.ones(100, np.float32), muhlab.emulator()"
TOO_MANY = "muhlab.topk(x, 6000, device=cpu)"
RACY = "__global__ void f(int* x) { __shared__ int s; s = threadIdx.x; x[0] = s; }"
USERS_ERRORS = {
    TOO_MANY: "ValueError: k is 6000",
    f"muhlab.RawKernel({RACY!r}, 'f', device=cpu)(1, 64, (np.zeros(1, np.int32),))": "DeviceError: f on the emulator",
    "muhlab.merge(x, x.astype(int), device=cpu)": "TypeError: a has type float32",
    "muhlab.profile('absent.toml')": "FileNotFoundError",
    "import dataclasses; dataclasses.replace(muhlab.selectors.merge('h100'), items_per_thread=0)": "ValueError: items",
    "from muhlab import lab; lab.check('topk', x, kk=1)": "TypeError: topk() got an unexpected keyword argument 'kk'",
    "lab.benchmark('merge', policies='threads=1', device=cpu)": "ValueError: the policy 'mine'",
    "from unittest.mock import patch\nfrom muhlab.lab.cases import case_of\n"
    "with patch.object(case_of('topk'), 'call', lambda x, k, **how: muhlab.topk(-x, k, **how)):\n"
    "    lab.check('topk', x, k=1, device=cpu)": "AssertionError: topk disagrees",
    f"try: {TOO_MANY}\nexcept ValueError as error: raise KeyError('mine') from error": "ValueError: k is 6000",
}
OUR_BUGS = [
    "with patch('muhlab.lab.calls.check.case_of', None): lab.check('topk', x, k=1)",
    "with patch('muhlab.lab.calls.check.case_of', int): lab.check('topk', x, k=1)",
    "def broken(name): raise ValueError('a bug')\n"
    "with patch('muhlab.lab.calls.check.case_of', broken): lab.check('topk', x, k=1)",
]
A, B = "lab.plot(rows)", "lab.diagram('radix_sort', [2, 1])"
PICTURES = {
    f"import matplotlib.pyplot as plt\nrows = lab.benchmark('merge', sizes=2**20, device=cpu)[:1]\n{A}": "A",
    f"for _ in range(2):\n    {A}\n    {B}": "ABAB",
    f"{A}\n{B}": "AB",
    f"{B}\nprint(1)": "B",
    f"{B};": "B",
    f"figure = {B}\nfigure.savefig('b.png')": "B",
    "figure": "B",
    f"figure = {B}\nfigure.description = 'Changed'\nfigure": "C",
    f"a, b = {A}, {B}\ndisplay(b)\ndisplay(a)": "BA",
    f"{B}\nplt.show()": "B",
    f"plt.close({B})": "",
    f"figure = {B}\nplt.close(figure)\nfigure": "B",
    f"plt.ioff()\n{B}": "B",
}
OPEN_FIGURES, WHOLE_STACK = "print(plt.get_fignums())", "import traceback; traceback.print_last()"
MINIMAL = f"%xmode Minimal\n{TOO_MANY}"
HANDLED = "get_ipython().set_custom_exc((ValueError,), lambda *_, **__: print('handled'))\n" + TOO_MANY
CELLS = [START, *USERS_ERRORS, *OUR_BUGS, *PICTURES, OPEN_FIGURES, f"{TOO_MANY} # again", WHOLE_STACK, MINIMAL, HANDLED]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook, folder = nbformat.v4.new_notebook(), tmp_path_factory.mktemp("kernel")
    notebook.cells = list(map(nbformat.v4.new_code_cell, CELLS))
    NotebookClient(notebook, allow_errors=True, kernel_name="python3", **kernel_options(folder, folder)).execute()
    return {cell.source: cell.outputs for cell in notebook.cells}


def text_of(outputs):
    text = "\n".join(output.get("text") or "\n".join(output.get("traceback", [])) for output in outputs)
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def test_an_error_of_the_user_s_shows_their_line_and_our_message(outputs):
    for source, message in USERS_ERRORS.items():
        text = text_of(outputs[source])
        assert message in text and source.splitlines()[-1].strip() in text and ".py:" not in text, text
    assert "in topk" in text_of(outputs[WHOLE_STACK])
    assert len(text_of(outputs[MINIMAL]).splitlines()) <= 3 and "k is 6000" in text_of(outputs[MINIMAL])
    assert text_of(outputs[HANDLED]) == "handled\n"
    for source in OUR_BUGS:
        assert "calls/check.py" in text_of(outputs[source])


def test_each_call_shows_one_picture_in_its_turn(outputs):
    letters = {"The": "A", "Radix": "B", "Changed": "C"}
    for source, expected in PICTURES.items():
        shown = [output.data for output in outputs[source] if output.output_type != "stream"]
        assert "".join(letters[one["text/plain"].split()[0]] for one in shown) == expected, source
        assert all("image/png" in one for one in shown)
    assert text_of(outputs[OPEN_FIGURES]) == "[]\n"


def test_a_script_loads_no_ipython_and_keeps_no_figure(tmp_path):
    code = f"""
import sys, muhlab
assert "IPython" not in sys.modules
import matplotlib.pyplot as plt
from muhlab import lab
plt.switch_backend = None  # which any window would need
rows = lab.benchmark("merge", sizes=2**20, device=muhlab.emulator())
for figure in ({A}, {B}):
    figure.savefig({str(tmp_path / "picture.png")!r})
assert not plt.get_fignums()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
