"""The search, on the recorded sweep and on the mock card."""

import importlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from inputs import MUH
from mock_card import python
from test_tunings import RELEASED

import muhlab
from muhlab import selectors
from muhlab.algorithm import ALGORITHMS
from muhlab.cli import main
from muhlab.files import child_environment, lock_for
from muhlab.lab.cases import case_of, counterparts
from muhlab.lab.measuring import child
from muhlab.lab.tuning import final, pool, replay, store, tune
from muhlab.lab.tuning.job import CandidateError, Card, WrongResultError
from muhlab.lab.tuning.proposer import Proposer
from muhlab.lab.tuning.space import Space
from muhlab.runtime import tunings
from muhlab.runtime.fitting import looks_back, obstacles

START = selectors.scan_by_key(MUH)
TUNE = [sys.executable, "-m", "muhlab", "tune"]


def replayed(**options):
    return muhlab.tune("scan_by_key", replay=True, progress=lambda line: None, **options)


def stored(path):
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT * FROM trials ORDER BY seconds").fetchall()
    return [(json.loads(policy), *rest) for policy, *rest in rows]


@pytest.fixture
def measured(monkeypatch):
    """The policies that the search asks the replay for."""
    asked, samples = [], replay.Replay.samples

    def spy(self, entries, draw, count):
        asked.extend(entry[0] for entry in entries if draw == 0)
        return samples(self, entries, draw, count)

    monkeypatch.setattr(replay.Replay, "samples", spy)
    return asked


