"""The speed targets: how they are measured and judged. No test here depends on a time."""

import json
import math
from collections import Counter
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PathCollection

import muhlab
from muhlab import lab
from muhlab.devices.arrays import kind_of
from muhlab.lab import workloads
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import assert_same, stable_order
from muhlab.lab.measuring import cub, peers, results, targets, wall_clock
from muhlab.lab.measuring import suite as run
from muhlab.lab.measuring.targets import TARGETS, Target, against_pytorch, against_tunings, parts_of, standings
from muhlab.lab.showing import target_plots as plots
from muhlab.lab.studies import experiment_plots

ONE, TWO = (case_of("merge")(size, "float32") for size in (3000, 5000))
TORCH_PEER = peers.torch  # which the fixture `clock` takes away


def timed(problem, device="card", build="default", **times):
    place = results.columns_of(problem) | {"device": device, "build": build, "experiment": "peers"}
    place |= {"backend": "cupy", "commit": "c0ffee"}
    return [place | {"implementation": name, "median_us": us} for name, us in ({"copy": 5} | times).items()]


@pytest.mark.parametrize(
    ("target", "outcome"),
    [
        (Target("", [ONE, TWO], 1, mean=2), "met"),
        (Target("", [ONE, TWO], 1, mean=2.1), "mean missed"),
        (Target("", [ONE, TWO], 1.1), "missed on 1 of 2"),
        (Target("", [ONE, TWO], 0.1, portable=True), "1 of 2 measured"),
        (Target("", [ONE], 1, portable=True), "missed on 1 of 1"),
        (Target("", [ONE], 9, sliced=True), "met"),
        (Target("", [ONE], 1, rival="", ours="host"), "missed on 1 of 1"),
        (Target("", [ONE], 1, rival="cub_unordered"), "0 of 1 measured"),
    ],
)
def test_a_target_is_met_only_by_its_own_rows_and_by_all_of_them(target, outcome):
    rows = timed(ONE, muhlab=10, cub=10, host=26) + timed(TWO, muhlab=10, cub=41)
    rows += timed(ONE, build="portable", muhlab=20, cub=10) + timed(ONE, "16-SM slice of card", muhlab=1, cub=9)
    (standing,) = standings(rows, [target])
    assert standing.outcome == outcome and outcome in repr(plots.table([standing], "card"))


def test_a_problem_that_targets_share_is_measured_once_and_stored(clock, tmp_path, monkeypatch, capsys):
    def variant(device, portable, sliced):
        if sliced:
            raise ValueError("no green contexts")
        return device

    monkeypatch.setattr(run, "variant", variant)
    monkeypatch.setattr(run, "BATCH_ITEMS", 6000)
    monkeypatch.setattr(cub, "build_from_wheel", lambda *_: None)
    targets = [Target("", [ONE, TWO], 1), Target("", [ONE], 1, rival="copy"), Target("", [ONE], 1, sliced=True)]
    rows = run.run(clock, tmp_path / "rows.csv", targets=targets)
    stored = [(results.problem_of(row), row["implementation"]) for row in results.read(tmp_path / "rows.csv")]
    assert stored == [(ONE, "muhlab"), (ONE, "copy"), (TWO, "muhlab"), (TWO, "copy")]
    assert [found.outcome for found in standings(rows, targets)] == ["0 of 2 measured", "met", "0 of 1 measured"]
    said = capsys.readouterr().out
    assert "CUB is left out" in said and "The slice is left out: no green contexts" in said


def test_one_algorithm_s_part_of_a_shared_target_is_measured_but_cannot_meet_it():
    assert {problem.algorithm for target in parts_of(["merge"]) for problem in target.problems} == {"merge"}
    rows = lab.experiment("peers", algorithms="merge", device=muhlab.emulator())
    outcomes = dict(lab.targets(rows)[["work", "outcome"]].values)
    assert outcomes["merge, 2^20"] == "met" and outcomes["portable, the rest at 2^28"] == "2 of 5 measured"
    assert not any("top-k" in work for work in outcomes)


def test_the_hard_rows_are_what_their_names_say():
    rising, equal, masked = (
        workloads.synthetic_rows(k, 3, 50_000) for k in ("ascending", "all_equal", "mostly_masked")
    )
    assert (np.diff(rising) >= 0).all() and (np.diff(rising) > 0).mean() > 0.99
    assert len(np.unique(equal)) == 1 and 0.998 < np.isneginf(masked).mean() < 1


def test_every_target_is_recorded_in_full():
    found = standings(results.recorded([run.EXPERIMENT]))
    assert [len(standing.ratios) for standing in found] == [len(target.problems) for target in TARGETS]


