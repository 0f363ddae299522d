"""Shared code knows an algorithm only through its two records."""

import ast
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from test_released import RELEASED

import muhlab
from muhlab import lab
from muhlab.algorithm import ALGORITHMS, Algorithm, register, taking
from muhlab.cli import main
from muhlab.files import PACKAGE
from muhlab.lab.cases import case_of, own_data
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import results
from muhlab.policy import Policy
from muhlab.runtime import tunings

pytestmark = pytest.mark.quick

# Beside an algorithm's own files, which have its name in their path.
EXCEPTIONS = ("policy.py", "selectors/__init__.py", "lab/showing/diagrams.py", "lab/trials/")
THE_LIST = re.compile(r"^from muhlab\.kernels\.(\w+) import \1 as \1(?:, \w+ as \w+)*$", re.MULTILINE)
COMMENTS = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/|\{#.*?#\}|<!--.*?-->', re.DOTALL)
OTHER_MEANINGS = re.compile(r"\brandom\.sample\(")
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def code_of(path, text):
    """Without its comments and docstrings, which may give an algorithm as an example."""
    if path.suffix != ".py":
        return COMMENTS.sub(lambda match: match[1] or "", text)
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, DOCUMENTED) and ast.get_docstring(node):
            node.body[0] = ast.Pass()
    return OTHER_MEANINGS.sub("", ast.unparse(tree))


def names_in(code):
    """In any case, with any joint between the words, and also as a part of a longer identifier."""
    words = re.sub(r"[^a-z0-9]+", " ", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", code).lower())
    return {name for name in ALGORITHMS if re.search(rf"\b{' ?'.join(name.replace('_', ''))}\b", words)}


def trespasses(package):
    found = set()
    for path in package.rglob("*.*"):
        inner = path.relative_to(package).as_posix()
        if path.suffix == ".pyc" or inner.startswith(EXCEPTIONS) or any(name in inner for name in ALGORITHMS):
            continue
        text = path.read_text(encoding="utf-8")
        found |= {
            (inner, name)
            for name in names_in(code_of(path, THE_LIST.sub("", text) if inner == "__init__.py" else text))
        }
    return found


def test_shared_code_names_no_algorithm():
    assert trespasses(PACKAGE) == set()


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("lab/measuring/bench.py", 'if problem.algorithm == "merge": pass', "merge"),
        ("runtime/fitting.py", "isinstance(policy, BatchedTopkPolicy)", "topk"),
        ("commands/tune.py", 'print(f"{size} is too large for top-k")', "topk"),
        ("runtime/call.py", "from muhlab.kernels.radix_sort import RECORD", "radix_sort"),
        ("__init__.py", "DEFAULT = rle_encode", "rle_encode"),
        ("kernels/include/runs.cuh", "#if IS_REDUCE_BY_KEY", "reduce_by_key"),
        ("lab/export/templates/muh.cuh.j2", '{% if name == "http://scan_by_key" %}', "scan_by_key"),
        ("runtime/call.py", '"""As in merge."""\nemerged = 1  # and in topk', None),
        ("kernels/include/runs.cuh", "// merge\n/* topk\n*/", None),
        ("kernels/merge/record.py", "name = 'merge'", None),
    ],
)
def test_a_planted_name_is_found(tmp_path, file, text, name):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    assert trespasses(tmp_path) == ({(file, name)} if name else set())


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_records_and_the_call_belong_together(name):
    record, case = ALGORITHMS[name], case_of(name)
    assert case.record is record is taking(record.policy) and case.call is getattr(muhlab, name)
    assert (case.muh is None) == (not record.selectors)
    assert name in muhlab.__all__ and case.listed()


@pytest.mark.parametrize("left_out", ["kernel_version", "selectors", "arrays"])
def test_a_kernel_s_record_must_state_everything(left_out):
    stated = {"name": "new", "kernel_version": "1", "policy": Policy, "selectors": (), "arrays": {}}
    del stated[left_out]
    record = type("New", (Algorithm,), stated | {"default": None, "shared_bytes": None})()
    with pytest.raises(TypeError, match=f"New does not state {left_out};"):
        register(record)
    assert "new" not in ALGORITHMS


@pytest.mark.parametrize("left_out", ["muh", "cub", "torch", "reference"])
def test_a_case_must_state_what_it_lacks(left_out):
    stated = dict.fromkeys(("record", "call", "reference", "workloads", "muh", "cub", "torch"))
    type("New", (Problem,), stated)
    del stated[left_out]
    with pytest.raises(TypeError, match=f"New does not state {left_out};"):
        type("New", (Problem,), stated)


def renamed_tuning():
    file = Path(shutil.copy(tunings.files_in(RELEASED / "tunings")[0], "tuning.toml"))
    file.write_text(file.read_text().replace('"merge"', '"shuffle"'))
    return tunings.read(file)


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda: case_of("shuffle"), id="case"),
        pytest.param(lambda: lab.workload("shuffle"), id="workload"),
        pytest.param(lambda: lab.check("shuffle", np.arange(3)), id="check"),
        pytest.param(lambda: lab.benchmark("shuffle"), id="benchmark"),
        pytest.param(lambda: lab.source("shuffle", "step"), id="source"),
        pytest.param(lambda: muhlab.tune("shuffle", replay=True), id="tune"),
        pytest.param(lambda: own_data.problem("shuffle", "a.npy"), id="own data"),
        pytest.param(lambda: results.problem_of({"algorithm": "shuffle"}), id="stored row"),
        pytest.param(renamed_tuning, id="stored tuning"),
    ],
)
def test_an_unknown_algorithm_is_an_error(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="unknown algorithm 'shuffle'"):
        use()


@pytest.mark.parametrize("command", ["bench", "tune", "select", "export --algorithm"])
def test_a_command_refuses_an_unknown_algorithm(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"[12]"):  # argparse exits by itself
        sys.exit(main([*command.split(), "shuffle"]))
    assert re.search("(unknown algorithm|invalid choice:) 'shuffle'", capsys.readouterr().err)


def test_a_policy_of_no_algorithm_is_an_error():
    with pytest.raises(TypeError, match="no algorithm takes a Policy"):
        muhlab.fit(Policy(256, 4), "h100")