@pytest.mark.parametrize("seed", range(3))
def test_a_fifth_of_the_sweep_comes_within_3_percent_of_its_best(measured, seed):
    second = {replay.policy_of(row): row["median_us"] for row in replay.sweep() if row["run"] == 2}
    result = replayed(most_trials=len(second) // 5, seed=seed)
    assert len(second) >= 500 and result.won and second[result.best] <= 1.03 * min(second.values())
    assert measured[0] == START and len(set(measured)) == len(measured) == len(second) // 5
    assert result.device == "replay of a sweep recorded on NVIDIA H100 80GB HBM3" and result.file is None


def test_a_policy_against_itself_finds_no_gain():
    result = replayed(fields=START.as_dict())
    assert (result.won, len(result.trials)) == (False, 1)


def test_a_small_space_is_searched_whole_and_no_further(measured):
    replayed(fields={"threads_per_block": [128, 256], "items_per_thread": 8})
    assert len(measured) == len(set(measured)) == 2 * 3 * 2 * 3


def final_among(times, seed, auto=None):
    """`times` has each policy's true time on two problems; the first is the incumbent. `auto` is an index."""
    rng, policies = np.random.default_rng(seed), [replace(START, items_per_thread=n + 1) for n in range(len(times))]

    class Noisy:
        def samples(self, entries, draw, count):
            assert draw != 0
            return [[t * rng.lognormal(0, 0.05, count) for t in times[policies.index(e[0])]] for e in entries]

    rival = [] if auto is None else [policies.pop(auto)] * 2
    finalists, policies = policies[1:], policies + rival[:1]
    outcome = final.decide(finalists, policies[:1] * 2, policies[:1] * 2, rival, Noisy())
    return (policies.index(outcome.best) if outcome.won else None) if auto is None else outcome


@pytest.mark.parametrize(
    ("times", "winner"),
    [
        ([(100, 100)] * 6, None),
        ([(100, 100), (100, 100), (85, 85)], 2),
        ([(100, 100), (40, 120)], None),
        ([(100, 100), (40, 120), (85, 85)], 2),
    ],
)
def test_noise_never_wins_the_final_and_a_real_gain_does(times, winner):
    assert {final_among(times, seed) for seed in range(100)} == {winner}


@pytest.mark.parametrize(("auto_us", "ahead"), [(95, True), (70, False), (50, False)])
def test_a_winner_that_does_not_beat_auto_is_marked(auto_us, ahead):
    outcomes = [final_among([(100, 100), (70, 70), (auto_us, auto_us)], seed, auto=-1) for seed in range(20)]
    assert {(outcome.won, outcome.beats_auto) for outcome in outcomes} == {(True, ahead)}


def test_auto_is_not_timed_again_where_it_is_the_incumbent():
    auto, baseline, best = (replace(START, items_per_thread=n) for n in (1, 2, 3))
    rounds = []

    class Even:
        def samples(self, entries, draw, count):
            rounds.append(entries)
            return [[[1.0] * count] for _ in entries]

    final.decide([best], [auto], [baseline], [auto], Even())
    assert rounds[-1] == [[best], [auto], [baseline]]


def test_a_finalist_that_is_wrong_on_fresh_inputs_is_struck_out(monkeypatch):
    best, samples = replayed(most_trials=40).best, replay.Replay.samples

    def wrong_when_fresh(self, entries, draw, count):
        if draw and [best] in entries:
            raise CandidateError("1 wrong items")
        return samples(self, entries, draw, count)

    monkeypatch.setattr(replay.Replay, "samples", wrong_when_fresh)
    result = replayed(most_trials=40)
    assert result.best != best
    assert [trial.policy for trial in result.trials if trial.error] == [best]


def make_fail(monkeypatch, fails, kind=CandidateError):
    """`fails` takes the number of the request, counted from 1, and its first policy."""
    numbers, samples = count(1), replay.Replay.samples

    def faulty(self, entries, draw, many):
        if fails(next(numbers), entries[0][0]):
            raise kind("planted")
        return samples(self, entries, draw, many)

    monkeypatch.setattr(replay.Replay, "samples", faulty)


@pytest.mark.parametrize("kind", [CandidateError, WrongResultError])
@pytest.mark.parametrize("working", [0, 3, 7], ids=["at the start", "in mid-search", "among the finalists"])
def test_a_fault_of_the_machine_stops_the_search_and_blames_no_policy(tmp_path, monkeypatch, working, kind):
    with monkeypatch.context() as broken, pytest.raises(muhlab.DeviceError, match=r"the machine's.*planted"):
        make_fail(broken, lambda number, policy: number > working, kind)
        replayed(most_trials=6, store=(path := tmp_path / "trials.sqlite"))
    assert [error for *_, error in stored(path)] == [""] * min(working, 6)
    assert [trial.error for trial in replayed(most_trials=6, store=path).trials] == [""] * 6


@pytest.mark.parametrize(
    ("kind", "at", "failed"),
    [(CandidateError, 3, [False] * 5), (CandidateError, 7, [False] * 6), (WrongResultError, 3, [False] * 5 + [True])],
)
def test_a_single_failure_is_kept_only_if_the_result_was_wrong(monkeypatch, kind, at, failed):
    make_fail(monkeypatch, lambda number, policy: number == at, kind)
    assert sorted(bool(trial.error) for trial in replayed(most_trials=6).trials) == failed


def test_only_failures_that_were_never_confirmed_are_tried_again(tmp_path, measured):
    before = replayed(most_trials=4, store=(path := tmp_path / "trials.sqlite")).trials
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE trials SET seconds = seconds + 61")
        connection.execute("UPDATE trials SET microseconds = NULL, error = 'it does not build' WHERE rowid > 1")
        connection.execute("UPDATE trials SET error = ? WHERE rowid = 4", [store.CONFIRMED])
    after = replayed(most_trials=4, seconds=60, store=path).trials
    assert measured[4:] == measured[1:3]
    assert {t.policy: t.microseconds for t in after if not t.error} == {t.policy: t.microseconds for t in before[:3]}


def test_a_damaged_cell_names_the_store_and_its_row(tmp_path):
    replayed(most_trials=2, store=(whole := tmp_path / "whole.sqlite"))
    long, deep = "x" * 100_000, "[" * 100_000
    damage = {
        "seconds": [None, long, -1, np.inf],
        "microseconds": [long, 0, -1, np.inf, b"1"],
        "policy": [None, long, deep, "[]", "{}", json.dumps(START.as_dict() | {long: 1})],
        "error": [None, b"1"],
    }
    for column, values in damage.items():
        for value in values:
            path = shutil.copy(whole, tmp_path / "damaged.sqlite")
            with closing(sqlite3.connect(path)) as connection, connection:
                connection.execute(f"UPDATE trials SET {column} = ? WHERE rowid = 2", [value])
            with pytest.raises(ValueError, match=r"damaged.sqlite has a damaged trial .{3,210}; delete its row 2, or"):
                replayed(store=path)


def test_a_child_keeps_what_it_found_and_reports_a_crash_or_a_hang(tmp_path, monkeypatch):
    (tmp_path / "tasks.py").write_text("import atexit, os, time\ndef task(code):\n    yield {'a': 1}\n    exec(code)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    task = importlib.import_module("tasks").task
    for code, error in {
        "print('fine')": "",
        "print('last words'); os.kill(os.getpid(), 9)": "last words\nThe process ended with status -9.",
        "raise ValueError('no card')": "no card\nThe process ended with status 1.",
        "atexit.register(os._exit, 3)": "The process ended with status 3.",
    }.items():
        assert child.run(task, 2**31 - 1, code) == ([{"a": 1}], error, False)
    with closing(child.Child()) as stuck:
        assert stuck.run(task, 600, "").found
        assert stuck.run(task, 1, "time.sleep(600)").hung and stuck.process.poll() is None


@pytest.mark.parametrize("profile", ["h100", "bi-v100-reported"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_only_new_and_legal_policies_are_proposed(algorithm, profile):
    hw, problem = muhlab.profile(profile), case_of(algorithm).listed()[0]
    trusted = profile == "h100"
    card, start = Card("card", "default", "1", "", hw, trusted), problem.policy("fitted", hw)
    if waits := looks_back(start) and not trusted:
        start = replace(start, strategy="multi_pass")
    proposer, seen = Proposer(Space([start], card, problem.sizes, {}, exportable=trusted), {}, 0), set()
    for _ in range(60):
        policy = proposer.next()
        assert policy not in seen and muhlab.fit(policy, hw, *problem.sizes) == policy
        assert not obstacles(policy, hw, *problem.sizes)
        assert not counterparts.unexportable(policy) if trusted else getattr(policy, "strategy", "") != "lookback"
        seen.add(policy)
        proposer.tell(policy, 1 + abs(policy.tile_items - 4000))
    fixed = {name for name in start.as_dict() if len({getattr(policy, name) for policy in seen}) == 1}
    idle = {"load_modifier", "delay_kind", "delay_ns", "l2_write_latency", "use_bulk_copy", *["strategy"] * waits}
    assert fixed == (set() if trusted else idle & start.as_dict().keys())


def test_after_kill_9_the_same_command_repeats_no_trial(tmp_path, measured, capsys):
    words = ["scan_by_key", "--replay", "--most-trials", "200", "--store", str(path := tmp_path / "trials.sqlite")]
    with subprocess.Popen([*TUNE, *words], env=child_environment(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        while len(stored(path)) < 5:
            time.sleep(0.01)
        process.kill()
    before = stored(path)
    assert process.returncode == -signal.SIGKILL and len(before) < 200
    assert main(["tune", *words]) == 0
    assert f"Resuming after {len(before)} trials" in capsys.readouterr().out
    assert stored(path)[: len(before)] == before and len(stored(path)) == 200
    assert [policy.as_dict() for policy in measured] == [trial[0] for trial in stored(path)[len(before) :]]


def test_a_released_store_is_found_under_its_usual_name_and_resumes(tmp_path, monkeypatch, measured):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(shutil.copytree(RELEASED, tmp_path / "tunings")))
    (path,), usual = tmp_path.glob("tunings/searches/*"), tune._store
    monkeypatch.setattr(tune, "_store", lambda path, job, card, save: usual(path, job, card, True))  # as on a card
    before, result = stored(path), replayed(most_trials=7)
    assert [(trial.policy.as_dict(), *trial[1:]) for trial in result.trials[:5]] == before
    assert len(measured) == 2 and len(stored(path)) == 7


def test_a_repeated_search_replaces_its_own_tuning_of_either_format(tmp_path, monkeypatch):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(shutil.copytree(RELEASED, tmp_path / "tunings")))
    merge, *others = tunings.files_in(tunings.folder())
    (old,) = tunings.read(merge)
    job = pool.Job(tuple(case_of("merge")(size, "float32") for size in (2**22, 2**27)), "muhlab", 1)
    card = Card(old.card, old.build, old.kernel_version, old.driver, MUH, True)
    for us in (2.0, 3.0):
        path = tune._write(job, card, False, final.Final(old.policy, True, True, *[[[us]] * 2] * 3))
        assert tunings.files_in(tunings.folder()) == [path, *others] and len(path.name) < 40
        assert [tuning.measured[0]["tuned_us"] for tuning in tunings.read(path)] == [us]
    assert tune._write(job, card, True, final.Final(old.policy, True, True, *[[[us]] * 2] * 3)) != path


def test_the_time_budget_counts_earlier_attempts(tmp_path, measured):
    replayed(most_trials=3, store=(path := tmp_path / "trials.sqlite"))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE trials SET seconds = 61")
    assert len(replayed(seconds=60, store=path).trials) == len(measured) == 3


@pytest.mark.parametrize(
    ("change", "words", "message"),
    [
        ("card", [], "is for another card: it has 'other'"),
        ("kernel version", [], "is for another kernel version"),
        ("format", [], "is for another format"),
        ("", ["--seed", "4"], "is for another set of problems"),
        ("", ["--field", "treads_per_block=64"], "unknown field 'treads_per_block' (did you mean"),
        ("", ["--field", "threads_per_block=33,2048"], "space is empty: no policy in it is legal"),
        ("", ["--field", "threads_per_block="], "space is empty: threads_per_block has no choices"),
        ("", ["--field", "threads_per_block=many"], "--field threads_per_block"),
        ("", ["--field", "delay_kind=none"], "unknown delay_kind"),
        ("", ["--field", "store_algorithm=striped", "--exportable"], "muh and CUB have no store_algorithm=striped"),
        ("", ["--seconds", "0"], "seconds is 0"),
        ("", ["--sizes", "2^20"], "only that can be replayed"),
        ("", ["--k", "5"], "--k does not apply"),
    ],
)
def test_a_wrong_request_names_its_cause_and_leaves_the_store_whole(tmp_path, capsys, change, words, message):
    replayed(most_trials=2, store=(path := tmp_path / "trials.sqlite"))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE search SET value = 'other' WHERE name = ?", [change])
    before = path.read_bytes()
    assert main(["tune", "scan_by_key", "--replay", "--store", str(path), *words]) == 1
    assert message in capsys.readouterr().err and path.read_bytes() == before


def test_another_file_or_a_store_in_use_is_refused(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine " * 100)
    with pytest.raises(ValueError, match="cannot use"):
        replayed(store=notes)
    assert notes.read_text() == "mine " * 100
    with lock_for(tmp_path / "busy"), pytest.raises(ValueError, match="another search is writing"):
        replayed(store=tmp_path / "busy")


def test_what_cannot_be_timed_is_refused(corex):
    corex.setenv("MOCK_FAULT", "no card")
    corex.setenv("MUHLAB_DEVICE", "toolchain")
    assert "--replay" in tune_the_mock().stderr
    with pytest.raises(TypeError, match="yields no times"):
        muhlab.tune("merge", device=muhlab.emulator())
    with pytest.raises(ValueError, match="takes no policy with muh's fields"):
        muhlab.tune("topk", target="cub")


def tune_the_mock(*words, start=TUNE):
    fixed = ["load_algorithm=direct", "scan_algorithm=warp_scans"]
    problem = ["rle_encode", "--sizes", "3000", "--workload", "random_runs_4", "--store", "trials.sqlite"]
    command = [*start, *problem, *(f"--field={field}" for field in fixed), *words]
    return subprocess.run(command, env=child_environment(), capture_output=True, text=True)


def test_a_crash_a_hang_a_wrong_result_and_a_failed_build_are_recorded_and_the_search_goes_on(corex):
    line = "Shared& shared = shared_memory<Shared>();"
    faults = "if (ITEMS == 2) __builtin_trap(); if (ITEMS == 3) mock_hang(); if (ITEMS == 4) return;"
    corex.setenv("MOCK_EDIT", f'{line}=>{line} {faults} static_assert(ITEMS != 5, "planted");')
    hurrying = "from mock_card import *; child.time, child.Child = hurried(8), ForkedChild; import muhlab.__main__"
    options = "--field=threads_per_block=128", "--field=items_per_thread=2,3,4,5,6", "--time-limit=8"
    done = tune_the_mock(*options, start=[sys.executable, "-c", hurrying, "tune"])
    assert done.returncode == 0, done.stderr
    errors = {policy["items_per_thread"]: error for policy, _, _, error in stored("trials.sqlite")}
    assert "ended with status -" in errors[2] and "hung for 8 s" in errors[3]
    assert errors[4] and "planted" in errors[5] and errors[6] == ""

    (tuning,) = (tuning for path in tunings.files_in(tunings.folder()) for tuning in tunings.read(path))
    assert (tuning.card, tuning.holds, tuning.policy.tile_items) == ("Iluvatar mock <b>", {"size": [1500, 6000]}, 768)
    assert tuning.policy.strategy == "multi_pass" and tuning.speedups == pytest.approx([1.2], abs=0.01)
    said = python("""from muhlab.lab.cases import case_of
print([case_of("rle_encode")(size, "int32").policy(None, card).threads_per_block for size in (6000, 6001)])
print(muhlab.rle_encode(np.zeros(2000, "i4"), policy="tuned", device=card)[1])
muhlab.rle_encode(np.zeros(2000, "i2"), policy="tuned", device=card)""")
    assert said.startswith("[128, 256]\n[2000]\n") and "no tuning covers rle_encode" in said
    again = tune_the_mock("--field=threads_per_block=128", "--field=items_per_thread=6")
    assert "No gain beyond noise, so the stored tuning stays" in again.stdout


def test_a_compiler_that_breaks_while_the_baseline_is_cached_condemns_no_policy(corex, sdk, tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(f'''#!/bin/sh
if [ -e full ] && [ "$1" != --version ]; then echo No space left; exit 1; fi
exec "{sdk}/bin/clang++" "$@"
''')
    compiler.chmod(0o755)
    corex.setenv("MUHLAB_COMPILER", str(compiler))
    assert tune_the_mock("--field=threads_per_block=128", "--field=items_per_thread=2").returncode == 0
    before = stored("trials.sqlite")
    (tmp_path / "full").touch()
    done = tune_the_mock("--field=threads_per_block=128", "--field=items_per_thread=2,3")
    assert "the fault is the machine's" in done.stderr and "No space left" in done.stderr
    assert stored("trials.sqlite") == before and [error for *_, error in before] == [""]


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as started,
        started.get_client() as client,
    ):
        yield client


def test_a_cluster_loses_no_trial_with_a_worker_killed_in_mid_trial(cluster, tmp_path):
    def plant():
        samples = replay.Replay.samples

        def dying(self, entries, draw, count):
            with open(tmp_path / "asked", "a") as log:
                print(os.getpid(), draw, entries[0][0].as_dict(), file=log)
            if entries[0][0] == START and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return samples(self, entries, draw, count)

        replay.Replay.samples = dying

    cluster.run(plant)
    result = replayed(scheduler=cluster.scheduler.address, most_trials=30, store=tmp_path / "trials.sqlite")
    asked = [line.split(" ", 2) for line in (tmp_path / "asked").read_text().splitlines()]
    assert len({pid for pid, _, _ in asked}) == 2
    assert sum(line[1:] == ["0", str(START.as_dict())] for line in asked) == 2
    assert len(stored(tmp_path / "trials.sqlite")) == 30 and not any(trial.error for trial in result.trials)


def test_unlike_cards_are_never_mixed(cluster, tmp_path):
    def plant():
        sweep = replay.sweep
        replay.sweep = lambda: [row | {"device": "another card"} for row in sweep()]

    cluster.run(plant, workers=list(cluster.nthreads())[:1])
    with pytest.raises(ValueError, match=r"unlike cards.*another card"):
        replayed(scheduler=cluster.scheduler.address, store=tmp_path / "trials.sqlite")
    assert not (tmp_path / "trials.sqlite").exists()


def test_a_worker_that_joins_late_with_another_card_is_refused():
    job = pool.Job(tuple(case_of("scan_by_key").listed([2**26])), "muhlab", 1, replay=True)
    with pool.local(job) as started, pytest.raises(ValueError, match="unlike cards"):
        pool.worker.measure(job, started.card._replace(kernel_version="0"), [START], [[START]], 0, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_short_search_on_a_card(algorithm, tmp_path, monkeypatch):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path))
    axis = case_of(algorithm).axis
    result = muhlab.tune(algorithm, most_trials=6, **{axis.option: [100_000 if axis.field == "size" else 2]})
    assert [trial.error for trial in result.trials] == [""] * 6 and result.device == muhlab.gpu().name
    assert bool(result.file) == result.won
