from dataclasses import replace

import numpy as np
import pytest
from inputs import MUH, NAN, TYPES, any_bits, any_policy, as_view, fetch, pick, several_policies, some_size
from profiles import both_widths, rotated

import muhlab
from muhlab import lab, selectors
from muhlab.lab.cases.checking import assert_same, stable_order
from muhlab.lab.cases.merge import reference


@rotated("seed", range(2 * len(TYPES)), period=len(TYPES))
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
        shuffled = np.random.default_rng(0).permutation(6 * tile)
        for sides in ((range(2 * tile, -2 * tile, -1), [0] * tile), (shuffled[: 4 * tile], shuffled[4 * tile :])):
            with pytest.raises(ValueError, match="not sorted"):  # and not an access out of bounds
                order(*sides)


@pytest.mark.parametrize("tiles", [3, 20, 70, 150])
def test_any_number_of_lanes_finds_the_splits(tiles):
    device = muhlab.emulator(replace(MUH, sm_count=1))
    policy = several_policies("merge", device)[1]
    keys = np.random.default_rng(tiles).integers(0, 999, tiles * policy.tile_items, np.int32)
    a, b = np.sort(keys[::3]), np.sort(np.delete(keys, np.s_[::3]))
    assert_same(muhlab.merge(a, b, policy=policy, device=device), np.sort(keys))


def is_refused(*sides, **options):
    try:
        muhlab.merge(*sides, **options)
    except ValueError as error:
        assert "not sorted" in str(error)
        return True
    return False


def test_top_k_s_order_is_refused_without_descending(device):
    a, b = (np.sort(np.random.default_rng(seed).normal(size=10_000).astype("f4"))[::-1] for seed in (0, 1))
    with pytest.raises(ValueError, match=r"not sorted in ascending order.*descending=True"):
        muhlab.merge(a, b, device=device)
    assert_same(muhlab.merge(a, b, descending=True, device=device), np.sort(np.r_[a, b])[::-1])
    assert is_refused(a[::-1], b, descending=True, device=device)
    with pytest.raises(ValueError, match="not sorted"):
        lab.check("merge", *lab.workload("merge", size=5000), device=device)


@pytest.mark.parametrize(("strategy", "bulk"), [("partitioned", False), ("fused", True)])
@pytest.mark.parametrize("spread", ["interleaved", "apart", "alone"])
@both_widths
@pytest.mark.only_cpp
def test_one_inversion_is_found_wherever_it_is(device, strategy, bulk, spread):
    """Two warps and three tiles, the last of them short, have every kind of border."""
    policy = replace(selectors.merge(MUH), threads_per_block=2 * device.profile.warp_size, items_per_thread=2)
    policy = muhlab.fit(replace(policy, strategy=strategy, use_bulk_copy=bulk), device.profile)
    keys = 2 * np.arange(2 * policy.tile_items + 9, dtype=np.int32)
    chance = {"interleaved": np.random.default_rng(0).random(len(keys)), "apart": keys / keys[-1], "alone": 0 * keys}
    sides = keys[chance[spread] < 0.5], keys[chance[spread] >= 0.5]
    assert not is_refused(*sides, policy=policy, device=device)
    for side in sides:
        for at in range(1, len(side)):
            # In turn: a key just below the last, a step back to the start, and a lone key that misleads a search.
            kept = side.copy()
            if at % 3 == 0:
                side[at] = side[at - 1] - 1
            elif at % 3 == 1:
                side[at:] -= side[at] + 1
            else:
                side[at - 1] = 10**6
            assert is_refused(*sides, policy=policy, device=device), at
            side[:] = kept


@rotated("seed", range(len(TYPES)))
def test_input_is_refused_exactly_if_it_is_not_sorted(device, seed):
    rng, dtype = np.random.default_rng(seed), TYPES[seed]
    descending, policy = rng.random() < 0.5, any_policy(rng, selectors.merge(MUH), device, dtype.itemsize)
    for _ in range(12):
        sides = [any_bits(rng, some_size(rng, policy.tile_items) // 2 + 2, dtype) for _ in "ab"]
        sides = [reference(side, side[:0], descending=descending) for side in sides]
        at = rng.integers(len(side := pick(rng, sides)) - 1)
        side[at : at + 2] = side[at : at + 2][::-1].copy() if rng.random() < 0.5 else any_bits(rng, 2, dtype)
        is_sorted = (stable_order(side, descending) == np.arange(len(side))).all()
        assert is_refused(*sides, descending=descending, policy=policy, device=device) != is_sorted


def test_floats_are_sorted_or_not_as_muhlab_orders_them(device):
    tiny = np.finfo(np.float32).smallest_subnormal
    for keys in ([0.0, -0.0, 0.0], [np.inf, NAN, -NAN, NAN], [-tiny, 0, tiny, 2 * tiny]):
        assert not is_refused(np.float32(keys), np.float32([1]), device=device)
    for keys in ([NAN, 1], [-NAN, np.inf], [2 * tiny, tiny], [0, -tiny]):
        assert is_refused(np.float32(keys), np.float32([1]), device=device)


def test_a_call_that_does_not_wait_leaves_the_error_to_the_next(device):
    falling, rising = (device.upload(np.arange(90_000, dtype=np.int32)[::step].copy()) for step in (-1, 1))
    muhlab.merge(falling, rising, device=device)
    with pytest.raises(muhlab.DeviceError, match=r"earlier call .* was not sorted.*descending=True"):
        device.synchronize()
    assert_same(fetch(muhlab.merge(rising, rising, device=device), device), np.arange(180_000, dtype=np.int32) // 2)


@pytest.mark.parametrize("key_type", list(map(str, TYPES)))
def test_the_workload_is_sorted_in_every_type(key_type):
    sides = lab.workload("merge", size=3000, key_type=key_type, value_type=None)
    assert all((stable_order(side, descending=True) == np.arange(len(side))).all() for side in sides)
