"""Tuning files, and how a call finds them."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import tomli
from compiling import HOPPER, DryDevice
from inputs import MUH

import muhlab
from muhlab import selectors
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import assert_within
from muhlab.runtime import tunings

RELEASED = Path(__file__).parent / "fixtures" / "released" / "tunings"
SHIPPED = [tuning for path in tunings.files_in(tunings.SHIPPED) for tuning in tunings.read(path)]
CALLS = {
    "scan_by_key": lambda x, **how: muhlab.scan_by_key(x, x, dtype=x.dtype, **how),
    "rle_encode": muhlab.rle_encode,
    "merge": lambda x, **how: muhlab.merge(x[:5], x[5:], **how),
    "topk": lambda x, **how: muhlab.topk(x, 3, **how),
    "reduce_by_key": lambda x, **how: muhlab.reduce_by_key(x, x, dtype=x.dtype, **how),
    "radix_sort": muhlab.radix_sort,
}


class Card(DryDevice):
    gpu_index = 0


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path / "mine"))
    monkeypatch.setattr(tunings, "SHIPPED", tmp_path / "shipped")
    return tmp_path / "mine", tmp_path / "shipped"


def put(folder, threads, algorithm="rle_encode", **changes):
    selector = getattr(selectors, "batched_topk" if algorithm == "topk" else algorithm)
    scope = (algorithm, Card.name, "default", "muhlab", "1", ("int32",) * (1 + algorithm.endswith("by_key")))
    policy, times = replace(selector(MUH), threads_per_block=threads), [{"baseline_us": 3, "tuned_us": 2}]
    tuning = tunings.Tuning(*scope, False, "muh's", "2026-01-01T00:00:00Z", "", "", {"size": [100, 200]}, policy, times)
    tunings.write(path := folder / f"{threads}.toml", replace(tuning, **changes))
    return path


def threads(algorithm="rle_encode", size=150, card=None, **how):
    card = card or Card(HOPPER)
    CALLS[algorithm](np.zeros(size, np.int32), device=card, **how)
    return card.launches[-1].threads


@pytest.mark.parametrize("algorithm", CALLS)
def test_the_default_is_tuned_within_the_range_and_auto_outside(folders, algorithm):
    put(folders[0], 96, algorithm)
    auto = threads(algorithm, policy="auto")
    assert [threads(algorithm, size) for size in (99, 100, 200, 201)] == [auto, 96, 96, auto]
    assert threads(algorithm, policy="tuned") == 96 != auto
    with pytest.raises(ValueError, match="no tuning covers"):
        threads(algorithm, 201, policy="tuned")


@pytest.mark.parametrize("algorithm", ["scan_by_key", "reduce_by_key"])
def test_a_wide_sum_takes_the_tuning_of_the_sum_s_type_and_not_of_its_values(folders, algorithm):
    put(folders[0], 96, algorithm)
    put(folders[1], 64, algorithm, types=("int32", "int64"))
    getattr(muhlab, algorithm)(x := np.zeros(150, np.int32), x, device=(card := Card(HOPPER)))
    assert card.launches[-1].threads == 64


def test_a_tuning_that_does_not_beat_auto_serves_only_when_asked_for(folders):
    put(folders[0], 96, beats_auto=False)
    assert (threads(), threads(policy="tuned")) == (threads(policy="auto"), 96)
    put(folders[1], 64)
    assert (threads(), threads(policy="tuned")) == (64, 96)


def test_a_tuning_of_16_byte_keys_applies(folders):
    put(folders[0], 96, types=("V16",))
    muhlab.rle_encode(np.zeros(150, "V16"), policy="tuned", device=(card := Card(HOPPER)))
    assert card.launches[-1].threads == 96


def test_top_k_s_ranges_include_rows_and_k(folders):
    put(folders[0], 96, "topk", holds={"size": [100, 200], "rows": [1, 2], "k": [1, 3]})
    put(folders[0], 64, "topk", holds={"size": [100, 200], "rows": [3, 9], "k": [4, 9]})
    assert [threads("topk", (rows, 150)) for rows in (2, 3)] == [96, 128]


@pytest.mark.parametrize(
    "change",
    [
        {"card": "other"},
        {"build": "portable"},
        {"kernel": "cub"},
        {"kernel_version": "other"},
        {"types": ("other",)},
        {"types": ("int32", "other")},
        {"calls_only_in": []},
        {"calls_only_in": [{"size": [100, 149]}, {"size": [151, 200]}]},
    ],
    ids=str,
)
def test_a_tuning_of_anything_else_is_not_used(folders, change):
    put(folders[0], 96, **change)
    assert threads() == 256


def test_a_tuning_that_the_card_can_no_longer_run_is_not_used(folders):
    put(folders[0], 96)
    assert threads(card=Card(replace(HOPPER, warp_size=64))) == 256


def test_the_user_s_come_first_then_a_full_search_s_then_the_newest(folders):
    mine, shipped = folders
    card = Card(HOPPER)
    for folder, count, changes in [
        (shipped, 32, {"time": "2030-01-01T00:00:00Z"}),
        (mine, 64, {"time": "2029-01-01T00:00:00Z", "exportable_only": True}),
        (mine, 96, {"time": "2026-12-25T08:00:00Z"}),
        (mine, 128, {"time": "2026-12-25 20:14:46Z"}),
        (mine, 160, {"time": "2026-12-25T16:00:00-05:00"}),
    ]:
        put(folder, count, **changes)
        assert threads(card=card) == count


def test_a_file_saved_on_windows_reads_the_same(folders):
    clean = tunings.read(path := put(folders[0], 96))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert tunings.read(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 2", "format = 3", "upgrade muhlab"),
        ("format = 2", "", "lacks 'format'"),
        ('"direct"', '"dirct"', "did you mean 'direct'"),
        ("size = [", "sise = [", "unknown range"),
        ("200", "20", "the most of size is 20"),
        ("[tuning.policy]", "[tuning.policy", "line"),
        ('build = "default"', 'build = "defualt"', "unknown build"),
        ('kernel = "muhlab"', 'kernel = "ours"', "unknown kernel"),
        ('kernel_version = "1"', "kernel_version = 1", "kernel_version must be text"),
        ('"2026-01-01T00:00:00Z"', "2026-01-01", "time must be text"),
        ("00:00:00Z", "00:00:00", "not one clear time"),
        ('["int32"]', '"int32"', "types is 'int32'; it must be a list"),
        ("= false", '= "no"', "exportable_only must be true or false"),
        ("holds", "calls_only_in = [{ size = [2, 1] }]\nholds", "the most of size is 1"),
        *(("tuned_us = 2", f"tuned_us = {us}", "tuned_us is") for us in ("inf", "nan", 0, 1e-320, "true", '"2"')),
        ("baseline_us = 3", "baseline_us = inf", "baseline_us is inf"),
        ("3, tuned_us = 2", "-3, tuned_us = -2", "baseline_us is -3"),
        ("2 },", "2 }, { baseline_us = nan, tuned_us = 2 }", "baseline_us is nan"),
        ('["int32"]', "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("holds", "a." * 5000 + "holds", ""),
        ("holds", "a" * 5000 + " = 1\nholds", "unexpected keyword"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_file_is_named(folders, old, new, message):
    path = put(folders[0], 96)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"96\.toml.*{message}.*mend it, or move it away") as refusal:
        threads()
    assert len(str(refusal.value)) < len(str(path)) + 400
    assert threads(policy="fitted") == 256


def test_the_user_s_folder_may_be_named_from_home(monkeypatch):
    monkeypatch.setenv("MUHLAB_TUNINGS", "~/mine")
    assert tunings.folder() == Path.home() / "mine"


@pytest.mark.parametrize("path", tunings.files_in(RELEASED), ids=lambda path: path.name[:5])
def test_a_file_of_format_1_opens_whole(path, tmp_path):
    (tuning,), old = tunings.read(path), tomli.loads(path.read_text())
    assert old.pop("format") == 1
    assert tuning.types == tuple(filter(None, (old.pop("key_type"), old.pop("value_type"))))
    assert tuning.policy.as_dict() == old.pop("policy") and old.items() <= vars(tuning).items()
    several = [tuning, replace(tuning, card='a "card"\n', calls_only_in=[tuning.holds])]
    tunings.write(tmp_path / "new.toml", *several)
    assert tunings.read(tmp_path / "new.toml") == several


def test_no_two_shipped_tunings_compete_for_a_call():
    parts = [(t, part) for t in SHIPPED for part in ([t.holds] if t.calls_only_in is None else t.calls_only_in)]
    for (one, ours), (other, theirs) in combinations(parts, 2):
        if one.scope == other.scope:
            corner = {name: max(ours[name][0], theirs[name][0]) for name in ours}  # in both, if anything is
            assert one is other or not (one.serves(corner) and other.serves(corner)), (one.scope, corner)


@pytest.mark.parametrize(
    "tuning",
    [tuning for tuning in SHIPPED if tuning.kernel == "muhlab"],
    ids=lambda tuning: "-".join((tuning.algorithm, *tuning.types, tuning.commit)),
)
def test_a_shipped_policy_gives_right_results(tuning):
    device, policy, types = muhlab.emulator(HOPPER, seed=1), tuning.policy, tuning.types
    problem = case_of(tuning.algorithm)(3 * policy.tile_items + 5, *types)
    outputs = problem.run(device, tuple(map(device.upload, inputs := problem.inputs())), policy)
    assert_within(problem.download(device, outputs), problem.bounds(inputs))
