"""The experiments that test muh's arguments. Each runs twice, on fresh inputs, on the whole card and on a slice."""

import json
import warnings
from collections.abc import Iterator, Sequence, Sized
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import muhlab
from muhlab import selectors
from muhlab.checks import brief
from muhlab.devices.cuda import CudaDevice
from muhlab.hardware import ASSUMED
from muhlab.lab.cases.problem import Problem
from muhlab.lab.cases.radix_sort import RadixSort
from muhlab.lab.cases.reduce_by_key import ReduceByKey
from muhlab.lab.cases.rle_encode import RleEncode
from muhlab.lab.cases.scan_by_key import ScanByKey
from muhlab.lab.cases.topk import Topk
from muhlab.lab.measuring import cub, preparing, results
from muhlab.lab.measuring.suite import SLICE_SMS, variant
from muhlab.lab.measuring.timing import Benchmark, Stopwatch
from muhlab.lab.trials import instrumented
from muhlab.policy import LookbackDelayAlgorithm, Policy
from muhlab.selectors._scaling import delay_v1

MUH = muhlab.profile(ASSUMED)
HUGE_NS = 100_000  # a wait this long cannot hide in the noise
# The recorded rows were taken with the defaults of the functions below.
SIZES = (2**20, 2**22, 2**24, 2**26)
WIDTHS = tuple(range(4, 13))
SHAPES = ((64, 151936, 50), (1, 256, 8), (2, 256, 8), (4096, 256, 8))


class Trial(NamedTuple):
    experiment: str
    problem: Problem
    policies: Sequence[Policy]
    with_cub: bool = False
    with_auto: bool = False
    traced: bool = False
    portable: bool = False
    sliced: bool = True


def _scan(size: int, seed: int) -> Problem:
    return ScanByKey(size, "int32", "float32", seed=seed)


def _rle(size: int, seed: int) -> Problem:
    return RleEncode(size, "int32", workload="sequence_ids", seed=seed)


def _waiting(policy: Policy, kind: str, delay: int, latency: int) -> Policy:
    changes: dict = {"delay_kind": kind, "delay_ns": 0 if kind == "no_delay" else delay, "l2_write_latency": latency}
    return replace(policy, **changes)


def delay(
    sizes: Sequence[int] = SIZES[:3],
    delays: Sequence[int] = (150, 600, 2400),
    latencies: Sequence[int] = (50, 1000),
    seed: int = 0,
) -> list[Trial]:
    scan, rle, trials = selectors.scan_by_key(MUH), selectors.rle_encode(MUH), []
    for make, base in ((_scan, scan), (_rle, rle)):
        grid = (_waiting(base, *point) for point in product(LookbackDelayAlgorithm, delays, latencies))
        policies = list(dict.fromkeys([base, _waiting(base, "no_delay", 0, base.l2_write_latency), *grid]))
        trials += [Trial("delay", make(size, seed), policies, with_cub=True) for size in sizes]
    huge = [
        _waiting(scan, kind, HUGE_NS, scan.l2_write_latency)
        for kind in ("no_delay", "fixed_delay", "exponential_backon")
    ]
    trials += [Trial("step", _scan(n * scan.tile_items, seed), huge, with_cub=True) for n in (490, 499, 500, 510)]
    trials += timeline(seed)
    sleepless = [_waiting(rle, kind, max(delays), max(latencies)) for kind in LookbackDelayAlgorithm]
    trials.append(Trial("sleepless", _rle(max(sizes), seed), sleepless, portable=True))
    reduces = ReduceByKey.listed(sizes, workload="packed_batch", seed=seed)
    return trials + [Trial("rewrite", problem, _reduce_waits(), with_cub=True) for problem in reduces]


def timeline(seed: int = 0) -> list[Trial]:
    policy = selectors.rle_encode(MUH)
    return [Trial("timeline", _rle(600 * policy.tile_items, seed), [policy], traced=True)]


def _reduce_waits() -> list[Policy]:
    """Reduce-by-key's policy for 4-byte keys and values, with CUB's wait and with each of muh's."""
    v2 = selectors.reduce_by_key(MUH)
    row = next(row for row in selectors.table("reduce_by_key") if row["key_size"] == row["value_size"] == 4)
    kind, delay, latency = row["delay_kind"], row["delay_ns"], row["l2_write_latency"]
    return [_waiting(v2, kind, delay, latency), _waiting(v2, kind, *delay_v1(delay, latency)), v2]


def policy_for_bits(bits: int, key_size: int) -> Policy:
    """muh's batched top-k policy, had it chosen this width: as many histograms as fit beside the keys, up to 32."""
    policy = selectors.batched_topk(MUH, key_size)
    room = (MUH.smem_per_block - policy.tile_items * key_size) // (4 << bits)
    return replace(policy, bits_per_pass=bits, max_batches_per_block=min(max(room, 1), 32))


def bits(widths: Sequence[int] = WIDTHS, shapes: Sequence[Sequence[int]] = SHAPES, seed: int = 0) -> list[Trial]:
    if not all(isinstance(shape, Sized) and len(shape) == 3 for shape in shapes):
        raise ValueError(f"shapes is {brief(shapes)}; it must list (rows, length, k), as in [(64, 151936, 50)]")
    trials = []
    for (rows, length, k), workload, key_type in product(shapes, Topk.workloads[:4], ("float32", "bfloat16")):
        problem = Topk(length, key_type, workload=workload, seed=seed, rows=rows, k=k)
        policies = [policy_for_bits(width, problem.sizes[0]) for width in widths]
        is_traced = (workload, key_type) == ("logits", "float32")
        trials.append(Trial("bits", problem, policies, with_auto=True, traced=is_traced))
    return trials