def test_a_run_without_cub_is_still_drawn(monkeypatch, capsys):
    monkeypatch.setattr(plt, "show", lambda: None)
    found = list(standings([row for row in results.recorded([run.EXPERIMENT]) if row["implementation"] != "cub"]))
    plots.ratios(found, "card")
    drawn = [points for points in plt.gca().collections if isinstance(points, PathCollection)]
    assert sum(len(points.get_offsets()) for points in drawn) == sum(len(standing.ratios) for standing in found) > 0
    plt.close()
    experiment_plots.grid(next(one for one in found if one.target.name == "top-k, all shapes"), "card")
    assert "was not measured on card" in capsys.readouterr().out


@pytest.mark.gpu
def test_the_wall_clock_on_a_card(tmp_path):
    pytest.importorskip("torch")
    target = Target("", [case_of("topk")(9000, "bfloat16", rows=2, k=5)], 1, rival="torch_wall", ours="wall")
    us = {
        row["implementation"]: row["median_us"] for row in run.run(muhlab.gpu(), tmp_path / "a.csv", targets=[target])
    }
    assert {"muhlab", "copy", "host", "wall", "torch_wall"} <= us.keys()


def test_rows_of_two_cards_are_never_judged_together(monkeypatch):
    rows = timed(ONE, muhlab=10, cub=10) + timed(ONE, "other", muhlab=1, cub=1)
    with pytest.raises(ValueError, match="from card and other"):
        list(standings(rows, [Target("", [ONE], 1)]))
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
    built = []
    monkeypatch.setattr(run, "variant", lambda device, portable, sliced: device)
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


def test_auto_is_judged_beside_the_default_and_a_policy_is_timed_once(clock, one_place, tmp_path):
    wanted = [target._replace(problems=[ONE, TWO]) for target in against_tunings(["merge"])[:2]]
    rows = run.run(clock, tmp_path / "rows.csv", targets=wanted)
    assert [row["implementation"] for row in rows] == ["muhlab", "auto", "tuned_or_fitted", "copy"] * 2
    default, auto, fitted, _ = rows[:4]
    assert default["samples_us"] == auto["samples_us"] != fitted["samples_us"]
    assert json.loads(fitted["policy"]) == ONE.policy("fitted", clock).as_dict()
    assert {row["experiment"] for row in rows} == {"peers"} and len(one_place) == 1
    assert [len(standing.ratios) for standing in standings(rows, wanted)] == [2, 2]


@pytest.mark.parametrize(("auto_us", "outcome"), [(110, "met"), (111, "mean missed")])
def test_auto_may_take_5_percent_longer_in_the_mean(auto_us, outcome):
    rows = timed(ONE, muhlab=100, auto=100) + timed(TWO, muhlab=100, auto=auto_us)
    (standing,) = standings(rows, [against_tunings(["merge"])[0]._replace(problems=[ONE, TWO])])
    assert standing.outcome == outcome


def test_auto_meets_the_tunings_on_every_problem_of_an_algorithm_with_rules():
    def places(targets):
        return {(one, t.portable, t.sliced) for t in targets for one in t.problems if one.algorithm != "sample"}

    assert places(against_tunings()) == places(TARGETS)


def test_the_large_ks_are_seeded_and_span_their_range():
    def drawn(seed):
        return against_pytorch(["topk"], seed)[0].problems

    found, many = drawn(1), [problem for seed in range(9) for problem in drawn(seed)]
    assert found == drawn(1) and not {p.size for p in found} & {p.size for p in drawn(2)} and len(set(found)) == 16
    assert len({problem.key_type for problem in found if problem.k == problem.size}) == 4
    assert 2049 <= min(p.k for p in many) < 2200 and 2**24 < max(p.items for p in many) <= 2**25


def test_a_large_k_is_timed_against_pytorch_alone(clock, one_place, torch, tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "torch", TORCH_PEER)
    monkeypatch.setattr(peers, "torch_stream", lambda _: None)
    monkeypatch.setattr(clock, "synchronize", lambda: None, raising=False)
    problems = [case_of("topk")(2100, "bfloat16", 2, k) for k in (2049, 2100)]
    target = against_pytorch(["topk"])[0]._replace(problems=problems)
    rows = run.run(clock, tmp_path / "rows.csv", targets=[target])
    assert [row["implementation"] for row in rows] == ["auto", "torch", "copy"] * 2 and not one_place
    assert len(next(standings(rows, [target])).ratios) == 2


def whole_calls(algorithm, items):
    problems = case_of(algorithm).by_the_wall_clock(items)
    wanted = [one for one in against_pytorch([algorithm]) if "wall" in one.ours and not one.portable]
    return [target._replace(problems=problems) for target in wanted]


