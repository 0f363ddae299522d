"""What is timed in a benchmark, and PyTorch as a peer."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from muhlab.devices.arrays import kind_of
from muhlab.devices.base import DeviceError
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.problem import Problem

# In a notebook, importing PyTorch makes tqdm ask for widgets, though nothing here draws a progress bar.
warnings.filterwarnings("ignore", "IProgress not found", module="tqdm")


class Contender(NamedTuple):
    name: str
    version: str
    run: Callable[[], Any]  # enqueues the work
    results: Callable[[Any], tuple[np.ndarray, ...]]  # downloads what `run` returned
    policy: str = ""


def require_safe_types(device: CudaDevice, arrays: Sequence[Any]) -> None:
    if not device.profile.has_float64 and any(array.dtype == np.float64 for array in arrays):
        raise DeviceError(f"it would compare or add float64 numbers, which may hang {device.name}")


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

    stream = torch.cuda.ExternalStream(device.stream(), given[0].device) if device.stream() else None

    def run() -> Any:
        with torch.cuda.stream(stream):
            return peer.run(problem, *given)

    def results(found: Any) -> tuple[np.ndarray, ...]:
        device.synchronize()
        return tuple(map(kind_of(given[0]).to_numpy, peer.outputs(found, problem, *given)))

    return [Contender("torch", torch_version(), run, results)]
