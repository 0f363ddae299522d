"""The trials, the rule that judges them, and the notebooks that draw conclusions from them."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from inputs import MUH

import muhlab
from muhlab import lab
from muhlab.lab import trials
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import tables
from muhlab.lab.tuning import final
from muhlab.policy import LookbackDelayAlgorithm


def timed(*medians, spread):
    return pd.DataFrame({"median_us": t, "low_us": t - spread, "high_us": t + spread} for t in medians)


@pytest.mark.parametrize(
    ("other", "spread", "real"),
    [(100.9, 0.1, False), (101.1, 0.1, True), (104, 2, False), (104, 1.9, True), (100, 0, False)],
)
def test_tables_trials_and_tuning_agree_on_what_is_faster(other, spread, real):
    fast, slow = timed(100, 100, spread=spread), timed(other, other, spread=spread)
    samples = [[[t + spread * step for step in (-2, -1, 0, 1, 2)]] for t in (100, other)]
    assert faster(fast, slow) == final.beats(*samples) == real
    assert not faster(slow, fast) and not final.beats(*samples[::-1])
    for ours, theirs in ((fast, slow), (slow, fast)):
        assert tables.speedup(ours.iloc[0], theirs.iloc[0]).startswith("~") != real


def test_the_rule_loads_no_labels_or_plots():
    code = "import sys, muhlab.lab.measuring.significance\n"
    code += "print([m for m in sys.modules if m.endswith(('.labels', 'matplotlib'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_recorded_trials_cover_both_runs_both_kernels_and_the_slice():
    rows = pd.concat(lab.experiment(name, device=muhlab.emulator()) for name in ("delay", "cap"))
    rows = rows.query("experiment in ('delay', 'step', 'cap')")
    assert set(rows["device"]) == {"NVIDIA H100 80GB HBM3", "16-SM slice of NVIDIA H100 80GB HBM3"}
    assert set(rows.groupby(["experiment", "algorithm", "size", "policy"]).size()) == {2 * 2 * 2}
    for _, case in rows.query("experiment == 'delay'").groupby(["algorithm", "size"]):
        assert set(case["delay_kind"]) == set(LookbackDelayAlgorithm)


def test_at_8_bits_the_trial_runs_muh_s_own_policy():
    assert all(trials.policy_for_bits(8, size) == muhlab.selectors.batched_topk(MUH, size) for size in (1, 2, 4, 8))
    assert [trials.policy_for_bits(bits, 4).max_batches_per_block for bits in (4, 9, 11, 12)] == [32, 20, 5, 2]


def test_a_build_without_a_clock_shows_the_recorded_timeline():
    card = muhlab.emulator(MUH)
    assert "no clock" in trials.obstacle(trials.timeline(), card) and not trials.obstacle(trials.cap(), card)


@pytest.mark.gpu
def test_a_live_timeline_is_consistent(tmp_path):
    card = muhlab.gpu()
    chosen = trials.timeline()
    if obstacle := trials.obstacle(chosen, card):
        pytest.skip(obstacle)
    rows = trials.run(chosen, card, tmp_path / "rows.csv")
    assert {row["run"] for row in rows} == {1, 2}
    for row in (SimpleNamespace(**json.loads(row["trace"])) for row in rows):
        assert len(row.started) == 600 and max(row.resolved) > 0
        assert (np.diff([row.started, row.published, row.resolved], axis=0) >= 0).all()
        assert min(row.polls[1:]) >= 1 and row.polls[0] == 0
