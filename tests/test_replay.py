"""A warm call on GPU arrays must do what a first call does, with its own arrays."""

import ctypes
import gc
import sys
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from inputs import MUH, references
from test_tunings import folders, put  # noqa: F401

import muhlab
from muhlab import selectors
from muhlab.devices import arrays
from muhlab.devices.cuda import CudaDevice, Mapped
from muhlab.devices.emulation import Emulator
from muhlab.kernels import runs
from muhlab.lab.cases.checking import assert_same
from muhlab.runtime import replay, tunings
from muhlab.runtime.call import Call

LIVE = weakref.WeakValueDictionary()


class OnCard(np.ndarray):
    """Host memory behind the part of CuPy's interface that muhlab uses."""

    device = SimpleNamespace(id=0)

    def __array_finalize__(self, _):
        LIVE[id(self)] = self

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data, device_id=0)


class Card(Emulator):
    gpu_index, sms, launcher, maps = 0, None, CudaDevice.launcher, True
    runtime = SimpleNamespace(memsetAsync=lambda *fill: ctypes.memset(*fill[:3]))

    def is_current(self):
        return True

    def thread_word(self):
        return Mapped(self.word.ctypes.data, ctypes.c_uint32.from_buffer(self.word)) if self.maps else None

    def wait(self, stream):
        self.raise_fault()

    def launch(self, launch):
        self.threads = launch.threads
        live = [self.upload(array) for array in list(LIVE.values())]
        super().launch(launch._replace(inputs=(), outputs=live))


@pytest.fixture
def card(monkeypatch):
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnCard, cuda=cuda))
    monkeypatch.setattr(arrays, "_instance", arrays.cache(lambda kind: kind()))
    monkeypatch.setattr(replay, "_kinds", {})
    monkeypatch.setattr(tunings, "plans", {})
    device = Card(MUH, 0, 8)
    device.name, device.word = "dry run", there(np.zeros(1, np.uint32))
    return device


def there(array):
    return array.view(OnCard)


def back(result):
    return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)


def calls(library, keys, values, lengths, **how):
    rows = values.reshape(3, -1)
    return (
        library.scan_by_key(keys, values, **how),
        library.scan_by_key(values=values, keys=keys, op="max", **how),
        *library.merge(keys[1:], keys[::2], values[1:], values[::2], **how),
        library.merge(keys, keys, **how),
        *library.radix_sort(values[:900], keys[:900], descending=True, **how),
        *library.rle_encode(keys, **how),
        *library.reduce_by_key(keys, values, **how),
        *library.topk(values, 5, **how),
        *library.topk(rows, 5, **how),
        *library.topk(rows[:, ::2], 5, **how),
        *library.topk(rows, 6, largest=False, lengths=lengths, **how),
    )


@pytest.mark.parametrize("maps", [True, False])
def test_warm_calls_use_their_own_arrays_and_sizes(card, monkeypatch, maps):
    earlier, card.maps = [], maps
    for seed in range(4):
        rng, size = np.random.default_rng(seed), 18_000 + 6 * seed
        host = np.cumsum(rng.random(size) < 0.01), rng.integers(-999, 999, size, np.int32), rng.integers(0, 12, 3)
        earlier.append((calls(muhlab, *map(there, host), device=card), calls(references, *host)))
        monkeypatch.setattr(Call, "__init__", None)  # so every later call must be a warm one
    assert card.word.any() == maps
    for got, expected in earlier:
        assert_same(back(got), expected)


def test_one_plan_serves_every_seed_and_step(card):
    logits, top_k = np.zeros((3, 200), np.float32), np.array([0, 5, 1])
    for seed, step in ((1, 0), (1, 1), (2**64 - 1, 1), (0, 2**63)):
        got = muhlab.sample(there(logits), top_k=there(top_k), seed=seed, step=step, device=card)
        assert_same(back(got), references.sample(logits, top_k=top_k, seed=seed, step=step))
    assert len(tunings.plans) == 1 and replay._no_plan not in tunings.plans.values()


