"""What all real cards share: everything that is a call to the CUDA runtime."""

import ctypes
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from muhlab.devices.arrays import Array, dense
from muhlab.devices.base import Device
from muhlab.hardware import Profile

# The runtime's own numbers for device attributes, copy directions and flags.
ATTRIBUTES = {"threads": 1, "smem": 8, "warp": 10, "sms": 16, "memory_khz": 36, "bus_bits": 37, "l2": 38}
MAJOR, MINOR, SMEM_OPT_IN = 75, 76, 97
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3
PORTABLE_AND_MAPPED = 3
DEFAULT_SHARED_LIMIT = 49152  # NVIDIA's cards give a kernel more only when asked


class CudaDevice(Device):
    """`runtime` offers the CUDA runtime's calls under the names that `cupy.cuda.runtime` gives them."""

    gpu_index: int

    def __init__(self, runtime: Any, index: int, portable: bool) -> None:
        super().__init__()
        self.runtime, self.gpu_index, self.portable = runtime, index, portable
        self.name = runtime.getDeviceProperties(index)["name"].decode()
        self.profile = self._query_profile()
        if portable:
            self.profile = replace(
                self.profile,
                has_subnormals=False,
                has_sleep=False,
                has_cache_hints=False,
                has_bulk_copy=False,
                has_indivisible_64bit=False,
            )
        with self.current():
            # In mapped host memory, so that a call can look at it without waiting for the card.
            flag = runtime.hostAlloc(4, PORTABLE_AND_MAPPED)
            self.fault_address = runtime.pointerGetAttributes(flag).devicePointer
        self._fault = ctypes.c_uint32.from_address(flag)
        self._fault.value = 0

    def _query_profile(self) -> Profile:
        def ask(attribute: int) -> int:
            return self.runtime.deviceGetAttribute(attribute, self.gpu_index)

        facts = {name: ask(attribute) for name, attribute in ATTRIBUTES.items()}
        name, arch = self.name.lower(), 10 * ask(MAJOR) + ask(MINOR)
        iluvatar, nvidia = "iluvatar" in name, name.startswith(("nvidia", "tesla", "quadro", "geforce"))
        return Profile(
            name=self.name,
            vendor="nvidia" if nvidia else "iluvatar" if iluvatar else "unknown",
            arch_version=100 if iluvatar else arch,  # muh's number; CoreX reports 7.0
            sm_count=facts["sms"],
            warp_size=facts["warp"],
            max_threads_per_block=facts["threads"],
            smem_per_block=max(facts["smem"], ask(SMEM_OPT_IN) if nvidia else 0),
            l2_bytes=max(1, facts["l2"]),
            bandwidth_gb_s=max(1, facts["memory_khz"] * facts["bus_bits"] // 4_000_000),
            has_float64=nvidia,
            has_subnormals=nvidia,
            has_sleep=nvidia and arch >= 70,
            has_cache_hints=nvidia,
            has_bulk_copy=nvidia and arch >= 90,
            has_indivisible_64bit=nvidia,
        )

    @property
    def driver(self) -> str:
        version = self.runtime.driverGetVersion()
        return f"CUDA {version // 1000}.{version % 1000 // 10}"

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[int, Any]:
        """An address, and an object that frees it when dropped."""

    def current(self) -> AbstractContextManager[Any]:
        previous = self.runtime.getDevice()
        return nullcontext() if previous == self.gpu_index else self._switched_from(previous)

    @contextmanager
    def _switched_from(self, previous: int) -> Iterator[None]:
        self.runtime.setDevice(self.gpu_index)
        try:
            yield
        finally:
            self.runtime.setDevice(previous)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        address, owner = self.allocate(dense(0, shape, dtype, None).nbytes)
        return dense(address, shape, dtype, owner)

    def upload(self, host: np.ndarray) -> Array:
        host = np.asarray(host, order="C")
        array = self.empty(host.shape, host.dtype)
        self._copy(array.address, host.ctypes.data, host.nbytes, TO_DEVICE, self.stream())
        return array

    def download(self, array: Array, stream: int | None = None) -> np.ndarray:
        host = np.empty(array.shape, array.dtype)
        self._copy(host.ctypes.data, array.address, host.nbytes, TO_HOST, self.stream() if stream is None else stream)
        return host

    def _copy(self, to: int, source: int, nbytes: int, direction: int, stream: int) -> None:
        if nbytes:
            self.runtime.memcpyAsync(to, source, nbytes, direction, stream)
        self.runtime.streamSynchronize(stream)
        self.raise_fault()

    def fill(self, array: Array, byte: int, stream: int) -> None:
        self.runtime.memsetAsync(array.address, byte, array.nbytes, stream)

    def synchronize(self) -> None:
        with self.current():
            self.runtime.deviceSynchronize()
        self.raise_fault()

    def time(self, work: Callable[[], object]) -> float:
        """Microseconds between device events on either side of what `work` puts on this device's stream."""
        runtime, stream = self.runtime, self.stream()
        start, end = runtime.eventCreate(), runtime.eventCreate()
        try:
            runtime.eventRecord(start, stream)
            work()
            runtime.eventRecord(end, stream)
            runtime.eventSynchronize(end)
            self.raise_fault()
            return 1000 * runtime.eventElapsedTime(start, end)
        finally:
            runtime.eventDestroy(start)
            runtime.eventDestroy(end)
