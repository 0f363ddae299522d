"""What follows the parameters of a notebook: their check, the derivations and the diagrams."""

import ast
import json
import re
import symtable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import muhlab
from muhlab import lab, selectors
from muhlab.algorithm import named
from muhlab.files import NOTEBOOKS
from muhlab.lab.reporting.parameters import declared
from muhlab.lab.trials import instrumented

each_notebook = pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)


def code_of(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def checked(algorithm=None, **values):
    lab.check_parameters(values, algorithm)
    return values


@each_notebook
def test_every_parameter_of_a_notebook_is_checked_and_its_default_stands(path):
    first, second, *_ = code_of(path)
    defaults, call = declared(first), re.search(r"lab\.check_parameters\(.*?names=.*?\)", second, re.DOTALL)[0]
    assert checked(**defaults) == defaults
    strangers = {name: -1 for name in ("rows", "others", "limits", "length", "profile") if name not in defaults}
    exec(call, scope := {"lab": lab} | defaults | strangers)
    assert (defaults | strangers).items() <= scope.items()
    for name in defaults:
        with pytest.raises(ValueError, match=name):
            exec(call, {"lab": lab} | defaults | {name: -1})


@each_notebook
def test_no_cell_rebinds_a_parameter_or_an_import(path):
    first, *rest = code_of(path)
    symbols = symtable.symtable("\n".join(rest), path.name, "exec").get_symbols()
    kept = {*declared(first), *(symbol.get_name() for symbol in symbols if symbol.is_imported())}
    assert kept & {symbol.get_name() for symbol in symbols if symbol.is_assigned()} == set()


def test_without_names_a_second_run_checks_what_the_first_did():
    call = "lab.check_parameters(globals())"
    exec(f"sizes = 8; {call}; rows, others, length, k = 'a', 2, 5, 9; sizes = 16; {call}", scope := {"lab": lab})
    assert (scope["sizes"], scope["rows"], scope["others"]) == ([16], "a", 2)
    with pytest.raises(ValueError, match="sizes is 0"):
        exec(f"sizes = 0; {call}", scope)


def test_a_name_must_be_a_parameter_that_is_set():
    with pytest.raises(ValueError, match="did you mean 'sizes'"):
        lab.check_parameters({"size": 1}, names=["size"])
    with pytest.raises(ValueError, match="seed is not set"):
        lab.check_parameters({}, names="seed")


@each_notebook
def test_the_default_card_is_the_reported_one_and_the_assumed_one_is_called_so(path):
    assert declared(code_of(path)[0]).get("profile", "bi-v100-reported") == "bi-v100-reported"
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    texts = [one.get("text") or one["data"]["text/plain"] for one in outputs]
    texts += [cell["source"] for cell in cells if cell["cell_type"] == "markdown"]
    lines = [line for text in texts for line in "".join(text).splitlines() if re.search(r"bi-v100(?![-.]\w)", line)]
    assert [line for line in lines if "as muh's headers assume it" not in line] == []


@pytest.fixture
def run_until(monkeypatch, tmp_path):
    """Runs a notebook up to the cell that has `words`, and returns its variables and that cell's value."""
    monkeypatch.setenv("MUHLAB_DEVICE", "emulator")
    monkeypatch.chdir(tmp_path)

    def run(name, words, **parameters):
        first, *cells = code_of(next(NOTEBOOKS.glob(f"*_{name}.ipynb")))
        exec(first, scope := {})
        scope |= parameters
        last = next(at for at, cell in enumerate(cells) if words in cell)
        *statements, value = ast.parse("\n".join(cells[: last + 1])).body
        exec(ast.unparse(statements), scope)
        return scope, eval(ast.unparse(value), scope)

    return run


@pytest.mark.parametrize("profile", ["bi-v100-reported", "bi-v100", "h100"])
@pytest.mark.parametrize("name", ["tour", "scan_by_key", "rle_encode", "merge", "topk", "reduce_by_key", "radix_sort"])
def test_muh_s_answer_is_for_the_assumed_card_and_is_then_fitted_to_the_profile(run_until, name, profile):
    scope, steps = run_until(name, ".explain()", profile=profile)
    assert scope["hw"] == muhlab.profile("bi-v100") and scope["device"].profile == muhlab.profile(profile)
    assert str(scope["policy"].explain()) in str(steps) and f"It fits {muhlab.profile(profile).label}:" in str(steps)


@pytest.mark.parametrize("name", ["tour", "scan_by_key", "reduce_by_key"])
def test_float64_sums_do_not_stop_a_notebook_on_the_default_card(run_until, name, capsys):
    run_until(name, "lab.table(", value_type="float64")
    assert "bi-v100-reported cannot add float64" in capsys.readouterr().out


def test_the_mended_kernel_is_set_against_the_original(run_until):
    assert len(run_until("own_kernel", "lab.compare(", sizes=2**21)[1]) == 1


def test_text_is_read_as_set_reads_it():
    """These are the values that papermill's -p makes of its arguments."""
    given = {"rows": "1,2", "length": "2^17", "k": 1e2, "algorithms": "merge, topk", "value_type": "none"}
    read = {"rows": [1, 2], "length": 2**17, "k": 100, "algorithms": ["merge", "topk"], "value_type": None}
    assert checked(**given) == read and type(checked(**given)["k"]) is int
    assert checked(sizes=1e6, seconds="2**3", long_rows="[2, 4096, 8]") == {
        "sizes": [10**6],
        "seconds": 8,
        "long_rows": [2, 4096, 8],
    }
    with pytest.raises(ValueError, match=r"^rows could be one number or several"):
        checked(rows="128,256")


def test_the_model_of_the_sampled_bound_gathers_what_the_kernel_does(run_until):
    model, _ = run_until("topk", "def chance_of_a_second_read")
    card, row = instrumented.twin_of(muhlab.emulator("h100")), model["batch"][0]
    for k in (8, 50, 512, 2048):
        card.trace = card.upload(np.zeros(len(instrumented.TOPK_COUNTERS), np.uint32))
        muhlab.topk(row, k, policy="auto", device=card)
        gathered = card.download(card.trace)[-1] / 2  # by the blocks of the split row, and again by the one that sorts
        each, expected = model["guess"](len(row), k)
        assert k <= gathered == model["candidates"](row, each, model["with_margin"](expected))


def test_one_value_stands_for_a_list():
    given = {"rows": 64, "sizes": np.array([8, 9]), "others": "h100", "archives": None, "key_type": np.float16}
    assert checked(**given) == {
        "rows": [64],
        "sizes": [8, 9],
        "others": ["h100"],
        "archives": [],
        "key_type": "float16",
    }


@pytest.mark.parametrize(
    ("algorithm", "values", "message"),
    [
        ("topk", {"key_type": "fp16"}, "unknown key_type 'fp16'.*choose from bool, .*float16"),
        ("topk", {"key_type": "V16"}, "unknown key_type 'V16'"),
        ("topk", {"k": 0, "length": 9}, "k is 0; it must be from 1 to 9"),
        ("topk", {"k": 10, "length": 9}, "k is 10; it must be from 1 to 9, which is the length of a row"),
        ("topk", {"rows": 2**20, "length": 2**20}, "rows has 1048576; .* at most 2047"),
        ("merge", {"sizes": []}, "sizes is empty"),
        ("merge", {"sizes": [8, 1.5]}, "sizes must be an integer, not 1.5"),
        ("merge", {"data": "absent.npy"}, "data: cannot read absent.npy"),
        (None, {"archives": "absent.zip"}, "archives: cannot read absent.zip"),
        (None, {"profile": "bi-v10"}, "unknown profile 'bi-v10' .did you mean 'bi-v100'"),
        (None, {"long_rows": [4, 8, 9]}, "long_rows: k is 9; it must be from 1 to 8"),
        (
            "scan_by_key",
            {"value_type": "bool"},
            "value_type is 'bool', and a benchmark sums in that type; choose from int8",
        ),
        ("scan_by_key", {"value_type": None}, "unknown value_type None"),
        (
            "reduce_by_key",
            {"value_type": "float64", "profile": "bi-v100-reported", "mode": "recorded"},
            "value_type is 'float64', which bi-v100-reported cannot add",
        ),
    ],
)
def test_a_wrong_value_is_told_in_one_line(algorithm, values, message):
    with pytest.raises(ValueError, match=f"^{message}") as caught:
        checked(algorithm, **values)
    assert caught.value._render_traceback_() == [f"ParameterError: {caught.value}"]
    assert "\n" not in str(caught.value)


def test_data_sets_the_types_and_the_shape(tmp_path):
    np.save(file := tmp_path / "x.npy", np.zeros((3, 7), np.int16))
    values = {"data": Path(file), "key_type": "float32", "rows": [1, 8], "length": 99, "mode": "recorded"}
    told = {"data": [str(file)], "key_type": "int16", "rows": [3], "length": 7, "k": 7}
    assert checked("topk", **values, k=7) == values | told
    with pytest.raises(ValueError, match="k is 50; it must be from 1 to 7"):
        checked("topk", **values, k=50)
    np.save(file, np.zeros(5, np.uint8))
    found = checked("radix_sort", data=file, value_type="uint32", sizes=[9], mode="recorded")
    assert (found["value_type"], found["sizes"]) == (None, [5])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "bfloat16", "float64"])
