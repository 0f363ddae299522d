"""Top-k with a k that outgrows shared memory."""

from dataclasses import replace

import numpy as np
import pytest
from compiling import HOPPER, DryDevice
from inputs import MUH, any_bits, as_view, fetch

import muhlab
from muhlab.devices.arrays import dense
from muhlab.kernels.topk import large
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.topk import reference

SMALL = replace(MUH, smem_per_block=32768)


def rows_of_each_kind(rng, length, dtype):
    """Any bits, three values, one value, and values that differ only in their last byte."""
    x = any_bits(rng, 4 * length, dtype).reshape(4, length)
    x[1], x[2] = x[1, rng.integers(3, size=length)], x[2, 0]
    x[3] = 1
    x[3].view(np.uint8)[:: dtype.itemsize] = rng.integers(256, size=length)
    return x


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["int8", "bfloat16", "float32", "float64"])], ids=str)
def test_selects_and_sorts_rows_of_each_kind(device, dtype):
    rng = np.random.default_rng(dtype.itemsize)
    for length, k, largest in ((9001, 4097, True), (4500, 4400, False)):
        x = rows_of_each_kind(rng, length, dtype)
        got = muhlab.topk(as_view(rng, x, device), k, largest=largest, device=device)
        assert_same(fetch(got, device), reference(x, k, largest=largest))


@pytest.mark.parametrize("k", [70_001, 90_000])
def test_a_row_of_more_blocks_than_a_team(device, k):
    x = any_bits(np.random.default_rng(k), 90_000, np.dtype("float16"))
    dry = DryDevice(device.profile)
    muhlab.topk(x, k, device=dry)
    assert min(launch.blocks for launch in dry.launches) > large.TEAM
    assert_same(muhlab.topk(x, k, device=device), reference(x, k))


def test_split_rows_of_any_length(device):
    x = any_bits(np.random.default_rng(0), 5 * 12_000, np.dtype("float16")).reshape(5, -1)
    lengths = [0, 1, 7999, 8500, 12_000]
    assert_same(muhlab.topk(x, 8000, lengths=lengths, device=device), reference(x, 8000, lengths=lengths))


def test_groups_of_rows_reuse_scratch(monkeypatch):
    monkeypatch.setattr(large, "MOST_SCRATCH", 60_000)
    x = any_bits(np.random.default_rng(0), 3 * 70_000, np.dtype("int8")).reshape(3, -1)
    muhlab.topk(x, 2048, device=(dry := DryDevice(SMALL)))
    assert [launch.blocks for launch in dry.launches if launch.name == "sort_spans"] == [2, 1]
    assert_same(muhlab.topk(x, 2048, device=muhlab.emulator(SMALL)), reference(x, 2048))


@pytest.mark.parametrize("limits", [{"max_threads_per_block": 96}, {"smem_per_block": 11_500}], ids=str)
def test_a_card_too_small_for_the_usual_block(limits):
    x = rows_of_each_kind(np.random.default_rng(0), 6000, np.dtype("int32"))
    assert_same(muhlab.topk(x, 4500, device=muhlab.emulator(replace(MUH, **limits))), reference(x, 4500))


@pytest.mark.parametrize("hw", [HOPPER, SMALL, replace(HOPPER, smem_per_block=32768)], ids=["h100", "small", "mixed"])
def test_scratch_is_bounded(hw):
    for size in (1, 2, 4, 8):
        for rows, length in ((1, 2**28), (70, 10**6), (500, 70_000), (4096, 2**16), (2**17, 2048)):
            for k in (600, 2048, length):
                x, device = dense(0, (rows, length), np.dtype(f"u{size}"), None), DryDevice(hw)
                muhlab.topk(x, k, device=device)
                allowed = max(512 << 20, 2.25 * k * (size + 4)) if k > 2048 else 0
                assert sum(array.nbytes for array in device.allocated[2:]) < allowed + (16 << 20)