def sort_bits(widths: Sequence[int] = WIDTHS[:-1], size: int = 2**24, seed: int = 0) -> list[Trial]:
    """The tile stays muh's wherever the card has room for it beside the histograms."""
    return [
        Trial(
            "sort_bits", problem, [replace(selectors.radix_sort(MUH, *problem.sizes), bits_per_pass=w) for w in widths]
        )
        for problem in RadixSort.listed([size], seed=seed)
    ]


def cap(sizes: Sequence[int] = SIZES, seed: int = 0) -> list[Trial]:
    capped = selectors.scan_by_key(MUH)
    row = next(row for row in selectors.table("scan_by_key") if row["annotation"] == "vLLM hot path")
    policies = [capped, replace(capped, items_per_thread=row["items_per_thread"])]
    return [Trial("cap", _scan(size, seed), policies, with_cub=True) for size in sizes]


def sweep(size: int, seed: int = 0) -> list[Trial]:
    """A grid of scan-by-key policies around muh's, which a search can be judged against or replayed on."""
    base = selectors.scan_by_key(MUH)
    grid: dict[str, tuple] = {
        "threads_per_block": (128, 224, 256, 320, 384, 512),
        "items_per_thread": (8, 13, 16, 20, 24),
        "load_algorithm": ("direct", "vectorize", "warp_transpose"),
        "store_algorithm": ("direct", "warp_transpose"),
    }
    tiles = [replace(base, **dict(zip(grid, point, strict=True))) for point in product(*grid.values())]
    kinds = ("no_delay", "fixed_delay", "exponential_backon")
    policies = [_waiting(tile, kind, 500, base.l2_write_latency) for tile, kind in product(tiles, kinds)]
    return [Trial("sweep", _scan(size, seed), policies, sliced=False)]


def obstacle(trials: Sequence[Trial], device: CudaDevice) -> str:
    """Why this card cannot run these trials, if it cannot."""
    if any(trial.experiment == "delay" for trial in trials) and not device.profile.has_sleep:
        return "it cannot sleep in this build, so the delays would all be alike"
    if any(trial.experiment == "timeline" for trial in trials) and not device.has_nvidia_features:
        return "its kernels have no clock in this build"
    if any(trial.problem.record.may_wait and not device.trusts_lookback(trial.problem.algorithm) for trial in trials):
        return "`muhlab selftest` has not passed look-back on it"
    return ""


def places(device: CudaDevice, sliced: bool, portable: bool = False) -> Iterator[CudaDevice]:
    yield variant(device, portable or device.portable, sliced=False)
    if sliced and device.profile.vendor == "nvidia" and device.profile.sm_count > SLICE_SMS:
        try:
            yield variant(device, portable or device.portable, sliced=True)
        except (muhlab.DeviceError, ValueError) as error:
            _say_once(f"The slice is left out: {error}")


_say_once = cache(print)


def run(trials: Sequence[Trial], device: CudaDevice, out: results.Out) -> list[results.Row]:
    rows, store, stopwatch = list[results.Row](), results.appender(out), cache(Stopwatch)
    placed = [(trial, place) for trial in trials for place in places(device, trial.sliced, trial.portable)]
    turns: dict[Problem, list[tuple[int, Trial, CudaDevice]]] = {}
    for number, (trial, place) in product((1, 2), placed):
        turns.setdefault(replace(trial.problem, seed=trial.problem.seed + number - 1), []).append(
            (number, trial, place)
        )
    try:
        with device.current(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* ignores the policy's")  # which is what the sleepless trial is about
            for case in preparing.prepared(turns, _builds(placed)):
                benchmark = Benchmark(case, device)
                for number, trial, place in turns[case.problem]:
                    found = _measure(trial, benchmark := benchmark.on(place), stopwatch(place))
                    rows += [row | {"run": number} for row in found]
    finally:  # an interrupted run keeps what it has measured
        store(rows)
    return rows


def _policies(trial: Trial, device: CudaDevice) -> list[Policy]:
    """Fitted as if the card could sleep, so that the delays stay as the trial set them."""
    fitted = [muhlab.fit(p, replace(device.profile, has_sleep=True), *trial.problem.sizes) for p in trial.policies]
    return fitted + [trial.problem.policy("auto", device)] * trial.with_auto


def _builds(placed: Sequence[tuple[Trial, CudaDevice]]) -> Iterator[preparing.Builds]:
    """CUB's come first, since they take longest."""
    yield from (cub.builds(trial.problem, place, _policies(trial, place)) for trial, place in placed if trial.with_cub)
    for trial, place in placed:
        for device in (place, *[instrumented.twin_of(place)] * trial.traced):
            yield preparing.builds(trial.problem, device, _policies(trial, place))


def _measure(trial: Trial, benchmark: Benchmark, stopwatch: Stopwatch) -> list[results.Row]:
    device, problem, policies = benchmark.device, benchmark.problem, _policies(trial, benchmark.device)
    for policy in policies:
        benchmark.ours("muhlab", policy)
    if trial.with_cub:
        benchmark.peers("CUB", partial(cub.with_policies, problem, device, benchmark.inputs, policies), _say_once)
    rows = [row | {"experiment": trial.experiment} for row in benchmark.rows(stopwatch, roof=False)]
    for row, policy in zip(rows, policies if trial.traced else (), strict=False):
        row["trace"] = json.dumps(instrumented.trace(benchmark, policy), separators=(",", ":"))
    return rows