def test_top_k_s_diagram_follows_its_arguments(dtype):
    row = np.array([3, 1, 4, 1, 5, 9, 2]).astype(dtype)
    row = row if dtype == "uint16" else -row
    figure = lab.diagram("topk", row, k=3, bits=4)
    assert figure.get_suptitle() == f"Radix select of the best 3 in a row of 7 items of {dtype}"
    assert figure.axes[0].get_xlabel() == f"digit in bits {8 * row.itemsize - 1} to {8 * row.itemsize - 4}"


def test_top_k_s_diagram_counts_what_each_pass_leaves():
    said = str(lab.diagram("topk", np.int8([-100, -3, 17, 18, 19, 90]), k=3, bits=4))
    assert said.endswith("Pass 1: 6 items, 3 wanted. Pass 2: 3 items, 2 wanted.")


@pytest.mark.parametrize("algorithm", ["scan_by_key", "rle_encode", "merge", "topk", "reduce_by_key", "radix_sort"])
def test_a_notebook_s_derivation_holds_for_all_sizes_and_profiles(algorithm):
    cells = json.loads(next(NOTEBOOKS.glob(f"*_{algorithm}.ipynb")).read_text(encoding="utf-8"))["cells"]
    texts = ["".join(cell["source"]) for cell in cells]
    first, last = (
        next(at for at, text in enumerate(texts) if words in text) for words in ("step by step", "== derived")
    )
    code = "\n".join(texts[at] for at in range(first, last + 1) if cells[at]["cell_type"] == "code")
    cards = [muhlab.profile(name) for name in ("bi-v100", "bi-v100-reported", "h100")]
    cards += [replace(cards[0], smem_per_block=limit) for limit in (32768, 6000, 2000)]
    record, types = named(algorithm), ["int8", "float16", "float32", "int64"]
    keys, values = types + ["V16"] * record.wide_keys, types + [None] * record.values_optional
    for hw, key_type, value_type in product(cards, keys, values):
        given = {"hw": hw, "key_type": key_type, "value_type": value_type, "k": 5, "bits": 8}
        exec(code, {"np": np, "lab": lab, "selectors": selectors, **given})
