"""What a warm call on GPU tensors costs its caller: until it returns ("host"), and until the card is done ("wall")."""

import time
from collections.abc import Callable
from functools import partial

import muhlab
from muhlab.devices.arrays import kind_of
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.checking import as_tuple
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import peers, results, timing

EXPERIMENT = "decode"
WARM_UPS = 20  # Python specialises code only after several runs

Work = Callable[[], object]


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


def rows(benchmark: timing.Benchmark) -> list[results.Row]:
    """The row "torch_host" is the host's time for one trivial PyTorch operation, which shows how quick this host is."""
    import torch

    problem, device = benchmark.problem, benchmark.device
    tensors = peers.tensors(device, benchmark.host)
    arguments = problem.arguments(lambda host: peers.tensors(device, (host,))[0])
    ours = partial(type(problem).call, *tensors, **arguments, device=device)
    benchmark.check(tuple(map(kind_of(tensors[0]).to_numpy, as_tuple(ours()))))

    found = [(name, muhlab.__version__, us) for name, us in zip(("host", "wall"), series(ours, device), strict=True)]
    found.append(("torch_host", peers.torch_version(), series(partial(torch.neg, tensors[0][..., :1]), device)[0]))
    if problem.torch:
        theirs = partial(problem.torch.run, problem, *tensors)
        found.append(("torch_wall", peers.torch_version(), series(theirs, device)[1]))
    return [results.row(problem, device, benchmark.nbytes, name, version, "", us) for name, version, us in found]


def before_and_after(problem: Problem, device: CudaDevice, before: Work, after: Work) -> list[results.Row]:
    nbytes = problem.items * sum(problem.sizes)
    sides = ("before", peers.torch_version(), before), ("after", muhlab.__version__, after)
    return [
        results.row(problem, device, nbytes, name, version, "", series(work, device)[1]) | {"experiment": EXPERIMENT}
        for name, version, work in sides
    ]
