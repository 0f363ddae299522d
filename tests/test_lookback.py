"""The eight delay kinds, against CUB 3.6's definitions, and the bound on every spin."""

import re
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce

import numpy as np
import planted
import pytest
from inputs import MUH, several_policies
from profiles import both_widths

import muhlab
from muhlab import lab
from muhlab.devices.emulation import Emulator
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.rle_encode import reference
from muhlab.policy import LookbackDelayAlgorithm
from muhlab.runtime import program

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


@pytest.mark.parametrize("words", [1, 2, 3])
@pytest.mark.only_cpp
def test_a_state_whose_words_are_of_two_publications_looks_unpublished(tmp_path, words):
    """Thread t reads the later publication's word i if it has bit i, and otherwise the earlier one's."""
    torn = f"""using T = Array<u32, {words}>;
    if (b == 0 && t < 2 << {words}) {{
      TileState<T> earlier = {{}}, later = {{}}, seen = {{}};
      earlier.publish(OWN_TOTAL, T{{{{{", ".join(["0x02fedcba"] * words)}}}}});
      later.publish(RUNNING_TOTAL, T{{{{{", ".join(f"0xfd12345{i}" for i in range(words))}}}}});
      for (int i = 0; i <= {words}; ++i) {{
        seen.pairs[i / 2] |= (t >> i & 1 ? later : earlier).pairs[i / 2] & u64(~0u) << i % 2 * 32;
      }}
      args.out[4 * t] = seen.read().status;
      for (int i = 0; i < {words}; ++i) args.out[4 * t + 1 + i] = seen.read().value.at[i];
    }}"""
    device = muhlab.emulator(MUH)
    seen = device.download(planted.run(tmp_path, device, torn))[: 8 << words].reshape(-1, 4)[:, : 1 + words]
    assert seen[0].tolist() == [1, *[0x02FEDCBA] * words]
    assert seen[-1].tolist() == [2, *range(0xFD123450, 0xFD123450 + words)]
    assert not seen[1:-1, 0].any()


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


# The worst that a card may do: a store waits for its thread's next fence, and so does a word that was read as 0.
WEAK_WORDS = """
#define UNCHECKED __attribute__((no_sanitize_address, no_sanitize_thread, noinline))  // these books lie in no array
struct Unfenced { int stores, reads; void* to[8]; u64 value[8]; int bytes[8]; const void* empty[64]; };
inline Unfenced& unfenced() { static Unfenced of_thread[16][128]; return of_thread[blockIdx.x][threadIdx.x]; }
template <class T> struct Weak {
  T word;
  UNCHECKED void operator=(T value) {
    Unfenced& own = unfenced();
    own.to[own.stores] = &word, own.bytes[own.stores] = sizeof(T), own.value[own.stores++] = value;
  }
  UNCHECKED operator T() const {
    Unfenced& own = unfenced();
    for (int i = 0; i < own.reads; ++i) if (own.empty[i] == this) return 0;
    if (!word && own.reads < 64) own.empty[own.reads++] = this;
    return word;
  }
};
UNCHECKED void fence_polled_words() {
  Unfenced& own = unfenced();
  for (int i = 0; i < own.stores; ++i) __builtin_memcpy(own.to[i], own.value + i, own.bytes[i]);
  own.stores = own.reads = 0;
  __threadfence();
}
"""
TO_WEAK_WORDS = {
    "DEVICE void fence_polled_words": "DEVICE void replaced",
    "#define DEVICE ": WEAK_WORDS + "#define DEVICE ",
    "volatile u64": "Weak<u64>",
    "volatile u32* words": "Weak<u32>* words",
    "volatile u32* const own_words = pass.places()": "auto* const own_words = (Weak<u32>*)pass.places()",
    "look_back(pass.places()": "look_back((Weak<u32>*)pass.places()",
}


@pytest.mark.only_cpp
@pytest.mark.parametrize("algorithm", ["rle_encode", "radix_sort"])
@pytest.mark.parametrize("lost", [None, "after the stores", "before a repeated poll"])
def test_look_back_has_the_fences_that_weak_memory_needs(monkeypatch, algorithm, lost):
    def weakened(file, flattened=program._flattened):
        source = reduce(lambda text, change: text.replace(*change), TO_WEAK_WORDS.items(), flattened(file))
        fences = {"after the stores": r"(?<=\) )", "before a repeated poll": r"(?<=[; ] )"}
        return re.sub(fences[lost] + r"fence_polled_words\(\)", "__threadfence()", source) if lost else source

    monkeypatch.setattr(program, "_flattened", weakened)
    monkeypatch.setitem(program.DEFAULTS, "spin_limit", 2000)
    device = Emulator(MUH, seed=0, blocks_in_flight=8)
    policy = replace(getattr(muhlab.selectors, algorithm)(MUH), threads_per_block=128, items_per_thread=1)
    policy = muhlab.fit(replace(policy, bits_per_pass=7) if algorithm == "radix_sort" else policy, device)
    keys = np.random.default_rng(0).integers(9, size=12 * 128 - 3, dtype=np.uint8)
    with pytest.raises(muhlab.DeviceError, match="reached its bound") if lost else nullcontext():
        lab.check(algorithm, keys, policy=policy, device=device)


def test_multi_pass_never_polls():
    device = muhlab.emulator(MUH, blocks_in_flight=1)
    policy = replace(muhlab.selectors.rle_encode(MUH), threads_per_block=32, items_per_thread=1)
    keys = np.arange(600 * 32, dtype=np.int32) // 50
    got = muhlab.rle_encode(keys, policy=replace(policy, strategy="multi_pass"), device=device)
    assert_same(got, reference(keys))
    assert device.slept_ns == 0
    muhlab.rle_encode(keys, policy=policy, device=device)
    assert device.slept_ns > 0
