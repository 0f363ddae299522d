"""Check, then time: our kernels, the peers and a plain copy, on one input in one run."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple

import numpy as np

import muhlab
from muhlab.devices.arrays import BYTE, Array
from muhlab.devices.base import DeviceError
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import checking
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import results
from muhlab.lab.measuring.bounds_check import within
from muhlab.lab.measuring.peers import Contender
from muhlab.lab.measuring.stream import stream
from muhlab.policy import Policy

WARM_UPS, SAMPLES = 3, 15
POISON = 0xA5
FLUSH_US = 300  # long enough for the host to queue the timed work behind it, so that Python is not timed
FLUSHES = (1, 6)  # ahead of a sample, and ahead of its second try if the host was late
COPY_SHAPES = ((16, 1), (16, 2), (16, 4), (4, 4), (4, 8))  # bytes a load, and loads a thread


class Stopwatch:
    """Times work on a cold L2 cache."""

    def __init__(self, device: CudaDevice) -> None:
        self.device = device
        self._junk = self.filled(4 * device.profile.l2_bytes)
        # A card's stated bandwidth may be missing, and a slice has less, so the flush is sized by timing it.
        sweep_us = min(self._cold(self._sweep) for _ in range(5))
        self._junk = self.filled(int(self._junk.nbytes * max(1, FLUSH_US / sweep_us)))

    def filled(self, nbytes: int) -> Array:
        array = self.device.empty((max(16, nbytes // 16 * 16),), BYTE)
        stream(self.device, "fill_words", array, array)
        return array

    def samples(
        self,
        works: Sequence[Callable[[], object]],
        count: int | None = None,
        before: Callable[[], object] | None = None,
    ) -> list[list[float]]:
        """Microseconds for each work. They take turns, so that a drifting clock treats all alike.

        `before` runs ahead of each flush, untimed.
        """
        rounds = [[self._cold(work, before) for work in works] for _ in range(WARM_UPS + (count or SAMPLES))]
        return [list(times) for times in zip(*rounds[WARM_UPS:], strict=True)]

    def _sweep(self) -> None:
        stream(self.device, "read_words", self._junk, self._junk)

    def _cold(self, work: Callable[[], object], before: Callable[[], object] | None = None) -> float:
        """If the flush ends before the host has queued all the work, the card's idle time would count as the work's."""
        flushing_since, is_late = 0.0, False

        def queue() -> None:
            nonlocal is_late
            work()
            is_late = 1e6 * (perf_counter() - flushing_since) > FLUSH_US

        for flushes in FLUSHES:
            if before:
                before()
            flushing_since = perf_counter()
            for _ in range(flushes):
                self._sweep()
            us = self.device.time(queue)
            if not is_late:
                break
        return us


class Prepared(NamedTuple):
    """A problem's input and reference on the host. They take long to make, so benchmarks share them."""

    problem: Problem
    host: tuple[np.ndarray, ...]
    bounds: checking.Bounds

    @classmethod
    def of(cls, problem: Problem, host: tuple[np.ndarray, ...] = ()) -> "Prepared":
        return cls(problem, host := host or problem.inputs(), problem.bounds(host))


