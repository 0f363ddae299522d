"""Any byte but 0 is true, in every algorithm."""

from dataclasses import replace

import numpy as np
from inputs import MUH

import muhlab


def as_bools(*items):
    return np.array(items, np.uint8).view(bool)


def as_bytes(bools):
    return bools.view(np.uint8).tolist()


def test_runs_go_by_truth(device):
    keys, ones = as_bools(1, 2, 255, 0, 0, 3), np.ones(6, np.int32)
    assert muhlab.rle_encode(keys, device=device)[1].tolist() == [3, 2, 1]
    assert muhlab.reduce_by_key(keys, ones, device=device)[1].tolist() == [3, 2, 1]
    assert muhlab.scan_by_key(keys, ones, device=device).tolist() == [1, 2, 3, 1, 2, 1]


def test_runs_go_by_truth_when_bytes_are_compared_by_the_word(device):
    changes = {"load_algorithm": "vectorize", "threads_per_block": 64, "items_per_thread": 16}
    policy = muhlab.fit(replace(muhlab.selectors.rle_encode(MUH), **changes), device, 1)
    raw = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 128, 255]), 5000)
    ends = np.flatnonzero(np.diff(raw != 0, append=raw[-1] == 0)) + 1
    assert muhlab.rle_encode(raw.view(bool), policy=policy, device=device)[1].cumsum().tolist() == ends.tolist()


def test_true_items_tie_and_keep_their_bytes(device):
    keys, tags = as_bools(3, 0, 255, 1), np.arange(4, dtype=np.int32)
    assert as_bytes(muhlab.radix_sort(keys, device=device)) == [0, 3, 255, 1]
    assert muhlab.merge(keys[1:3], keys[3:], tags[1:3], tags[3:], device=device)[1].tolist() == [1, 2, 3]
    for strategy in ("radix", "sampled"):
        policy = muhlab.fit(replace(muhlab.selectors.topk(MUH, 1), strategy=strategy), device, 1)
        values, indices = muhlab.topk(np.tile(keys, 300), 3, policy=policy, device=device)
        assert (as_bytes(values), indices.tolist()) == ([3, 255, 1], [0, 2, 3])


def test_extremes_are_0_or_1(device):
    keys, values = np.zeros(3, np.int32), as_bools(2, 255, 0)
    assert as_bytes(muhlab.scan_by_key(keys, values, op="min", device=device)) == [1, 1, 0]
    assert as_bytes(muhlab.reduce_by_key(keys, values, op="max", device=device)[1]) == [1]
