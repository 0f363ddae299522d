"""A plan serves every size and number, and its arguments are the kernel's."""

import gc
import math
import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
from compiling import TARGETS, DryDevice
from cupy_card import card, there  # noqa: F401
from inputs import MUH, references
from test_tunings import folders, put  # noqa: F401

import muhlab
from muhlab import selectors
from muhlab.devices import arrays, base
from muhlab.kernels import runs
from muhlab.lab.cases.checking import assert_same
from muhlab.policy import Policy
from muhlab.runtime import call, executor, tunings
from muhlab.runtime.plan import Launch, Plan
from muhlab.runtime.program import Program, members

# ruff: noqa: F811


@pytest.fixture
def loaded(monkeypatch):
    """The plans that have been prepared to run."""
    plans, load = [], executor.Executor._load
    monkeypatch.setattr(executor.Executor, "_load", lambda *given: plans.append(given[1]) or load(*given))
    return plans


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
def test_later_calls_use_their_own_arrays_and_sizes(card, monkeypatch, maps):
    earlier, card.maps = [], maps
    for seed in range(4):
        rng, size = np.random.default_rng(seed), 18_000 + 6 * seed
        host = np.cumsum(rng.random(size) < 0.01), rng.integers(-999, 999, size, np.int32), rng.integers(0, 12, 3)
        earlier.append((calls(muhlab, *map(there, host), device=card), calls(references, *host)))
        monkeypatch.setattr(executor.Executor, "_load", None)  # so every later call must find its plan ready
    assert bool(card.count.value) == maps
    for got, expected in earlier:
        assert_same(back(got), expected)


def test_one_plan_serves_every_seed_step_and_temperature(card, loaded):
    logits, top_k = np.random.default_rng(0).random((3, 200), np.float32), np.array([0, 5, 1])
    for seed, step, temperature, top_p in (
        (1, 0, 1.0, 1),
        (1, 1, 0.1, 0.5),
        (2**64 - 1, 1, 0, 0.9),
        (0, 2**63, 3, 0.2),
    ):
        numbers = {"seed": seed, "step": step, "temperature": temperature, "top_p": top_p}
        got = muhlab.sample(there(logits), top_k=there(top_k), **numbers, device=card)
        assert_same(back(got), references.sample(logits, top_k=top_k, **numbers))
    assert len(loaded) == 1


def test_one_plan_serves_every_init(card, loaded):
    x = there(np.ones(2, np.float32))
    for init in (1.0, None, 2, np.float32(3), None):
        first = muhlab.scan_by_key(x, x, op="min", exclusive=True, init=init, device=card)[0]
        assert first == (np.inf if init is None else init)
    assert len(loaded) == 1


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


def test_what_may_change_between_calls_is_not_remembered(card):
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


def test_one_fill_serves_many_calls_that_wait(card, monkeypatch):
    monkeypatch.setattr(base, "KEPT_SCRATCH", 2048)
    monkeypatch.setattr(executor, "KEPT_SCRATCH", 2048)
    rng, policy = np.random.default_rng(0), replace(selectors.rle_encode(MUH), threads_per_block=32, items_per_thread=1)
    for tiles in (*[3] * 9, 200, 60, 60, 60):  # 200 tiles need more than is kept
        keys = np.cumsum(rng.random(32 * tiles) < 0.3, dtype=np.int32)
        assert_same(back(muhlab.rle_encode(there(keys), policy=policy, device=card)), references.rle_encode(keys))
    assert card.fills[:3] == [2048, 2048, card.fills[2]] and card.fills[2] > 2048 and len(card.fills) < 7


