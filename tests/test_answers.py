"""The notebooks' answers follow from their rows, and the functions that they are worked out with."""

import json
import re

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
    """Runs a notebook on the recorded rows as `change` leaves them, and gives its answer."""
    monkeypatch.setenv("MUHLAB_DEVICE", "emulator")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    monkeypatch.chdir(tmp_path)
    shipped, made, real = results.shipped(), [], lab.Answer
    monkeypatch.setattr(lab, "Answer", lambda *text, rows: made.append(real(*text, rows=rows)), raising=False)

    def run(name, change, **parameters):
        rows = [changed for row in shipped if (changed := change(row))]
        monkeypatch.setattr(results, "shipped", lambda: rows)
        first, *cells = (c.source for c in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells if c.cell_type == "code")
        exec(first, scope := {})
        scope |= parameters
        for source in cells:
            exec(source, scope)
        return repr(*made)

    return run


def scaled(factor, **fields):
    words = [json.dumps({name: value})[1:-1] for name, value in fields.items()]
    return lambda row: row | {name: row[name] * factor for name in TIMES if all(w in row["policy"] for w in words)}


def all_alike(row):
    return row | dict.fromkeys(TIMES, 10.0)


ANSWERED = ["06_delay", "07_bits", "08_shared_memory", "16_auto"]


def figures(text):
    return re.findall(r"\b\d(?:[\d,.]*\d)?%?", text)


def holds(opening, answer):
    """The same advice, and no figure that the answer lacks or has in another order."""
    given = iter(figures(answer))
    return answer.startswith(opening.partition(". ")[0]) and all(figure in given for figure in figures(opening))


@pytest.mark.parametrize("name", ANSWERED)
def test_a_notebook_opens_with_what_the_recorded_rows_show_and_ends_with_its_answer(answer, name):
    first, *_, last = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells
    opening = first.source.split("\n\n")[1].partition(" Those findings are")[0]
    assert figures(opening) and "lab.Answer(" in last.source
    assert holds(opening, said := answer(name, dict)), said
    assert not holds(opening.replace(figures(opening)[-1], "777"), said)


@pytest.mark.parametrize(
    ("name", "change", "phrases"),
    [
        (
            "06_delay",
            lambda row: scaled(3, delay_kind="no_delay", l2_write_latency=280)(all_alike(row)),
            ["Search for a delay", "at most 67% on 16 SMs and 67% on the whole card"],
        ),
        ("06_delay", scaled(0.5, l2_write_latency=280), ["Keep delay v2", "0% on 16 SMs", "reason for it is wrong"]),
        ("06_delay", all_alike, ["Keep delay v2", "0% on the whole card", "very long fixed delay cost little"]),
        ("07_bits", scaled(0.01, bits_per_pass=8), ["Keep 8 bits", "0% there, and 0%", "8 bits do as well"]),
        ("07_bits", scaled(0.01, bits_per_pass=11), ["Search for a width", "the best width, 11 bits"]),
        ("08_shared_memory", scaled(2, items_per_thread=20), ["up to 0% longer"]),
        ("08_shared_memory", lambda row: scaled(1.5, items_per_thread=13)(all_alike(row)), ["up to 50% longer"]),
    ],
)
def test_other_rows_give_another_answer(answer, name, change, phrases):
    said = answer(name, change)
    assert [phrase for phrase in phrases if phrase not in said] == [], said


@pytest.mark.parametrize("name", ANSWERED[:2])
@pytest.mark.parametrize("factor", [0.97, 1.03])
def test_a_rerun_s_few_percent_do_not_change_the_advice(answer, name, factor):
    fields = {"delay_kind": "no_delay"} if name == "06_delay" else {"bits_per_pass": 8}
    assert answer(name, scaled(factor, **fields)).startswith("Keep ")


def test_the_gain_is_that_of_the_worst_case(answer):
    def change(row):
        slow = row["workload"] == "uniform" and row["size"] > 256 and '"bits_per_pass": 8' in row["policy"]
        return row | dict.fromkeys(TIMES, {"float32": 40.0, "bfloat16": 20.0}[row["key_type"]] if slow else 10.0)

    assert "gains at most 75% there" in answer("07_bits", change)


def test_caps_that_let_a_kernel_overflow_are_not_called_safe(answer, tmp_path):
    text = (muhlab.files.DATA / "profiles/bi-v100.toml").read_text(encoding="utf-8")
    (tmp_path / "small.toml").write_text(text.replace("49152", "32768"), encoding="utf-8")
    said = answer("08_shared_memory", dict, profile="small.toml")
    assert "The caps let 2 policies overflow 32 KiB" in said and "safe" not in said
    assert "22 of the 133 policies overflow, and 2 still do once the selectors are told" in said


def test_the_delay_s_answer_follows_the_profile(answer):
    assert "cannot sleep" not in answer("06_delay", dict, profile="h100")


@pytest.mark.parametrize("name", ANSWERED)
def test_a_card_with_no_slice_and_no_peers_gets_a_whole_page_under_its_own_name(answer, name, monkeypatch):
    monkeypatch.setattr(results, "MAIN_CARD", "Other")

    def change(row):
        is_kept = not row["implementation"].startswith(("cub", "torch")) and not results.is_slice(row["device"])
        return is_kept and row | {"device": "Other"}

    said = answer(name, change)
    assert said.endswith("The times are from Other (recorded).") and "16 SMs" not in said and "H100" not in said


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
