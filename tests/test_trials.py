"""The trials, the rule that judges them, and the notebooks that draw conclusions from them."""

import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from inputs import MUH

import muhlab
from muhlab.cli import main
from muhlab.lab import trials
from muhlab.lab.measuring import results
from muhlab.lab.measuring.significance import contrast, fastest, tally
from muhlab.lab.showing import tables
from muhlab.lab.showing.labels import spelled_out
from muhlab.lab.showing.verdict import Verdict
from muhlab.lab.tuning import final
from muhlab.policy import LookbackDelayAlgorithm


def timed(*medians, spread=1.0, policy="a"):
    rows = [{"median_us": t, "low_us": t - spread, "high_us": t + spread} for t in medians]
    return pd.DataFrame(rows).assign(run=range(1, len(rows) + 1), policy=policy)


@pytest.mark.parametrize(
    ("ours", "text"),
    [
        (timed(80, 50), "1.25x and 2.00x ±2.0%"),
        (timed(125, 200), "0.80x and 0.50x ±1.0%"),
        (timed(80, 100), "~1.25x and 1.00x ±1.2%"),
        (timed(80, 125), "~1.25x and 0.80x ±1.2%"),
        (timed(80, 80, spread=20), "~1.25x and 1.25x ±25.0%"),
    ],
)
def test_a_difference_is_real_only_beyond_the_spread_and_in_both_runs(ours, text):
    assert str(contrast(ours, timed(100, 100))) == str(contrast(ours[::-1], timed(100, 100))) == text


def test_under_one_percent_is_never_real_and_one_run_is_no_evidence():
    assert not contrast(timed(99.5, 99.5, spread=0), timed(100, 100, spread=0)).real
    with pytest.raises(ValueError, match="same two runs"):
        contrast(timed(50), timed(100))


@pytest.mark.parametrize(
    ("other", "spread", "real"),
    [(100.9, 0.1, False), (101.1, 0.1, True), (104, 2, False), (104, 1.9, True), (100, 0, False)],
)
def test_tables_trials_and_tuning_agree_on_what_is_faster(other, spread, real):
    fast, slow = timed(100, 100, spread=spread), timed(other, other, spread=spread)
    samples = [[[t + spread * step for step in (-2, -1, 0, 1, 2)]] for t in (100, other)]
    assert contrast(fast, slow).wins == contrast(slow, fast).loses == final.beats(*samples) == real
    assert not final.beats(*samples[::-1])
    for ours, theirs in ((fast, slow), (slow, fast)):
        assert tables.speedup(ours.iloc[0], theirs.iloc[0]).startswith("~") != real


def test_the_rule_loads_no_labels_or_plots():
    code = "import sys, muhlab.lab.measuring.significance\n"
    code += "print([m for m in sys.modules if m.endswith(('.labels', 'matplotlib'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_lucky_first_run_is_not_confirmed():
    best = fastest(pd.concat([timed(95, 60, policy="a"), timed(70, 100, policy="b")]))
    assert set(best["policy"]) == {"b"} and not contrast(best, timed(100, 100)).real


def test_a_tally_counts_only_real_differences():
    found = [contrast(timed(t, t), timed(100, 100)) for t in (80, 50, 99, 200)]
    expected = "faster in 2 (at best 2.00x and 2.00x ±2.0%), slower in 1 (at worst 0.50x and 0.50x ±1.0%)"
    assert tally(found) == f"is {expected} and level in 1 of 4 cases"


def test_the_recorded_trials_cover_both_runs_both_kernels_and_the_slice():
    rows = spelled_out(results.frame(results.recorded({"delay", "step", "cap"}), "recorded"))
    assert set(rows["device"]) == {"NVIDIA H100 80GB HBM3", "16-SM slice of NVIDIA H100 80GB HBM3"}
    assert set(rows.groupby(["experiment", "algorithm", "size", "policy"]).size()) == {2 * 2 * 2}
    for _, case in rows.query("experiment == 'delay'").groupby(["algorithm", "size"]):
        assert set(case["delay_kind"]) == set(LookbackDelayAlgorithm)


def test_at_8_bits_the_trial_runs_muh_s_own_policy():
    assert all(trials.policy_for_bits(8, size) == muhlab.selectors.batched_topk(MUH, size) for size in (1, 2, 4, 8))
    assert [trials.policy_for_bits(bits, 4).max_batches_per_block for bits in (4, 9, 11, 12)] == [32, 20, 5, 2]


def test_the_index_gathers_verdicts_as_text_and_none_from_a_failed_run(tmp_path):
    code = 'from muhlab.lab.showing.verdict import Verdict\nVerdict("<i>a</i> & b", "c", "d")'
    for name, sources in {"good": [code], "bad": [code, "1 / 0"]}.items():
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
        nbformat.write(notebook, tmp_path / f"{name}.ipynb")
    assert main(["report", *map(str, tmp_path.glob("*.ipynb")), "--out", str(tmp_path / "out")]) == 1
    index = BeautifulSoup((tmp_path / "out" / "index.html").read_text(encoding="utf-8"), "html.parser")
    lines = [line.get_text() for line in index.select(".muhlab-verdict p")]
    assert lines == repr(Verdict("<i>a</i> & b", "c", "d")).replace(":", ".").splitlines()


@pytest.mark.gpu
def test_a_live_timeline_is_consistent(tmp_path):
    card = muhlab.gpu()
    chosen = [trial for trial in trials.delay([4096], [100], [100]) if trial.experiment == "timeline"]
    if obstacle := trials.obstacle(chosen, card) or (card.portable and "the portable build has no clock"):
        pytest.skip(obstacle)
    rows = spelled_out(results.frame(trials.run(chosen, card, tmp_path / "rows.csv"), "live"))
    assert set(rows["run"]) == {1, 2}
    for row in rows.itertuples():
        assert len(row.started) == 600 and max(row.resolved) > 0
        assert (np.diff([row.started, row.published, row.resolved], axis=0) >= 0).all()
        assert min(row.polls[1:]) >= 1 and row.polls[0] == 0
