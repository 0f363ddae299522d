"""What every algorithm promises. These tests walk the records, so a new algorithm has them at once."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from compiling import HOPPER, LATE_TARGETS, DryDevice, kernels_in, nvrtc_cubin
from inputs import MUH, as_view, each_strategy, small_problems

import muhlab
from muhlab.algorithm import ALGORITHMS
from muhlab.devices.arrays import dense
from muhlab.files import PACKAGE
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import as_tuple, assert_same, assert_within
from muhlab.policy import Choice

quick, on_a_card = pytest.mark.quick, pytest.mark.gpu
each_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


@pytest.fixture(
    params=[problem for name in ALGORITHMS for problem in small_problems(name)],
    ids=lambda problem: "-".join((problem.algorithm, *problem.types)),
)
def problem(request):
    return request.param


@pytest.fixture(
    params=["numpy", "torch on cpu", *(pytest.param(name, marks=on_a_card) for name in ("torch on cuda", "cupy"))]
)
def kind(request):
    """A library's arrays: how to make one from NumPy's, how to get it back, and whether an object is one."""
    name, _, place = request.param.partition(" on ")
    library = pytest.importorskip(name)
    if name == "torch":
        return SimpleNamespace(
            put=lambda array: library.from_numpy(array.copy()).to(place),
            get=lambda tensor: tensor.cpu().numpy(),
            holds=lambda found: isinstance(found, library.Tensor) and found.device.type == place,
        )
    get = library.asnumpy if name == "cupy" else np.asarray
    return SimpleNamespace(put=library.array, get=get, holds=lambda found: type(found) is library.ndarray)


def call(problem, arrays, **how):
    return as_tuple(getattr(muhlab, problem.algorithm)(*arrays, **problem.options, **how))


def check(problem, got, host):
    bounds = problem.expected(*host, **problem.options)
    assert len(got) == len(bounds)
    assert_within(tuple(got), bounds)


def signed(problem):
    """Older PyTorch has no wide unsigned types."""
    return problem.with_types(*(name.removeprefix("u") for name in problem.types))


@quick
def test_every_strategy_is_right_at_both_warp_widths_and_leaves_its_input_alone(problem, device):
    for policy in each_strategy(problem, device):
        tiles = replace(problem, size=2 * policy.tile_items + 3)
        host = tiles.inputs()
        held = [device.upload(array.copy()) for array in host]
        check(tiles, [device.download(array) for array in call(tiles, held, policy=policy, device=device)], host)
        assert_same(tuple(map(device.download, held)), host)


@quick
def test_results_are_of_the_kind_that_came_in(problem, kind, device):
    host = (problem := signed(problem)).inputs()
    arrays = list(map(kind.put, host))
    got = call(problem, arrays, device=device)
    assert all(map(kind.holds, got))
    check(problem, list(map(kind.get, got)), host)
    assert_same(tuple(map(kind.get, arrays)), host)


@quick
def test_empty_input_gives_empty_results(problem, kind, device):
    problem = signed(problem)
    host = [array[:0] for array in problem.inputs()]
    for policy in (None, *each_strategy(problem, device)):
        got = call(problem, map(kind.put, host), policy=policy, device=device)
        assert all(kind.holds(array) and 0 in array.shape for array in got)
        check(problem, list(map(kind.get, got)), host)


@quick
def test_views_are_read_in_place(problem, device):
    host, rng = problem.inputs(), np.random.default_rng(0)
    for step in (1, 3, -1):
        views = [as_view(rng, array, device, [step]) for array in host]
        check(problem, [device.download(array) for array in call(problem, views, device=device)], host)


def test_a_library_s_own_views_work(problem, kind, device):
    host = (problem := signed(problem)).inputs()
    views = [kind.put(array.repeat(2, axis=-1))[..., 1::2] for array in host]
    check(problem, [kind.get(array) for array in call(problem, views, device=device)], host)


def test_unaligned_and_read_only_host_arrays_work(problem, device):
    host = problem.inputs()
    packed = [np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape) for a in host]
    check(problem, call(problem, packed, device=device), host)


def test_a_call_works_as_a_new_thread_s_first(problem, kind, device):
    host = (problem := signed(problem)).inputs()
    arrays = list(map(kind.put, host))
    calls = 1 if device.gpu_index is None else 3  # only a card records a call
    for _ in range(calls):
        call(problem, arrays, device=device)
    for _ in range(calls):  # a later thread may get an earlier one's number, and so its recorded call
        with ThreadPoolExecutor(1) as thread:
            got = thread.submit(call, problem, arrays, device=device).result()
        check(problem, list(map(kind.get, got)), host)


def build(problem, device, policy):
    problem = problem.with_types("float32", "float32")  # the one type with arithmetic of its own on every card
    call(problem, [dense(0, *layout, None) for layout in problem.input_layouts()], policy=policy, device=device)


@each_algorithm
@pytest.mark.parametrize("target", LATE_TARGETS)
def test_every_kernel_compiles(name, target):
    device, forms = target(), small_problems(name)
    policies = len(ALGORITHMS[name].strategies)
    for index, form in zip(range(max(policies, len(forms))), cycle(forms)):
        for problem in case_of(name).self_test():
            if problem.types == form.types:
                build(problem, device, each_strategy(problem, device)[index % max(1, policies)])
    assert device.kernels == device.declared | kernels_in(PACKAGE / "kernels" / name) != set()


@each_algorithm
@pytest.mark.gpu_compiler
def test_every_policy_field_changes_the_machine_code(name):
    # The self-test's second problem has many short rows, where there are rows.
    problem = case_of(name).self_test()[1]
    base = problem.policy("fitted", MUH)
    base = replace(base, items_per_thread=min(base.items_per_thread, 8))  # more only repeat the same code
    if hasattr(base, "delay_kind"):
        base = replace(base, delay_kind="fixed_delay", delay_ns=300)
    policies = [base]
    for field in (field for field in fields(base) if field.init):
        value = getattr(base, field.name)
        if isinstance(value, Choice):
            other = next(member for member in type(value) if member != value)
        else:
            other = not value if isinstance(value, bool) else value + (-32 if "threads" in field.name else 1)
        policies.append(replace(base, **{field.name: other}))
    device = DryDevice(HOPPER, nvrtc_cubin)
    for policy in policies:
        build(problem, device, policy)
    assert len({cubin for cubin, _ in device.built}) == len(policies)
