"""Measuring and storing."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from inputs import MUH

import muhlab
from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.cli import main
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import assert_between
from muhlab.lab.cases.listing import chosen_problems
from muhlab.lab.cases.scan_by_key import scan_bounds
from muhlab.lab.frames import recordings
from muhlab.lab.measuring import peers, results, timing
from muhlab.lab.measuring.bench import bench
from muhlab.lab.measuring.bounds_check import within
from muhlab.lab.showing import tables
from muhlab.runtime import program

SMALL = chosen_problems(["scan_by_key", *ALGORITHMS], {"sizes": [3000], "rows": [2], "length": 900})


@pytest.fixture
def stored(tmp_path):
    results.append(
        path := tmp_path / "rows.csv", [row for row in results.recorded() if row["algorithm"] == "merge"][:4]
    )
    return path


def test_every_algorithm_is_checked_timed_in_turns_and_stored(clock, tmp_path, capsys):
    rows = bench(SMALL, clock, tmp_path / "rows.csv")
    assert results.read(tmp_path / "rows.csv") == [
        row | {name: str(row[name]) for name in row.keys() - results.NUMBERS.keys()} for row in rows
    ]
    assert {row["algorithm"] for row in rows} == set(ALGORITHMS)
    assert [(row["implementation"], row["samples_us"], row["bytes"]) for row in rows[:4]] == [
        ("auto", "14.00 22.00 30.00", 36000),
        ("muh", "15.00 23.00 31.00", 36000),
        ("multi_pass", "16.00 24.00 32.00", 36000),
        ("copy", "17.00 25.00 33.00", 36000),
    ]
    assert json.loads(rows[1]["policy"]) == muhlab.selectors.scan_by_key(MUH).as_dict()
    assert capsys.readouterr().out.count("CUB is left out: no card") == 1


@pytest.mark.parametrize(("host_us", "tries"), [([299], [1]), ([301, 20], [1, 6]), ([9000, 9000], [1, 6])])
def test_a_sample_that_the_host_queued_late_is_taken_again(clock, monkeypatch, host_us, tries):
    stopwatch, waits, events = timing.Stopwatch(clock), iter(host_us), []
    for name, value in {"WARM_UPS": 0, "FLUSH_US": 300, "FLUSHES": (1, 6)}.items():
        monkeypatch.setattr(timing, name, value)
    spent = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent) / 1e6)
    monkeypatch.setattr(stopwatch, "_sweep", partial(events.append, "flush"))
    found = stopwatch.samples([lambda: spent.append(next(waits))], 1, partial(events.append, "before"))
    assert events == [event for flushes in tries for event in ("before", *["flush"] * flushes)]
    assert found == [[clock.ticks]] and spent == host_us


def test_a_wrong_result_is_never_stored(clock, tmp_path, monkeypatch):
    flattened = program._flattened
    monkeypatch.setattr(program, "_flattened", lambda file: flattened(file).replace("heads >> i & 1", "false"))
    with pytest.raises(muhlab.DeviceError, match=r"scan_by_key.*is wrong"):
        bench(SMALL, clock, tmp_path / "rows.csv")
    assert results.read(tmp_path / "rows.csv") == []


@pytest.mark.parametrize("problem", SMALL, ids=str)
def test_a_later_contender_is_checked_on_the_device_and_fails_by_one_item(problem):
    device = muhlab.emulator()
    benchmark, policy = timing.Benchmark(problem, device), problem.policy("fitted", device)
    benchmark.ours("first", policy)
    outputs = problem.run(device, benchmark.inputs, policy)
    benchmark.admit(peers.Contender("never downloaded", "", lambda: outputs, None))
    for index, (least, _) in enumerate(benchmark.bounds):
        outputs = problem.run(device, benchmark.inputs, policy)
        last = outputs[index]._replace(address=outputs[index].address + least.nbytes - least.itemsize, shape=(1,))
        device.fill(last, 0 if least.size == 1 else 0x7F, 0)
        with pytest.raises(AssertionError):
            benchmark.admit(peers.Contender("wrong", "", partial(tuple, outputs), partial(problem.download, device)))


@pytest.mark.parametrize(("got", "right"), [(1, True), (2, True), (0.999, False), (2.001, False), (np.nan, False)])
def test_the_device_s_check_of_a_range(device, got, right):
    items = np.full(9000, 1.5, np.float32)
    items[-1] = got
    least, most = (device.upload(np.full(9000, edge, np.float32)) for edge in (1, 2))
    assert within(device, device.upload(items), least, most) == right


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 3.001])
def test_the_check_of_a_float_sum_can_fail(wrong):
    bounds = scan_bounds(np.zeros(3), np.ones(3, np.float32))
    assert_between(np.float32([1, 2, 3]), *bounds)
    with pytest.raises(AssertionError, match="1 wrong items"):
        assert_between(np.float32([1, 2, wrong]), *bounds)


def test_another_kind_of_file_is_left_alone(clock, tmp_path):
    (path := tmp_path / "notes.csv").write_text("mine,too\n1,2\n")
    with pytest.raises(ValueError, match="not a file of muhlab measurements"):
        bench(SMALL, clock, path)
    assert (path.read_text(), clock.ticks) == ("mine,too\n1,2\n", 0)


def test_writers_take_turns(stored):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: results.append(stored, [row]), results.recorded()[:12]))
    assert len(results.read(stored)) == 16


def test_a_file_that_a_spreadsheet_saved_reads_the_same_and_keeps_its_notes(stored):
    clean = results.read(stored)
    with stored.open("w", encoding="utf-8-sig", newline="") as file:
        lines = [[*clean[0], "note"], *([*row.values(), "mine"] for row in clean), [""] * 5]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(lines)
    results.append(stored, clean[:1])
    assert results.read(stored) == [row | {"note": "mine"} for row in clean] + [clean[0] | {"note": ""}]


def test_a_later_format_and_a_cut_line_are_named(stored):
    text = stored.read_text()
    for damaged, message in ((text.replace("\n1,", "\n2,"), "line 2 has format 2"), (text[:-150], "line 5")):
        stored.write_text(damaged)
        with pytest.raises(ValueError, match=message):
            results.read(stored)


def test_cub_may_list_ties_in_any_order():
    got = np.float32([[9, 5, 5, 1]]), np.int32([[7, 6, 2, 0, -1, -1, -1, -1]]).view(np.int64)
    problem = case_of("topk")(8, "float32", 1, 4)
    assert problem.cub.results(problem, got)[1].tolist() == [[7, 2, 6, 0]]


def test_a_difference_within_the_noise_is_marked():
    ours = {"low_us": 9, "median_us": 10, "high_us": 11}
    assert tables.speedup(ours, {"low_us": 10.5, "median_us": 12, "high_us": 13}) == "~1.20x"
    assert tables.speedup(ours, {"low_us": 11.5, "median_us": 12, "high_us": 13}) == "1.20x"


def test_names_stay_text_in_a_table():
    assert "<i>" not in tables.Table([{"<i>": "<i>"}], "<i>")._repr_html_()


def test_every_default_problem_is_recorded_beside_cub_on_a_named_card(capsys):
    recorded = results.recorded()
    for problem in chosen_problems([], {}):
        rows = results.frame(recordings.matching(recorded, [problem])).query("build == 'default'")
        rows = rows[~rows["device"].map(results.is_slice)]
        wanted = {"auto", *["muh"] * bool(problem.muh), "copy", *["cub"] * bool(problem.cub)}
        assert wanted <= set(rows["implementation"])
        assert set(rows["device"]) == {"NVIDIA H100 80GB HBM3"}
    assert lab.benchmark("topk", rows=3, device=muhlab.emulator()).empty
    assert "No times are recorded for topk of logits, float32, 3 x 151936" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sort"], "unknown algorithm 'sort'"),
        (["--suite", "auto", "--sms", "16"], "leave out sms"),
        (["--suite", "auto", "--sms", "0"], "leave out sms"),
        (["--suite", "auto", "--seed", "-1"], "seed is -1"),
        (["--suite", "auto", "--value-type", "none"], "leave out value-type"),
        (["merge", "--k", "5"], "--k does not apply to merge"),
        (["--key-type", "float"], "unknown key_type 'float'"),
        (["merge", "--sizes", "2^31"], "size is 2147483648"),
    ],
)
def test_bench_names_a_wrong_option(capsys, words, message):
    assert main(["bench", *words]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.gpu
def test_bench_on_a_card(tmp_path):
    assert main(["bench", "--sizes", "70001", "--rows", "2", "--out", str(tmp_path / "rows.csv")]) == 0
    rows = results.read(tmp_path / "rows.csv")
    assert {row["device"] for row in rows} == {muhlab.gpu().name}
    assert sum(row["implementation"] == "copy" and row["median_us"] > 0 for row in rows) == len(SMALL)


def test_top_k_takes_several_lengths_and_ks():
    chosen = chosen_problems(["topk"], {"rows": [3], "length": [100, 200], "k": [1, 7]})
    assert [(p.rows, p.size, p.k) for p in chosen] == [(3, 100, 1), (3, 100, 7), (3, 200, 1), (3, 200, 7)]


def test_a_workload_goes_to_the_algorithms_that_have_it():
    chosen = chosen_problems([], {"workload": "causal_mask", "sizes": [9]})
    assert {p.workload for p in chosen if p.algorithm == "rle_encode"} == {"causal_mask"}
    assert {p.algorithm for p in chosen} == set(ALGORITHMS)
    with pytest.raises(ValueError, match="unknown workload 'causal_mask'"):
        chosen_problems(["radix_sort"], {"workload": "causal_mask"})


def test_a_benchmark_that_is_stopped_keeps_whole_problems(clock, stored, monkeypatch):
    before, write = results.read(stored), Path.write_text

    def stopped_in_mid_write(path, text, **how):
        if path.suffix == ".csv" and "rle_encode" in text:
            write(path, text[: len(text) // 2], **how)
            raise KeyboardInterrupt
        return write(path, text, **how)

    monkeypatch.setattr(Path, "write_text", stopped_in_mid_write)
    with pytest.raises(KeyboardInterrupt):
        bench(SMALL, clock, stored)
    rows = results.read(stored)
    assert rows[:4] == before and [row["implementation"] for row in rows[4:]] == ["auto", "muh", "multi_pass", "copy"]
    assert list(stored.parent.iterdir()) == [stored]
