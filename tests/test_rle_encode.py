import numpy as np
import pytest
from inputs import KEY_TYPES, MUH, NAN, any_policy, as_view, fetch, runs, several_policies, some_size

import muhlab
from muhlab import selectors
from muhlab.lab import references
from muhlab.lab.references import assert_same


def counts(*lengths):
    return np.array(lengths, np.int32)


@pytest.mark.parametrize("seed", range(2 * len(KEY_TYPES)))
def test_matches_numpy(device, seed):
    rng, dtype = np.random.default_rng(seed), KEY_TYPES[seed % len(KEY_TYPES)]
    policy = any_policy(rng, selectors.rle_encode(MUH), device, dtype.itemsize) if seed >= len(KEY_TYPES) else None
    for _ in range(6):
        keys = runs(rng, some_size(rng, policy.tile_items if policy else 3584), dtype)
        got = muhlab.rle_encode(as_view(rng, keys, device), policy=policy, device=device)
        assert_same(fetch(got, device), references.rle_encode(keys))


def test_hard_cases(device):
    for policy in several_policies("rle_encode", device):
        tile = policy.tile_items

        def encode(keys, policy=policy):
            return muhlab.rle_encode(np.array(keys, np.float32), policy=policy, device=device)

        assert_same(encode([NAN, NAN, 2, 2]), (np.float32([NAN, NAN, 2]), counts(1, 1, 2)))
        assert_same(encode([2] * (tile - 1) + [NAN, NAN, 2])[1], counts(tile - 1, 1, 1, 1))
        assert_same(encode([]), (np.float32([]), counts()))
        assert_same(encode([-0.0, 0.0, 0.0]), (np.float32([0.0]), counts(3)))
        assert_same(encode([0.0] * 3 * tile + [-0.0]), (np.float32([-0.0]), counts(3 * tile + 1)))
        assert_same(encode([*range(tile), tile, tile, tile])[1], counts(*[1] * tile, 3))


def test_a_short_result_does_not_hold_the_input_s_size(device):
    keys, lengths = muhlab.rle_encode(np.zeros(50_000, np.int32), device=device)
    assert (keys.base, lengths.base, lengths.tolist()) == (None, None, [50_000])
