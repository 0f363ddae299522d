from dataclasses import replace

import numpy as np
import pytest
from inputs import (
    INF,
    KEY_TYPES,
    MUH,
    NAN,
    TYPES,
    any_bits,
    any_policy,
    as_view,
    fetch,
    pick,
    runs,
    runs_around_the_notes,
    several_policies,
    some_size,
    with_few_notes,
)
from profiles import rotated

import muhlab
from muhlab import selectors
from muhlab.kernels.reduce_by_key import sizes
from muhlab.lab.cases.checking import assert_same, assert_within
from muhlab.lab.cases.reduce_by_key import reduce_bounds, reference
from muhlab.runtime.elements import FLOATS


@rotated("seed", range(2 * len(TYPES)), period=len(TYPES))
def test_matches_numpy(device, seed):
    rng = np.random.default_rng(seed)
    key_type, value_type = KEY_TYPES[seed % len(KEY_TYPES)], TYPES[seed % len(TYPES)]
    summable = value_type.kind != "b" and (value_type != np.float64 or device.profile.has_float64)
    op = "sum" if summable and seed < len(TYPES) else pick(rng, ["min", "max"])
    widths = key_type.itemsize, value_type.itemsize
    policy = any_policy(rng, selectors.reduce_by_key(MUH), device, *widths) if seed % 4 else None
    for _ in range(4):
        size = some_size(rng, policy.tile_items if policy else 2912)
        keys, values = runs(rng, size, key_type), any_bits(rng, size, value_type)
        if value_type in FLOATS and (op == "sum" or rng.random() < 0.5):
            values = rng.normal(size=size).astype(value_type)
        views = as_view(rng, keys, device), as_view(rng, values, device)
        got = muhlab.reduce_by_key(*views, op=op, dtype=value_type, policy=policy, device=device)
        assert_within(fetch(got, device), reduce_bounds(keys, values, op, value_type))


