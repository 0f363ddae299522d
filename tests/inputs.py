"""Seeded inputs and policies that aim at a kernel's edges."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import muhlab
from muhlab import kernels, selectors
from muhlab import policy as policies
from muhlab.algorithm import ALGORITHMS
from muhlab.lab.cases import case_of
from muhlab.runtime.elements import FLOATS, NUMBERS

TYPES = list(NUMBERS)
KEY_TYPES = [*TYPES, np.dtype("V16")]
MUH = muhlab.profile("bi-v100")
NAN, INF = np.nan, np.inf
references = SimpleNamespace(**{name: case_of(name).reference for name in ALGORITHMS})  # stands in for `muhlab`


def pick(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def any_bits(rng, size, dtype):
    """Uniform bit patterns, with the type's special values mixed in."""
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    items = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype).copy()
    if dtype.itemsize == 16:
        items.view(np.uint64)[:] &= np.uint64(1 << 63)  # so that keys often differ in one half alone
        return items
    if dtype in FLOATS:
        tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        special = np.array([NAN, -NAN, INF, -INF, 0.0, -0.0, tiny, -tiny, 2 * tiny], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    chosen = rng.random(size) < 0.2
    items[chosen] = special[rng.integers(len(special), size=chosen.sum())]
    return items


def runs(rng, size, dtype):
    ids = np.cumsum(rng.random(size) < pick(rng, [1, 0.3, 0.01, 0.0005, 0]))
    return any_bits(rng, size + 1, dtype)[ids]


def some_size(rng, tile):
    return int(pick(rng, [1, tile - 1, tile, tile + 1, 2 * tile, rng.integers(1, 6 * tile), 5 * tile + 3]))


def with_few_notes(monkeypatch, device, launches, in_scratch):
    """A twin of the device on which a small input takes the passes of a huge one, with no room to note every run."""
    monkeypatch.setattr(kernels.runs, "NOTED_BYTES", 1250 * device.profile.sm_count * in_scratch)
    monkeypatch.setattr(kernels.runs, "LONGEST_STRIP", 1 << 10 if launches == 2 else 1)
    monkeypatch.setattr(kernels.runs, "LAST_THREADS", 640)  # so three tiles share 64 threads, and one is left over
    monkeypatch.setattr(kernels.runs, "LEAST_TEAM", 16)
    if in_scratch:
        monkeypatch.setattr(kernels.runs, "LENT_SIXTEENTHS", (0, 0))
    twin = copy.copy(device)
    twin.programs = {}
    return twin


def runs_around_the_notes(device, sizes, tile, dtype, results):
    """Keys whose tiles have about as many runs as they can note, or none, or all.

    There are so many tiles that a block of the last pass takes several. Where the notes lie in the outputs, further
    inputs have just enough runs to reach the notes of an early tile, and one run more.
    """
    rng, tiles = np.random.default_rng(0), 25 * device.profile.sm_count
    notes = kernels.runs.place_notes(sizes, tiles * tile, results.itemsize, tiles, tile)
    room, safe_runs, span = notes["most_notes"], notes["safe_runs"], notes["note_span"]
    assert 2 < room < tile

    def keys(counts):
        """Of every tile but the last, which has one run."""
        tails = np.concatenate([rng.permutation(tile) < count for count in counts] + [np.zeros(tile - 1, bool)])
        return np.cumsum(np.r_[False, tails]).astype(dtype)

    yield keys(rng.choice([0, 0, 1, room - 1, room, room + 1, tile], tiles - 1))
    for more in (0, 1) if span else ():
        # The first tiles are noted, and the others bring the runs up to the notes of one of them.
        noted, reached = np.full(tiles // 8, room), tiles // 16
        share, rest = divmod(safe_runs + reached * span + more - noted.sum() - 1, others := tiles - len(noted) - 1)
        assert 0 < share < tile
        yield keys([*noted, *(share + (np.arange(others) < rest))])


def as_view(rng, array, device, steps=(1, 1, 1, 1, 3, -1)):
    """The same items at an odd offset, and sometimes with a stride, in the memory that the device reads in place."""
    step, offset = pick(rng, steps), int(rng.integers(5))
    room = np.zeros((*array.shape[:-1], offset + array.shape[-1] * abs(step)), array.dtype)
    room[..., offset:][..., ::step] = array
    view = room[..., offset:][..., ::step]
    if device.gpu_index is None or not array.size:
        return device.upload(view)
    whole = device.upload(room)
    strides = tuple(stride // array.itemsize for stride in view.strides)
    return whole._replace(
        address=whole.address + view.ctypes.data - room.ctypes.data, shape=view.shape, strides=strides
    )


def fetch(result, device):
    return device.download(result) if hasattr(result, "address") else tuple(map(device.download, result))


def any_policy(rng, base, device, key_size, value_size=0, **fixed):
    """Every other field drawn at random, then fitted to the device."""
    loads = list(policies.BlockLoadAlgorithm)
    unordered = isinstance(base, policies.TopkPolicy)
    choices = {
        "threads_per_block": [32, 64, 96, 128, 224, 320],
        "items_per_thread": [1, 2, 3, 4, 7, 8, 13, 16, 33, 64],
        "load_algorithm": [a for a in loads if ("transpose" not in a if unordered else a != "striped")],
        "load_modifier": policies.CacheLoadModifier,
        "store_algorithm": policies.BlockStoreAlgorithm,
        "scan_algorithm": policies.BlockScanAlgorithm,
        "delay_kind": policies.LookbackDelayAlgorithm,
        "delay_ns": [0, 100, 700],
        "l2_write_latency": [0, 300],
        "strategy": type(base.strategy),
        "use_bulk_copy": [False, True],
        "bits_per_pass": [1, 3, 4, 8, 11, 12],
        "max_batches_per_block": [1, 3, 8, 32],
    }
    drawn = replace(base, **{name: pick(rng, values) for name, values in choices.items() if hasattr(base, name)})
    return muhlab.fit(replace(drawn, **fixed), device.profile, key_size, value_size)


def small_problems(name, size=3001):
    """One for each set of arrays that the call takes, the fullest first. Where there are rows, it has three."""
    case = case_of(name)
    shape = {case.axis.field: 3} | {"size": size}
    firsts = {problem.types: problem for problem in reversed(case.self_test())}
    return [replace(firsts[types], **shape) for types in sorted(firsts, key=len, reverse=True)]


def each_strategy(problem, device):
    """The fitted policy under each of the algorithm's strategies."""
    fitted = problem.policy("fitted", device.profile)
    changed = [replace(fitted, strategy=strategy) for strategy in problem.record.strategies] or [fitted]
    return [muhlab.fit(policy, device.profile, *problem.sizes) for policy in changed]


# muh's policy, a small tile, and the other code path.
VARIANTS = {
    **dict.fromkeys(
        ("rle_encode", "scan_by_key", "reduce_by_key", "radix_sort"),
        ({}, {"threads_per_block": 64, "items_per_thread": 3}, {"strategy": "multi_pass"}),
    ),
    "merge": [{}, {"threads_per_block": 64, "items_per_thread": 3}, {"use_bulk_copy": True, "strategy": "fused"}],
    "batched_topk": [
        {},
        {"threads_per_block": 64, "bits_per_pass": 5},
        {"bits_per_pass": 11, "load_algorithm": "striped"},
        {"strategy": "sampled", "threads_per_block": 128, "items_per_thread": 16},
    ],
}


def several_policies(name, device, key_size=4, value_size=0):
    base = getattr(selectors, name)(MUH, key_size, *[value_size] * bool(value_size))
    return [muhlab.fit(replace(base, **changes), device.profile, key_size, value_size) for changes in VARIANTS[name]]