@pytest.mark.parametrize(("algorithm", "items"), [("rle_encode", 2**10), ("radix_sort", 2**10), ("topk", 2**15)])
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
    wanted = whole_calls(algorithm, items)
    for _ in range(2):
        rows = run.run(clock, tmp_path / "rows.csv", targets=wanted)
    assert [row["implementation"] for row in rows] == ["host", "wall", "unseen_wall", "torch_host", "torch_wall"] * 2
    for name, us in {"wall": 1, "unseen_wall": 101}.items():
        samples = [float(one) for row in rows if row["implementation"] == name for one in row["samples_us"].split()]
        assert samples == [us] * 6
    assert len(shapes) == 26
    assert all(0.9 < math.prod(shape) / items < 1.1 for _, *shape in shapes)
    assert [len(standing.ratios) for standing in standings(results.read(tmp_path / "rows.csv"), wanted)] == [2] * 3
    if algorithm == "topk":  # many rows vary in their number, and few in their length
        assert {rows == 4 or length == 256 for _, rows, length in shapes} == {True}


def test_a_host_that_slows_down_does_so_for_every_contender(clock, torch, monkeypatch):
    spent = [100]  # by each call so far, in microseconds: every call takes 1% longer than the last
    monkeypatch.setattr(wall_clock.timing, "SAMPLES", 15)
    monkeypatch.setattr(wall_clock, "time", SimpleNamespace(perf_counter=lambda: sum(spent) / 1e6))
    rows = wall_clock.before_and_after(ONE, clock, *[lambda: spent.append(1.01 * spent[-1])] * 2)
    assert rows[1]["median_us"] / rows[0]["median_us"] == pytest.approx(1.01**2, abs=0.001)


def test_our_sort_makes_its_indices_within_the_timed_call(torch):
    problem, keys = case_of("radix_sort").by_the_wall_clock(4)[1], torch.tensor([3, 1, 3, 0], dtype=torch.int32)
    ours, theirs = problem.whole_calls([keys, None], device=muhlab.emulator())
    assert ours()[1].tolist() == theirs()[1].tolist() == [3, 1, 0, 2] and ours()[1].dtype == torch.int64


@pytest.mark.parametrize("when_unseen", [False, True])
def test_a_wrong_whole_call_is_an_error(when_unseen, clock, one_place, torch, tmp_path, monkeypatch):
    def wrong(keys, **options):
        values, counts = muhlab.rle_encode(keys, **options)
        return values, counts + ((len(keys) != 1024) == when_unseen)

    monkeypatch.setattr(case_of("rle_encode"), "call", wrong)
    with pytest.raises(AssertionError, match="wrong items"):
        run.run(clock, tmp_path / "rows.csv", targets=whole_calls("rle_encode", 1024))


def test_problems_that_differ_in_k_share_one_input(clock, one_place, tmp_path, monkeypatch):
    made, logits = [], workloads.logits
    monkeypatch.setattr(workloads, "logits", lambda *shape: made.append(shape) or logits(*shape))
    problems = case_of("topk").listed([1, 2], 300, k=[3, 5])
    rows = run.run(clock, tmp_path / "rows.csv", targets=[Target("", problems, 1)])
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
def test_the_targets_against_pytorch_on_a_card(tmp_path):
    pytest.importorskip("torch")
    wanted = [one._replace(problems=[min(one.problems, key=lambda p: p.items)]) for one in against_pytorch()]
    rows = run.run(muhlab.gpu(), tmp_path / "a.csv", targets=wanted)
    assert all(standing.ratios for standing in standings(rows, wanted))


def test_a_target_of_auto_is_listed_for_each_seed_that_measured_it():
    first, second = (targets.drawn(["merge"], seed)[number] for seed, number in ((5, 0), (6, 1)))
    rows = [row for target in (first, second) for one in target.problems for row in timed(one, auto=10, cub=20)]
    found = [(one.target.name, one.outcome) for one in targets.auto_standings(rows, ["merge"])]
    assert found[:2] == [("merge, large", "met"), ("merge, small", "met")] and len(found) == 8
    assert all(outcome.startswith("0 of") for _, outcome in found[2:])


def test_an_interrupted_suite_keeps_what_it_measured(clock, one_place, tmp_path):
    def interrupt(line):
        raise KeyboardInterrupt

    problems = [case_of("merge")(size, "float32") for size in (100, 200)]
    with pytest.raises(KeyboardInterrupt):
        run.run(clock, tmp_path / "rows.csv", interrupt, [Target("", problems, 1, rival="copy")])
    assert {row["size"] for row in results.read(tmp_path / "rows.csv")} == {100}
