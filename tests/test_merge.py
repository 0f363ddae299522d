from dataclasses import replace

import numpy as np
import pytest
from inputs import MUH, NAN, TYPES, any_bits, any_policy, as_view, fetch, pick, several_policies, some_size

import muhlab
from muhlab import selectors
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.merge import reference


@pytest.mark.parametrize("seed", range(2 * len(TYPES)))
def test_matches_numpy(device, seed):
    rng, dtype = np.random.default_rng(seed), TYPES[seed % len(TYPES)]
    value_type, descending = pick(rng, TYPES) if seed % 2 else None, rng.random() < 0.5
    sizes = dtype.itemsize, value_type.itemsize if value_type else 0
    policy = any_policy(rng, selectors.merge(MUH), device, *sizes) if seed % 3 else None
    for _ in range(5):
        total = some_size(rng, policy.tile_items if policy else 5632)
        cut = int(pick(rng, [0, 1, total, total // 2, rng.integers(total + 1), rng.integers(total + 1)]))
        keys = any_bits(rng, total, dtype)
        if rng.random() < 0.2:  # then the sides do not interleave
            keys = reference(keys, keys[:0])
        arrays = [reference(side, side[:0], descending=descending) for side in (keys[:cut], keys[cut:])]
        arrays += [any_bits(rng, len(side), value_type) for side in arrays if value_type]
        views = [as_view(rng, array, device) for array in arrays]
        got = muhlab.merge(*views, descending=descending, policy=policy, device=device)
        assert_same(fetch(got, device), reference(*arrays, descending=descending))


def test_hard_cases(device):
    top = np.iinfo(np.int32).max
    for policy in several_policies("merge", device, 4, 4):
        tile = policy.tile_items

        def order(a, b, dtype=np.int32, policy=policy):
            tags = np.arange(len(a) + len(b), dtype=np.int32)
            sides = np.array(a, dtype), np.array(b, dtype), tags[: len(a)], tags[len(a) :]
            return muhlab.merge(*sides, policy=policy, device=device)[1].tolist()

        assert order([1, top], [1, top]) == [0, 2, 1, 3]
        assert order([], [1, top]) == order([1, top], []) == [0, 1]
        assert order([5] * (2 * tile + 1), [5] * tile) == list(range(3 * tile + 1))
        assert order([0.0, NAN], [-1, -0.0, np.inf, -NAN], np.float32) == [2, 0, 3, 4, 1, 5]
        # Unsorted input may give any order, but only the input's own items.
        assert set(order(range(2 * tile, -2 * tile, -1), [0] * tile)) <= set(range(5 * tile))
        shuffled = np.random.default_rng(0).permutation(6 * tile)
        assert set(order(shuffled[: 4 * tile], shuffled[4 * tile :])) <= set(range(6 * tile))


@pytest.mark.parametrize("tiles", [3, 20, 70, 150])
def test_any_number_of_lanes_finds_the_splits(tiles):
    device = muhlab.emulator(replace(MUH, sm_count=1))
    policy = several_policies("merge", device)[1]
    keys = np.random.default_rng(tiles).integers(0, 999, tiles * policy.tile_items, np.int32)
    a, b = np.sort(keys[::3]), np.sort(np.delete(keys, np.s_[::3]))
    assert_same(muhlab.merge(a, b, policy=policy, device=device), np.sort(keys))
