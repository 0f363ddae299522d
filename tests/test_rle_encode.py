from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from inputs import (
    KEY_TYPES,
    MUH,
    NAN,
    any_policy,
    as_view,
    fetch,
    runs,
    runs_around_the_notes,
    several_policies,
    some_size,
    with_few_notes,
)
from profiles import both_widths, rotated

import muhlab
from muhlab import selectors
from muhlab.kernels.rle_encode import sizes
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.rle_encode import reference


def counts(*lengths):
    return np.array(lengths, np.int32)


@rotated("seed", range(2 * len(KEY_TYPES)), period=len(KEY_TYPES))
def test_matches_numpy(device, seed):
    rng, dtype = np.random.default_rng(seed), KEY_TYPES[seed % len(KEY_TYPES)]
    policy = any_policy(rng, selectors.rle_encode(MUH), device, dtype.itemsize) if seed >= len(KEY_TYPES) else None
    for _ in range(6):
        keys = runs(rng, some_size(rng, policy.tile_items if policy else 3584), dtype)
        got = muhlab.rle_encode(as_view(rng, keys, device), policy=policy, device=device)
        assert_same(fetch(got, device), reference(keys))


def test_hard_cases(device):
    for policy in several_policies("rle_encode", device):
        tile = policy.tile_items

        def encode(keys, policy=policy):
            return muhlab.rle_encode(np.array(keys, np.float32), policy=policy, device=device)

        assert_same(encode([NAN, NAN, 2, 2]), (np.float32([NAN, NAN, 2]), counts(1, 1, 2)))
        assert_same(encode([2] * (tile - 1) + [NAN, NAN, 2])[1], counts(tile - 1, 1, 1, 1))
        assert_same(encode([-0.0, 0.0, 0.0]), (np.float32([0.0]), counts(3)))
        assert_same(encode([0.0] * 3 * tile + [-0.0]), (np.float32([-0.0]), counts(3 * tile + 1)))
        assert_same(encode([*range(tile), tile, tile, tile])[1], counts(*[1] * tile, 3))


def test_a_short_result_does_not_hold_the_input_s_size(device):
    keys, lengths = muhlab.rle_encode(np.zeros(50_000, np.int32), device=device)
    assert (keys.base, lengths.base, lengths.tolist()) == (None, None, [50_000])


def two_passes_of_words(device, key_size):
    changes = {"strategy": "multi_pass", "load_algorithm": "vectorize", "threads_per_block": 64, "items_per_thread": 16}
    return muhlab.fit(replace(selectors.rle_encode(MUH), **changes), device.profile, key_size)


@rotated("dtype, in_scratch, launches", product(map(np.dtype, ("uint8", "int32")), (True, False), (2, 3)), period=4)
def test_tiles_with_runs_just_within_and_beyond_their_notes(device, monkeypatch, dtype, launches, in_scratch):
    device = with_few_notes(monkeypatch, device, launches, in_scratch)
    policy = two_passes_of_words(device, dtype.itemsize)
    for keys in runs_around_the_notes(device, sizes(dtype), policy.tile_items, dtype, np.dtype(np.int32)):
        assert_same(muhlab.rle_encode(keys, policy=policy, device=device), reference(keys))


@both_widths
@pytest.mark.only_cpp
def test_every_pair_of_bytes_is_told_apart_within_a_word(device):
    keys = np.indices((256, 256), np.uint8).reshape(2, -1).T.ravel()
    for shift in range(4):
        keys = np.roll(keys, shift)
        got = muhlab.rle_encode(keys, policy=two_passes_of_words(device, 1), device=device)
        assert_same(got, reference(keys))
