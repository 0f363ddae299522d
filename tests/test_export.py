import os
import random
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from test_selectors import as_integers
from trees import edit, keep_only, later_tree, line_of

import muhlab
from muhlab import annotation, selectors
from muhlab.algorithm import named
from muhlab.checks import INT32_MAX
from muhlab.cli import main
from muhlab.lab.audit import audit
from muhlab.lab.cases import case_of
from muhlab.lab.export import export
from muhlab.lab.measuring import cub
from muhlab.policy import (
    BatchedTopkPolicy,
    MergePolicy,
    RadixSortPolicy,
    ReduceByKeyPolicy,
    RleEncodePolicy,
    ScanByKeyPolicy,
)
from muhlab.runtime import tunings

FIXTURES = Path(__file__).parent / "fixtures"
HW = muhlab.profile("bi-v100")
# Between them they have every enum value that common.cuh does not re-export from CUB.
SCAN = ScanByKeyPolicy(128, 7, "transpose", "cv", "direct", "raking_memoize", "fixed_delay", 12, 34)
RLE = RleEncodePolicy(192, 5, "vectorize", "cg", "raking", "exponential_backoff", 56, 78)
KEYS = MergePolicy(384, 9, "ldg", "direct", False)
PAIRS = MergePolicy(128, 11, "default", "warp_transpose", True)
TOPK = BatchedTopkPolicy(256, 3, "striped", "raking", 10, 4)
# Would end the comment, swallow the next line or open a comment, were it copied as it is.
AWKWARD = "Test card */ /*\n#error out\r#error out ??/\n\\"


def tuning(policy=KEYS, key_type="float32", value_type="", **changes):
    """Its times are made up."""
    times = [{"name": "made up", "baseline_us": us, "tuned_us": 10.0} for us in (10.0, 40.0)]
    algorithm = policy.algorithm.removeprefix("batched_")
    types = (key_type, value_type) if value_type else (key_type,)
    where = ("Test card", "default", "muhlab", named(algorithm).kernel_version, types)
    how = (True, "fitted", "2026-01-01T08:00:00Z", "1.0", "abc")
    return replace(tunings.Tuning(algorithm, *where, *how, {"size": [1, INT32_MAX]}, policy, times), **changes)


MEASURED = [
    tuning(SCAN, "int32", "float32"),
    tuning(replace(SCAN, items_per_thread=3), "V16", "bfloat16"),
    tuning(RLE, "int64"),
    tuning(KEYS, "float16"),
    tuning(PAIRS, "float32", "int32"),
    tuning(TOPK, holds={"size": [1, 9], "rows": [1, 9], "k": [20, 500]}),
    tuning(replace(TOPK, bits_per_pass=9), holds={"size": [1, 9], "rows": [1, 9], "k": [501, 800]}),
]
BY_RULES = [
    tuning(ReduceByKeyPolicy(320, 6, "transpose", "cs", "raking", "fixed_delay", 21, 43), "int32", "float32"),
    tuning(RadixSortPolicy(256, 9, "raking_memoize", 7), "uint32", "uint32"),
]


def save(folder, *found):
    for number, one in enumerate(found):
        tunings.write(folder / f"{number}.toml", one)
    return folder


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A muh tree with the exported headers in place of its own."""
    root = tmp_path_factory.mktemp("export")
    awkward = dict.fromkeys(("card", "baseline", "commit", "driver", "kernel_version"), AWKWARD)
    export([save(root / "in", *(replace(one, **awkward) for one in MEASURED + BY_RULES))], root / "out", profile=HW)
    shutil.copytree(FIXTURES / "muh", root / "muh")
    return shutil.copytree(root / "out", root / "muh" / "tuning", dirs_exist_ok=True).parents[1]


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the exit status, the error stream and each header's text. The card is muh's, which runs every row here."""

    def run(found, *options, card=("--profile", "bi-v100")):
        folder = save(tmp_path / "in", *found)
        status = main(["export", str(folder), "--out", str(tmp_path / "out"), *card, *options])
        return status, capsys.readouterr().err, {p.name: p.read_text("utf-8") for p in tmp_path.glob("out/*")}

    return run


