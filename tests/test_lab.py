"""The notebook interface, as a user of the manual meets it."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from compiling import HOPPER
from inputs import MUH
from test_tunings import Card, put

import muhlab
from muhlab import lab, selectors
from muhlab.algorithm import ALGORITHMS
from muhlab.cli import main
from muhlab.files import ROOT
from muhlab.hardware import as_toml
from muhlab.lab.cases import case_of
from muhlab.lab.cases.listing import one_problem, problems
from muhlab.lab.frames import benchmark, recordings
from muhlab.lab.measuring import contenders, results
from muhlab.runtime.program import KERNELS

EMULATOR = {"device": muhlab.emulator()}
SMALL = "threads_per_block=64,items_per_thread=3"


def test_a_workload_is_the_call_s_arrays():
    (logits,) = lab.workload("topk", rows=4, length=300, key_type=np.float16)
    assert (logits.shape, logits.dtype) == ((4, 300), np.float16)
    assert [array.shape for array in lab.workload("merge", size=9)] == [(5,), (4,), (5,), (4,)]
    assert len(lab.workload("merge", sizes=[9], value_type=None)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": [1, 2]}, "rows has several values"),
        ({"key_type": "fp16"}, "unknown key_type 'fp16'.*float16"),
        ({"k": 0}, "k is 0; it must be from 1"),
        ({"lenght": 9}, "did you mean 'length'"),
        ({"k": []}, "k is empty"),
    ],
)
@pytest.mark.parametrize("function", ["workload", "plan"])
def test_a_wrong_option_is_named(function, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(lab, function)("topk", **options)


@pytest.mark.parametrize("name", lab.__all__)
def test_a_public_function_lives_in_the_module_that_its_name_suggests(name):
    module = getattr(lab, name).__module__.rpartition(".")[2]
    wider = {"Table": "display", "read_selftest": "selftest", "recorded_beams": "workloads", "policy": "policies"}
    assert module in (name.lower(), f"{name}s", wider.get(name))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("profile", "policy"), [("bi-v100-reported", "auto"), ("h100", "fitted")])
def test_a_plan_is_what_the_emulator_launches(algorithm, profile, policy, monkeypatch):
    options = {"size": 9000} if case_of(algorithm).axis.field == "size" else {"rows": 2, "length": 9000}
    device, launched = muhlab.emulator(profile), []
    launch = device.launch

    def noting(kernel, words, blocks, threads, shared, regions):
        launched.append([kernel.__name__, blocks, threads, shared])
        launch(kernel, words, blocks, threads, shared, regions)

    monkeypatch.setattr(device, "launch", noting)
    problem = one_problem(algorithm, options)
    case_of(algorithm).call(*lab.workload(algorithm, **options), **problem.options, policy=policy, device=device)
    for card in (profile, muhlab.profile(profile), device):
        assert lab.plan(algorithm, **options, profile=card, policy=policy).values.tolist() == launched != []


def test_a_plan_for_a_real_card_has_its_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path))
    put(tmp_path, 96)
    plans = (
        lab.plan("rle_encode", size=150, profile=Card(HOPPER), policy=source) for source in (None, "tuned", "auto")
    )
    assert [plan["threads"].iloc[-1] == 96 for plan in plans] == [True, True, False]


def test_a_plan_needs_no_compiler_and_no_input_at_any_size(tmp_path):
    code = """
from muhlab import lab
from muhlab.algorithm import ALGORITHMS
for name in ALGORITHMS:
    size = {"rows": 4096, "length": 2**18} if name in ("topk", "sample") else {"sizes": 2**30}
    assert lab.plan(name, **size).blocks.max() > 1
