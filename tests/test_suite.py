"""The speed targets: how they are measured and judged. No test here depends on a time."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PathCollection

import muhlab
from muhlab import lab
from muhlab.lab.cases import case_of
from muhlab.lab.inputs import workloads
from muhlab.lab.measuring import cub, results
from muhlab.lab.measuring import suite as run
from muhlab.lab.measuring.targets import TARGETS, Target, parts_of, standings
from muhlab.lab.showing import target_plots as plots
from muhlab.lab.studies import experiment_plots

ONE, TWO = (case_of("merge")(size, "float32") for size in (3000, 5000))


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
