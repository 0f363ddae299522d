"""What a warm call on GPU tensors costs its caller: until it returns ("host"), and until the card is done ("wall")."""

import time
from collections import defaultdict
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

    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(measure.WARM_UPS + measure.SAMPLES):
        host, wall = timed(ours)
        samples["host", muhlab.__version__].append(host)
        samples["wall", muhlab.__version__].append(wall)
        if problem.algorithm == "topk":
            _returned, wall = timed(partial(torch.topk, tensors[0], problem.k))
            samples["torch_wall", peers.torch_version()].append(wall)
    return [
        results.row(problem, device, bout.expected.nbytes, name, version, "", us[measure.WARM_UPS :])
        for (name, version), us in samples.items()
    ]
