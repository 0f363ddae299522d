"""The eight delay kinds, against CUB 3.6's definitions, and the bound on every spin."""

from dataclasses import replace

import numpy as np
import planted
import pytest
from inputs import MUH, several_policies
from profiles import both_widths

import muhlab
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.rle_encode import reference
from muhlab.policy import LookbackDelayAlgorithm

# Two windows of three polls, for each of 100 tiles.
POLLS = """if (b == 0 && t < 100) {
  Delay delay(t + 1);
  for (int i = 0; i < 6; ++i) {
    if (i % 3 == 0) delay.open_window();
    args.out[6 * t + i] = delay.before_poll();
  }
}"""
DOUBLING, HALVING = np.array([800, 1600, 3200] * 2), np.array([400, 200, 100, 200, 100, 50])
RANGES = {
    "no_delay": (0, 0),
    "fixed_delay": (800, 800),
    "exponential_backoff": (DOUBLING, DOUBLING),
    "exponential_backoff_jitter": (0, DOUBLING),
    "exponential_backoff_jitter_window": (DOUBLING, 2 * DOUBLING),
    "exponential_backon_jitter_window": (HALVING // 2, HALVING),
    "exponential_backon_jitter": (0, HALVING),
    "exponential_backon": (HALVING, HALVING),
}


@pytest.mark.parametrize("kind", LookbackDelayAlgorithm)
@pytest.mark.only_cpp
def test_each_kind_sleeps_as_cub_defines(tmp_path, kind):
    device = muhlab.emulator(MUH)
    out = planted.run(tmp_path, device, POLLS, 500, {"delay_kind": kind, "delay_ns": 800})
    slept, (least, most) = device.download(out)[:600].reshape(100, 6), RANGES[kind]
    assert ((least <= slept) & (slept <= most)).all()
    assert (np.ptp(slept, axis=0) >= 0.8 * (most - least)).all()


@pytest.mark.parametrize(
    ("kind", "at_499", "at_500"),
    [
        ("no_delay", 0, 70),
        ("fixed_delay", 0, 870),
        ("exponential_backoff", 870, 870),
        ("exponential_backon", 470, 470),
    ],
)
@pytest.mark.only_cpp
def test_only_the_two_plain_kinds_mind_the_grid_s_size(tmp_path, kind, at_499, at_500):
    one_poll = "if (b == 0 && t == 0) { Delay delay(1); delay.open_window(); delay.before_poll(); }"
    for blocks, expected in ((499, at_499), (500, at_500)):
        device = muhlab.emulator(MUH)
        planted.run(tmp_path, device, one_poll, blocks, {"delay_kind": kind, "delay_ns": 800, "l2_write_latency": 70})
        assert device.slept_ns == expected


@pytest.mark.parametrize("kind", LookbackDelayAlgorithm)
@both_widths
@pytest.mark.only_cpp
def test_every_kind_is_right_over_many_tiles(device, kind):
    if device.gpu_index is None:
        device.blocks_in_flight = 150
    policy = replace(several_policies("rle_encode", device)[1], delay_kind=kind, delay_ns=300)
    keys = np.cumsum(np.random.default_rng(0).random(510 * policy.tile_items) < 0.002, dtype=np.int32)
    got = muhlab.rle_encode(keys, policy=muhlab.fit(policy, device.profile), device=device)
    assert_same(got, reference(keys))


@pytest.mark.parametrize("noticed_by", ["synchronize", "next call"])
def test_a_spin_that_reaches_its_bound_raises(tmp_path, device, noticed_by):
    never_published = """Walk walk = {}; if (warp_index() == 0)
      look_back<Sum<Unsigned<4>>>(reinterpret_cast<TileState<u32>*>(args.out), 5, {args.fault, 0}, walk);"""
    out = planted.run(tmp_path, device, never_published, spin_limit=1000)
    with pytest.raises(muhlab.DeviceError, match=r"reached its bound.*multi_pass"):
        if noticed_by == "synchronize":
            device.synchronize()
        else:
            muhlab.rle_encode(np.arange(3), device=device)
    assert not device.download(out).any()


def test_multi_pass_never_polls():
    device = muhlab.emulator(MUH, blocks_in_flight=1)
    policy = replace(muhlab.selectors.rle_encode(MUH), threads_per_block=32, items_per_thread=1)
    keys = np.arange(600 * 32, dtype=np.int32) // 50
    got = muhlab.rle_encode(keys, policy=replace(policy, strategy="multi_pass"), device=device)
    assert_same(got, reference(keys))
    assert device.slept_ns == 0
    muhlab.rle_encode(keys, policy=policy, device=device)
    assert device.slept_ns > 0
