"""The shipped measurements, the script that records them, and the step that prepares each timing."""

import argparse
import runpy
import threading
from dataclasses import replace

import pytest
from compiling import HOPPER, DryDevice

import muhlab
from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.files import DATA
from muhlab.lab.cases import case_of
from muhlab.lab.measuring import cub, own_kernel, preparing, results

record = argparse.Namespace(**runpy.run_path(str(DATA / "record.py")))
MERGES = [case_of("merge")(size, "float32") for size in (3000, 5000)]


def test_every_row_is_from_one_card_and_one_set_of_kernels_by_a_part_of_the_script():
    assert {path.stem for path in results.RECORDED.glob("*.csv")} == record.PARTS.keys()
    rows = results.shipped() + [row for path in own_kernel.RECORDED.glob("*.csv") for row in results.read(path)]
    ((card, digest),) = {(results.whole_card(row["device"]), row["commit"].partition("+")[2]) for row in rows}
    assert card == results.MAIN_CARD and len(digest) == len(record.kernels_digest())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_value_that_a_notebook_suggests_has_times_for_all_its_problems(algorithm, capsys):
    sets = list(record.parameter_sets(algorithm))
    widths = {case_of(algorithm).listed(key_type=one["key_type"])[0].sizes[0] for one in sets}
    assert min(widths) <= 2 and (8 in widths or algorithm == "sample")  # which takes no such type
    for options in sets:
        rows = lab.benchmark(algorithm, **options, device=muhlab.emulator())
        assert {"auto", "copy"} <= set(rows["implementation"]) and capsys.readouterr().out == "", options


def test_the_notebooks_part_keeps_the_last_of_each_time_and_every_row_of_a_user_s_kernel(tmp_path, monkeypatch):
    own, first = results.read(own_kernel.RECORDED / "notebooks.csv"), results.recorded()[0]
    monkeypatch.setattr(own_kernel, "RECORDED", tmp_path)
    others = [first | {"implementation": "mine"}, later := first | {"median_us": 1.0}]
    assert record.kept_of([first, *own, *others]) == [later]
    assert results.read(tmp_path / "notebooks.csv") == own


def test_builds_run_side_by_side_and_each_only_once():
    meeting, built = threading.Barrier(2, timeout=20), []
    wanted = [{source: lambda source=source: built.append((source, meeting.wait()))} for source in "aba"]
    assert [case.problem for case in preparing.prepared([*MERGES, MERGES[0]], wanted)] == MERGES
    assert sorted(source for source, _ in built) == ["a", "b"]


def test_problems_of_the_same_types_share_their_builds():
    card = DryDevice(HOPPER)
    policy = MERGES[0].policy("fitted", HOPPER)
    assert len({source for one in MERGES for source in cub.builds(one, card)}) == 1
    assert len({source for one in MERGES for source in preparing.builds(one, card, [policy])}) == 1
    assert len(cub.builds(MERGES[0], card, [replace(policy, items_per_thread=n) for n in range(1, 14)])) == 2
    assert cub.builds(MERGES[0], muhlab.emulator()) == {}


def test_a_problem_whose_input_fails_does_not_lose_those_before_it(monkeypatch):
    generate = type(MERGES[0]).generate
    monkeypatch.setattr(type(MERGES[0]), "generate", lambda one: generate(one) if one.size < 4000 else 1 / 0)
    cases = preparing.prepared(MERGES, [{"bad": lambda: 1 / 0}])
    assert next(cases).problem == MERGES[0]
    with pytest.raises(ZeroDivisionError):
        next(cases)


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_long_step_has_a_bar_in_a_notebook_and_none_in_a_log(is_watched, monkeypatch, capsys):
    bar = preparing.tqdm
    monkeypatch.setattr(preparing, "tqdm", lambda **options: bar(**options | {"delay": 0}))
    monkeypatch.setattr(preparing, "ipython", lambda: is_watched)
    list(preparing.prepared(MERGES, []))
    said = capsys.readouterr().err
    assert ("building" in said and "timing" in said) if is_watched else said == ""