def threads_in(header):
    return [int(threads) for threads in re.findall(r"// trp.*\n.*\n *return {(\d+)", header)]


def with_threads(threads, *types, **changes):
    return tuning(replace(KEYS, threads_per_block=threads), *types, **changes)


def test_muh_s_form_selects_what_python_selects(tree):
    flags = ["-std=c++20", "-trigraphs", "-Wall", "-Wextra", "-Werror", "-pedantic-errors"]
    source = shutil.copy(FIXTURES / "ask_headers.cpp", tree)  # beside the fixtures it would include muh's own
    subprocess.run(["c++", *flags, f"-I{tree}", source, "-o", tree / "ask"], check=True)
    rng = random.Random(0)
    sizes = [1, 2, 4, 8, 16]
    cases = [*product(sizes, sizes, (0, 1), (0, 1))] * 12
    for _ in range(1500):
        a, b = (rng.choice([*sizes, rng.randint(1, 40), rng.randint(1, 2000)]) for _ in range(2))
        cases.append((a, b, rng.randint(0, 1), rng.randint(0, 1)))
    questions = [
        (rng.randrange(3), rng.choice([90, 100]), rng.randint(1, rng.choice([9000, 99000])), a, b, k, p, q)
        for a, b, p, q in cases
        for k in [rng.choice([19, 20, 500, 501, 800, 801])]
    ]
    text = "\n".join(" ".join(map(str, question)) for question in questions)
    lines = subprocess.run(tree / "ask", input=text, capture_output=True, text=True, check=True).stdout.splitlines()
    reached = set()
    for number, (vendor, arch, smem, a, b, k, p, q) in enumerate(questions):
        hw = replace(HW, vendor=["nvidia", "iluvatar", "unknown"][vendor], arch_version=arch, smem_per_block=smem)
        wanted = {
            1: selectors.rle_encode(hw, a, b),
            2: selectors.merge(hw, a, b * q, p),
            3: selectors.scan_by_key(hw, a, b, p, q),
            5: selectors.batched_topk(hw, a, k),
        }
        applies = [
            (3, (a, b, p, q) == (4, 4, 1, 1)),
            (3, (a, b, p, q) == (16, 2, 1, 1)),
            (1, (a, b) == (8, 4)),
            (2, (a, b * q) == (2, 0)),
            (2, (a, b * q, p) == (4, 4, 1)),
            (5, a == 4 and 20 <= k <= 500),
            (5, a == 4 and 501 <= k <= 800),
        ]
        wanted |= {line: one.policy for one, (line, holds) in zip(MEASURED, applies, strict=True) if holds}
        reached |= set(wanted.values())
        for line, policy in wanted.items():
            assert list(map(int, lines[6 * number + line].split())) == as_integers(policy), questions[number]
    assert reached >= {one.policy for one in MEASURED}


def test_the_selectors_without_a_header_of_muh_s_select_what_python_selects(tree):
    source = shutil.copy(FIXTURES / "ask_rules.cpp", tree)
    subprocess.run(["c++", "-std=c++20", "-Wall", "-Werror", f"-I{tree}", source, "-o", tree / "rules"], check=True)
    sizes = (1, 2, 3, 4, 8, 16, 40, 900)
    questions = list(product((500, 9000, 32768, 49152, 99000), sizes, (0, *sizes)))
    text = "\n".join(" ".join(map(str, question)) for question in questions)
    lines = subprocess.run(tree / "rules", input=text, capture_output=True, text=True, check=True).stdout.splitlines()
    for (smem, key, value), line in zip(questions, lines, strict=True):
        hw = replace(HW, smem_per_block=smem)
        wanted = selectors.reduce_by_key(hw, key, value or 1), selectors.radix_sort(hw, key, value)
        wanted = [one.policy for one in BY_RULES] if key == value == 4 else wanted
        assert list(map(int, line.split())) == as_integers(wanted[0]) + as_integers(wanted[1]), (smem, key, value)


def test_the_audit_reads_an_exported_tree(tree):
    found = audit("h100", tree)
    assert not found.failures
    differing = {entry.policy for entry in found.entries if entry.policy != entry.case.select(found.hw)}
    assert differing == {one.policy for one in MEASURED + BY_RULES}


