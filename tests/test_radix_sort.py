from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from compiling import DryDevice
from inputs import INF, MUH, NAN, TYPES, any_bits, any_policy, as_view, fetch, pick, several_policies, some_size
from profiles import both_widths, rotated

import muhlab
from muhlab import selectors
from muhlab.devices.arrays import dense
from muhlab.devices.emulation import Emulator
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.radix_sort import reference
from muhlab.runtime import program


@rotated("seed", range(2 * len(TYPES)), period=len(TYPES))
def test_matches_numpy(device, seed):
    rng, dtype = np.random.default_rng(seed), TYPES[seed % len(TYPES)]
    value_type, descending = pick(rng, TYPES) if seed % 2 else None, rng.random() < 0.5
    sizes = dtype.itemsize, value_type.itemsize if value_type else 0
    bits = pick(rng, [1, 3, 8] if dtype.itemsize == 1 else [5, 8, 8, 11])
    policy = any_policy(rng, selectors.radix_sort(MUH), device, *sizes, bits_per_pass=bits) if seed % 3 else None
    for _ in range(3):
        size = min(12_000, some_size(rng, policy.tile_items if policy else 2000))
        keys = any_bits(rng, size, dtype)
        if rng.random() < 0.3:
            keys = keys[rng.integers(min(5, size), size=size)]
        arrays = [keys, *([any_bits(rng, size, value_type)] if value_type else [])]
        views = [as_view(rng, array, device) for array in arrays]
        got = muhlab.radix_sort(*views, descending=descending, policy=policy, device=device)
        assert_same(fetch(got, device), reference(*arrays, descending=descending))


