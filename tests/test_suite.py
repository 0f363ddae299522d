"""The suite: what it draws, how it measures, and what it prints. No test here depends on a time."""

import json
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sampling import assert_truncated

import muhlab
from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.cli import main
from muhlab.devices.arrays import kind_of
from muhlab.devices.base import DeviceError
from muhlab.lab import workloads
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import assert_same, assert_within, stable_order
from muhlab.lab.cases.counterparts import Way
from muhlab.lab.cases.sample_reference import LogitBatch
from muhlab.lab.cases.topk_sample_flashinfer import FlashInfer
from muhlab.lab.measuring import contenders, cub, peers, preparing, results, suite, wall_clock
from muhlab.lab.measuring.suite import Contest
from muhlab.lab.showing.ratios import in_words, ratios, summary

ONE, TWO = (case_of("merge")(size, "float32") for size in (3000, 5000))
TORCH_PEER = peers.torch  # which the fixture `clock` takes away


def timed(problem, device="card", build="default", commit="c0ffee", **times):
    place = results.columns_of(problem) | {"device": device, "build": build, "experiment": "auto"}
    place |= {"backend": "cupy", "driver": "", "commit": commit}
    return [place | {"implementation": name, "median_us": us} for name, us in ({"copy": 5} | times).items()]


def drawn(algorithm, seed, *names):
    """The problems that the default build has on the whole card beside these peers."""
    return [one.problem for one in suite.contests([algorithm], seed) if one[1:] == (names, False, False)]


def test_the_summary_has_each_peer_s_mean_and_worst_case_in_each_place():
    sampler = case_of("sample")(2**20, "float32", 4)
    rows = timed(sampler, auto=2, flashinfer=6, torch=50, wall=10, torch_wall=70, unseen_wall=20)
    rows += timed(ONE, auto=10, cub=10) + timed(TWO, auto=10, cub=40) + timed(replace(ONE, size=2**22), auto=1, cub=5)
    rows += timed(ONE, build="portable", auto=20, cub=10) + timed(ONE, "16-SM slice of card", auto=1, cub=9)
    rows += timed(ONE, commit="other", auto=1)  # it has no peer of its own, and must not borrow one
    table = summary(rows)
    assert table.caption.startswith("card. ")
    assert table.columns[3:] == ["default build", "default build, 16 SMs", "portable build"]
    assert table.cells == [
        ["merge", "CUB", "from 2^22", "5.00 (5.00)", "", ""],
        ["merge", "CUB", "under 2^22", "2.00 (1.00)", "9.00 (9.00)", "0.50 (0.50)"],
        ["sample", "FlashInfer", "from 2^22", "3.00 (3.00)", "", ""],
        ["sample", "PyTorch", "from 2^22", "25.00 (25.00)", "", ""],
        ["sample", "PyTorch, by the wall clock", "all", "7.00 (7.00)", "", ""],
        ["sample", "a repeated call, for a new shape", "all", "0.50 (0.50)", "", ""],
    ]
    assert repr(summary(timed(ONE, auto=1))) == repr(summary([])) == "No peer was timed."


def test_greedy_rows_have_a_line_of_their_own_and_every_loss_is_counted():
    sampler = case_of("sample")(2**20, "float32", 4)
    rows = timed(sampler, auto=2, torch=50) + timed(replace(sampler, temperature=0), auto=2, torch=1)
    rows += timed(ONE, auto=10, cub=8, wall=10, torch_wall=4, unseen_wall=99) + timed(
        ONE, build="portable", auto=1, cub=3
    )
    assert [(line[0], line[3]) for line in summary(rows).cells[-2:]] == [
        ("sample", "25.00 (25.00)"),
        ("sample, greedy", "0.50 (0.50)"),
    ]
    assert in_words(rows) == (
        "The default build is slower than a rival in 3 of 4 comparisons. At worst, its merge is 0.40 times as fast as "
        "PyTorch, by the wall clock. The portable build is slower than a rival in 0 of 1 comparisons. At worst, its "
        "merge is 3.00 times as fast as CUB."
    )


def test_a_share_of_the_suite_has_every_algorithm_type_and_place():
    def kinds(chosen):
        return {(one.problem.algorithm, one.problem.types, *one[1:]) for one in chosen if "cub" in one.peers}

    share, whole = suite.contests(one_in=3), suite.contests()
    assert set(share) < set(whole) and len(share) < 0.4 * len(whole) and kinds(share) == kinds(whole)


