"""What is timed in a benchmark, and PyTorch or a case's own library as a peer."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from muhlab.devices.arrays import Array, kind_of
from muhlab.devices.base import DeviceError
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.counterparts import PeerLibrary
from muhlab.lab.cases.problem import Problem


class Contender(NamedTuple):
    name: str
    version: str
    run: Callable[[], Any]  # enqueues the work
    results: Callable[[Any], tuple[np.ndarray, ...]]  # downloads what `run` returned
    policy: str = ""
    run_turn: Callable[[int], Any] | None = None  # like `run`, for a contender that takes the number of the turn
    way: str = ""  # of contenders that differ only in this, the fastest is kept

    def timed(self) -> Callable[[], Any]:
        run_turn, turns = self.run_turn, count()
        return (lambda: run_turn(next(turns))) if run_turn else self.run


def require_safe_types(device: CudaDevice, arrays: Sequence[Any]) -> None:
    if not device.profile.has_float64 and any(array.dtype == np.float64 for array in arrays):
        raise DeviceError(f"it would compare or add float64 numbers, which may hang {device.name}")


def library(peer: PeerLibrary, problem: Problem, device: CudaDevice, inputs: tuple[Array, ...]) -> list[Contender]:
    return [
        Contender(peer.name, peer.version, partial(run, 0), results, run_turn=run, way=name)
        for name, (run, results) in peer.ways(problem, device, inputs).items()
    ]


def torch_stream(device: CudaDevice) -> Any:
    """For `torch.cuda.stream`, so that PyTorch runs on the same SMs as we do."""
    import torch

    return torch.cuda.ExternalStream(device.stream(), f"cuda:{device.gpu_index}") if device.stream() else None


def torch_version() -> str:
    import torch

    return torch.__version__.partition("+")[0]


def tensors(device: CudaDevice, arrays: tuple[np.ndarray, ...]) -> tuple[Any, ...]:
    require_safe_types(device, arrays)
    import torch

    if not torch.cuda.is_available():
        raise DeviceError("this PyTorch cannot use the card")
    like = torch.empty(0, device=f"cuda:{device.gpu_index}")
    return tuple(kind_of(like).from_numpy(array, like) for array in arrays)


def torch(problem: Problem, device: CudaDevice, inputs: tuple[np.ndarray, ...]) -> list[Contender]:
    """Nothing where PyTorch has no such operation."""
    if not (peer := problem.torch) or problem.key_type == "V16":
        return []
    given = tensors(device, inputs)
    import torch

    stream = torch_stream(device)

    def run() -> Any:
        with torch.cuda.stream(stream):
            return peer.run(problem, *given)

    def results(found: Any) -> tuple[np.ndarray, ...]:
        device.synchronize()
        return tuple(map(kind_of(given[0]).to_numpy, peer.outputs(found, problem, *given)))

    return [Contender("torch", torch_version(), run, results)]
