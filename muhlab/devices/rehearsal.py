"""A call without its work, for seeing what it would compile and launch."""

from typing import Any

import numpy as np

from muhlab.devices.arrays import Array, dense
from muhlab.devices.base import Device, Fault, Size, Words


class Rehearsal(Device):
    """Stands in for a device, and builds, allocates and runs nothing."""

    fault_address = 0

    def __init__(self, real: Device) -> None:
        super().__init__()
        self.name, self.profile, self.trace = real.name, real.profile, real.trace
        self.portable, self._fault = real.portable, Fault()
        self.sources: list[str] = []
        self.launches: list[tuple[Any, ...]] = []  # the kernel, its blocks, threads and shared bytes

    def compile(self, source: str) -> Any:
        self.sources.append(source)
        return source

    def launcher(self, module: Any, name: str, blocks: Size, threads: Size, shared_bytes: Size, words: Words) -> tuple:
        return lambda *sizes: self.launches.append((name, *sizes)), blocks, threads, shared_bytes

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return dense(0, shape, dtype, None)

    def upload(self, host: np.ndarray) -> Array:
        return self.empty(host.shape, host.dtype)

    def download(self, array: Array, stream: int | None = None) -> np.ndarray:
        return np.zeros(array.shape, array.dtype)

    def set_bytes(self, address: int, byte: int, nbytes: int, stream: int) -> None:
        pass