def test_each_row_s_annotation_reads_as_its_policy(tree):
    for one in MEASURED + BY_RULES:
        text = (tree / "out" / f"tuning_{one.policy.algorithm}.cuh").read_text(encoding="utf-8")
        comments = re.findall(r"// \S+ 2.000000 1.000000 2.500000 4.000000\n", text)
        size = np.dtype(one.types[0]).itemsize
        assert one.policy in [annotation.read(comment, type(one.policy), size) for comment in comments]


@pytest.fixture
def nvcc(tree):
    pytest.importorskip("cuda.cccl")
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    include = cub.wheel_of_headers().locate_file("cuda/cccl/headers/include")

    def build(source):
        (tree / "check.cu").write_text(source, encoding="utf-8")
        command = ["nvcc", "-std=c++20", "-arch=sm_90", "-ptx", f"-I{include}", f"-I{tree}", tree / "check.cu"]
        return subprocess.run([*command, "-o", os.devnull], capture_output=True, text=True)

    return build


@pytest.mark.only_cpp
def test_both_forms_select_the_measured_policies_under_cub(nvcc):
    done = nvcc((FIXTURES / "ask_exported.cu").read_text(encoding="utf-8"))
    assert done.returncode == 0, done.stderr


@pytest.mark.only_cpp
def test_unmeasured_types_stop_cub_s_build(nvcc):
    done = nvcc(
        '#include "out/cub_merge.cuh"\nauto p = muhlab::MergeSelector<float>{}(cuda::compute_capability{9, 0});'
    )
    assert "no tuning for these types" in done.stderr and "1 error detected" in done.stderr


@pytest.mark.parametrize("one", [MEASURED[0], *BY_RULES], ids=lambda one: one.algorithm)
@pytest.mark.only_cpp
def test_cub_s_kernel_builds_under_the_selector(nvcc, tree, one, monkeypatch):
    if one in BY_RULES:  # one pass over CUB checks the selector and makes the kernels; a whole library takes three
        monkeypatch.setenv("NVCC_APPEND_FLAGS", "-ptx")
        monkeypatch.setenv("MUHLAB_CACHE", str(tree))
    problem = case_of(one.algorithm)(1024, *one.types)
    assert cub.build_from_wheel(problem, 90, selector=tree / "out" / f"cub_{one.algorithm}.cuh").is_file()


def test_headers_name_their_origin_and_top_k_has_one_form(run):
    status, errors, headers = run([tuning(kernel="cub"), tuning(TOPK, kernel_version="0", build="portable")])
    assert status == 0 and "no public topk policy" in errors
    assert set(headers) == {"tuning_merge.cuh", "cub_merge.cuh", "tuning_batched_topk.cuh"}
    for name, text in headers.items():
        kernel = "muhlab's kernel, portable" if "topk" in name else "CUB's kernel, default"
        assert f"// Card:   Test card\n// Kernel: {kernel} build\n" in text
    assert "muhlab's kernel, version 0;" in headers["tuning_batched_topk.cuh"]


def test_the_size_chooses_among_tunings(run):
    found = [
        with_threads(32, holds={"size": [1, 1024]}),
        with_threads(64, holds={"size": [1025, 9000]}),
        with_threads(96, holds={"size": [1025, 9000]}, time="2026-01-01T09:00:00+02:00"),
        with_threads(128, "int32", holds={"size": [2000, INT32_MAX]}),
    ]
    _, errors, headers = run(found)
    assert (threads_in(headers["tuning_merge.cuh"]), threads_in(headers["cub_merge.cuh"])) == ([128], [128, 64])
    assert "float32, size 1025 to 9000;" in headers["cub_merge.cuh"] and not errors
    _, errors, headers = run(found, "--size", "2^10")
    assert threads_in(headers["tuning_merge.cuh"]) == threads_in(headers["cub_merge.cuh"]) == [32]
    assert "int32, size 2000 and up: it does not cover --size 1024" in errors