def test_hard_cases(device):
    for policy in several_policies("reduce_by_key", device, 8, 8):
        tile, how = policy.tile_items, {"policy": policy, "device": device}

        def counted(keys, how=how):
            return muhlab.reduce_by_key(np.float64(keys), np.ones(len(keys), np.int64), **how)

        assert_same(counted([NAN, NAN, 2, 2]), (np.float64([NAN, NAN, 2]), np.int64([1, 1, 2])))
        assert counted([2] * (tile - 1) + [NAN, NAN, 2])[1].tolist() == [tile - 1, 1, 1, 1]
        assert_same(counted([-0.0, 0.0, 0.0]), (np.float64([0.0]), np.int64([3])))
        assert_same(counted([0.0] * 3 * tile + [-0.0]), (np.float64([-0.0]), np.int64([3 * tile + 1])))
        assert counted([*range(tile), tile, tile, tile])[1].tolist() == [1] * tile + [3]
        assert muhlab.reduce_by_key([1, 1, 2, 2], [2**40, 1, 2**41, 1], **how)[1].tolist() == [2**40 + 1, 2**41 + 1]

        both = np.arange(21 * (tile // 7)) // 7
        assert_same(muhlab.reduce_by_key(both, both, **how), (both[::7], 7 * both[::7]))
        assert_same(both, np.arange(len(both)) // 7)


@pytest.mark.only_cpp
def test_a_fresh_flag_never_comes_with_a_stale_payload(device):
    calls, tiles = (3, 80) if device.gpu_index is None else (200, 1000)
    policy, rng = several_policies("reduce_by_key", device, 1, 8)[1], np.random.default_rng(0)
    keys = (np.arange(tiles * policy.tile_items) // (9 * policy.tile_items + 1)).astype(np.uint8)
    for _ in range(calls):
        values = rng.integers(-(2**63), 2**63, len(keys))
        got = muhlab.reduce_by_key(keys, values, policy=policy, device=device)
        assert_same(got, reference(keys, values))


def test_deterministic_sums_repeat(device):
    policy = several_policies("reduce_by_key", device, 4, 4)[1]
    values = np.resize(np.float32([1e8, 1, -1e8, 0.3]), 64 * policy.tile_items)
    keys, how = np.zeros(len(values), np.int32), {"deterministic": True, "policy": policy, "device": device}
    for summed in (values, np.random.default_rng(0).normal(size=len(values)).astype(np.float32)):
        calls = range(4 if device.gpu_index is None else 200)
        assert len({muhlab.reduce_by_key(keys, summed, **how)[1].tobytes() for _ in calls}) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_add_in_float32_across_tiles(device, dtype):
    for policy in several_policies("reduce_by_key", device, 8, 2):
        assert muhlab.reduce_by_key(np.zeros(8192, int), np.ones(8192, dtype), policy=policy, device=device)[1] == 8192


def test_extremes_pass_nan_on_and_keep_the_first_of_a_tie(device):
    for policy in several_policies("reduce_by_key", device, 4, 4):
        zeros = np.resize(np.float32([-0.0, 0.0, 0.0]), 3 * policy.tile_items)
        keys, values = np.repeat(np.int32([0, 1]), [len(zeros), 3]), np.r_[zeros, np.float32([-NAN, INF, NAN])]
        got = muhlab.reduce_by_key(keys, values, op="max", policy=policy, device=device)
        assert_same(got[1], np.float32([-0.0, -NAN]))


@rotated(
    "launches, in_scratch, value_type, dtype",
    [
        (2, True, "i4", "i4"),
        (3, True, "i4", "i4"),
        (2, False, "i8", "i8"),
        (3, False, "i2", "i2"),
        (3, False, "i1", "i8"),
    ],
)
def test_tiles_with_runs_just_within_and_beyond_their_notes(
    device, monkeypatch, launches, in_scratch, value_type, dtype
):
    device, types = with_few_notes(monkeypatch, device, launches, in_scratch), (np.dtype("i4"), np.dtype(dtype))
    policy = replace(selectors.reduce_by_key(MUH), threads_per_block=64, items_per_thread=8, strategy="multi_pass")
    policy = muhlab.fit(policy, device.profile, 4, types[1].itemsize)
    for keys in runs_around_the_notes(device, sizes(*types), policy.tile_items, *types):
        values = any_bits(np.random.default_rng(0), len(keys), np.dtype(value_type))
        got = muhlab.reduce_by_key(keys, values, dtype=dtype, policy=policy, device=device)
        assert_same(got, reference(keys, values, dtype=dtype))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.only_cpp
def test_every_run_is_written_whether_or_not_its_key_was_fetched_early(on_gpu, seed):
    rng = np.random.default_rng(seed)
    small_card = replace(muhlab.profile("h100"), sm_count=1)
    device = muhlab.gpu(portable=False) if on_gpu else muhlab.emulator(small_card, seed=seed)
    key_type, value_type = KEY_TYPES[-1 - seed], np.dtype(pick(rng, ["int8", "int32", "int64"]))
    policy = replace(
        selectors.reduce_by_key(MUH),
        threads_per_block=pick(rng, [64, 192]),
        items_per_thread=pick(rng, [3, 12, 13]),
        load_algorithm=pick(rng, ["vectorize", "warp_transpose"]),
        strategy="lookback",
    )
    for spare in (-1, 0, 1):
        size = 12 * policy.tile_items + spare
        # From tile to tile, runs end anywhere between never and at every item.
        density = rng.choice([0, 0.01, 0.3, 0.4, 1], 13).repeat(policy.tile_items)[:size]
        keys = any_bits(rng, size + 1, key_type)[np.cumsum(rng.random(size) < density)]
        values = any_bits(rng, size, value_type)
        dtype = None if spare else value_type
        got = muhlab.reduce_by_key(keys, values, dtype=dtype, policy=policy, device=device)
        assert_within(got, reduce_bounds(keys, values, "sum", dtype))


def test_deterministic_sums_do_not_depend_on_the_number_of_sms():
    rng, policy = (
        np.random.default_rng(0),
        replace(selectors.reduce_by_key(MUH), threads_per_block=32, items_per_thread=2),
    )
    keys = np.cumsum(rng.random(9000) < 0.002, dtype=np.int32)
    values = rng.normal(size=len(keys)).astype(np.float32)
    cards = (muhlab.emulator(replace(MUH, sm_count=sms)) for sms in (1, 8, 100))
    first, *others = (muhlab.reduce_by_key(keys, values, deterministic=True, policy=policy, device=c) for c in cards)
    assert_within(first, reduce_bounds(keys, values))
    for other in others:
        assert_same(other, first)