def test_what_cannot_be_timed_is_left_out_and_the_rest_is_stored(clock, tmp_path, monkeypatch, capsys):
    def variant(device, portable, sliced):
        if sliced:
            raise ValueError("no green contexts")
        return device

    monkeypatch.setattr(suite, "variant", variant)
    monkeypatch.setattr(preparing, "BATCH_ITEMS", 6000)
    monkeypatch.setattr(cub, "build_from_wheel", lambda *_: None)
    chosen = [Contest(ONE, ("cub",)), Contest(TWO, ("cub",)), Contest(ONE, ("cub",), sliced=True)]
    suite.run(chosen, clock, tmp_path / "rows.csv")
    stored = [(results.problem_of(row), row["implementation"]) for row in results.read(tmp_path / "rows.csv")]
    assert stored == [(problem, name) for problem in (ONE, TWO) for name in ("auto", "fitted", "copy")]
    said = capsys.readouterr().out
    assert "CUB is left out" in said and "The slice is left out: no green contexts" in said


def test_the_command_draws_with_its_seed_and_prints_the_summary(clock, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(muhlab, "gpu", lambda **_: clock)
    monkeypatch.setattr(suite, "run", lambda chosen, *_: asked.append(chosen) or timed(ONE, auto=10, cub=15))
    assert main(["bench", "merge", "sample", "merge", "--suite", "auto", "--seed", "3"]) == 0
    assert asked == [suite.contests(["merge"], 3) + suite.contests(["sample"], 3)]
    assert "1.50 (1.50)" in capsys.readouterr().out


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_seed_still_draws_the_recorded_problems(algorithm):
    def solves(peer, problem):
        return peer != "flashinfer" or (problem.key_type == "float32" and problem.libraries[0].chains(problem)[1])

    found = [one for one in ratios(results.recorded(["auto"])) if one.ours["algorithm"] == algorithm]
    recorded = {
        Contest(results.problem_of(row), (rival,), row["build"] == "portable", results.is_slice(row["device"]))
        for row, rival, _ in found
        if rival != "wall"
    }
    contests = suite.contests([algorithm])
    assert recorded == {one._replace(peers=(p,)) for one in contests for p in one.peers if solves(p, one.problem)}


def test_stored_rows_of_the_experiment_peers_open_whole():
    path = Path(__file__).parent / "fixtures" / "peers.csv"
    rows = lab.load(path)
    assert len(rows) == len(path.read_text().splitlines()) - 1 and set(rows["experiment"]) == {"peers"}
    assert {"vs_cub", "vs_cub_unordered", "vs_tuned_or_fitted"} <= set(lab.table(rows))
    assert "CUB 3.6.0, unordered" in repr(lab.plot(rows))
    slower = rows.assign(**{name: 2 * rows[name] for name in results.DURATIONS})
    assert set(lab.compare(rows, slower)["verdict"]) == {"slower"}
    assert "from peers.csv" in set(lab.benchmark("topk", rows=64, archives=path, device=muhlab.emulator())["origin"])


def test_the_hard_rows_are_what_their_names_say():
    rising, equal, masked = (
        workloads.synthetic_rows(k, 3, 50_000) for k in ("ascending", "all_equal", "mostly_masked")
    )
    assert (np.diff(rising) >= 0).all() and (np.diff(rising) > 0).mean() > 0.99
    zipf = workloads.synthetic_rows("zipf", 3, 50_000)
    assert (zipf[:, :100].mean(1) > zipf[:, -100:].mean(1) + 6).all()
    assert np.array_equal(np.unique(workloads.random_ids(9000, 256)), np.arange(256))
    assert len(np.unique(equal)) == 1 and 0.998 < np.isneginf(masked).mean() < 1


def test_rows_of_two_cards_are_never_summed_up_together(monkeypatch):
    rows = timed(ONE, auto=10, cub=10) + timed(ONE, "other", auto=1, cub=1)
    with pytest.raises(ValueError, match="from card and other"):
        summary(rows)
    ours = results.recorded(["auto"])
    theirs = [row | {"device": "other"} for row in ours if not results.is_slice(row["device"])]
    monkeypatch.setattr(results, "shipped", lambda: theirs + ours)
    assert results.recorded(["auto"]) == ours and results.recorded(["auto"], "other") == theirs
    assert set(lab.experiment("auto", device=muhlab.emulator()).card) == {f"{results.MAIN_CARD} (recorded)"}
    one = next(row for row in ours if row["algorithm"] == "rle_encode" and row["implementation"] == "cub")
    options = {"sizes": one["size"], "key_type": one["key_type"], "workload": one["workload"]}
    found = lab.benchmark("rle_encode", **options, device=muhlab.emulator())
    assert set(found["device"].map(results.whole_card)) == {results.MAIN_CARD}


@pytest.fixture
def one_place(clock, monkeypatch):
    """The suite on the counting clock. Returns the problems that CUB is built for."""
    built, builds = [], cub.builds
    monkeypatch.setattr(suite, "variant", lambda device, portable, sliced: device)
    monkeypatch.setattr(cub, "builds", lambda problem, _: builds(problem, muhlab.emulator("h100")))
    monkeypatch.setattr(cub, "build_from_wheel", lambda problem, *_: built.append(problem))
    return built


@pytest.fixture
def torch(monkeypatch):
    torch = pytest.importorskip("torch")
    like = torch.empty(0)
    monkeypatch.setattr(peers, "tensors", lambda _, host: tuple(kind_of(like).from_numpy(a, like) for a in host))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    monkeypatch.setattr(wall_clock, "WARM_UPS", 1)
    monkeypatch.setattr(wall_clock, "REWARMS", 1)
    return torch


@pytest.fixture
def torch_peer(clock, torch, monkeypatch):
    monkeypatch.setattr(peers, "torch", TORCH_PEER)
    monkeypatch.setattr(peers, "torch_stream", lambda _: None)
    monkeypatch.setattr(clock, "synchronize", lambda: None, raising=False)


def test_a_policy_with_two_names_is_timed_once(clock, one_place, tmp_path, monkeypatch):
    sources = {"tuned": "auto", "auto": "auto", "fitted": "fitted"}
    policies = {name: ONE.policy(source, clock) for name, source in sources.items()}
    monkeypatch.setattr(contenders, "beside_auto", lambda *_, **__: policies)
    rows = suite.run([Contest(problem, ("cub",)) for problem in (ONE, TWO)], clock, tmp_path / "rows.csv")
    assert [row["implementation"] for row in rows] == [*sources, "copy"] * 2
    tuned, auto, fitted, _ = rows[:4]
    assert tuned["samples_us"] == auto["samples_us"] != fitted["samples_us"]
    assert json.loads(fitted["policy"]) == policies["fitted"].as_dict()
    assert {row["experiment"] for row in rows} == {"auto"} and len(one_place) == 1


def test_the_sampler_s_problems_are_seeded_and_have_every_use():
    found = drawn("sample", 1, "torch", "flashinfer")
    assert found == drawn("sample", 1, "torch", "flashinfer") and len(set(found)) == 72
    assert not {p.size for p in found} & {p.size for p in drawn("sample", 2, "torch", "flashinfer")}
    assert all(results.problem_of(results.columns_of(problem)) == problem for problem in found)
    found, with_any_k, mixed = found[:30], found[30:66], found[66:]
    assert all(p.rows > 1 and p.top_k >= 500 and p.others_k == 50 for p in mixed)
    uses = Counter((p.work, p.top_k > 0, p.top_p < 1) for p in with_any_k)
    assert uses == {("sample", 1, 1): 18, ("truncate", 1, 1): 6, ("truncate", 0, 1): 6, ("truncate", 1, 0): 6}
    assert {p.workload for p in with_any_k} == {"logits", "zipf", "normal"}
    assert 4096 <= min(p.size for p in with_any_k) < 8192 and max(p.top_k for p in with_any_k) > 10_000
    uses = Counter((p.is_greedy, p.top_k > 0, p.top_p < 1) for p in found if p.key_type == "float32")
    assert list(uses.values()) == [8, 4, 4, 4] and len({(p.key_type, p.workload) for p in found}) == 4
    assert sum(p.top_k > 50 for p in found) == 6 and max(p.top_k for p in found) > 4096
    assert all(32000 <= p.size <= 2**18 and p.rows <= 1024 and p.items <= 2**26 and p.seed == 1 for p in found)
    assert {one.peers for one in suite.contests(["sample"]) if one.sliced} == {("torch",)}


def test_the_sampler_is_timed_beside_flashinfer_and_pytorch(clock, one_place, torch_peer, tmp_path, monkeypatch):
    def ways(_, problem, device, inputs):
        best = device.download(inputs[0]).argmax(-1)
        return {} if problem.is_greedy else {"plain": Way(lambda turn: (), lambda _: (best,))}

    monkeypatch.setattr(FlashInfer, "ways", ways)
    chosen = [one._replace(problem=replace(one.problem, size=300, rows=2)) for one in suite.contests(["sample"])[:24:6]]
    rows = suite.run(chosen, clock, tmp_path / "rows.csv")
    assert Counter(one.rival for one in ratios(rows)) == {"flashinfer": 3, "torch": 4} and not one_place


@pytest.mark.parametrize("key_type", ["float32", "bfloat16"])
def test_truncate_and_unsorted_top_k_are_timed_under_their_own_names(clock, one_place, torch_peer, key_type, tmp_path):
    masks = [{"top_k": 40, "top_p": 0.9}, {"top_k": 0, "top_p": 0.9}, {"top_k": 700, "top_p": 1}]
    shape = 3000, key_type, 2
    chosen = [case_of("sample")(*shape, temperature=1, **mask, workload="zipf", truncates=True) for mask in masks]
    chosen += [case_of("topk")(*shape, 600, workload="zipf", sorted=sorts) for sorts in (True, False)]
    suite.run([Contest(problem, ("torch",)) for problem in chosen], clock, tmp_path / "rows.csv")
    rows = results.read(tmp_path / "rows.csv")
    assert {results.problem_of(one.ours) for one in ratios(rows)} == set(chosen)
    assert [line[0] for line in summary(rows).cells] == ["topk", "topk, unsorted", "truncate"]
    assert [str(problem).rpartition(", ")[2] for problem in chosen[2:]] == ["truncates=True", "k=600", "sorted=False"]


def test_one_large_k_and_expert_ids_are_timed_against_pytorch(clock, one_place, torch_peer, tmp_path):
    mixed = case_of("sample")(3000, "float32", 3, top_k=900, others_k=2, workload="normal")
    ids = [problem for problem in drawn("radix_sort", 1, "torch") if problem.size < 5000][:2]
    suite.run([Contest(problem, ("torch",)) for problem in (mixed, *ids)], clock, tmp_path / "rows.csv")
    assert {results.problem_of(one.ours) for one in ratios(results.read(tmp_path / "rows.csv"))} == {mixed, *ids}
    assert mixed.arguments(np.asarray)["top_k"].tolist() == [900, 2, 2]
    assert mixed.libraries[0].chains(mixed) == (900, ["masked", "joint"])  # its shortlist has one k for all rows
    assert len(ids) == 2 and [dtype for _, dtype in ids[0].output_layouts()] == [np.int64, np.int64]


@pytest.mark.parametrize("size", [100, 2**20, 2**26])
def test_a_sort_with_indices_is_timed_under_the_policy_that_a_call_gets(size):
    problem, card = case_of("radix_sort")(size, "int32", indices=True), muhlab.emulator("h100")
    assert problem.rehearsal(card, problem.policy("auto", card)).sources == problem.rehearsal(card, "auto").sources


@pytest.mark.parametrize("workload", ["logits", "many_ties", "all_equal", "mostly_masked"])
@pytest.mark.parametrize("options", [{"top_k": 40, "top_p": 0.9}, {"top_p": 0.5}, {"top_k": 700}])
def test_the_bounds_of_truncate_are_those_that_it_promises(workload, options):
    (logits,) = case_of("sample")(3000, "float32", 2, workload=workload).generate()
    batch = LogitBatch(logits, **options, seed=0)
    bounds, for_peers = batch.truncated(), batch.truncated(by_a_peer=True)
    for edge in bounds:
        assert_within((edge,), [for_peers])
        for got, row in zip(edge, logits, strict=True):
            assert_truncated(got, row, **options)
    without_the_best = np.where(logits == logits.max(-1, keepdims=True), -np.inf, bounds[1])
    with pytest.raises(AssertionError, match="wrong items"):
        assert_within((without_the_best,), [bounds])


def test_flashinfer_is_not_run_on_a_slice_where_it_could_wait_for_ever():
    device = SimpleNamespace(profile=muhlab.profile("h100"), sms=16)
    for problem in (case_of(name)(5000, "float32") for name in ("topk", "sample")):
        with pytest.raises(DeviceError, match="slice cannot start"):
            problem.libraries[0].ways(problem, device, ())


def test_the_large_ks_are_seeded_and_span_their_range():
    def large_ks(seed):
        return drawn("topk", seed, "torch")

    found, many = large_ks(1), [problem for seed in range(9) for problem in large_ks(seed)]
    assert (
        found == large_ks(1) and not {p.size for p in found} & {p.size for p in large_ks(2)} and len(set(found)) == 16
    )
    assert len({problem.key_type for problem in found if problem.k == problem.size}) == 4
    assert 2049 <= min(p.k for p in many) < 2200 and 2**24 < max(p.items for p in many) <= 2**25


def test_a_large_k_is_timed_against_pytorch_alone(clock, one_place, torch_peer, tmp_path):
    chosen = [Contest(case_of("topk")(2100, "bfloat16", 2, k), ("torch",)) for k in (2049, 2100)]
    rows = suite.run(chosen, clock, tmp_path / "rows.csv")
    assert [row["implementation"] for row in rows] == ["auto", "torch", "copy"] * 2 and not one_place
    assert [one.rival for one in ratios(rows)] == ["torch"] * 2


def whole_calls(algorithm, items):
    return [Contest(replace(one, seed=5), ("torch_wall",)) for one in case_of(algorithm).by_the_wall_clock(items)]


@pytest.mark.parametrize(
    ("algorithm", "items"), [("rle_encode", 2**10), ("radix_sort", 2**10), ("topk", 2**15), ("sample", 2**10)]
)
def test_whole_calls_have_auto_and_each_unseen_sample_has_a_new_shape(
    algorithm, items, clock, one_place, torch, tmp_path, monkeypatch
):
    case, shapes, call = case_of(algorithm), Counter(), getattr(muhlab, algorithm)

    def spy(first, *others, **options):
        if torch.is_tensor(first):
            assert options["policy"] == "auto" and first.is_contiguous()
            shapes[(first.dtype, *first.shape)] += 1
        return call(first, *others, **options)

    # A shape's first call takes 101 microseconds, and any other call of ours takes 1.
    seconds = SimpleNamespace(perf_counter=lambda: (100 * len(shapes) + shapes.total()) / 1e6)
    monkeypatch.setattr(wall_clock, "time", seconds)
    monkeypatch.setattr(case, "call", spy)
    monkeypatch.setattr(muhlab, algorithm, spy)
    calls = len(wanted := whole_calls(algorithm, items))
    for _ in range(2):
        rows = suite.run(wanted, clock, tmp_path / "rows.csv")
    assert [row["implementation"] for row in rows] == [
        "host",
        "wall",
        "unseen_wall",
        "torch_host",
        "torch_wall",
    ] * calls
    for name, us in {"wall": 1, "unseen_wall": 101}.items():
        samples = [float(one) for row in rows if row["implementation"] == name for one in row["samples_us"].split()]
        assert samples == [us] * 3 * calls
    assert len(shapes) == 12 * calls + len({one.problem.input_layouts()[0] for one in wanted})
    assert all(0.9 < math.prod(shape) / items < 1.1 for _, *shape in shapes)
    assert [one.rival for one in ratios(results.read(tmp_path / "rows.csv"))] == ["torch_wall", "wall"] * calls
    if algorithm == "topk":  # many rows vary in their number, and few in their length
        assert {rows == 4 or length == 256 for _, rows, length in shapes} == {True}


def test_the_sampler_s_options_follow_a_new_number_of_rows(clock, one_place, torch, tmp_path):
    problem = case_of("sample")(16, "float32", wall_clock.MANY_ROWS, seed=5, workload="normal")
    rows = suite.run([Contest(problem, ("torch_wall",))], clock, tmp_path / "rows.csv")
    assert "unseen_wall" in {row["implementation"] for row in rows}


def test_a_host_that_slows_down_does_so_for_every_contender(clock, torch, monkeypatch):
    spent = [100]  # by each call so far, in microseconds: every call takes 1% longer than the last
    monkeypatch.setattr(wall_clock.timing, "SAMPLES", 15)
    monkeypatch.setattr(wall_clock, "time", SimpleNamespace(perf_counter=lambda: sum(spent) / 1e6))
    monkeypatch.setattr(wall_clock, "CudaDevice", type(clock))
    rows = lab.wall_clock("merge", *[lambda: spent.append(1.01 * spent[-1])] * 2, sizes=3000, device=clock)
    assert rows["median_us"][1] / rows["median_us"][0] == pytest.approx(1.01**2, abs=0.001)


def test_our_sort_makes_its_indices_within_the_timed_call(torch):
    problem, keys = case_of("radix_sort").by_the_wall_clock(4)[1], torch.tensor([3, 1, 3, 0], dtype=torch.int32)
    ours, theirs = wall_clock.whole_calls(problem, [keys], muhlab.emulator())
    assert ours()[1].tolist() == theirs()[1].tolist() == [3, 1, 0, 2] and ours()[1].dtype == torch.int64


@pytest.mark.parametrize("when_unseen", [False, True])
def test_a_wrong_whole_call_is_an_error(when_unseen, clock, one_place, torch, tmp_path, monkeypatch):
    def wrong(keys, **options):
        values, counts = muhlab.rle_encode(keys, **options)
        return values, counts + ((len(keys) != 1024) == when_unseen)

    monkeypatch.setattr(case_of("rle_encode"), "call", wrong)
    with pytest.raises(AssertionError, match="wrong items"):
        suite.run(whole_calls("rle_encode", 1024), clock, tmp_path / "rows.csv")


def test_problems_that_differ_in_k_share_one_input(clock, one_place, tmp_path, monkeypatch):
    made, logits = [], workloads.logits
    monkeypatch.setattr(workloads, "logits", lambda *shape: made.append(shape) or logits(*shape))
    problems = case_of("topk").listed([1, 2], 300, k=[3, 5])
    rows = suite.run([Contest(problem, ()) for problem in problems], clock, tmp_path / "rows.csv")
    assert len(made) == 2 and set(map(results.problem_of, rows)) == set(problems)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_the_quick_order_of_floats_is_numpy_s(name):
    dtype = np.dtype(name)
    bits = np.frombuffer(np.random.default_rng(0).bytes(50_000 * dtype.itemsize), dtype)
    keys = np.concatenate([bits, np.array([0, -0.0, np.nan, np.inf, -np.nan, -np.inf] * 2, dtype)])
    with np.errstate(invalid="ignore"):
        assert np.array_equal(stable_order(keys, False), np.argsort(keys.astype(np.float32), kind="stable"))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("name", ["bfloat16", "int32", "float64"])
def test_the_reference_for_many_rows_agrees_with_that_for_few(name, largest):
    x = np.random.default_rng(0).choice([0, -0.0, 1, -2, 3 if name == "int32" else np.nan], (5000, 9)).astype(name)
    many, few = (case_of("topk").reference(rows, 4, largest=largest) for rows in (x, x[:200]))
    assert_same(tuple(array[:200] for array in many), few)


@pytest.mark.gpu
def test_the_parts_against_pytorch_on_a_card(tmp_path):
    pytest.importorskip("torch")
    by_size = sorted(suite.contests(), key=lambda one: -one.problem.items)
    smallest = {(one.problem.algorithm, *one[1:]): one for one in by_size if "cub" not in one.peers and not one.sliced}
    rows = suite.run(smallest.values(), muhlab.gpu(), tmp_path / "a.csv")
    found = {(one.ours["algorithm"], one.rival, one.ours["build"] == "portable") for one in ratios(rows)}
    assert {(algorithm, names[0], portable) for algorithm, names, portable, _ in smallest} <= found
    assert {"host", "wall", "unseen_wall", "torch_host"} <= {row["implementation"] for row in rows}


def test_an_interrupted_suite_keeps_what_it_measured(clock, one_place, tmp_path):
    def interrupt(line):
        raise KeyboardInterrupt

    problems = [case_of("merge")(size, "float32") for size in (100, 200)]
    with pytest.raises(KeyboardInterrupt):
        suite.run([Contest(problem, ()) for problem in problems], clock, tmp_path / "rows.csv", interrupt)
    assert {row["size"] for row in results.read(tmp_path / "rows.csv")} == {100}
