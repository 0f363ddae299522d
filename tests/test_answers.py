"""The notebooks' answers follow from their rows, and the functions that they are worked out with."""

import json

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest

import muhlab
from muhlab import lab
from muhlab.files import NOTEBOOKS
from muhlab.lab.measuring import results

TIMES = ("median_us", "low_us", "high_us")


@pytest.fixture
def answer(monkeypatch, tmp_path):
    """Runs a notebook on the recorded rows as `change` leaves them: up to its answer, or with `whole` to its end."""
    monkeypatch.setenv("MUHLAB_DEVICE", "emulator")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    monkeypatch.chdir(tmp_path)
    shipped, made, real = results.shipped(), [], lab.Answer
    monkeypatch.setattr(lab, "Answer", lambda *text, rows: made.append(real(*text, rows=rows)), raising=False)

    def run(name, change, whole=False, **parameters):
        rows = [changed for row in shipped if (changed := change(row))]
        monkeypatch.setattr(results, "shipped", lambda: rows)
        first, *cells = (c.source for c in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells if c.cell_type == "code")
        exec(first, scope := {})
        scope |= parameters
        for source in cells:
            if whole or not made:
                exec(source, scope)
        return repr(*made)

    return run


def scaled(factor, **fields):
    words = [json.dumps({name: value})[1:-1] for name, value in fields.items()]
    return lambda row: row | {name: row[name] * factor for name in TIMES if all(w in row["policy"] for w in words)}


def all_alike(row):
    return row | dict.fromkeys(TIMES, 10.0)


@pytest.mark.parametrize(
    ("name", "change", "phrases"),
    [
        (
            "06_delay",
            scaled(3, delay_kind="no_delay"),
            ["slice, muh's delay v2 is wrong", "card, muh's delay v2 is wrong"],
        ),
        ("06_delay", scaled(0.5, l2_write_latency=280), ["card, muh's delay v2 is right", "reason for it is wrong"]),
        ("06_delay", all_alike, ["slice, muh's delay v2 is right", "very long fixed delay cost no time"]),
        ("07_bits", scaled(0.1, bits_per_pass=8), ["151,936, muh's bits=8 is right", "256, muh's bits=8 is right"]),
        (
            "07_bits",
            scaled(0.01, bits_per_pass=12),
            ["151,936, muh's bits=8 is wrong: 12 bits were faster in 16 of 16"],
        ),
        ("08_shared_memory", scaled(2, items_per_thread=20), ["caps are right", "was never faster"]),
        ("08_shared_memory", scaled(0.5, items_per_thread=20), ["safe but too strict", "faster in 16 of 16"]),
    ],
)
def test_other_rows_give_another_answer(answer, name, change, phrases):
    said = answer(name, change)
    assert [phrase for phrase in phrases if phrase not in said] == [], said


@pytest.mark.parametrize(
    ("name", "change", "phrase"),
    [
        ("06_delay", scaled(0.5, delay_kind="no_delay"), "Yes: v2 was faster than v1 in 12"),
        ("06_delay", scaled(2, delay_kind="no_delay"), "No: v2 was faster than v1 in 0"),
        ("07_bits", scaled(9, bits_per_pass=8), "For radix sort, bits=8 is wrong"),
    ],
)
def test_the_later_sentences_follow_the_rows_too(answer, capsys, name, change, phrase):
    answer(name, change, whole=True)
    assert phrase in capsys.readouterr().out


def test_the_worst_case_is_the_worst_of_the_real_losses(answer):
    def change(row):
        slow = row["workload"] == "uniform" and row["size"] == 256 and '"bits_per_pass": 8' in row["policy"]
        return row | dict.fromkeys(TIMES, {"float32": 30.0, "bfloat16": 20.0}[row["key_type"]] if slow else 10.0)

    said = answer("07_bits", change)
    assert "is mostly right" in said and "4 of 16 cases, and 8 bits took 3.00 times as long in the worst case" in said


def test_caps_that_let_a_kernel_overflow_are_wrong(answer, tmp_path):
    text = (muhlab.files.DATA / "profiles/bi-v100.toml").read_text(encoding="utf-8")
    (tmp_path / "small.toml").write_text(text.replace("49152", "32768"), encoding="utf-8")
    assert "caps are wrong, because they are not safe: 2 of" in answer("08_shared_memory", dict, profile="small.toml")


def test_the_answer_on_the_caps_says_what_becomes_of_the_policies_on_the_profile_s_card(answer):
    said = answer("08_shared_memory", dict)
    assert "48 KiB of bi-v100 (the card as muh's headers assume it)" in said
    assert "On bi-v100-reported, 44 of them cannot run" in said


@pytest.mark.parametrize("name", ["06_delay", "07_bits", "08_shared_memory", "16_auto"])
def test_a_card_with_no_slice_and_no_peers_gets_a_whole_page_under_its_own_name(answer, name, monkeypatch):
    monkeypatch.setattr(results, "MAIN_CARD", "Other")

    def change(row):
        is_kept = not row["implementation"].startswith(("cub", "torch")) and not results.is_slice(row["device"])
        return is_kept and row | {"device": "Other"}

    said = answer(name, change, whole=True)
    assert said.endswith("The times are from Other (recorded).") and "slice" not in said and "H100" not in said


def test_a_speedup_needs_both_runs_and_takes_the_first_run_s_best_policy():
    template = lab.experiment("cap", device=muhlab.emulator()).iloc[0].to_dict()

    def side(**policies):
        rows = [(name, run, us) for name, times in policies.items() for run, us in enumerate(times, 1)]
        return pd.DataFrame(template | {"policy": n, "run": run} | dict.fromkeys(TIMES, us) for n, run, us in rows)

    def judged(rows):
        (line,) = lab.speedups(rows, side(rival=(100, 100))).itertuples()
        return line.policy, round(line.ratio, 3), line.verdict

    assert judged(side(a=(50, 12.5))) == ("a", 4, "faster")
    assert judged(side(a=(200, 200))) == ("a", 0.5, "slower")
    assert judged(side(steady=(80, 80), lucky=(25, 100))) == ("lucky", 2, "same")
    assert lab.speedups(side(a=(1, 1)), side(a=(1, 1)).assign(size=1)).empty


def test_recorded_rows_say_when_they_do_not_follow_the_options(capsys):
    lab.experiment("cap", device=muhlab.emulator())
    assert capsys.readouterr().out == ""
    assert len(set(lab.experiment("cap", sizes=4096, device=muhlab.emulator())["size"])) == 4
    assert "need a live run" in capsys.readouterr().out
    with pytest.raises(ValueError, match="choose from sizes, seed"):
        lab.experiment("cap", size=4096, device=muhlab.emulator())
