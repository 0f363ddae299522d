"""What a call on GPU tensors costs its caller: until it returns ("host"), and until the card is done ("wall")."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count, islice, product
from math import prod
from typing import Any, NamedTuple

import pandas as pd

import muhlab
from muhlab.devices.arrays import kind_of
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.calls.device import given_or_default
from muhlab.lab.cases.checking import as_tuple, assert_within
from muhlab.lab.cases.listing import problems
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, peers, results, timing

EXPERIMENT = "decode"
WARM_UPS = 20  # Python specialises code only after several runs
REWARMS = 5  # before each sample, or it would find the host's caches full of another contender
MANY_ROWS = 128  # with fewer, there are not enough batch sizes nearby

Work = Callable[[], Any]


class Series(NamedTuple):
    """Samples in microseconds."""

    host: list[float]
    wall: list[float]


def in_turns(works: Mapping[str, Work], device: CudaDevice) -> dict[str, Series]:
    """A shared host changes its speed within milliseconds, so contenders take turns for every sample."""
    import torch

    found = {name: Series([], []) for name in works}
    stream = peers.torch_stream(device) if device.sms else None  # a slice confines PyTorch too
    wait = partial(torch.cuda.synchronize, device.gpu_index) if stream is None else stream.synchronize
    torch.cuda.synchronize(device.gpu_index)  # the inputs may have been made on another stream

    def last_of(calls: int, work: Work) -> tuple[float, float]:
        for _ in range(calls):
            started = time.perf_counter()
            work()
            returned = time.perf_counter()
            wait()
            done = time.perf_counter()
        return 1e6 * (returned - started), 1e6 * (done - started)

    with torch.cuda.stream(stream):
        for work in works.values():
            last_of(WARM_UPS, work)
        for _, (name, work) in product(range(timing.SAMPLES), works.items()):
            host, wall = last_of(REWARMS + 1, work)
            found[name].host.append(host)
            found[name].wall.append(wall)
    return found


def rows(benchmark: timing.Benchmark) -> list[results.Row]:
    """Of policy="auto". The row "torch_host" times one trivial PyTorch operation, to show how quick this host is."""
    import torch

    problem, device = benchmark.problem, benchmark.device
    tensors = peers.tensors(device, benchmark.host)
    ours, theirs = whole_calls(problem, tensors, device)
    fresh, check_fresh = _unseen(problem, tensors, device)
    trivial = partial(torch.neg, tensors[0][..., :1])
    works: dict = {"wall": ours, "unseen_wall": fresh, "torch_host": trivial, "torch_wall": theirs}
    timed = in_turns({name: work for name, work in works.items() if work}, device)
    benchmark.check(_on_host(as_tuple(ours())))  # afterwards, since a repeated call takes another path than the first
    check_fresh()
    found = {"host": timed["wall"].host}
    found |= {name: one.host if name == "torch_host" else one.wall for name, one in timed.items()}
    return [_row(problem, device, benchmark.nbytes, name, us) for name, us in found.items()]


def _row(problem: Problem, device: CudaDevice, nbytes: int, name: str, samples: list[float]) -> results.Row:
    version = peers.torch_version() if contenders.role(name).library == "torch" else muhlab.__version__
    return results.row(problem, device, nbytes, name, version, "", samples)


def whole_calls(problem: Problem, tensors: Sequence[Any], device: CudaDevice) -> tuple[Work, Work | None]:
    """What a user of PyTorch would write with muhlab, and without it."""
    keywords = problem.arguments(lambda host: peers.tensors(device, (host,))[0])
    theirs = partial(problem.torch.run, problem, *tensors) if problem.torch else None
    return partial(type(problem).call, *tensors, **keywords, device=device, policy="auto"), theirs


def _on_host(tensors: Sequence[Any]) -> tuple:
    return tuple(map(kind_of(tensors[0]).to_numpy, tensors))


@cache
def _neighbours(problem: Problem) -> Iterator[Problem]:
    """Ever further away, larger and smaller in turn. It is cached, so that no process gets a shape twice."""
    field = problem.axis.field if getattr(problem, problem.axis.field) >= MANY_ROWS else "size"
    middle = getattr(problem, field)
    for step in count(1):
        for value in (middle + step, middle - step) if 2 * step <= middle else (middle + step,):
            changes: dict = {field: value}
            yield replace(problem, **changes)


def _unseen(problem: Problem, tensors: Sequence[Any], device: CudaDevice) -> tuple[Work, Callable[[], None]]:
    """A call that has a new shape whenever `in_turns` times it, and a check of two more new shapes."""
    import torch

    # The furthest come first, so that the warm-ups build every kernel and grow the allocator's pool.
    near = list(islice(_neighbours(replace(problem, seed=0, workload="")), WARM_UPS + timing.SAMPLES + 2))[::-1]
    extra = max(0, *(one.items - problem.items for one in near))
    longer = [torch.cat([flat, flat.repeat(-(-extra // len(flat)))[:extra]]) for flat in map(torch.ravel, tensors)]
    views = [
        [flat[: prod(shape)].view(shape) for flat, (shape, _) in zip(longer, one.input_layouts(), strict=True)]
        for one in near
    ]
    calls = [whole_calls(one, given, device) for one, given in zip(near, views, strict=True)]
    turns = (calls[new - REWARMS : new + 1] for new in range(WARM_UPS, WARM_UPS + timing.SAMPLES))
    waiting = iter([*calls[:WARM_UPS], *chain.from_iterable(turns)])

    def check() -> None:
        for one, given, (ours, theirs) in zip(near[-2:], views[-2:], calls[-2:], strict=True):
            if not _as_in_pytorch(one, given, got := ours(), theirs):
                assert_within(_on_host(as_tuple(got)), one.bounds(_on_host(given)))

    return lambda: next(waiting)[0](), check


def _as_in_pytorch(problem: Problem, tensors: Sequence[Any], got: Any, theirs: Work | None) -> bool:
    """A quick check on the card. NumPy judges whatever fails it."""
    if not (problem.torch and theirs):
        return False
    found = (problem.torch.outputs(results, problem, *tensors) for results in (got, theirs()))
    return all(one.equal(other) for one, other in zip(*found, strict=True))


def wall_clock(
    algorithm: str,
    before: Work,
    after: Work,
    *,
    device: Device | None = None,
    out: results.Out = None,
    **options: Any,
) -> pd.DataFrame:
    """Time a step of a PyTorch program in two versions, from the call until the card is done, and return two rows.

    `before` uses PyTorch alone, and `after` uses muhlab. `algorithm` and the options, which are those of `benchmark`,
    only describe the step's input in the rows. `out` is a CSV file to append them to. The emulator is never timed, so
    without a GPU neither function is called and there are no rows.

    >>> lab.wall_clock("topk", lambda: x.topk(50), lambda: muhlab.topk(x, 50), rows=64, length=151936, k=50)
    """
    problem, device = problems(algorithm, options)[-1], given_or_default(device)
    if not isinstance(device, CudaDevice):
        return results.as_frame([], "")
    store, nbytes = results.appender(out), problem.items * sum(problem.sizes)
    timed = in_turns({"before": before, "after": after}, device)
    rows = [_row(problem, device, nbytes, name, one.wall) | {"experiment": EXPERIMENT} for name, one in timed.items()]
    store(rows)
    return results.as_frame(rows, "measured live")
