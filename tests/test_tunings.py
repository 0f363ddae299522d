"""Tuning files, and how a call finds them."""

from dataclasses import replace

import numpy as np
import pytest
from compiling import HOPPER, DryDevice
from inputs import MUH

import muhlab
from muhlab import selectors
from muhlab.kernels import tunings
from muhlab.lab.problems import Problem

CALLS = {
    "scan_by_key": lambda x, **how: muhlab.scan_by_key(x, x, **how),
    "rle_encode": muhlab.rle_encode,
    "merge": lambda x, **how: muhlab.merge(x[:5], x[5:], **how),
    "topk": lambda x, **how: muhlab.topk(x, 3, **how),
    "reduce_by_key": lambda x, **how: muhlab.reduce_by_key(x, x, **how),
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
    scope = (algorithm, Card.name, "default", "muhlab", "1", "int32", "int32" * algorithm.endswith("by_key"))
    policy, times = replace(selector(MUH), threads_per_block=threads), [{"baseline_us": 3, "tuned_us": 2}]
    tuning = tunings.Tuning(*scope, False, "muh's", "2026", "", "", {"size": [100, 200]}, policy, times)
    tunings.write(path := folder / f"{threads}.toml", replace(tuning, **changes))
    return path


def threads(algorithm="rle_encode", size=150, card=None, **how):
    card = card or Card(HOPPER)
    CALLS[algorithm](np.zeros(size, np.int32), device=card, **how)
    return card.launches[-1].threads


@pytest.mark.parametrize("algorithm", CALLS)
def test_the_default_is_tuned_within_the_range_and_fitted_outside(folders, algorithm):
    put(folders[0], 96, algorithm)
    fitted = threads(algorithm, policy="fitted")
    assert [threads(algorithm, size) for size in (99, 100, 200, 201)] == [fitted, 96, 96, fitted]
    assert threads(algorithm, policy="tuned") == 96 != fitted
    with pytest.raises(ValueError, match="no tuning covers"):
        threads(algorithm, 201, policy="tuned")


def test_a_tuning_of_16_byte_keys_applies(folders):
    put(folders[0], 96, key_type="V16")
    muhlab.rle_encode(np.zeros(150, "V16"), policy="tuned", device=(card := Card(HOPPER)))
    assert card.launches[-1].threads == 96


def test_top_k_s_ranges_include_rows_and_k(folders):
    put(folders[0], 96, "topk", holds={"size": [100, 200], "rows": [1, 2], "k": [1, 3]})
    put(folders[0], 64, "topk", holds={"size": [100, 200], "rows": [3, 9], "k": [4, 9]})
    assert [threads("topk", (rows, 150)) for rows in (2, 3)] == [96, 512]


@pytest.mark.parametrize("field", ["card", "build", "kernel", "kernel_version", "key_type", "value_type"])
def test_a_tuning_of_anything_else_is_not_used(folders, field):
    put(folders[0], 96, **{field: {"build": "portable", "kernel": "cub"}.get(field, "other")})
    assert threads() == 256


def test_a_tuning_that_the_card_can_no_longer_run_is_not_used(folders):
    put(folders[0], 96)
    assert threads(card=Card(replace(HOPPER, warp_size=64))) == 256


def test_the_user_s_come_first_then_a_full_search_s_then_the_newest(folders):
    mine, shipped = folders
    card = Card(HOPPER)
    for folder, count, changes in [
        (shipped, 32, {"time": "2030"}),
        (mine, 64, {"time": "2029", "exportable_only": True}),
        (mine, 96, {"time": "2027"}),
        (mine, 128, {"time": "2028"}),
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
        ("format = 1", "format = 2", "upgrade muhlab"),
        ("format = 1", "", "lacks 'format'"),
        ('"direct"', '"dirct"', "did you mean 'direct'"),
        ("size = [", "sise = [", "unknown range"),
        ("200", "20", "the most of size is 20"),
        ("[policy]", "[policy", "line"),
        ('build = "default"', 'build = "defualt"', "unknown build"),
        ('kernel = "muhlab"', 'kernel = "ours"', "unknown kernel"),
        ('kernel_version = "1"', "kernel_version = 1", "kernel_version must be text"),
        ('time = "2026"', "time = 2026-01-01", "time must be text"),
    ],
)
def test_a_damaged_file_is_named(folders, old, new, message):
    path = put(folders[0], 96)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"96\.toml.*{message}"):
        threads()
    assert threads(policy="fitted") == 256


@pytest.mark.parametrize("path", sorted(tunings.SHIPPED.glob("*_muhlab_*.toml")), ids=lambda path: path.stem)
def test_a_shipped_policy_gives_right_results(path):
    tuning, device = tunings.read(path), muhlab.emulator(HOPPER, seed=1)
    policy, types = tuning.policy, (tuning.key_type, tuning.value_type or None)
    shapes = [{"size": 3 * policy.threads_per_block * policy.items_per_thread + 5}]
    if tuning.algorithm == "topk":
        sizes = [min(size, 70_001) for size in tuning.holds["size"]]
        shapes = [{"size": n, "k": min(k, n), "rows": 2 + 20_000 // n} for n in sizes for k in tuning.holds["k"]]
    for shape in shapes:
        problem = Problem(tuning.algorithm, shape.pop("size"), *types, **shape)
        outputs = problem.run(device, tuple(map(device.upload, inputs := problem.inputs())), policy)
        problem.expectation(inputs).check(problem.download(device, outputs))