# In KiB. getrusage would also count the peak of the process that started this one.
assert int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 2**20
"""
    settings = {"CXX": str(tmp_path / "absent"), "MUHLAB_CACHE": str(tmp_path), "PATH": ""}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)
    assert not list(tmp_path.iterdir())


def test_a_plan_is_a_dataframe_that_names_its_card_and_follows_the_policy(tmp_path):
    mine = replace(muhlab.fit(selectors.scan_by_key(MUH), "bi-v100-reported", 4, 4), items_per_thread=4)
    plan = lab.plan("scan_by_key", size=2**24, policy=mine)
    assert isinstance(plan, pd.DataFrame) and list(plan) == ["kernel", "blocks", "threads", "shared_bytes"]
    assert plan.iloc[-1].tolist()[1:3] == [-(-(2**24) // mine.tile_items), mine.threads_per_block]
    assert "on bi-v100-reported" in repr(plan) and "on bi-v100-reported" in plan._repr_html_()
    (path := tmp_path / "card.toml").write_text(as_toml(muhlab.profile("h100")))
    assert lab.plan("merge", profile=path).equals(lab.plan("merge", profile="h100"))
    with pytest.raises(ValueError, match=r"bi-v100-reported cannot run this scan_by_key policy.*not whole warps"):
        lab.plan("scan_by_key", policy="muh")


def test_check_passes_on_the_call_s_options_and_raises_on_a_wrong_result(monkeypatch):
    x = np.float32([[1, 5, 2], [4, 0, 6]])
    assert "agrees with NumPy on the CPU emulator" in lab.check("topk", x, 1, dim=0, **EMULATOR)
    lab.check("scan_by_key", np.int32([1, 1, 2]), x[0], deterministic=False, **EMULATOR)
    monkeypatch.setattr(case_of("topk"), "call", lambda x, k, **how: muhlab.topk(x[::-1], k, **how))
    with pytest.raises(AssertionError, match="topk disagrees with NumPy"):
        lab.check("topk", x, k=2, **EMULATOR)


def test_every_shipped_benchmark_is_found_without_a_gpu(capsys):
    rows = lab.benchmark("topk", rows=[1, 64], length=151936, k=[20, 512], **EMULATOR)
    assert set(map(tuple, rows.query("implementation == 'cub'")[["rows", "k"]].values)) == {
        (1, 20),
        (1, 512),
        (64, 20),
        (64, 512),
    }
    shipped = recordings.of_benchmarks(results.shipped())
    chosen = set(map(results.problem_of, shipped))
    found = benchmark._one_recording_each(recordings.matching(shipped, chosen))
    assert len(set(map(recordings.identity, found))) == len(chosen) > 300
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("algorithm", "options", "experiment"),
    [
        ("sample", {"rows": 64, "temperature": 1, "top_k": 50, "top_p": 0.9}, "decode"),
        ("topk", {"rows": 4096, "length": 256, "k": 8, "workload": "uniform", "key_type": "bfloat16"}, "bits"),
        ("scan_by_key", {"sizes": 500 * 224 * 13}, "step"),
        ("reduce_by_key", {"sizes": 102_319, "workload": "packed_batch"}, "decode"),
    ],
)
def test_an_experiment_s_rows_never_answer_for_a_benchmark(algorithm, options, experiment, tmp_path):
    rows = recordings.matching(results.recorded([experiment]), problems(algorithm, options))
    results.append(file := tmp_path / "rows.csv", rows)
    assert rows and lab.benchmark(algorithm, **options, archives=file, **EMULATOR).empty


def test_the_manual_lists_every_contender_as_the_table_has_it():
    text = (ROOT / "docs/measuring.md").read_text()
    lines = re.findall(r"^\| (`.*`) \| `(\w+)` \| `(\w+)` \| `(\w+)` \|", text.partition("`clock` | What")[2], re.M)
    listed = {name: tuple(role) for names, *role in lines for name in re.findall(r"\w+", names)}
    assert listed == {name: role[:3] for name, role in contenders.ROLES.items()}


def test_a_class_s_source_has_its_constructor_once():
    assert lab.source("radix_sort", "PlaceTaker").count("explicit PlaceTaker(") == 1


def test_a_benchmark_has_no_times_of_whole_calls():
    assert set(lab.benchmark("topk", rows=64, k=20, **EMULATOR)["clock"]) == {"device"}


@pytest.mark.parametrize(
    ("algorithm", "options", "kept"),
    [
        ("topk", {"rows": [1, 64], "length": 151936, "k": 100, "key_type": "float32"}, {"rows": [1, 64], "k": 50}),
        ("topk", {"rows": 3, "length": 9000, "k": 21, "key_type": "int8"}, {}),
        ("topk", {"rows": 64, "k": 21, "key_type": "bfloat16"}, {"key_type": "bfloat16"}),
        ("sample", {"rows": 8, "length": 999, "temperature": 0.5, "top_k": 7, "top_p": 0.3}, {"rows": [8]}),
        ("scan_by_key", {"sizes": 2**24, "key_type": "int8", "value_type": "float64"}, {}),
        ("merge", {"sizes": 1000, "value_type": "int16"}, {}),
        ("rle_encode", {"sizes": 2**20, "key_type": "uint16"}, {"sizes": [2**20]}),
        ("reduce_by_key", {"sizes": 102_319}, {}),
        ("radix_sort", {"sizes": 5, "key_type": "uint32", "value_type": None, "data": "x.npy"}, {"data": []}),
    ],
)
def test_where_nothing_is_recorded_one_whole_choice_is_named(algorithm, options, kept, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(5))
    assert lab.benchmark(algorithm, **options, **EMULATOR).empty
    choice = eval(f"dict({re.search(r'Times are recorded for (.*)[.]', capsys.readouterr().out)[1]})")
    assert choice.keys() == options.keys() and kept.items() <= choice.items()
    assert "muhlab" in repr(lab.plot(lab.benchmark(algorithm, **choice, **EMULATOR)))
    assert capsys.readouterr().out == ""


def test_an_experiment_names_the_options_that_are_recorded(capsys, monkeypatch):
    lab.experiment("bits", widths=[8], **EMULATOR)
    lab.experiment("bits", **eval(f"dict({re.search('with (.*). Other', capsys.readouterr().out)[1]})"), **EMULATOR)
    assert capsys.readouterr().out == ""
    others = [row for row in results.shipped() if row["algorithm"] != "sample"]
    monkeypatch.setattr(results, "shipped", lambda: others)
    with pytest.raises(ValueError, match=r"no rows for sample; it has them for algorithms=\['merge'"):
        lab.experiment("auto", algorithms="sample", **EMULATOR)


@pytest.mark.parametrize(
    ("options", "lack"),
    [
        ({"policies": "muh"}, "224 threads are not whole warps of 64"),
        ({"policies": "auto", "value_type": ["float32", "float64"]}, "bi-v100-reported cannot add"),
    ],
)
def test_what_the_default_card_lacks_withholds_no_recorded_rows(options, lack, capsys, monkeypatch):
    monkeypatch.setattr(benchmark, "MOST_EMULATED", 2000)
    assert len(lab.benchmark("scan_by_key", sizes=2**24, **options, **EMULATOR))
    said = capsys.readouterr().out
    assert lack in said and "agrees with NumPy on the CPU emulator, bi-v100 profile (the card as" in said


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.Table([1, 2]), "a dict for each line"),
        (lambda: lab.Answer("Yes.", rows=3), "must be a DataFrame"),
        (lambda: lab.speedups(lab.load()[["size"]], lab.load()), "keep all their columns"),
        (lambda: lab.diagram("reduce_by_key", [1, 2], [1], tile=1), "one value for each key"),
        (lambda: lab.diagram("merge", ["a"], [1], tile=1), "takes numbers"),
        (lambda: lab.experiment("bits", shapes=[64, 256, 8], **EMULATOR), r"must list .rows, length, k"),
    ],
)
def test_a_wrong_argument_gets_a_message_of_ours(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_without_a_gpu_a_policy_is_checked_and_not_timed(capsys, monkeypatch):
    monkeypatch.setattr(benchmark, "MOST_EMULATED", 2000)
    rows = lab.benchmark("rle_encode", sizes=2**24, policies={"mine": SMALL}, **EMULATOR)
    assert "'mine' agrees with NumPy" in capsys.readouterr().out and "mine" not in set(rows["implementation"])
    with pytest.raises(ValueError, match=r"'mine' does not suit rle_encode.*not whole warps"):
        lab.benchmark("rle_encode", policies=replace(selectors.rle_encode(MUH), threads_per_block=33), **EMULATOR)


def test_bench_times_policies_in_every_spelling_under_their_names(clock, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(muhlab, "gpu", lambda **_: clock)
    policy = replace(selectors.rle_encode(MUH), threads_per_block=64, items_per_thread=3)
    spellings = [
        SMALL,
        f"cub:{muhlab.annotation.write(policy)}",
        'as json:{"threads_per_block": 64, "items_per_thread": 3}',
    ]
    command = ["bench", "rle_encode", "--sizes=500", "--workload=sequence_ids", f"--out={tmp_path / 'rows.csv'}"]
    assert main([*command, *(f"--policy={text}" for text in spellings)]) == 0
    rows = lab.load(tmp_path / "rows.csv")
    mine = rows[rows["policy"].str.contains('"items_per_thread": 3,')]
    assert list(mine["implementation"]) == ["mine 1", "your cub", "as json"] and mine["policy"].nunique() == 1
    assert main([*command, "--policy=threads=64"]) == 1 and "unknown field 'threads'" in capsys.readouterr().err
    assert len(lab.load(tmp_path / "rows.csv")) == len(rows)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_source_is_read_from_the_kernel_s_files(algorithm):
    excerpt = lab.source(algorithm, "warp_inclusive_scan")
    assert excerpt.startswith(
        "// Only the first Lanes get their result.\ntemplate <class Op, int"
    ) and excerpt.endswith("return value;\n}")
    assert excerpt in (KERNELS / "include" / "warp.cuh").read_text()
    assert "<class Op, int Lanes = WARP_SIZE>" in excerpt._repr_markdown_()
    with pytest.raises(ValueError, match="did you mean 'warp_inclusive_scan'"):
        lab.source(algorithm, "warp_inclusive")


def test_profiles_and_selector_tables_display_as_tables_and_shared_memory_is_a_number():
    assert "<td>warp_size</td><td>32</td>" in replace(MUH, name="<i>")._repr_html_().replace("&lt;i&gt;", "")
    assert "<i>" not in replace(MUH, name="<i>")._repr_html_()
    assert selectors.table("merge")._repr_html_().count("<tr>") == 1 + len(selectors.table("merge"))
    policy = selectors.scan_by_key(MUH)
    needed = muhlab.shared_bytes(policy, "bi-v100", key_size=4, value_size=4)
    assert f"the kernel needs {needed} B" in muhlab.fit(policy, MUH, 4, 4).explain()


@pytest.mark.gpu
def test_a_policy_of_one_s_own_is_timed_plotted_and_compared(tmp_path):
    how = {"sizes": 2**22, "workload": "sequence_ids", "policies": {"mine": SMALL}, "out": tmp_path / "rows.csv"}
    rows = lab.benchmark("rle_encode", **how)
    assert {"mine", "copy"} <= set(rows["implementation"]) and "mine" in repr(lab.plot(rows))
    assert "measured live" in repr(lab.table(rows))
    assert set(lab.compare(rows, lab.load(tmp_path / "rows.csv"))["ratio"]) == {1}