MIXED = [
    with_threads(32),
    with_threads(64, build="portable"),
    with_threads(96, kernel="cub"),
    with_threads(128, card="16-SM slice of Test card"),
    tuning(RLE, card="16-SM slice of Test card"),
]


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        (["--card", "test card", "--kernel", "muhlab"], 32),
        (["--portable"], 64),
        (["--kernel", "cub"], 96),
        (["--card", "slice"], 128),
    ],
)
def test_options_choose_a_card_a_build_and_a_kernel(run, options, threads):
    assert threads_in(run(MIXED, *options)[2]["tuning_merge.cuh"]) == [threads]


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        (MIXED, [], "--card '16-SM slice of Test card' or --card 'Test card'"),
        (MIXED, ["--card", "Test card"], "--kernel muhlab or --kernel cub"),
        (MIXED, ["--card", "Test card", "--algorithm", "rle_encode"], "no tuning matches"),
        (MIXED, ["--algorithm", "sort"], "unknown algorithm 'sort'"),
        (MIXED, ["--size", "0"], "size is 0"),
        ([tuning(replace(RLE, strategy="multi_pass"))], [], "`muhlab tune rle_encode --exportable`"),
        ([tuning(key_type="int; }")], [], "0.toml cannot be exported (unknown key_type"),
        ([tuning(SCAN)], [], "unknown value_type"),
        ([tuning(RLE, "int8", "int8")], [], "has no values"),
        ([tuning(types=("int8",) * 3)], [], "unknown value_type"),
        ([tuning(measured=[{"baseline_us": np.inf, "tuned_us": 1}])], [], "baseline_us is inf"),
        ([], [], "No such file"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(run, found, options, message):
    status, errors, headers = run(found, *options)
    assert status == 1 and message in errors and not headers


def test_an_unexportable_policy_is_passed_over(run):
    striped = replace(KEYS, store_algorithm="striped")
    _, errors, headers = run([tuning(striped, time="2027-01-01T00:00:00Z"), with_threads(64), tuning(striped, "int8")])
    assert threads_in(headers["tuning_merge.cuh"]) == [64]
    assert errors.count("Skipped") == 1 and "int8, size 1 and up: only muhlab's kernel has store_algorithm" in errors


def test_a_tuning_that_serves_no_call_is_exported(run):
    assert threads_in(run([with_threads(64, calls_only_in=[])], "--size", "5")[2]["tuning_merge.cuh"]) == [64]


def test_only_an_export_is_overwritten(run, tmp_path):
    run([with_threads(32)])
    assert threads_in(run([with_threads(64)])[2]["cub_merge.cuh"]) == [64]
    (tmp_path / "out" / "cub_merge.cuh").write_text("mine")
    status, errors, headers = run([with_threads(96)])
    assert status == 1 and "cub_merge.cuh was not written by" in errors
    assert headers["cub_merge.cuh"] == "mine" and threads_in(headers["tuning_merge.cuh"]) == [64]


def test_without_paths_the_stored_tunings_are_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path / "mine"))
    monkeypatch.setattr(tunings, "SHIPPED", tmp_path / "shipped")
    with pytest.raises(ValueError, match="there are no tunings in"):
        export(out=tmp_path)
    save(tmp_path / "mine", with_threads(32))
    save(tmp_path / "shipped", with_threads(64, time="2027-01-01T00:00:00Z"))
    export(out=tmp_path, profile=HW)
    assert threads_in((tmp_path / "cub_merge.cuh").read_text(encoding="utf-8")) == [32]