def test_options_that_compare_equal_are_told_apart(card):
    keys, values = there(np.zeros(2, np.int32)), there(np.ones(2, np.float32))
    for init in (0.0, 0.0, -0.0, -0.0, 0.0):
        first = muhlab.scan_by_key(keys, values, op="max", exclusive=True, init=init, device=card)[0]
        assert np.signbit(first) == np.signbit(init)
    for _ in range(2):
        muhlab.topk(values, 1, device=card)
    for k in (True, 1.0):
        with pytest.raises(TypeError, match="k must be an integer"):
            muhlab.topk(values, k, device=card)


def test_what_may_change_between_calls_is_not_recorded(card):
    x, k, lengths = there(np.int32([[[1, 2, 3]]])), there(np.array(1)), there(np.array([[1]]))
    for count in (1, 2, 3):
        k[...] = lengths[...] = count
        assert muhlab.topk(x, k, device=card)[0].shape == (1, 1, count)
        assert muhlab.topk(x, 1, lengths=lengths, device=card)[0].item() == count


def test_a_plan_refuses_what_a_first_call_refuses(card):
    x = there(np.arange(9))
    muhlab.topk(x, 2, device=card), muhlab.scan_by_key(x, x, device=card)
    for k in (-1, 10):
        with pytest.raises(ValueError, match=f"k is {k}; it must be from 0 to 9"):
            muhlab.topk(x, k, device=card)
    with pytest.raises(ValueError, match="keys has 9 items and values has 8"):
        muhlab.scan_by_key(x, x[1:], device=card)
    with pytest.raises(ValueError, match="on the dry run"):
        muhlab.topk(there(np.broadcast_to(x[:1], card.most_items + 1)), 2, device=card)
    with pytest.raises(ValueError, match="not aligned"):
        muhlab.topk(x.view(np.uint8)[1:65].view(x.dtype), 2, device=card)


def test_among_many_plans_an_option_is_recorded_only_when_it_comes_again(card, monkeypatch):
    monkeypatch.setattr(replay, "EAGER_PLANS", 2)
    x = there(np.ones(2, np.float32))
    for init, plans in ((1.0, 1), (2.0, 2), (3.0, 2), (4.0, 2), (3.0, 3), (3.0, 3)):
        assert muhlab.scan_by_key(x, x, exclusive=True, init=init, device=card)[0] == init
        assert len(tunings.plans) == plans


@pytest.mark.parametrize("strategy", ["lookback", "multi_pass"])
def test_few_results_are_right_and_keep_no_large_allocation_alive(card, monkeypatch, strategy):
    size, policy = arrays.KEPT_ITEMS + 1, replace(selectors.rle_encode(MUH, 2), strategy=strategy)
    for most_short, count in ((999, 1), (999, size // 128), (999, size // 128 + 1), (9, 9), (9, 10)):
        monkeypatch.setattr(runs, "MOST_SHORT_ITEMS", most_short)
        tunings.plans.clear()
        given = (np.arange(size) * count // size).astype(np.int16)
        for _ in range(2):  # the second follows a plan
            found = muhlab.rle_encode(there(given), policy=policy, device=card)
            assert_same(back(found), references.rle_encode(given))
            held = [array.size if array.base is None else array.base.size for array in found]
            assert max(held) <= size // 128 or 128 * count >= size


def test_a_plan_keeps_no_array_alive(card):
    x = there(np.arange(9))
    seen = [weakref.ref(array) for _ in range(3) for array in (x, *muhlab.topk(x, 2, device=card))]
    del x
    gc.collect()
    assert not any(alive() is not None for alive in seen)


def test_a_warm_call_raises_an_earlier_fault(card):
    for _ in range(2):
        muhlab.topk(x := there(np.arange(9)), 2, device=card)
    card._fault.value = 1
    with pytest.raises(muhlab.DeviceError, match="reached its bound"):
        muhlab.topk(x, 2, device=card)


def test_another_policy_or_a_new_tuning_takes_effect(card, folders):  # noqa: F811
    def threads(**how):
        for _ in range(3):
            muhlab.topk(there(np.zeros(150, np.int32)), 3, device=card, **how)
        return card.threads

    assert [threads(policy=replace(selectors.topk(MUH), threads_per_block=n)) for n in (64, 128)] == [64, 128]
    assert threads() == 128
    put(folders[0], 96, "topk")
    assert threads() == 96
