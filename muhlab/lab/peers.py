"""The libraries that we are timed beside: CUB, from the cuda-cccl wheel, and PyTorch."""

import ctypes
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from muhlab.devices.arrays import BYTE, Array, kind_of
from muhlab.devices.base import DeviceError
from muhlab.devices.build import cached, run_compiler
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.problems import Problem

SOURCE = Path(__file__).with_name("cub_peer.cu")
INT = np.dtype(np.int32)
C_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "V16": "__uint128_t",
}


class Contender(NamedTuple):
    name: str
    version: str
    run: Callable[[], Any]  # enqueues the work
    results: Callable[[Any], tuple[np.ndarray, ...]]  # downloads what `run` returned
    policy: str = ""


def build_cub(problem: Problem, arch: int) -> Path:
    """Needs nvcc and no GPU. The cache entry does not depend on where the wheel is installed."""
    try:
        wheel = metadata.distribution("cuda-cccl")
    except metadata.PackageNotFoundError:
        raise DeviceError("CUB's headers are missing: pip install cuda-cccl==1.2.1") from None
    types = {"KEY_T": problem.key_type, "VALUE_T": problem.value_type}
    flags = [
        "-std=c++17",
        "-O3",
        f"-arch=sm_{arch}",
        "-shared",
        "-Xcompiler=-fPIC",
        f"-DPEER_{problem.algorithm}",
    ]
    flags += [f"-D{role}={C_TYPES.get(name, f'{name}_t')}" for role, name in types.items() if name]
    flags += ["-DNEEDS_BFLOAT16"] * ("bfloat16" in types.values())
    flags += [f"-DROW_LENGTH={problem.size}", f"-DTOP_K={problem.k}"] * (problem.algorithm == "topk")
    include = wheel.locate_file("cuda/cccl/headers/include")
    fix = "The CUB peer needs the CUDA toolkit's nvcc on the PATH, and types and sizes that CUB supports."

    def build(target: Path) -> None:
        run_compiler(["nvcc", *flags, f"-I{include}", SOURCE, "-o", target], fix)

    return cached("cub", ".so", (SOURCE.read_text(encoding="utf-8"), flags, wheel.version), build)


def cub(problem: Problem, device: CudaDevice, inputs: tuple[Array, ...]) -> Contender:
    library = ctypes.CDLL(str(build_cub(problem, device.profile.arch_version)))
    size, keys = (problem.size,), inputs[0].dtype
    layouts: dict[str, list[tuple[tuple[int, ...], np.dtype]]] = {
        "scan_by_key": [(size, inputs[-1].dtype)],
        "rle_encode": [(size, keys), (size, INT), ((1,), INT)],
        "merge": [(size, array.dtype) for array in inputs[::2]],
        "topk": [((problem.rows, problem.k), dtype) for dtype in (keys, INT)],
    }
    outputs = tuple(device.empty(*layout) for layout in layouts[problem.algorithm])
    arrays = (ctypes.c_void_p * 6)(*(array.address for array in (*inputs, *outputs)))
    sizes = (ctypes.c_int * 4)(*(array.shape[0] for array in inputs))
    nbytes = ctypes.c_size_t()

    def call(scratch: int | None) -> tuple[Array, ...]:
        stream = ctypes.c_void_p(device.stream())
        if code := library.run(ctypes.c_void_p(scratch), ctypes.byref(nbytes), arrays, sizes, stream):
            raise DeviceError(f"CUB's {problem.algorithm} returned CUDA error {code}")
        return outputs

    def results(outputs: tuple[Array, ...]) -> tuple[np.ndarray, ...]:
        got = problem.download(device, outputs)
        return (got[0], _ties_by_index(*got)) if problem.algorithm == "topk" else got

    call(None)
    scratch = device.empty((max(1, nbytes.value),), BYTE)
    version = library.cub_version()
    return Contender(
        "cub",
        f"{version // 100000}.{version // 100 % 1000}.{version % 100}",
        lambda: call(scratch.address),
        results,
    )


def _ties_by_index(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """CUB chooses the lower indices among ties, but lists equal values in any order."""
    ties = np.cumsum(values != np.roll(values, 1, axis=1), axis=1)
    return np.take_along_axis(indices, np.lexsort((indices, ties)), axis=1).astype(np.int64)


def torch(problem: Problem, device: CudaDevice, inputs: tuple[np.ndarray, ...]) -> Contender | None:
    """None where PyTorch has no such operation."""
    if problem.algorithm not in ("topk", "rle_encode") or problem.key_type == "V16":
        return None
    import torch

    if not torch.cuda.is_available():
        raise DeviceError("this PyTorch cannot use the card")
    like = torch.empty(0, device=f"cuda:{device.gpu_index}")
    kind = kind_of(like)
    x = kind.from_numpy(inputs[0], like)

    def run_lengths(found: tuple) -> tuple[np.ndarray, ...]:
        return kind.to_numpy(found[0]), kind.to_numpy(found[1]).astype(INT)

    def best(found: Any) -> tuple[np.ndarray, ...]:
        # PyTorch breaks ties as it likes: its indices need only be distinct and lead to its values.
        indices = found.indices.sort().values
        if not (torch.equal(x.gather(1, found.indices), found.values) and (indices.diff() > 0).all()):
            raise AssertionError("its indices do not lead to its values")
        return (kind.to_numpy(found.values),)

    version = torch.__version__.partition("+")[0]
    if problem.algorithm == "topk":
        return Contender("torch", version, lambda: torch.topk(x, problem.k), best)
    return Contender("torch", version, lambda: torch.unique_consecutive(x, return_counts=True), run_lengths)