class Benchmark:
    """One problem's input on one device, and the contenders whose results on it were right."""

    def __init__(self, prepared: Prepared | Problem, device: CudaDevice) -> None:
        self.problem, self.host, self.bounds = prepared if isinstance(prepared, Prepared) else Prepared.of(prepared)
        self.device = device
        self.inputs = tuple(map(device.upload, self.host))
        self.contenders: list[Contender] = []
        self.nbytes = self.problem.bytes_moved(self.host, [least for least, _ in self.bounds])
        self._judged = False

    def on(self, device: CudaDevice) -> "Benchmark":
        """With no contenders yet, on another build or slice of the same card. It shares what has been uploaded."""
        twin = copy.copy(self)
        twin.device, twin.contenders = device, []
        return twin

    def check(self, results: tuple[np.ndarray, ...]) -> None:
        checking.assert_within(results, self.bounds)

    def ours(self, name: str, policy: Policy, waits: bool = False) -> None:
        """A wrong result of ours is an error. With `waits`, the time includes fetching the last output, a count."""

        def run(turn: int = 0) -> tuple[Array, ...]:
            outputs = self.problem.run_turn(self.device, self.inputs, policy, turn)
            if waits:
                self.device.download(outputs[-1])
            return outputs

        download = partial(self.problem.download, self.device)
        self.poison(run())
        try:
            self.admit(Contender(name, muhlab.__version__, run, download, json.dumps(policy.as_dict()), run))
        except AssertionError as error:
            raise DeviceError(f"on {self.device.name}, {self.problem} is wrong: {error}\n{policy}") from None

    def peers(self, label: str, make: Callable[[], Sequence[Contender]], say: Callable[[str], object]) -> None:
        """A peer that is missing or wrong is left out, and `say` is told why."""
        try:
            for peer in make():
                self.admit(peer, bounds=self.problem.peer_bounds(self.host))
        except (AssertionError, ImportError, OSError, RuntimeError) as error:
            say(f"{label} is left out: {error}")

    def admit(self, contender: Contender, *, bounds: checking.Bounds | None = None) -> None:
        """`bounds` take the place of ours."""
        outputs = contender.run()
        if bounds:
            checking.assert_within(contender.results(outputs), bounds)
        # The host judges the first result, and any that the card does not accept: only it can say what is wrong.
        elif not (self._judged and self._right_on_device(outputs)):
            self.check(contender.results(outputs))
        self._judged = True
        self.poison([array for array in outputs if isinstance(array, Array)])
        self.contenders.append(contender)

    @cached_property
    def _bounds_on_device(self) -> list[tuple[Array, Array]]:
        upload = self.device.upload
        return [
            (low := upload(least), low if most is least or callable(most) else upload(most))
            for least, most in self.bounds
        ]

    def _right_on_device(self, outputs: Sequence[object]) -> bool:
        pairs = zip(outputs, self._bounds_on_device, strict=True)
        return all(isinstance(got, Array) and within(self.device, got, *edges) for got, edges in pairs)

    def poison(self, outputs: Sequence[Array]) -> None:
        """The next run reuses this memory, where a right result would hide items that it fails to write."""
        for array in outputs:
            self.device.fill(array, POISON, self.device.stream())

    def rows(self, stopwatch: Stopwatch, roof: bool) -> list[results.Row]:
        """Time every contender, and with `roof` the fastest of several copies of as many bytes."""
        nbytes, count = self.nbytes, len(self.contenders)
        copies = list(plain_copies(stopwatch, nbytes // 2)) if roof else []
        times = stopwatch.samples([*(contender.timed() for contender in self.contenders), *copies])
        row = partial(results.row, self.problem, self.device, nbytes)
        rows, ways = [], dict[str, dict[str, results.Row]]()
        for contender, us in zip(self.contenders, times[:count], strict=True):
            found = row(contender.name, contender.version, contender.policy, us)
            if contender.way:
                ways.setdefault(contender.name, {})[contender.way] = found
            else:
                rows.append(found)
        for rivals in ways.values():
            trace = json.dumps({f"{way}_us": one["median_us"] for way, one in rivals.items()})
            rows.append(min(rivals.values(), key=itemgetter("median_us")) | {"trace": trace})
        return rows + ([row("copy", muhlab.__version__, "", min(times[count:], key=np.median))] if roof else [])

    def rows_of_alternatives(self, stopwatch: Stopwatch) -> Iterator[results.Row]:
        """With the policy that such a call runs by default."""
        for problem in self.problem.alternatives():
            other = Benchmark(Prepared.of(problem, self.host), self.device)
            other.ours(problem.alternative, problem.policy(None, self.device))
            yield from other.rows(stopwatch, roof=False)


def plain_copies(stopwatch: Stopwatch, nbytes: int) -> Iterator[Callable[[], None]]:
    device, source = stopwatch.device, stopwatch.filled(nbytes)
    to = device.empty(source.shape, BYTE)

    def end_of(array: Array) -> np.ndarray:
        kept = min(array.nbytes, 1 << 16)
        return device.download(array._replace(address=array.address + array.nbytes - kept, shape=(kept,)))

    for shape in COPY_SHAPES:
        work = partial(stream, device, "copy_words", source, to, *shape)
        device.fill(to, POISON, device.stream())
        work()
        checking.assert_same(end_of(to), end_of(source))
        yield work
