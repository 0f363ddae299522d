"""What a call on GPU tensors costs its caller: until it returns ("host"), and until the card is done ("wall")."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count, islice
from math import prod
from typing import Any

import muhlab
from muhlab.devices.arrays import kind_of
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.checking import as_tuple, assert_within
from muhlab.lab.cases.problem import Problem, Work
from muhlab.lab.measuring import peers, results, timing

EXPERIMENT = "decode"
WARM_UPS = 20  # Python specialises code only after several runs
MANY_ROWS = 128  # with fewer, there are not enough batch sizes nearby


def series(work: Work, device: CudaDevice) -> tuple[list[float], list[float]]:
    """Microseconds of host and wall. Contenders do not take turns, or each would find the host's caches cold."""
    import torch

    host, wall = [], []
    stream = peers.torch_stream(device) if device.sms else None  # a slice confines PyTorch too
    wait = partial(torch.cuda.synchronize, device.gpu_index) if stream is None else stream.synchronize
    torch.cuda.synchronize(device.gpu_index)  # the inputs may have been made on another stream
    with torch.cuda.stream(stream):
        for _ in range(WARM_UPS + timing.SAMPLES):
            started = time.perf_counter()
            work()
            returned = time.perf_counter()
            wait()
            wall.append(1e6 * (time.perf_counter() - started))
            host.append(1e6 * (returned - started))
    return host[WARM_UPS:], wall[WARM_UPS:]


def rows(benchmark: timing.Benchmark, policy: str | None = None, unseen: bool = False) -> list[results.Row]:
    """The row "torch_host" is the host's time for one trivial PyTorch operation, which shows how quick this host is."""
    import torch

    problem, device = benchmark.problem, benchmark.device
    tensors = peers.tensors(device, benchmark.host)
    keywords = problem.arguments(lambda host: peers.tensors(device, (host,))[0]) | {"device": device, "policy": policy}
    ours, theirs = problem.whole_calls(tensors, **keywords)

    found = dict(zip(("host", "wall"), series(ours, device), strict=True))
    benchmark.check(_on_host(as_tuple(ours())))  # afterwards, since a repeated call takes another path than the first
    if unseen:
        found["unseen_wall"] = _unseen(problem, tensors, device, keywords)
    found["torch_host"] = series(partial(torch.neg, tensors[0][..., :1]), device)[0]
    if theirs:
        found["torch_wall"] = series(theirs, device)[1]
    row = partial(results.row, problem, device, benchmark.nbytes)
    return [
        row(name, peers.torch_version() if name in results.PEERS else muhlab.__version__, "", us)
        for name, us in found.items()
    ]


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


def _unseen(problem: Problem, tensors: Sequence[Any], device: CudaDevice, keywords: dict[str, Any]) -> list[float]:
    """The wall clock of calls that each have a shape of their own."""
    import torch

    # The furthest come first, so that the warm-ups build every kernel and grow the allocator's pool.
    near = list(islice(_neighbours(replace(problem, seed=0)), WARM_UPS + timing.SAMPLES + 2))[::-1]
    extra = max(0, *(one.items - problem.items for one in near))
    longer = [torch.cat([flat, flat.repeat(-(-extra // len(flat)))[:extra]]) for flat in map(torch.ravel, tensors)]
    views = [
        [flat[: prod(shape)].view(shape) for flat, (shape, _) in zip(longer, one.input_layouts(), strict=True)]
        for one in near
    ]
    calls = [one.whole_calls(given, **keywords) for one, given in zip(near, views, strict=True)]
    waiting = iter(calls)
    wall = series(lambda: next(waiting)[0](), device)[1]
    # Two more are checked. A check between the samples would leave the host's caches cold.
    for one, given, (ours, theirs) in zip(near[-2:], views[-2:], calls[-2:], strict=True):
        if not _as_in_pytorch(one, given, got := ours(), theirs):
            assert_within(_on_host(as_tuple(got)), one.bounds(_on_host(given)))
    return wall


def _as_in_pytorch(problem: Problem, tensors: Sequence[Any], got: Any, theirs: Work | None) -> bool:
    """A quick check on the card. NumPy judges whatever fails it."""
    if not (problem.torch and theirs):
        return False
    found = (problem.torch.outputs(results, problem, *tensors) for results in (got, theirs()))
    return all(one.equal(other) for one, other in zip(*found, strict=True))


def before_and_after(problem: Problem, device: CudaDevice, before: Work, after: Work) -> list[results.Row]:
    nbytes = problem.items * sum(problem.sizes)
    sides = ("before", peers.torch_version(), before), ("after", muhlab.__version__, after)
    return [
        results.row(problem, device, nbytes, name, version, "", series(work, device)[1]) | {"experiment": EXPERIMENT}
        for name, version, work in sides
    ]
