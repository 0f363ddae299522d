"""What a warm call on GPU tensors costs its caller: until it returns ("host"), and until the card is done ("wall")."""

import time
from collections.abc import Callable
from functools import partial

import muhlab
from muhlab.devices.arrays import kind_of
from muhlab.lab import measure, peers, results


def rows(bout: measure.Bout) -> list[results.Row]:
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

    works = [ours, *[partial(torch.topk, tensors[0], problem.k)] * (problem.algorithm == "topk")]
    turns = [list(map(timed, works)) for _ in range(measure.WARM_UPS + measure.SAMPLES)][measure.WARM_UPS :]
    found = [(name, muhlab.__version__, [turn[0][at] for turn in turns]) for at, name in enumerate(("host", "wall"))]
    if problem.algorithm == "topk":
        found.append(("torch_wall", torch.__version__.partition("+")[0], [turn[1][1] for turn in turns]))
    return [results.row(problem, device, bout.expected.nbytes, name, version, "", us) for name, version, us in found]