@pytest.mark.parametrize("strategy", ["lookback", "multi_pass"])
def test_few_results_are_right_and_keep_no_large_allocation_alive(card, monkeypatch, strategy):
    size, policy = arrays.KEPT_ITEMS + 1, replace(selectors.rle_encode(MUH, 2), strategy=strategy)
    for most_short, count in ((999, 1), (999, size // 128), (999, size // 128 + 1), (9, 9), (9, 10)):
        monkeypatch.setattr(runs, "MOST_SHORT_ITEMS", most_short)
        tunings.forget()
        given = (np.arange(size) * count // size).astype(np.int16)
        for _ in range(2):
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


def test_a_later_call_raises_an_earlier_fault(card):
    for _ in range(2):
        muhlab.topk(x := there(np.arange(9)), 2, device=card)
    card._fault.value = 1
    with pytest.raises(muhlab.DeviceError, match="reached its bound"):
        muhlab.topk(x, 2, device=card)


def test_another_policy_or_a_new_tuning_takes_effect(card, folders):
    def threads(**how):
        for _ in range(3):
            muhlab.topk(there(np.zeros(150, np.int32)), 3, device=card, **how)
        return card.threads

    assert [threads(policy=replace(selectors.topk(MUH), threads_per_block=n)) for n in (64, 128)] == [64, 128]
    assert threads() == 128
    put(folders[0], 96, "topk")
    assert threads() == 96


def size(rng, most):
    return int((most + 1) ** rng.random()) if rng.random() < 0.97 else 0


def hollow(shape, dtype):
    return arrays.dense(0, tuple(shape), np.dtype(dtype), None)


def rows(rng):
    return hollow([*(size(rng, most) for most in rng.choice(((), (4096,), (9, 60)))), size(rng, 2**19)], "f4")


def flat(rng, *types):
    length = size(rng, 2**29)
    return [hollow([length], dtype) for dtype in types]


CALLS = {
    "topk": lambda rng: (x := rows(rng), min(size(rng, 9000), x.shape[-1])),
    "merge": lambda rng: (*flat(rng, "i4"), *flat(rng, "i4")),
    "scan_by_key": lambda rng: flat(rng, "i4", "f4"),
    "reduce_by_key": lambda rng: flat(rng, "i4", "u1"),
    "rle_encode": lambda rng: flat(rng, rng.choice(("u1", "i4"))),
    "radix_sort": lambda rng: flat(rng, rng.choice(("u1", "f4")), "i8")[: rng.choice((1, 2))],
    "sample": lambda rng: [rows(rng)],
    "truncate": lambda rng: [rows(rng)],
}


class Ledger(DryDevice):
    checks_memory, fault_is_mapped, copies, placed = True, False, 0, 1 << 40

    def empty(self, shape, dtype):
        self.placed += 1 << 40
        self.allocated.append(arrays.dense(self.placed, shape, dtype, None))
        return self.allocated[-1]

    def copy_fault(self, stream):
        self.copies += 1

    def launch(self, kernel, blocks, threads, shared, regions):
        assert 0 < blocks < 2**31 and threads % self.profile.warp_size == 0
        assert 0 < threads <= self.profile.max_threads_per_block and 0 <= shared <= self.profile.smem_per_block
        new = sorted(region for region in regions if region.start >= 1 << 40)
        for region, following in zip(new, [*new[1:], None], strict=True):
            (array,) = (one for one in self.allocated if one.address >> 40 == region.start >> 40)
            end = min(array.address + array.nbytes, following.start - 1 if following else math.inf)
            assert region.start % 256 == 0 and region.start + region.nbytes <= end


@pytest.mark.parametrize("profile", ["h100", "bi-v100-reported"])
@pytest.mark.parametrize("name", CALLS)
def test_any_shape_gets_a_legal_launch_and_memory_of_its_own(name, profile, loaded):
    rng, device, draws = random.Random(name), Ledger(muhlab.profile(profile)), 300
    for _ in range(draws):
        device.allocated.clear()
        getattr(muhlab, name)(*CALLS[name](rng), policy=rng.choice((None, None, "fitted")), device=device)
    assert len(loaded) < draws / 6
    assert bool(device.copies) == (name in ("merge", "scan_by_key", "radix_sort"))  # the others wait, or cannot fault


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("topk", lambda n: (hollow((n, 151936), "f4"), 50)),
        ("topk", lambda n: (hollow((4, 20_000 + 7 * n), "f4"), 1 + n % 100)),
        ("topk", lambda n: (hollow((n, 151936), "f4"), 100_000)),
        ("sample", lambda n: (hollow((n, 151936), "f4"),)),
        ("rle_encode", lambda n: (hollow((n**3,), "i4"),)),
        ("radix_sort", lambda n: (hollow((n**3,), "i4"), hollow((n**3,), "i8"))),
    ],
)
def test_a_few_plans_serve_a_server_s_changing_sizes(name, draw, loaded):
    device = DryDevice(muhlab.profile("h100"))
    for n in range(1, 500):
        getattr(muhlab, name)(*draw(n), device=device)
    assert len(loaded) <= 6


SOURCE = """#include "include/arch.cuh"
struct Pair { i64 first, second; };
struct Arguments { i64* out; Pair pair; };
KERNEL(subtract, Arguments) { if (!threadIdx.x) *args.out = args.pair.first - args.pair.second; }
"""
RIGHT = ("out", "a=pair.first", "b=pair.second")


def subtract(folder, device, names, figures, source=SOURCE):
    (file := folder / f"{len(list(folder.iterdir()))}.cu").write_text(source)
    plan = Plan({"out": np.dtype("i8")}, [Launch(Program(file, members(*names), Policy(64, 1), 0), "subtract", 1)])
    planner = lambda *_: lambda _: (plan, {"out": (1,), **figures})  # noqa: E731
    return call.run(planner, (), {"unused": np.zeros(1)}, None, device)[0].item()


@pytest.mark.quick
def test_an_argument_goes_by_its_name_and_is_otherwise_zero(tmp_path):
    assert subtract(tmp_path, muhlab.emulator(), RIGHT, {"b": 2, "a": 7}) == 5
    assert subtract(tmp_path, muhlab.emulator(), RIGHT, {"b": 2}) == -2
    with pytest.raises(muhlab.DeviceError, match="the figure 'c', which none of its kernels takes"):
        subtract(tmp_path, muhlab.emulator(), RIGHT, {"a": 7, "c": 2})


@pytest.mark.parametrize("make", [pytest.param(muhlab.emulator, id="emulator"), *TARGETS])
def test_a_build_fails_if_python_s_struct_is_not_cuda_s(tmp_path, make):
    subtract(tmp_path, make(), RIGHT, {})
    for names, source, message in (
        (("out", "b=pair.second", "a=pair.first"), SOURCE, "packs pair.second as 8-byte word 1"),
        (RIGHT[:2], SOURCE, "Arguments has a further member"),
        ((*RIGHT, "extra"), SOURCE, "extra"),
        (RIGHT, SOURCE.replace("i64 first, second;", "i64 first; int second;"), "packs pair.second as 8-byte word 2"),
    ):
        with pytest.raises((muhlab.DeviceError, AssertionError), match=message):
            subtract(tmp_path, make(), names, {}, source)
