"""FlashInfer as a peer of top-k and the sampler, built from the headers in its wheel."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.arrays import BYTE, Array
from muhlab.devices.base import Device, DeviceError
from muhlab.devices.build import cached, run_compiler
from muhlab.lab.cases.checking import best_first
from muhlab.lab.cases.counterparts import PeerLibrary, Way

SOURCE = Path(__file__).with_suffix(".cu")
VERSION = "0.7.8.post1"
INSTALL = f"pip install --no-deps flashinfer-python=={VERSION} nvidia-curand"
HEADERS = ("include", "cccl/cub", "cccl/libcudacxx/include", "cccl/thrust", "spdlog/include")
FLAGS = ("-std=c++17", "-O3", "-DNDEBUG", "-use_fast_math", "--expt-relaxed-constexpr")  # as in its own builds
WORKSPACE_BYTES = 1 << 20
MOST_SORTED_K = 2048  # the most that its top-k kernels sort
INDEX = np.dtype(np.int32)

_load = cache(ctypes.CDLL)


def _includes() -> list[str]:
    try:
        wheel, curand = metadata.distribution("flashinfer-python"), metadata.distribution("nvidia-curand")
    except metadata.PackageNotFoundError:
        raise DeviceError(f"its headers are missing: {INSTALL}") from None
    if wheel.version != VERSION:
        raise DeviceError(f"muhlab calls the kernels of version {VERSION}, and not of {wheel.version}: {INSTALL}")
    folders = [wheel.locate_file(f"flashinfer/data/{folder}") for folder in HEADERS]
    return [f"-I{folder}" for folder in (*folders, curand.locate_file("nvidia/cu13/include"))]


def built(arch: int) -> Path:
    """Takes nvcc and a few minutes, but no GPU."""
    flags = [*FLAGS, f"-arch=sm_{arch}{'a' * (arch >= 90)}", "-shared", "-Xcompiler=-fPIC"]

    def build(target: Path) -> None:
        run_compiler(["nvcc", *flags, *_includes(), SOURCE, "-o", target], "It needs CUDA 13's nvcc on the PATH.")

    return cached("flashinfer", ".so", (SOURCE.read_text(encoding="utf-8"), flags, VERSION), build)


class FlashInfer(PeerLibrary):
    """`chains` gives a problem's k, and the functions in SOURCE that solve it."""

    name, label, version = "flashinfer", "FlashInfer", VERSION

    def __init__(self, chains: Callable[[Any], tuple[int, Sequence[str]]]) -> None:
        self.chains = chains

    def ways(self, problem: Any, device: Device, inputs: tuple[Array, ...]) -> dict[str, Way]:
        k, chains = self.chains(problem)
        if problem.key_type != "float32" or not chains:
            return {}
        if device.profile.vendor != "nvidia":
            raise DeviceError("it does not build for this card")
        if getattr(device, "sms", None):
            raise DeviceError("it counts on the whole card's SMs, and may wait for blocks that a slice cannot start")
        library, (logits,), rows = _load(str(built(device.profile.arch_version))), inputs, problem.rows
        narrowed, probabilities = (device.empty(logits.shape, logits.dtype) for _ in range(2))
        ids, tokens = device.empty((rows, max(1, k)), INDEX), device.empty((rows,), INDEX)
        valid, workspace = (device.empty((size,), BYTE) for size in (rows, WORKSPACE_BYTES))
        options = map(problem.arguments(device.upload).get, ("temperature", "top_p", "top_k"))
        arrays = [logits, *options, narrowed, probabilities, ids, tokens, valid]

        def run(chain: str, states: Array, turn: int) -> tuple[Array, ...]:
            addresses = [array.address if array else 0 for array in (*arrays, states, workspace)]
            job = rows, problem.size, k, *addresses, WORKSPACE_BYTES, problem.seed + turn, device.stream()
            if code := library[chain]((ctypes.c_uint64 * len(job))(*job)):
                raise DeviceError(f"its chain {chain!r} returned CUDA error {code}")
            return narrowed, tokens

        def result(chain: str) -> np.ndarray:
            if chain == "mask":
                return device.download(narrowed)
            if chain in ("sorted", "unsorted"):  # of equal values it keeps any, so its indices need not be ours
                values = device.download(narrowed._replace(shape=(rows, k), strides=(k, 1)))
                return values if chain == "sorted" else best_first(values)
            drawn = device.download(tokens)
            return (device.download(ids)[range(rows), drawn] if chain == "shortlisted" else drawn).astype(np.int64)

        def way(chain: str) -> Way:
            states = device.upload(np.zeros(WORKSPACE_BYTES, BYTE))
            return Way(partial(run, chain, states), lambda _: (result(chain),))

        return {chain: way(chain) for chain in chains}
