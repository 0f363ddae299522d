"""What is timed in a bout, and PyTorch as a peer."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from muhlab.devices.arrays import kind_of
from muhlab.devices.base import DeviceError
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.problems import Problem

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
    if problem.algorithm not in ("topk", "rle_encode", "radix_sort") or problem.key_type == "V16":
        return []
    x, *carried = tensors(device, inputs)
    import torch

    kind, version = kind_of(x), torch_version()
    stream = torch.cuda.ExternalStream(device.stream(), x.device) if device.stream() else None

    def run() -> Any:
        with torch.cuda.stream(stream):
            if problem.algorithm == "radix_sort":
                keys, order = x.sort(stable=True)
                # As signed integers, since PyTorch cannot index its wider unsigned types.
                return keys, *(
                    v.view(getattr(torch, f"int{8 * v.element_size()}"))[order].view(v.dtype) for v in carried
                )
            return torch.topk(x, problem.k) if problem.k else torch.unique_consecutive(x, return_counts=True)

    def results(found: Any) -> tuple[np.ndarray, ...]:
        device.synchronize()
        if problem.algorithm == "radix_sort":
            return tuple(map(kind.to_numpy, found))
        if not problem.k:
            return kind.to_numpy(found[0]), kind.to_numpy(found[1]).astype(np.int32)
        # PyTorch breaks ties as it likes: its indices need only be distinct and lead to its values.
        indices = found.indices.sort().values
        if not (torch.equal(x.gather(1, found.indices), found.values) and (indices.diff() > 0).all()):
            raise AssertionError("its indices do not lead to its values")
        return (kind.to_numpy(found.values),)

    return [Contender("torch", version, run, results)]
