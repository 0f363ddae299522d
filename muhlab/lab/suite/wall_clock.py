"""What a warm call on GPU tensors costs its caller: until it returns ("host"), and until the card is done ("wall")."""

import time
from collections.abc import Callable
from functools import partial

import muhlab
from muhlab.devices.arrays import kind_of
from muhlab.lab import measure, peers, results

WARM_UPS = 20  # Python specialises code only after several runs


def rows(bout: measure.Bout) -> list[results.Row]:
    """The row "torch_host" is the host's time for one trivial PyTorch operation, which shows how quick this host is."""
    import torch

    problem, device = bout.problem, bout.device
    tensors = peers.tensors(device, bout.host)
    ours = partial(problem.run, device, tensors, None)
    bout.expected.check(tuple(map(kind_of(tensors[0]).to_numpy, ours())))

    def timed(work: Callable[[], object]) -> tuple[float, float]:
        started = time.perf_counter()
        work()
        returned = time.perf_counter()
        torch.cuda.synchronize(device.gpu_index)
        return 1e6 * (returned - started), 1e6 * (time.perf_counter() - started)

    def series(work: Callable[[], object]) -> list[list[float]]:
        """Not in turns, or each contender would find the host's caches filled by the other."""
        pairs = [timed(work) for _ in range(WARM_UPS + measure.SAMPLES)]
        return [list(us) for us in zip(*pairs[WARM_UPS:], strict=True)]

    found = [(name, muhlab.__version__, us) for name, us in zip(("host", "wall"), series(ours), strict=True)]
    found.append(("torch_host", peers.torch_version(), series(partial(torch.neg, tensors[0][..., :1]))[0]))
    if problem.algorithm == "topk":
        found.append(("torch_wall", peers.torch_version(), series(partial(torch.topk, tensors[0], problem.k))[1]))
    return [results.row(problem, device, bout.expected.nbytes, name, version, "", us) for name, version, us in found]