CALLER = """
#include "muh/tuning/tuning_batched_topk.cuh"
#include "muh/tuning/tuning_merge.cuh"
#include "muh/tuning/tuning_radix_sort.cuh"
#include "muh/tuning/tuning_reduce_by_key.cuh"
using namespace muh::tuning;
constexpr auto card = muh::hardware_capability::usual();
constexpr auto keys = merge::policy_selector{4, 2, 0}(card);
static_assert(keys.unroll && keys.threads_per_block == 384 && keys.load_modifier == LOAD_LDG);
static_assert(merge::policy_selector{4, 4, 4}(card).use_bulk_copy_for_values);
static_assert(merge::policy_selector{8, 2, 0}(card).threads_per_block == 128);
static_assert(merge::policy_selector{4, 2, 1}.pair_size() == 3);
constexpr auto sort = radix_sort::policy_selector{2, 4}(card);
static_assert(sort.algorithm == radix_sort::Kind::onesweep && sort.onesweep.items_per_thread == 9);
static_assert(sort.onesweep.partitions == 2 && sort.downsweep.items_per_thread == 5);
static_assert(reduce_by_key::policy_selector{4, 4, true}(card).lookback.pause.delay == 21);
static_assert(reduce_by_key::policy_selector{4, 4, false}(card).lookback.threads_per_block == 64);
constexpr int bits(int k) { return batched_topk::policy_selector{4, k}(card).per_batch.bits_per_pass; }
static_assert(bits(19) == 8 && bits(20) == 10 && bits(500) == 10 && bits(501) == 9 && bits(801) == 8);
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_rows_go_into_copies_whose_callers_still_compile(tmp_path):
    tuning_folder = later_tree(tmp_path)
    sort = tuning_folder / "tuning_radix_sort.cuh"
    sort.write_bytes(b"// \xe9\r\n" + sort.read_bytes().replace(b"\n", b"\r\n"))
    before = contents(tuning_folder)
    overlapping = replace(MEASURED[6], holds={"size": [1, 9], "rows": [1, 8], "k": [400, 800]})
    found = [*MEASURED[3:6], overlapping, BY_RULES[0], replace(BY_RULES[1], types=("uint16", "uint32"))]
    found = [replace(one, card=AWKWARD, commit="\n// muhlab export: end\n") for one in found]
    written, _ = export([save(tmp_path / "in", *found)], tmp_path / "out", into=tuning_folder, profile=HW)
    assert contents(tuning_folder) == before and len(written) == 4
    for name, text in contents(tmp_path / "out").items():
        kept = re.sub(rb"(?s) *// muhlab export: begin.*?\n *// muhlab export: end\r?\n", b"", text)
        assert kept == before[name] or ("reduce" in name and kept.split() == before[name].split())
    assert b"\n" not in (tmp_path / "out" / sort.name).read_bytes().replace(b"\r\n", b"")

    shutil.copytree(tmp_path / "out", tuning_folder, dirs_exist_ok=True)
    flags = ["-std=c++20", "-trigraphs", "-Wall", "-Wextra", "-Werror", "-pedantic-errors", "-fsyntax-only", "-xc++"]
    subprocess.run(["c++", *flags, f"-I{tuning_folder.parents[1]}", "-"], input=CALLER.encode(), check=True)

    keep_only(tuning_folder, "topk", "batched_topk")
    (tuning_folder.parent / "muh.cuh").unlink()
    header = tuning_folder / "tuning_batched_topk.cuh"
    edit(header, "threads_per_block = 256;", "threads_per_block = 1000;")
    lines = header.read_text(encoding="utf-8").split("\n")
    rows = {answer.line for answer in audit("bi-v100", tuning_folder).answers if answer.legal is False}
    assert [lines[row - 1] for row in rows] == ["      return muhlab_policy;"] * 2


def test_a_second_export_replaces_the_rows_of_the_first(run, tmp_path):
    header = later_tree(tmp_path, "merge") / "tuning_merge.cuh"
    into = ["--into", str(header.parent)]
    first, second = (run([with_threads(threads)], *into)[2][header.name] for threads in (64, 320))
    assert second == first.replace("threads_per_block = 64", "threads_per_block = 320").replace("tpb_6", "threads_320")
    header.write_text(first, encoding="utf-8")
    assert run([with_threads(320)], *into)[2][header.name] == second
    edit(header, "    }();\n", "    }();\n    // muhlab export: end\n")
    assert "has lost a marker" in run([with_threads(320)], *into)[1]


def test_a_row_that_the_card_cannot_run_is_refused(run, tmp_path):
    into = ["--into", str(later_tree(tmp_path, "merge"))]
    found = [tuning(replace(KEYS, items_per_thread=40)), with_threads(96, "int8")]
    status, errors, headers = run(found, *into, "--size", "5", card=())
    assert status == 0 and "96 threads are not whole warps of 64" in errors
    assert re.findall(r"threads_per_block = (\d+)", headers["tuning_merge.cuh"]) == ["384"]
    status, errors, headers = run(found, *into)
    assert status == 0 and re.search(r"Refused merge of float32.* B of shared memory exceed the limit of 49152", errors)
    assert re.findall(r"threads_per_block = (\d+)", headers["tuning_merge.cuh"]) == ["96"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("return {true,", "return {undeclared,", "tuning_merge.cuh:{line}"),
        ("bool unroll;\n  int", "bool unroll;\n  const int", "does not build"),
        ("CacheLoadModifier load_modifier;", "int hint;", "has no field for load_modifier"),
    ],
)
def test_a_header_that_cannot_take_a_row_is_not_written(run, tmp_path, old, new, words):
    header = later_tree(tmp_path, "merge") / "tuning_merge.cuh"
    line = line_of(header, "return {true,")
    edit(header, old, new)
    status, errors, headers = run([tuning()], "--into", str(header.parent))
    assert status == 1 and words.format(line=line) in errors and not headers


def test_the_tree_s_own_illegal_rows_are_noted_and_keep_their_lines(run, tmp_path):
    header = later_tree(tmp_path, "merge") / "tuning_merge.cuh"
    edit(header, "? 128 : 192", "? 100 : 192")
    status, errors, headers = run([tuning()], "--into", str(header.parent))
    assert status == 0 and "policies of its own that are illegal on bi-v100 (the card as muh's" in errors
    header.write_text(headers[header.name], encoding="utf-8")
    lines = {answer.line for answer in audit("bi-v100", header.parent).answers if answer.legal is False}
    assert lines == {line_of(header, "return {true,")}


def test_a_note_on_an_excerpt_names_no_temporary_folder(run, tmp_path):
    excerpt = shutil.copytree(FIXTURES / "muh", tmp_path / "muh") / "tuning"
    status, errors, _ = run([MEASURED[2]], "--into", str(excerpt))
    assert status == 0 and re.search(r"only with muhlab's stand-ins: tuning_rle_encode\.cuh:\d+", errors), errors


def test_a_result_that_fails_its_audit_is_not_written(run, tmp_path):
    header = later_tree(tmp_path, "radix_sort") / "tuning_radix_sort.cuh"
    edit(header, "{64, 8}", "{48, 8}")
    status, errors, headers = run([BY_RULES[1]], "--into", str(header.parent))
    assert status == 1 and "histogram.threads_per_block = 48 is not whole warps" in errors and not headers


def test_an_export_never_writes_into_the_tree(tmp_path):
    folder, found = later_tree(tmp_path, "merge"), [save(tmp_path / "in", tuning())]
    before = contents(folder)
    (tmp_path / "link").symlink_to(folder)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "tuning_merge.cuh").symlink_to(folder / "tuning_merge.cuh")
    for out, words in ((folder, "is inside"), (tmp_path / "link", "is inside"), (tmp_path / "out", "is a link")):
        with pytest.raises(ValueError, match=words):
            export(found, out, into=folder.parent)
    assert contents(folder) == before


def test_whole_headers_get_only_rows_that_the_reported_card_can_run(run):
    status, errors, headers = run([with_threads(96), tuning(PAIRS, "int8", "int8")], card=())
    assert status == 1 and not headers and "--profile" in errors
    assert (
        "bi-v100-reported cannot run it: 96 threads are not whole warps of 64" in errors and "no bulk copies" in errors
    )
    status, errors, headers = run([with_threads(96), with_threads(128, time="2025-01-01T00:00:00Z")], card=())
    assert status == 0 and errors.count("Refused") == 1
    assert threads_in(headers["tuning_merge.cuh"]) == threads_in(headers["cub_merge.cuh"]) == [128]


def test_our_kernel_s_need_refuses_no_row_of_cub_s_kernel(run, tmp_path):
    large = tuning(RadixSortPolicy(256, 46, "warp_scans", 8), "uint32", "uint32", kernel="cub")
    for options in ([], ["--into", str(later_tree(tmp_path, "radix_sort"))]):
        status, errors, headers = run([large], *options)
        assert status == 0 and "in muhlab's kernel, 103472 B" in errors and "Refused" not in errors
        assert re.search(r"256, 46,|items_per_thread = 46", headers["tuning_radix_sort.cuh"])


def test_the_manual_s_exports_of_shipped_tunings_are_for_the_reported_card(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path / "none"))
    monkeypatch.chdir(tmp_path)
    pages = [
        (FIXTURES.parents[1] / "docs" / name).read_text(encoding="utf-8") for name in ("export.md", "walkthrough.md")
    ]
    lines = [line for page in pages for line in re.findall(r"^muhlab (export --card slice.*)", page, re.MULTILINE)]
    shutil.copytree(FIXTURES / "muh", tmp_path / "port" / "muh")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(lines) == 3
    for line in lines:
        assert main(shlex.split(line, comments=True)) == 0 and "Refused" not in capsys.readouterr().err
        (out,) = (header.parent for header in tmp_path.glob("*/tuning_scan_by_key.cuh"))
        shutil.copy(FIXTURES / "muh" / "tuning" / "common.cuh", out)
        rows = [entry for entry in audit(headers=out).entries if entry.case.sizes == (4, 4)]
        assert (rows[0].policy.threads_per_block, rows[0].legal) == (64, True)
        shutil.rmtree(out)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#pragma once", "#pragma once\n// mine"),
        ("? 128 : 192", "? 128 : 256"),  # between the two blocks
        (
            "return muhlab_policy;\n    // muhlab export: end",
            "return muhlab_policy;\n    // muhlab export: end // mine",
        ),
    ],
)
def test_an_edited_copy_is_not_overwritten(run, tmp_path, old, new):
    into = ["--into", str(later_tree(tmp_path, "merge", "reduce_by_key"))]
    run([BY_RULES[0], with_threads(64)], *into)
    edit(tmp_path / "out" / "tuning_merge.cuh", old, new)
    before = contents(tmp_path / "out")
    status, errors, _ = run([replace(BY_RULES[0], commit="later"), with_threads(128)], *into)
    assert status == 1 and "tuning_merge.cuh was edited after its export" in errors
    assert contents(tmp_path / "out") == before


def test_an_export_goes_on_where_no_edit_is_lost(run, tmp_path):
    header = later_tree(tmp_path, "merge") / "tuning_merge.cuh"
    into, copy = ["--into", str(header.parent)], tmp_path / "out" / header.name
    run([with_threads(64)], *into)
    (tmp_path / "out" / "tuning_mine.cuh").write_text("added")
    edit(header, "#pragma once", "#pragma once\n// the tree moved on")
    edit(copy, "threads_per_block = 64", "threads_per_block = 640")  # between the markers
    status, _, headers = run([with_threads(128)], *into)
    assert status == 0 and "moved on" in headers[header.name] and headers["tuning_mine.cuh"] == "added"
    edit(copy, "moved on", "took my edit")
    shutil.copy(copy, header)
    status, _, headers = run([with_threads(256)], *into)
    assert status == 0 and "took my edit" in headers[header.name] and "= 256;" in headers[header.name]


def test_a_copy_without_a_checksum_is_compared_with_the_tree(run, tmp_path):
    into, copy = ["--into", str(later_tree(tmp_path, "merge"))], tmp_path / "out" / "tuning_merge.cuh"
    unsealed, count = re.subn(r", checksum \w+", "", run([with_threads(64)], *into)[2][copy.name])
    copy.write_text(unsealed + "// mine\n")
    assert count == 1 and "differs from the tree's header" in run([with_threads(128)], *into)[1]
    copy.write_text(unsealed)
    assert run([with_threads(128)], *into)[0] == 0


@pytest.mark.parametrize(("name", "into"), [("cub_merge.cuh", False), ("tuning_merge.cuh", True)])
def test_an_edited_whole_header_is_not_overwritten(run, tmp_path, name, into):
    run([with_threads(64)])
    edit(tmp_path / "out" / name, "#pragma once", "#pragma once\n// mine")
    status, errors, headers = run([with_threads(128)], *["--into", str(later_tree(tmp_path, "merge"))] * into)
    assert status == 1 and f"{name} was edited" in errors and "// mine" in headers[name]
