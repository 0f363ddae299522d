"""Check, then time: our kernels, the peers and a plain copy, on one input in one run."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import muhlab
from muhlab.devices.arrays import BYTE, Array
from muhlab.devices.base import DeviceError
from muhlab.devices.cuda import CudaDevice
from muhlab.kernels.stream import stream
from muhlab.lab import peers, references, results
from muhlab.lab.peers import Contender
from muhlab.lab.problems import Problem
from muhlab.policy import Policy, RleEncodePolicy, ScanByKeyPolicy, Strategy

WARM_UPS, SAMPLES = 3, 15
FLUSH_US = 300  # long enough for the host to queue the timed work behind it, so that Python is not timed
COPY_SHAPES = ((16, 1), (16, 2), (16, 4), (4, 4), (4, 8))  # bytes a load, and loads a thread


class Stopwatch:
    """Times work on a cold L2 cache."""

    def __init__(self, device: CudaDevice) -> None:
        self.device, hw = device, device.profile
        self._junk = self.filled(max(4 * hw.l2_bytes, FLUSH_US * hw.bandwidth_gb_s * 1000))

    def filled(self, nbytes: int) -> Array:
        array = self.device.empty((max(16, nbytes // 16 * 16),), BYTE)
        stream(self.device, "fill_words", array, array)
        return array

    def samples(self, works: list[Callable[[], object]]) -> list[list[float]]:
        """Microseconds for each work. They take turns, so that a drifting clock treats all alike."""
        rounds = [[self._cold(work) for work in works] for _ in range(WARM_UPS + SAMPLES)]
        return [list(times) for times in zip(*rounds[WARM_UPS:], strict=True)]

    def _cold(self, work: Callable[[], object]) -> float:
        stream(self.device, "read_words", self._junk, self._junk)
        return self.device.time(work)


def policies(problem: Problem, device: CudaDevice) -> dict[str, Policy]:
    """muh's policy where the card runs it unchanged, else the fitted one; and its other strategy."""
    fitted = problem.policy("fitted", device.profile)
    name = "muh" if fitted == problem.policy("muh", muhlab.profile("bi-v100")) else "fitted"
    if isinstance(fitted, RleEncodePolicy | ScanByKeyPolicy):
        return {name: fitted, "multi_pass": replace(fitted, strategy=Strategy.MULTI_PASS)}
    return {name: fitted}


def measure(problem: Problem, stopwatch: Stopwatch, say: Callable[[str], object]) -> list[results.Row]:
    """A wrong result of ours is an error. A peer that is missing or wrong is left out, and `say` is told why."""
    device, host = stopwatch.device, problem.inputs()
    check, nbytes = problem.expectation(host)
    inputs = tuple(map(device.upload, host))
    contenders = []
    for name, policy in policies(problem, device).items():
        run, download = partial(problem.run, device, inputs, policy), partial(problem.download, device)
        _poison(device, run())
        try:
            check(download(run()))
        except AssertionError as error:
            raise DeviceError(f"on {device.name} the {name} policy's {problem} is wrong: {error}") from None
        contenders.append(Contender(name, muhlab.__version__, run, download, json.dumps(policy.as_dict())))
    for label, make in (
        ("CUB", lambda: peers.cub(problem, device, inputs)),
        ("PyTorch", lambda: peers.torch(problem, device, host)),
    ):
        try:
            if peer := make():
                check(peer.results(peer.run()))
                contenders.append(peer)
        except (AssertionError, ImportError, RuntimeError) as error:
            say(f"{label} is left out: {error}")

    copies = list(_copies(stopwatch, nbytes // 2))
    times = stopwatch.samples([contender.run for contender in contenders] + copies)
    roof = min(times[len(contenders) :], key=np.median)
    rows = [
        results.row(problem, device, c.name, c.version, c.policy, nbytes, t)
        for c, t in zip(contenders, times, strict=False)
    ]
    return [*rows, results.row(problem, device, "copy", muhlab.__version__, "", nbytes, roof)]


def _poison(device: CudaDevice, outputs: tuple[Array, ...]) -> None:
    """The next run reuses this memory, where an earlier, right result would hide items that it fails to write."""
    for array in outputs:
        device.fill(array, 0xA5, device.stream())


def _copies(stopwatch: Stopwatch, nbytes: int) -> Iterator[Callable[[], None]]:
    device, source = stopwatch.device, stopwatch.filled(nbytes)
    to = device.empty(source.shape, BYTE)

    def end_of(array: Array) -> np.ndarray:
        kept = min(array.nbytes, 1 << 16)
        return device.download(array._replace(address=array.address + array.nbytes - kept, shape=(kept,)))

    for shape in COPY_SHAPES:
        copy = partial(stream, device, "copy_words", source, to, *shape)
        _poison(device, (to,))
        copy()
        references.assert_same(end_of(to), end_of(source))
        yield copy
