"""What only a real card shows: other libraries' arrays, streams, graphs and full sizes."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import planted
import pytest
from inputs import MUH, references, several_policies

import muhlab
from muhlab import selectors
from muhlab.devices import driver
from muhlab.lab.cases.checking import assert_same

pytestmark = pytest.mark.gpu
SAMPLED = replace(selectors.batched_topk(MUH), strategy="sampled")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def batch(seed, size=300_000):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.random(size) < 1e-4).astype(np.int32), rng.integers(-999, 999, size, np.int32)


def unwaiting_calls(library, keys, values, **how):
    """One result of each call that never synchronises."""
    return (
        library.scan_by_key(keys, values, **how),
        library.merge(keys[1:], keys[::2], values[1:], values[::2], **how)[1],
        library.merge(keys[1:], keys[3:], **how),
        library.radix_sort(values, keys, descending=True, **how)[1],
        library.radix_sort(values[::3], **how),
        library.topk(values, 50, **how)[1],
        library.topk(values[:9000], 3000, **how)[1],
        library.topk(values, 50, **how | ({"policy": SAMPLED} if how else {}))[1],
    )


def test_every_option_s_kernel_on_cupy_s_views(cupy, gpu):
    host = batch(0)
    keys, values = map(cupy.asarray, host)
    got = (*unwaiting_calls(muhlab, keys, values, device=gpu), *muhlab.rle_encode(keys[::-1], device=gpu))
    expected = (*unwaiting_calls(references, *host), *references.rle_encode(host[0][::-1]))
    assert_same(tuple(array.get() for array in got), expected)
    assert muhlab.topk(values.reshape(2, -1), 2, lengths=[1, 0])[1].get().tolist() == [[0, -1], [-1, -1]]


@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_views_of_tensors_with_lengths_and_bools(torch, place):
    keys = torch.from_numpy(batch(0)[0]).to(place)
    x = torch.randn(6, 5, 3001, device=place).bfloat16()[:, 1:, 1:].requires_grad_()
    best, indices = muhlab.topk(x, 7, lengths=torch.full((6, 4), 2000, device=place))
    assert torch.equal(best, x[..., :2000].topk(7).values) and torch.equal(best, x.gather(-1, indices))
    assert muhlab.rle_encode(keys > 3)[0].tolist() == [False, True]


def test_work_goes_on_the_caller_s_stream(torch, gpu):
    host = batch(1)
    keys, values = (torch.from_numpy(array).cuda() for array in host)
    unwaiting_calls(muhlab, keys, values, device=gpu)
    late = torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(1_000_000_000)
        late.copy_(values)
        got = unwaiting_calls(muhlab, keys, late, device=gpu)
        assert not stream.query()
        assert_same(tuple(array.cpu().numpy() for array in got), unwaiting_calls(references, *host))


def test_threads_that_wait_at_once_get_their_own_counts_at_ever_new_sizes(torch, gpu):
    def work(run):
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1000 * run, 200_000, 1999):
                keys = torch.arange(size, device="cuda") // run
                expected = keys.unique_consecutive(return_counts=True)
                for got in (muhlab.rle_encode(keys, device=gpu), muhlab.reduce_by_key(keys, keys * 0 + 1, device=gpu)):
                    assert all(torch.equal(a.long(), b) for a, b in zip(got, expected, strict=True))
                    assert got[0].untyped_storage().nbytes() <= max(2**19, 128 * got[0].nbytes)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, (1, 7, 150)))


@pytest.mark.parametrize("maps", [True, False], ids=["mapped", "copied"])
def test_a_fault_costs_no_wait_and_is_raised_once_by_the_first_call_after_it(torch, monkeypatch, maps):
    kind = type(muhlab.gpu())
    if not maps:  # as on a card that is not NVIDIA's
        monkeypatch.setattr(kind, "_map_word", lambda self: None)
    device, rising = kind(0, False, None), torch.arange(3_000_000, device="cuda")
    falling = rising.flip(0)
    for _ in range(3):  # the first call, and then warm ones
        muhlab.merge(rising, rising, device=device)
        torch.cuda._sleep(300_000_000)
        muhlab.merge(rising, falling, device=device)
        assert not torch.cuda.current_stream().query()
        torch.cuda.synchronize()
        with pytest.raises(muhlab.DeviceError, match="was not sorted"):
            muhlab.topk(rising, 1, device=device)
        assert muhlab.topk(rising, 1, device=device)[0].item() == len(rising) - 1
        device.synchronize()


def test_the_ballot_s_twin_gives_the_same_results():
    device, host = type(muhlab.gpu())(0, True, None), batch(0)
    device.profile = replace(device.profile, has_ballot=False)
    assert_same(unwaiting_calls(muhlab, *host, device=device), unwaiting_calls(references, *host))


def test_a_thread_that_borrows_a_card_s_context_is_left_with_none():
    def work():
        with driver.context_of(0):
            assert muhlab.topk(np.float32([1, 3, 2]), 1, device=device)[1] == 1
        driver.call("cuCtxGetCurrent", ctypes.byref(left := ctypes.c_void_p()))
        return left.value

    if (device := muhlab.gpu()).profile.vendor != "nvidia":
        pytest.skip("needs NVIDIA's driver")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() is None


def test_a_torch_graph_replays(torch, gpu):
    keys, values = (torch.from_numpy(array).cuda() for array in batch(0))
    unwaiting_calls(muhlab, keys, values, device=gpu)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = unwaiting_calls(muhlab, keys, values, device=gpu)
    for seed in (1, 2, 3):
        host = batch(seed)
        keys.copy_(torch.from_numpy(host[0])), values.copy_(torch.from_numpy(host[1]))
        graph.replay()
        assert_same(tuple(array.cpu().numpy() for array in got), unwaiting_calls(references, *host))


def test_a_cupy_graph_replays_and_keeps_its_scratch_and_dropped_outputs(cupy, gpu):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        keys, values = map(cupy.asarray, batch(0))
        unwaiting_calls(muhlab, keys, values, device=gpu)
        stream.begin_capture()
        got = unwaiting_calls(muhlab, keys, values, device=gpu)
        graph = stream.end_capture()
        bystanders = [cupy.full(128, 7, np.int32) for _ in range(300)]
        for seed in (1, 2):
            host = batch(seed)
            keys.set(host[0]), values.set(host[1])
            graph.launch(stream)
            assert_same(tuple(array.get() for array in got), unwaiting_calls(references, *host))
        assert all((array.get() == 7).all() for array in bystanders)


@pytest.mark.parametrize("rows", [1, 40, 300])
def test_overlapping_launches_never_see_the_scratch_of_the_call_before(torch, gpu, rows):
    def calls(x):
        options = {"top_k": 900, "top_p": 0.9, "device": gpu}
        return muhlab.topk(x, 900, device=gpu)[1], muhlab.sample(x, **options, seed=1), muhlab.truncate(x, **options)

    inputs = torch.randn(2, rows, 100_000, generator=torch.Generator().manual_seed(0)).cuda()
    portable = muhlab.gpu(portable=True)  # in which no launch overlaps
    expected = [muhlab.truncate(x, top_k=900, top_p=0.9, device=portable).isfinite().sum() for x in inputs]
    first, x = [calls(one) for one in inputs], inputs[0].clone()
    assert all(abs(got[2].isfinite().sum() - count) <= rows for got, count in zip(first, expected, strict=True))
    assert all(one.gather(1, got[0]).equal(one.topk(900).values) for one, got in zip(inputs, first, strict=True))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = calls(x)
    wrong = torch.zeros((), dtype=torch.bool, device="cuda")
    for turn in [0, 1] * 30:
        x.copy_(inputs[turn])
        graph.replay()
        for got, right in zip((*replayed, *calls(x)), 2 * first[turn], strict=True):
            wrong |= (got != right).any()
    assert not wrong


@pytest.mark.full_size
def test_many_tiles_beside_a_busy_stream(torch, gpu):
    policy = several_policies("scan_by_key", gpu, 4, 4)[1]
    ones = torch.ones(100_000 * policy.tile_items, dtype=torch.int32, device="cuda")
    expected = ones.cumsum(0, dtype=torch.int32)
    torch.cuda.synchronize()
    results = []
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 4:
        with torch.cuda.stream(stream):
            results.append(muhlab.scan_by_key(ones, ones, dtype=ones.dtype, policy=policy, device=gpu))
            ones.float().sort()
    rle = several_policies("rle_encode", gpu)[1]
    assert (muhlab.rle_encode((expected - 1) // 3, policy=rle, device=gpu)[1] == 3).all()
    reduce, sort = (several_policies(name, gpu, 4, 4)[1] for name in ("reduce_by_key", "radix_sort"))
    assert (muhlab.reduce_by_key((expected - 1) // 3, ones, policy=reduce, device=gpu)[1] == 3).all()
    results.append(muhlab.radix_sort(expected.flip(0), policy=sort, device=gpu))
    gpu.synchronize()
    assert all(torch.equal(result, expected) for result in results)


@pytest.mark.full_size
def test_no_state_is_left_by_the_last_call(torch, gpu):
    dirt = [torch.full((size,), 0xFF, dtype=torch.uint8, device="cuda") for size in [1 << 16] * 64 + [1 << 26]]
    del dirt  # back to the allocator, which lends it out as scratch
    steps = torch.arange(500_000, dtype=torch.int32, device="cuda")
    for call in range(1000):
        keys = steps[: 500_000 if call % 2 else 7000] // (call + 1)
        within = steps[: len(keys)] % (call + 1) + 1
        assert torch.equal(muhlab.scan_by_key(keys, torch.ones_like(keys), device=gpu), within.long())
        assert torch.equal(muhlab.rle_encode(keys, device=gpu)[1].long(), keys.bincount())
        assert torch.equal(muhlab.reduce_by_key(keys, torch.ones_like(keys), device=gpu)[1].long(), keys.bincount())
        assert torch.equal(muhlab.radix_sort(keys.flip(0), device=gpu), keys)
        assert muhlab.topk(keys, 1, device=gpu)[1].item() == keys[-1].item() * (call + 1)


@pytest.mark.full_size
def test_the_largest_size_works_and_one_more_is_refused(torch):
    most = 2**31 - 1
    x = torch.zeros(most + 9, dtype=torch.uint8, device="cuda")
    for call in (muhlab.rle_encode, lambda x: muhlab.scan_by_key(x, x), lambda x: muhlab.topk(x, 1)):
        with pytest.raises(ValueError, match=str(most)):
            call(x)
    x = x[:most]
    x[-3:] = 1
    for strategy in ("lookback", "multi_pass"):
        policy = replace(selectors.rle_encode(MUH, 1), strategy=strategy)
        assert muhlab.rle_encode(x, policy=policy)[1].tolist() == [most - 3, 3]
        policy = replace(selectors.reduce_by_key(MUH, 1, 1), strategy=strategy)
        assert muhlab.reduce_by_key(x, x, dtype=x.dtype, policy=policy)[1].tolist() == [0, 3]
        ordered = muhlab.radix_sort(x, descending=True, policy=replace(selectors.radix_sort(MUH, 1), strategy=strategy))
        assert ordered[:3].all() and not ordered[3:].any()
    assert muhlab.scan_by_key(x, x, dtype=x.dtype)[-4:].tolist() == [0, 1, 2, 3]
    assert muhlab.scan_by_key(x, x + 200)[-4:].tolist() == [200 * (most - 3), 201, 402, 603]
    for policy in (None, SAMPLED):
        assert muhlab.topk(x, 4, policy=policy)[1].tolist() == [most - 3, most - 2, most - 1, 0]
        assert muhlab.topk(x, 2049, policy=policy)[1].tolist() == [most - 3, most - 2, most - 1, *range(2046)]
    for policy in (None, replace(selectors.merge(MUH, 1), strategy="fused")):
        assert torch.equal(muhlab.merge(x[: 2**30], x[2**30 :], policy=policy), x)


@pytest.mark.full_size
def test_peak_memory_beyond_the_outputs(torch):
    keys = torch.arange(2**28, dtype=torch.int32, device="cuda") // 100
    rows = keys[: 64 * 151936].view(64, -1)
    for name, call, inputs, outputs in (
        ("scan", lambda: muhlab.scan_by_key(keys, keys), 2 * keys.nbytes, 2 * keys.nbytes),
        ("rle", lambda: muhlab.rle_encode(keys), keys.nbytes, 2 * keys.nbytes),
        ("merge", lambda: muhlab.merge(keys[::2], keys[1::2]), keys.nbytes, keys.nbytes),
        ("topk", lambda: muhlab.topk(rows, 2048), rows.nbytes, 64 * 2048 * 12),
    ):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        scratch = torch.cuda.max_memory_allocated() - before - outputs
        print(f"{name}: {scratch} B beyond the outputs, for {inputs} B of input")
        assert scratch < 0.05 * inputs + 2**24


@pytest.fixture
def slice_of_16():
    if muhlab.gpu().profile.vendor != "nvidia" or muhlab.gpu().profile.arch_version < 90:
        pytest.skip("needs green contexts")
    return muhlab.gpu(sms=16)


def test_a_slice_s_kernels_run_on_16_sms(slice_of_16, tmp_path):
    mark_my_sm = 'u32 sm; asm("mov.u32 %0, %%smid;" : "=r"(sm)); args.out[sm] = 1; __nanosleep(20000);'
    for device in (slice_of_16, muhlab.gpu()):
        assert device.download(planted.run(tmp_path, device, mark_my_sm, 20_000)).sum() == device.profile.sm_count
    assert slice_of_16.name == f"16-SM slice of {muhlab.gpu().name}"
    with pytest.raises(ValueError, match="nearest slice"):
        muhlab.gpu(sms=13)


def test_a_slice_keeps_its_place_in_the_caller_s_stream(torch, slice_of_16):
    test_work_goes_on_the_caller_s_stream(torch, slice_of_16)
