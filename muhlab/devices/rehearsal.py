"""A call without its work: for compiling ahead of time, and for seeing what it would launch."""

from typing import Any

import numpy as np

from muhlab.devices.arrays import Array, dense
from muhlab.devices.base import Device, Fault, Size, Words


class Rehearsal(Device):
    """Stands in for a device, and allocates and runs nothing. If it `builds`, kernels go into the disk cache."""

    fault_address = 0

    def __init__(self, real: Device, builds: bool = True) -> None:
        super().__init__()
        self.real, self.name, self.profile, self.trace = real, real.name, real.profile, real.trace
        self.portable, self._fault, self._builds = real.portable, Fault(), builds
        self.launches: list[tuple[Any, ...]] = []  # the kernel, its blocks, threads and shared bytes

    def compile(self, source: str) -> Any:
        with self.real.current():
            return self.real.compile(source) if self._builds else source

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
