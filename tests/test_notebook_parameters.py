"""What follows the parameters of a notebook: their check, the derivations and the diagrams."""

import json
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


def checked(algorithm=None, **values):
    lab.check_parameters(values, algorithm)
    return values


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_every_parameter_of_a_notebook_is_checked_and_its_default_stands(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    defaults = declared(next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    assert checked(**defaults) == defaults
    for name in defaults:
        with pytest.raises(ValueError, match=name):
            checked(**defaults | {name: -1})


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
        ("scan_by_key", {"value_type": "bool"}, "value_type is 'bool', which has no sum; choose from int8"),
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
