"""`lab.check_port` on the usual bugs of a port, and `lab.benchmark` on a user's kernel."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import muhlab
from muhlab import RawKernel, lab
from muhlab.lab.frames import benchmark
from muhlab.lab.measuring import own_kernel, timing
from muhlab.lab.measuring.rounding import first_difference

# One source with a switch, so that it is built once for each profile.
SOURCE = """
__global__ void port(int which, const float* x, float* out, int* count) {
  __shared__ float s[64];
  const int t = threadIdx.x, lane = t % warpSize;
  float value = x[t];
  if (which == 0 || which == 1) {
    for (int step = which ? warpSize / 2 : 16; step; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
    if (lane == 0) atomicAdd(out, value);
  }
  if (which == 2 || which == 3) {
    const unsigned long long votes = __ballot_sync(~0ull, value > 0);
    if (lane == 0) atomicAdd(count, which == 3 ? __popcll(votes) : __popc(unsigned(votes)));
  }
  if (which >= 4 && which <= 6) {
    s[t] = value;
    if (which == 5) __syncwarp();
    if (which == 6) __syncthreads();
    out[t] = s[t ^ 1];
  }
  if (which == 7) out[atomicAdd(count, 1)] = value;
  if (which == 8) out[t] += value;
}
"""
OF_32_LANES, OF_ANY_WARP, NARROW_BALLOT, WIDE_BALLOT, NO_BARRIER, WARP_BARRIER, BARRIER, IN_ANY_ORDER, ADDS = range(9)
KERNEL, X = RawKernel(SOURCE, "port"), np.random.default_rng(0).random(64, np.float32)
EMULATOR = muhlab.emulator("h100")


def arguments(which):
    return which, X, np.zeros(64, np.float32), np.zeros(1, np.int32)


def checked(which, **options):
    return lab.check_port(KERNEL, 1, 64, arguments(which), **options)


def test_a_reduction_that_assumes_32_lanes_is_caught():
    check = checked(OF_32_LANES)
    assert not check and check.difference[:2] == (2, (0,))
    assert check.difference[2:4] == pytest.approx((X.sum(), X[:32].sum()))
    assert "args[2][0] is" in repr(check) and "with 32 lanes" in repr(check)


def test_a_ballot_kept_in_32_bits_is_caught():
    assert "args[3][0] is 64 with 32 lanes and 32 with 64" in repr(checked(NARROW_BALLOT))


def test_shared_memory_read_without_a_barrier_is_caught():
    narrow, wide = checked(NO_BARRIER).findings
    assert all("race on byte" in one and "block 0, thread" in one and "s[t ^ 1]" in one for one in (narrow, wide))


def test_a_warp_s_barrier_publishes_only_on_nvidia_s_card():
    (finding,) = checked(WARP_BARRIER).findings
    assert finding.startswith("With 64 lanes") and "__syncwarp() publishes nothing" in finding


@pytest.mark.parametrize("which", [OF_ANY_WARP, WIDE_BALLOT, BARRIER])
def test_the_mended_kernels_pass_and_leave_their_arguments(which):
    check = lab.check_port(KERNEL, 1, 64, args := arguments(which))
    assert check and not check.notes and any(array.any() for array in check.outputs["h100"].values())
    assert not args[2].any() and not args[3].any()


def test_an_output_that_follows_the_thread_order_fails_unless_it_is_ignored():
    assert "the thread order matters: args[2]" in repr(checked(IN_ANY_ORDER))
    assert checked(IN_ANY_ORDER, ignore=2)


def test_shared_memory_that_only_the_h100_has_is_a_finding():
    (finding,) = checked(BARRIER, shared_mem=200_000, orders=1).findings
    assert "bi-v100-reported allows 131072 B" in finding


@pytest.mark.parametrize("options", [{"orders": 0}, {"tolerance": -1}, {"ignore": 4}, {"seed": 0.5}])
def test_a_wrong_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        checked(BARRIER, **options)


@pytest.mark.parametrize(
    ("got", "tolerance", "item"),
    [
        ([100.001, 1e-6, np.nan, np.inf, 100], None, None),
        ([100.001, 0, np.nan, np.inf, 100], 0, (0,)),
        ([100.1, 0, np.nan, np.inf, 100], None, (0,)),
        ([100, np.nan, np.nan, np.inf, 100], None, (1,)),
        ([100, 0, 0, np.inf, 100], None, (2,)),
        ([100, 0, np.nan, -np.inf, 100], None, (3,)),
    ],
)
def test_only_rounding_is_allowed_for(got, tolerance, item):
    difference = first_difference({0: np.float32([100, 0, np.nan, np.inf, 100])}, {0: np.float32(got)}, tolerance)
    assert (difference and difference.item) == item


def timed(device, which=ADDS, **options):
    return lab.benchmark(KERNEL, 1, 64, arguments(which), device=device, **options)


def test_without_a_gpu_a_kernel_is_checked_and_not_timed(capsys):
    assert timed(EMULATOR, expected={2: X}).empty
    assert "port is right on the CPU emulator, h100 profile. No time is recorded" in capsys.readouterr().out
    with pytest.raises(AssertionError, match=r"port is wrong: args\[2\]\[0\]"):
        timed(EMULATOR, expected={2: X + 1})
    for options, message in (({"expected": {1: X}}, r"may write are \[2, 3\]"), ({"sizes": 4}, "call benchmark")):
        with pytest.raises((TypeError, ValueError), match=message):
            timed(EMULATOR, **options)


@pytest.fixture
def card(clock, monkeypatch):
    """The counting clock, as a card. `started_from` gets what each launch of the kernel found in its output."""

    def launch(launch):
        output = next(buffer.array for buffer in launch.buffers if buffer.name == "args[2]")
        clock.started_from.append(clock.download(output))
        module.launch(launch)

    module, clock.started_from = EMULATOR.compile_raw(KERNEL.definition), []
    clock.runtime = SimpleNamespace(memcpyAsync=lambda to, source, size, *_: ctypes.memmove(to, source, size))
    clock.compile_raw = lambda _: module._replace(launch=launch)
    monkeypatch.setattr(benchmark, "CudaDevice", type(clock))
    monkeypatch.setattr(timing, "COPY_SHAPES", timing.COPY_SHAPES[:1])
    return clock


def test_measured_rows_are_stored_shown_compared_and_found_again(card, tmp_path, monkeypatch):
    before, after = (timed(card, name=name, out=tmp_path / "rows.csv") for name in ("first", "copy"))
    assert len(card.started_from) == 10 and not np.any(card.started_from)
    assert list(after["implementation"]) == ["your copy", "copy"] and set(after["bytes"]) == {2 * X.nbytes + 4}
    assert "first; your copy; copy of as many bytes" in repr(lab.plot(pd.concat([before, after])))
    assert lab.table(before)["vs_copy"].item() == before["median_us"][1] / before["median_us"][0]
    changes = lab.compare(before, after).set_index("implementation")
    assert changes["ratio"]["your copy"] == before["median_us"][0] / after["median_us"][0]

    monkeypatch.setattr(own_kernel, "RECORDED", tmp_path)
    found = timed(EMULATOR)
    assert list(found["median_us"]) == [*before["median_us"], *after["median_us"]]
    assert set(found["origin"]) == {"recorded"} and timed(EMULATOR, BARRIER).empty


@pytest.mark.gpu
def test_a_gpu_times_a_kernel_beside_a_copy():
    source = "__global__ void twice(float* x) { x[blockIdx.x * 256 + threadIdx.x] *= 2; }"
    kernel, x = RawKernel(source, "twice"), np.ones(2**24, np.float32)
    small, large = (lab.benchmark(kernel, n // 256, 256, (x[:n],), expected={0: 2 * x[:n]}) for n in (2**12, 2**24))
    assert list(large["implementation"]) == ["twice", "copy"] and set(large["device"]) == {muhlab.gpu().name}
    assert (large["median_us"] > 2 * small["median_us"]).all() and (x == 1).all()
