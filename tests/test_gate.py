"""`muhlab compare --fail-if-slower` on files that grow, lose rows, or were saved by other programs."""

import pandas as pd
import pytest

from muhlab import lab
from muhlab.cli import main
from muhlab.lab.measuring import contenders, results

BASE = results.recorded()[0] | {"build": "default", "backend": "cupy", "policy": '{"items": 1}'}
SAMPLER = next(row for row in results.recorded() if row["algorithm"] == "sample")
CHANGES = [
    {},
    {"policy": '{"items": 2}'},
    {"driver": "CUDA 14.0"},
    {"seed": 99},
    {"commit": "later"},
    {"version": "9.0"},
    {"backend": "toolchain"},
    {"implementation": "fitted"},
    {"policy": '{"items": 2}', "driver": "CUDA 14.0", "seed": 99},
]
NEW_POLICY = CHANGES[1]


def row(name, us, hour=0, base=BASE, **changes):
    times = {"median_us": us, "low_us": us, "high_us": us, "time": f"2027-01-02T{hour:02}:00:00Z"}
    return base | {"implementation": name} | times | changes


def pairs(before, after):
    found = lab.compare(pd.DataFrame(before), pd.DataFrame(after))
    return sorted(zip(found["before_us"], found["after_us"], strict=True))


@pytest.fixture
def gate(tmp_path):
    def status(before, after):
        for name, rows in (("before.csv", before), ("after.csv", after)):
            (tmp_path / name).write_text(results.as_csv(rows))
        return main(["compare", str(tmp_path / "before.csv"), str(tmp_path / "after.csv"), "--fail-if-slower", "5"])

    return status


@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("hour", [0, 1], ids=["at the same time", "later"])
def test_a_file_that_grew_is_judged_by_its_latest_row(gate, capsys, change, order, hour):
    first = [row("auto", 50), row("muh", 100)]
    grown = [*first, row("auto", 50, hour) | change | {"implementation": "auto"}, row("muh", 120, hour) | change]
    assert pairs(first, grown[::order]) == [(50, 50), (100, 120)]
    assert gate(first, grown[::order]) == 1
    assert "1 of muhlab's times got slower" in capsys.readouterr().err


@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("order", [1, -1])
def test_a_slowdown_that_was_mended_passes_and_a_gain_that_was_undone_fails(gate, change, order):
    first = [row("muh", 100)]
    assert gate(first, [*first, row("muh", 120, 1) | change, row("muh", 101, 2) | change][::order]) == 0
    improved = [*first, row("muh", 80, 1) | change]
    assert gate(improved[::order], [*improved, row("muh", 100, 2)][::order]) == 1
    assert gate(improved[::order], [row("muh", 100, 2) | change]) == 1
    assert gate(improved[1:], improved[::order]) == 0


@pytest.mark.parametrize("change", [NEW_POLICY, {"driver": "CUDA 14.0"}], ids=str)
def test_a_policy_or_driver_that_was_replaced_no_longer_counts(gate, change):
    assert gate([row("mine", 100)], [row("mine", 120, 1), row("mine", 100, 2, **change)]) == 0
    assert gate([row("mine", 50), row("mine", 100, 1, **change)], [row("mine", 100, 2, **change)]) == 0


@pytest.mark.parametrize("change", [{"seed": 99}, {"backend": "toolchain"}], ids=str)
def test_what_both_sides_measured_in_turn_pairs_like_with_like(change):
    before = [row("mine", 10), row("mine", 40, 1, **change)]
    assert pairs(before, [row("mine", 12, 2), row("mine", 41, 3, **change)]) == [(10, 12), (40, 41)]


@pytest.mark.parametrize("change", [NEW_POLICY, {"driver": "14"}], ids=str)
@pytest.mark.parametrize("seed", [0, 99])
def test_policies_or_drivers_side_by_side_under_one_name_are_refused(gate, capsys, change, seed):
    in_turn, at_once = ([row("mine", 10), row("mine", 40, hour, **change)] for hour in (1, 0))
    again = [row("mine", 12, 2, seed=seed), row("mine", 40, 3, seed=seed, **change)]
    for before, after in ((in_turn, again), (at_once, again[1:]), ([row("mine", 11, seed=seed)], at_once)):
        assert gate(before, after) == 1
        assert f"keep the rows of one {next(iter(change))} on each side" in capsys.readouterr().err
    named = ([first | {"implementation": "other"}, second] for first, second in (in_turn, again))
    assert pairs(*named) == [(10, 12), (40, 40)]


def test_a_slowdown_on_any_seed_fails_also_under_a_new_policy(gate):
    before = [row("auto", 100), row("auto", 100, 1, seed=99)]
    for us, status in ((100, 0), (120, 1)):
        after = [row("auto", us, 2, **NEW_POLICY), row("auto", 100, 3, seed=99, **NEW_POLICY)]
        assert gate(before, after) == gate(before, before + after) == status


