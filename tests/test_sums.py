"""The type of a sum in scan-by-key and reduce-by-key."""

from dataclasses import replace

import numpy as np
import pytest
from inputs import KEY_TYPES, MUH, TYPES, any_bits, any_policy, as_view, fetch, runs, some_size
from mock_card import python
from profiles import rotated

import muhlab
from muhlab import lab, selectors
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import assert_same, run_starts

NARROW = [dtype for dtype in TYPES if dtype.kind in "biu" and dtype.itemsize < 8]
KEYS = np.zeros(300, np.int32)
each_call = pytest.mark.parametrize("name", ["scan_by_key", "reduce_by_key"])


def totals(name, *arrays, **options):
    result = getattr(muhlab, name)(*arrays, **{"device": muhlab.emulator()} | options)
    return result[1] if isinstance(result, tuple) else result


@each_call
def test_300_ones_make_300(name):
    for values in (np.ones(300, np.uint8), np.full(300, 2, np.uint8).view(bool)):
        assert_same(totals(name, KEYS, values)[-1:], np.int64([300]))
    assert_same(totals(name, KEYS, np.full(300, 2**55, np.uint64))[-1:], np.uint64([300 * 2**55]))
    assert totals(name, KEYS[:0], np.ones(0, np.uint8)).dtype == np.int64
    assert totals(name, KEYS, np.ones(300, np.uint8), op="max").dtype == np.uint8


@rotated("seed", range(len(NARROW)))
def test_wide_sums_match_numpy(device, seed):
    rng, key_type, value_type = np.random.default_rng(seed), KEY_TYPES[-1 - seed], NARROW[seed]
    scan, reduce = (
        any_policy(rng, select(MUH), device, key_type.itemsize, 8) if seed % 3 else None
        for select in (selectors.scan_by_key, selectors.reduce_by_key)
    )
    for _ in range(3):
        size = some_size(rng, scan.tile_items if scan else 2912)
        keys, values = runs(rng, size, key_type), any_bits(rng, size, value_type)
        views, wide = (as_view(rng, keys, device), as_view(rng, values, device)), values.astype(np.int64)
        expected = [np.cumsum(run) for run in np.split(wide, run_starts(keys)[1:])]
        options = {"exclusive": True, "init": -(2**40)} if seed % 2 else {}
        got = fetch(muhlab.scan_by_key(*views, **options, policy=scan, device=device), device)
        assert_same(got, np.concatenate(expected) - (wide + 2**40 if options else 0))
        got = fetch(muhlab.reduce_by_key(*views, policy=reduce, device=device), device)
        assert_same(got[1], np.int64([run[-1] for run in expected]))


@each_call
def test_dtype_is_the_wide_type_or_the_values_own(name):
    ones = np.ones(300, np.uint8)
    for dtype in (np.uint8, "uint8", ones.dtype):
        assert_same(totals(name, KEYS, ones, dtype=dtype)[-1:], np.uint8([44]))
    assert totals(name, KEYS, ones, dtype=np.int64)[-1] == 300
    for values, options, allowed in (
        (ones, {"dtype": np.int32}, "int64 or uint8"),
        (ones, {"dtype": "no type"}, "int64 or uint8"),
        (ones, {"dtype": np.int64, "op": "min"}, "uint8"),
        (ones.astype(bool), {"dtype": bool}, "int64"),
        (ones.astype(np.uint64), {"dtype": np.int64}, "uint64"),
        (ones.astype(np.float16), {"dtype": np.float32}, "float16"),
    ):
        with pytest.raises(TypeError, match=f"dtype is .* can only be {allowed}; leave dtype out"):
            totals(name, KEYS, values, **options)


@each_call
def test_dtype_may_be_pytorch_s(name):
    torch = pytest.importorskip("torch")
    ones = torch.ones(300, dtype=torch.uint8)
    assert [totals(name, ones, ones, dtype=dtype)[-1] for dtype in (None, torch.int64, torch.uint8)] == [300, 300, 44]
    lab.check(name, ones, ones, dtype=torch.uint8)


@each_call
def test_a_policy_must_fit_the_sum_s_size(name):
    device, ones = muhlab.emulator(MUH), np.ones(300, np.uint8)
    policy = replace(getattr(selectors, name)(MUH, 1, 1), threads_per_block=256, items_per_thread=27)
    assert totals(name, ones, ones, dtype=np.uint8, policy=policy, device=device)[-1] == 44
    with pytest.raises(ValueError, match=r"shared memory.*key_size=1 and value_size=8"):
        totals(name, ones, ones, policy=policy, device=device)
    for fitting in (muhlab.fit(policy, device, 1, 8), "muh", "fitted"):
        assert totals(name, ones, ones, policy=fitting, device=device)[-1] == 300


@each_call
def test_a_stored_row_still_means_the_narrow_sum(name):
    problem, device = case_of(name)(300, "int32", "uint8"), muhlab.emulator()
    outputs = problem.run(device, (device.upload(KEYS), device.upload(np.ones(300, np.uint8))), None)
    assert_same(problem.download(device, outputs)[-1][-1:], np.uint8([44]))


@each_call
def test_a_benchmark_times_the_wide_sum_too(corex, name):
    said = python(f"""from muhlab import lab
for value_type in ("int16", "float32"):
    rows = lab.benchmark({name!r}, sizes=3000, value_type=value_type, device=card)
    nbytes = rows.groupby("implementation")["bytes"].max()
    print("RESULT", set(rows["value_type"]), "wide_sum" in nbytes and nbytes["wide_sum"] > nbytes["auto"])""")
    assert "RESULT {'int16'} True" in said and "RESULT {'float32'} False" in said, said