@pytest.mark.parametrize(
    ("dtype", "bits", "threads", "strategy"),
    [("uint8", 8, 64, "lookback"), ("float16", 6, 512, "multi_pass"), ("float32", 8, 512, "lookback")],
)
def test_indices_are_those_of_a_stable_sort(device, dtype, bits, threads, strategy):
    """With one pass, an odd number and an even number, so that each array takes the narrow indices."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    changes = {"threads_per_block": threads, "items_per_thread": 2, "bits_per_pass": bits, "strategy": strategy}
    policy = muhlab.fit(replace(selectors.radix_sort(MUH), **changes), device, dtype.itemsize, 4)
    for size, descending in ((0, False), (5, False), (2 * policy.tile_items + 9, True)):
        keys = any_bits(rng, 300, dtype)[rng.integers(300, size=size)]
        how = {"descending": descending, "indices": True}
        got = muhlab.radix_sort(as_view(rng, keys, device), **how, policy=policy, device=device)
        assert_same(fetch(got, device), reference(keys, **how))
    with pytest.raises(ValueError, match="indices=True takes the place of values"):
        muhlab.radix_sort(keys, keys, indices=True, device=device)


@pytest.mark.parametrize(("key_type", "value_type", "bits"), [("int64", "uint8", 8), ("int16", "int64", 9)])
@pytest.mark.only_cpp
def test_values_follow_the_keys_through_a_large_block_s_shared_memory(device, key_type, value_type, bits):
    rng = np.random.default_rng(0)
    policy = replace(selectors.radix_sort(MUH), threads_per_block=512, items_per_thread=3, bits_per_pass=bits)
    types = np.dtype(key_type), np.dtype(value_type)
    policy = muhlab.fit(policy, device, *(dtype.itemsize for dtype in types))
    for whole_tiles in (1, 2):  # in one launch, and in several
        arrays = [any_bits(rng, whole_tiles * policy.tile_items + 77, dtype) for dtype in types]
        assert_same(muhlab.radix_sort(*arrays, policy=policy, device=device), reference(*arrays))


@pytest.mark.parametrize(("dtype", "strategy"), [("uint8", "lookback"), ("float32", "multi_pass")])
@both_widths
def test_two_tiles_take_one_launch_and_one_more_item_does_not(device, dtype, strategy):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    policy = replace(selectors.radix_sort(MUH), threads_per_block=128, items_per_thread=3, strategy=strategy)
    for size in (1, 383, 384, 385, 768, 769):
        arrays = any_bits(rng, 40, dtype)[rng.integers(40, size=size)], np.arange(size)
        assert_same(muhlab.radix_sort(*arrays, policy=policy, device=device), reference(*arrays))
        muhlab.radix_sort(*arrays, policy=policy, device=(dry := DryDevice(device.profile)))
        assert ([launch.name for launch in dry.launches] == ["sort_alone"]) == (size <= 768)


@pytest.mark.parametrize("tiles", [1, 2, 5])
@pytest.mark.only_cpp
def test_passes_in_which_all_keys_have_one_digit_may_be_left_out(device, tiles):
    """Any set of passes must end in the outputs, also where only the last key or the last tile has another digit."""
    rng = np.random.default_rng(tiles)
    policy = replace(selectors.radix_sort(MUH), threads_per_block=128, items_per_thread=3)
    size = tiles * policy.tile_items - 5
    for varying in range(16):
        mask = sum(0xFF << 8 * digit for digit in range(4) if varying >> digit & 1)
        changes = rng.integers(2**32, size=size, dtype=np.uint32) & np.uint32(mask)
        if varying % 3:
            changes[: -1 if varying % 3 == 1 else 5 - policy.tile_items] = 0
            changes[changes != 0] = changes[-1]
        keys = changes ^ np.uint32(0x80FF0012)
        got = muhlab.radix_sort(keys, indices=True, policy=policy, device=device)
        assert_same(got, reference(keys, indices=True))


def test_hard_cases(device):
    top = np.iinfo(np.int32).max
    for policy in several_policies("radix_sort", device, 4, 4):
        how = {"policy": policy, "device": device}

        def order(keys, dtype=np.int32, how=how, **options):
            keys = np.array(keys, dtype)
            ordered, tags = muhlab.radix_sort(keys, np.arange(len(keys), dtype=np.int32), **options, **how)
            assert_same(ordered, keys[tags])
            return tags.tolist()

        assert order([top, 1, top, 1]) == [1, 3, 0, 2]
        assert order([5] * (2 * policy.tile_items + 1)) == list(range(2 * policy.tile_items + 1))
        assert order([0.0, NAN, -0.0, -1], np.float32) == [3, 0, 2, 1]
        assert order([0.0, -NAN, -INF, -0.0, NAN, INF], np.float32, descending=True) == [1, 4, 5, 0, 3, 2]

        both = np.arange(300, 0, -1, dtype=np.int32)
        assert_same(muhlab.radix_sort(both, both, **how), (both[::-1], both[::-1]))
        assert both[0] == 300


@pytest.mark.parametrize("strategy", ["lookback", "multi_pass"])
@both_widths
@pytest.mark.only_cpp
def test_many_tiles_and_spans_stay_stable(device, strategy):
    policy = replace(several_policies("radix_sort", device, 2, 4)[1], strategy=strategy, bits_per_pass=6)
    size = (13 if device.gpu_index is None else 50) * device.profile.sm_count * policy.tile_items + 7
    keys, tags = np.random.default_rng(0).integers(-99, 99, size, np.int16), np.arange(size, dtype=np.int32)
    assert_same(muhlab.radix_sort(keys, tags, policy=policy, device=device), reference(keys, tags))


def test_a_tile_that_never_publishes_ends_in_an_error_and_multi_pass_does_not_mind(monkeypatch):
    flattened, device = program._flattened, Emulator(MUH, seed=0, blocks_in_flight=4)
    monkeypatch.setattr(
        program, "_flattened", lambda file: flattened(file).replace("own_words[digit] =", "const u32 lost =")
    )
    monkeypatch.setitem(program.DEFAULTS, "spin_limit", 100)
    policy, keys = several_policies("radix_sort", device, 1)[1], np.arange(999, 0, -1).astype(np.uint8)
    with pytest.raises(muhlab.DeviceError, match="reached its bound"):
        muhlab.radix_sort(keys, policy=policy, device=device)
    assert_same(muhlab.radix_sort(keys, policy=replace(policy, strategy="multi_pass"), device=device), np.sort(keys))


def test_the_quick_reference_is_a_stable_sort():
    for dtype, descending in product(["int8", "uint16", "int32", "uint32"], [False, True]):
        keys = any_bits(np.random.default_rng(0), 500, np.dtype(dtype))
        expected = sorted(range(500), key=keys.tolist().__getitem__, reverse=descending)
        assert reference(keys, np.arange(500), descending=descending)[1].tolist() == expected


@pytest.mark.parametrize("limit", [32768, 49152, 232448])
@pytest.mark.parametrize("strategy", ["lookback", "multi_pass"])
def test_scratch_is_one_copy_and_15_percent(limit, strategy):
    for key_size, value_size, size in product((1, 2, 4, 8), (0, 1, 4, 8), (2**17, 2**28)):
        device = DryDevice(replace(MUH, smem_per_block=limit))
        policy = replace(
            muhlab.fit(selectors.radix_sort(MUH, key_size, value_size), device, key_size, value_size), strategy=strategy
        )
        arrays = [dense(0, (size,), np.dtype(f"u{width}"), None) for width in (key_size, value_size) if width]
        muhlab.radix_sort(*arrays, policy=policy, device=device)
        assert sum(array.nbytes for array in device.allocated[len(arrays) :]) <= 1.15 * size * (key_size + value_size)
