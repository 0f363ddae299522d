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
    several_policies,
    some_size,
)
from profiles import rotated

import muhlab
from muhlab import selectors
from muhlab.lab.cases.checking import assert_between, assert_same
from muhlab.lab.cases.scan_by_key import scan_bounds
from muhlab.runtime.elements import FLOATS


@rotated("seed", range(3 * len(TYPES)), period=len(TYPES))
def test_matches_numpy(device, seed):
    rng = np.random.default_rng(seed)
    key_type, value_type = KEY_TYPES[seed % len(KEY_TYPES)], TYPES[seed % len(TYPES)]
    summable = value_type != np.float64 or device.profile.has_float64
    options = {"op": ["sum" if summable else "max", "min", "max"][seed // len(TYPES)]}
    options |= pick(rng, [{}, {}, {"exclusive": True}, {"exclusive": True, "init": 1}])
    sizes = key_type.itemsize, value_type.itemsize
    if value_type.kind != "b":  # test_sums.py has the wide sums
        options["dtype"] = value_type
    elif options["op"] == "sum":
        sizes = key_type.itemsize, 8
    policy = any_policy(rng, selectors.scan_by_key(MUH), device, *sizes) if seed % 4 else None
    for _ in range(4):
        size = some_size(rng, policy.tile_items if policy else 2912)
        keys, values = runs(rng, size, key_type), any_bits(rng, size, value_type)
        if value_type in FLOATS and (options["op"] == "sum" or rng.random() < 0.5):
            values = rng.normal(size=size).astype(value_type)
        views = as_view(rng, keys, device), as_view(rng, values, device)
        got = muhlab.scan_by_key(*views, **options, policy=policy, device=device)
        assert_between(fetch(got, device), *scan_bounds(keys, values, **options))


def test_hard_cases(device):
    for policy in several_policies("scan_by_key", device, 8, 8):
        how = {"policy": policy, "device": device}
        got = muhlab.scan_by_key([1, 1, 2, 2], [2**40, 1, 2**41, 1], exclusive=True, init=5, **how)
        assert_same(got, np.array([5, 2**40 + 5, 5, 2**41 + 5]))

        both = np.arange(3 * policy.tile_items) // 7
        assert_same(muhlab.scan_by_key(both, both, **how), both * (np.arange(len(both)) % 7 + 1))
        assert_same(both, np.arange(len(both)) // 7)

        keys = np.float64([0.0] * (policy.tile_items - 2) + [-0.0, NAN, NAN, 2, 2])
        assert muhlab.scan_by_key(keys, np.ones(len(keys), np.int64), **how)[-5:].tolist() == [
            len(keys) - 4,
            1,
            1,
            1,
            2,
        ]


@pytest.mark.only_cpp
def test_a_fresh_flag_never_comes_with_a_stale_payload(device):
    calls, tiles = (3, 80) if device.gpu_index is None else (200, 1000)
    policy, rng = several_policies("scan_by_key", device, 1, 8)[1], np.random.default_rng(0)
    keys = np.zeros(tiles * policy.tile_items, np.uint8)
    for _ in range(calls):
        values = rng.integers(-(2**63), 2**63, len(keys))
        assert_same(muhlab.scan_by_key(keys, values, policy=policy, device=device), np.cumsum(values))


def test_deterministic_sums_repeat(device):
    policy = several_policies("scan_by_key", device, 4, 4)[1 if device.gpu_index is None else 0]
    values = np.resize(np.float32([1e8, 1, -1e8, 0.3]), 64 * policy.tile_items)
    noisy = np.random.default_rng(0).normal(size=len(values)).astype(np.float32)
    keys = np.zeros(len(values), np.int32)
    for summed in (values, noisy):
        calls = range(4 if device.gpu_index is None else 200)
        patterns = {
            muhlab.scan_by_key(keys, summed, deterministic=True, policy=policy, device=device).tobytes() for _ in calls
        }
        assert len(patterns) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_add_in_float32_and_round_once(device, dtype):
    first = np.arange(2**16, dtype=np.uint16).view(dtype)
    second = np.random.default_rng(0).permutation(first)
    got = muhlab.scan_by_key(np.arange(2**17) // 2, np.stack([first, second], 1).ravel(), device=device)
    with np.errstate(all="ignore"):
        expected = np.stack([first, (first.astype("f4") + second.astype("f4")).astype(dtype)], 1).ravel()
        numbers = ~np.isnan(expected.astype("f4"))
        assert_same(got[numbers], expected[numbers])
        assert np.isnan(got[~numbers].astype("f4")).all()
    assert muhlab.scan_by_key(np.zeros(4096, int), np.ones(4096, dtype), device=device)[-1] == 4096


def test_extremes_pass_nan_on_and_keep_the_first_of_a_tie(device):
    for policy in several_policies("scan_by_key", device, 4, 4):
        zeros = np.resize(np.float32([-0.0, 0.0, 0.0]), 3 * policy.tile_items)
        values = np.concatenate([zeros, np.float32([-NAN, INF, NAN])])
        got = muhlab.scan_by_key(np.zeros(len(values), "i4"), values, op="max", policy=policy, device=device)
        assert_same(got, np.float32([-0.0] * len(zeros) + [-NAN] * 3))


def test_subnormal_sums_are_kept(device):
    tiny = np.uint32([1, 2, 4]).view(np.float32)
    assert muhlab.scan_by_key(np.int32([0, 0, 0]), tiny, device=device).view(np.uint32).tolist() == [1, 3, 7]
