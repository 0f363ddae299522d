"""policy="auto", and the problems on which it is judged."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from compiling import HOPPER, REPORTED, DryDevice
from inputs import MUH, small_problems

import muhlab
from muhlab.algorithm import ALGORITHMS
from muhlab.devices.arrays import dense
from muhlab.devices.cuda import OPTIONAL_FEATURES
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import assert_within
from muhlab.lab.measuring import results, suite
from muhlab.runtime.fitting import idle_fields, looks_back, obstacles

SLICE = replace(HOPPER, sm_count=16)
PORTABLE = replace(HOPPER, **dict.fromkeys(OPTIONAL_FEATURES, False))
CARDS = HOPPER, SLICE, PORTABLE, MUH, REPORTED, replace(MUH, smem_per_block=32768)
each_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


def shapes(name, types=None):
    """Problems from tiny to huge."""
    problem = small_problems(name)[0]
    problem = problem.with_types(*types) if types else problem
    axis = problem.axis.field
    if axis == "size":
        return [replace(problem, size=2**power + 1) for power in range(6, 31)]
    return [replace(problem, size=size, **{axis: rows}) for size, rows in product((700, 3000, 10**4, 10**5), (1, 9000))]


def one_for_each_policy(name, hw, types=None, waits=True):
    return {problem.auto(hw, waits): problem for problem in reversed(shapes(name, types))}


@pytest.mark.quick
@each_algorithm
def test_a_few_legal_policies_serve_every_shape_whatever_the_card_is_called(name):
    for hw, types, waits in product(CARDS, (None, ("int8",) * 2, ("int16", "int64"), ("int64",) * 2), (True, False)):
        if types and not case_of(name).drawn_types:
            continue
        found = one_for_each_policy(name, hw, types, waits)
        assert 1 <= len(found) <= 4
        for policy, problem in found.items():
            assert not obstacles(policy, hw, *problem.sizes) and not idle_fields(policy, hw)
            assert waits or not looks_back(policy)
            assert problem.auto(replace(hw, name="another"), waits) == policy
            assert "Set by hand" not in policy.explain() and len(policy.explain().splitlines()) >= 2


@each_algorithm
def test_every_rule_s_policy_is_right(name, device):
    """The policies of large problems, on a few tiles."""
    found = one_for_each_policy(name, device.profile, waits=False) | one_for_each_policy(name, device.profile)
    for policy, problem in found.items():
        small = replace(problem, **{problem.axis.field: 2} | {"size": min(problem.size, 2 * policy.tile_items + 3)})
        host = small.inputs()
        assert_within(
            small.download(device, small.run(device, tuple(map(device.upload, host)), policy)), small.bounds(host)
        )


def test_a_call_runs_it_by_default_and_never_waits_on_a_card_that_is_not_trusted():
    class Untrusted(DryDevice):
        def trusts_lookback(self, algorithm):
            return False

    for problem in (problem for name in ALGORITHMS for problem in shapes(name)[::7]):
        assert problem.policy(None, DryDevice(REPORTED)) == problem.policy("auto", REPORTED)
        assert problem.policy(None, Untrusted(REPORTED)) == problem.auto(REPORTED, waits=False)


def test_loads_follow_the_probe():
    def loads(hw, wide=None):
        probed = {"read_gb_s_4_byte_loads": 676, "read_gb_s_16_byte_loads": wide} if wide else {}
        problems = (shapes(name)[-1] for name in ("topk", "reduce_by_key"))
        return [problem.policy("auto", replace(hw, probed=probed)).load_algorithm for problem in problems]

    assert loads(HOPPER) == loads(REPORTED, 670) == ["vectorize", "vectorize"]
    assert loads(REPORTED) == loads(HOPPER, 373) == ["striped", "warp_transpose"]


def test_only_a_probe_vouches_for_another_vendor_s_shared_memory():
    problem = shapes("radix_sort", ("int64", "int64"))[-1]
    cards = REPORTED, replace(REPORTED, probed={"launch_us": 6})
    unprobed, probed = (muhlab.shared_bytes(problem.policy("auto", hw), hw, 8, 8) for hw in cards)
    assert unprobed <= 32768 < probed


def test_notes_replace_a_fenced_look_back():
    def waits(name, hw):
        return [looks_back(case_of(name)(size, "int32").policy("auto", hw)) for size in (2**16, 2**20, 2**26)]

    assert waits("rle_encode", HOPPER) == waits("reduce_by_key", HOPPER) == [True] * 3
    assert waits("rle_encode", PORTABLE) == [True, False, True] and waits("reduce_by_key", PORTABLE) == [True] * 3
    for hw in (replace(PORTABLE, sm_count=16), REPORTED, MUH):
        assert waits("rle_encode", hw) == [True] * 3 and waits("reduce_by_key", hw) == [True, False, False]
    narrow = case_of("rle_encode")(2**26, "int16")
    assert [looks_back(narrow.policy("auto", hw)) for hw in (HOPPER, PORTABLE, REPORTED)] == [True, False, False]


@pytest.mark.parametrize("name", ["rle_encode", "reduce_by_key", "scan_by_key"])
def test_scratch_stays_under_5_percent_and_16_mib(name):
    for hw, types, waits in product(CARDS, (("int8",) * 2, ("int32",) * 2, ("int64",) * 2), (True, False)):
        for problem in shapes(name, types)[10::2]:
            device, layouts = DryDevice(hw), problem.input_layouts()
            inputs = [dense(0, *layout, None) for layout in layouts]
            outputs = problem.run(device, inputs, problem.auto(hw, waits))
            scratch = sum(array.nbytes for array in device.allocated) - sum(array.nbytes for array in outputs)
            assert scratch < 0.05 * sum(array.nbytes for array in inputs) + 2**24


@pytest.mark.parametrize(("key_size", "value_size", "millions"), [(2, 8, 21), (4, 4, 10), (4, 8, 7), (8, 1, 7)])
def test_narrow_pairs_take_the_sort_s_largest_tile_later(key_size, value_size, millions):
    regime = partial(ALGORITHMS["radix_sort"].regime, muhlab.profile("h100"), key_size, value_size)
    assert [regime({"size": count * 10**6}) for count in (millions, millions + 1)] == ["medium", "large"]


def test_the_sort_s_scratch_is_one_copy_and_15_percent():
    for hw, key, value, power in product(CARDS, (1, 2, 4, 8), (0, 1, 2, 4, 8), (17, 20, 28)):
        arrays = [dense(0, (2**power,), np.dtype(f"u{width}"), None) for width in (key, value) if width]
        muhlab.radix_sort(*arrays, device=(device := DryDevice(hw)))
        assert sum(array.nbytes for array in device.allocated[len(arrays) :]) <= 1.15 * 2**power * (key + value)


@pytest.mark.quick
def test_the_drawn_problems_are_seeded_and_span_their_ranges():
    def problems(name, seed):
        return list(dict.fromkeys(one.problem for one in suite.contests([name], seed) if "cub" in one.peers))

    for name in (name for name in ALGORITHMS if case_of(name).drawn_types):
        found = problems(name, 1)
        assert found == problems(name, 1) != problems(name, 2) and len(found) == (48 if name == "topk" else 24)
        assert len({problem.types for problem in found}) >= 4 and any(8 in problem.sizes for problem in found)
        assert all(results.problem_of(results.columns_of(problem)) == problem for problem in found)
        many = [problem for seed in range(9) for problem in problems(name, seed)]
        assert 2**27 < max(problem.items for problem in many) <= 2**28 and min(p.items for p in many) < 2**17
        if name == "topk":
            assert all(p.rows <= 4096 and 256 <= p.size <= 10**6 and p.k <= min(2048, p.size // 2) for p in many)
            assert [p.sorted for p in found[24:]] == [True] * 12 + [False] * 12
            assert {p.workload for p in found[36:]} == {"logits", "zipf", "normal"}
        else:
            assert all(problem.size > 2**16 and problem.size.bit_count() > 1 for problem in many)
    runs = [int(p.workload.rpartition("_")[2]) for seed in range(9) for p in problems("rle_encode", seed)]
    assert min(runs) == 2 and 2000 < max(runs) <= 3000


def test_the_suite_times_it_beside_muh_s_policy(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "variant", lambda device, portable, sliced: device)
    monkeypatch.setattr(suite.cub, "build_from_wheel", lambda *_: None)
    monkeypatch.setattr(clock, "portable", True)
    problem = case_of("scan_by_key")(3000, "int32", workload="random_runs_7")
    rows = suite.run([suite.Contest(problem, ("cub",), portable=True)], clock, tmp_path / "rows.csv")
    assert [row["implementation"] for row in rows] == ["auto", "fitted", "multi_pass", "copy"]
    assert {row["experiment"] for row in rows} == {"auto"}