def test_all_shipped_rows_pair_with_themselves():
    found = lab.compare(lab.load(), lab.load())
    assert len(found) == len(results.frame(lab.load())) and set(found["ratio"]) == {1}


def test_seeds_pair_in_any_order_and_a_sweep_pairs_across_seeds(gate, capsys):
    before = [row("muh", 10), row("muh", 40, 1, seed=99)]
    assert pairs(before, [row("muh", 41, 2, seed=99), row("muh", 12, 3)]) == [(10, 12), (40, 41)]
    swept = BASE | {"experiment": "sweep"}
    sweep = [row("muhlab", 10, base=swept), row("muhlab", 40, base=swept, **NEW_POLICY)]
    again = [row("muhlab", 41, 1, swept, seed=99, **NEW_POLICY), row("muhlab", 12, 1, swept, seed=99)]
    assert pairs(sweep, sweep + again) == [(10, 12), (40, 41)]
    assert gate(sweep, again[:1]) == 1 and "1 of muhlab's times in" in capsys.readouterr().err


def test_a_tuning_that_was_lost_is_no_longer_the_default(gate):
    tuned = [row("tuned", 80), row("auto", 100, time="2027-01-02T00:00:01Z")]
    assert gate(tuned, [*tuned, row("auto", 100, 1)]) == 1
    assert gate([*tuned, row("auto", 100, 1)], [row("auto", 100, 2)]) == 0
    assert gate(tuned, [row("auto", 81, 1)]) == 0


def test_a_doubtful_time_is_refused_where_it_decides_between_policies():
    rows = [row("muh", 100, time="01/02/2027 08:00"), row("muh", 120, time="02/01/2027 08:00", **NEW_POLICY)]
    assert pairs(rows[:1], rows[1:]) == [(100, 120)]
    with pytest.raises(ValueError, match="cannot tell which measurement is the latest"):
        pairs(rows[:1], rows)


def test_the_sampler_s_rows_pair_after_another_program_saved_them(gate, capsys):
    first = [row("auto", 100), row("auto", 100, base=SAMPLER)]
    saved = SAMPLER | {"top_k": "50.0", "temperature": "0,8", "min_p": "0"}
    assert gate(first, [first[0], row("auto", 101, 1, saved)]) == 0
    assert gate(first, [first[0], row("auto", 120, 1, saved)]) == 1
    assert "got slower" in capsys.readouterr().err


def test_the_times_that_the_second_file_lacks_are_named(gate, capsys):
    first = [row(name, 100, base=SAMPLER, top_k=str(k)) for k in range(1, 25) for name in ("auto", "mine")]
    assert gate(first, first[:8]) == 1
    out, err = capsys.readouterr()
    assert "40 of muhlab's times" in err and "top_k=5" in err and "after.csv" in err
    named = [line.split("top_k=")[1].split() for line in out.splitlines() if "top_k=" in line]
    assert sorted((words[0], words[-1]) for words in named) == sorted(
        (one["top_k"], one["implementation"]) for one in first[8:]
    )
    assert gate(first[:8], first) == 0


@pytest.mark.parametrize(
    "change",
    [
        {"implementation": "auto"},
        {"implementation": "mine"},
        {"implementation": "wall"},
        {"size": 7},
        {"seed": 99},
        {"seed": 99, "time": "2027-01-03T00:00:00Z"},
        {"backend": "toolchain"},
        {"build": "portable"},
        {"device": "another"},
        {"experiment": "peers"},
        {"run": 2},
    ],
    ids=str,
)
def test_any_one_time_of_ours_that_is_missing_fails(gate, capsys, change):
    assert gate([row("muh", 100), row("muh", 100) | change], [row("muh", 100, 1)]) == 1
    assert "1 of muhlab's times in" in capsys.readouterr().err


def test_a_missing_peer_or_a_renamed_default_passes(gate):
    assert gate([row("muh", 100), row("cub", 100), row("copy", 9)], [row("muh", 100, 1)]) == 0
    own = BASE | {"algorithm": contenders.OWN_KERNEL}
    assert gate(*([row(name, 100, base=own), row("copy", 9, base=own)] for name in ("original", "mended"))) == 0


def test_a_latest_time_of_zero_does_not_revive_an_earlier_one(gate, capsys):
    first = [row("auto", 100), row("muh", 100)]
    assert gate(first, [*first, row("auto", 100, 1), row("muh", 0, 1)]) == 1
    assert "1 of muhlab's times in" in capsys.readouterr().err


def test_a_lone_contender_is_also_compared_with_itself(gate):
    assert gate([row("muh", 100)], [row("auto", 90, 1), row("muh", 120, 1)]) == 1
