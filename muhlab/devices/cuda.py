"""What all real cards share: everything that is a call to the CUDA runtime."""

import ctypes
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from threading import get_ident
from typing import Any

import numpy as np

from muhlab import hardware
from muhlab._version import __version__
from muhlab.checks import whole_number
from muhlab.devices import driver
from muhlab.devices.arrays import Array, dense
from muhlab.devices.base import FAULT_BYTES, KEPT_SCRATCH, Device, DeviceError, Fault, ThreadMemory
from muhlab.devices.build import cache_path
from muhlab.devices.query import query_profile
from muhlab.notices import warn

TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3
PINNED, PORTABLE_AND_MAPPED = 0, 3
OLDEST_IN_CUDA_13 = 75  # of the architectures that it builds for
DEFAULT_SHARED_LIMIT = 49152  # NVIDIA's cards give a kernel more only when asked
OPTIONAL_FEATURES = ("has_subnormals", "has_sleep", "has_cache_hints", "has_bulk_copy", "has_indivisible_64bit")


class CudaDevice(Device):
    """`runtime` offers the CUDA runtime's calls under the names that `cupy.cuda.runtime` gives them."""

    gpu_index: int
    backend: str

    def __init__(self, runtime: Any, index: int, portable: bool, sms: int | None) -> None:
        super().__init__()
        self.runtime, self.gpu_index, self.portable, self.sms = runtime, index, portable, sms
        self.queried = query_profile(runtime, index)
        self._require_compiler_support()
        version = runtime.driverGetVersion()
        self.driver = f"CUDA {version // 1000}.{version % 1000 // 10}"
        self.profile = self._probed() or self.queried
        if portable:
            self.profile = replace(self.profile, **dict.fromkeys(OPTIONAL_FEATURES, False))  # type: ignore[arg-type]
        self._slice = 0
        self._threads: dict[int, ThreadMemory | None] = {}
        with self.current():
            self._make_fault_flag()
            if sms is not None:
                self._cut_slice(sms)
        self.name = self.profile.name

    def __repr__(self) -> str:
        return f"<muhlab device: {self}>"

    def __str__(self) -> str:
        return f"{self.name}, through {self.driven_by}{', portable build' * self.portable}"

    @property
    @abstractmethod
    def driven_by(self) -> str: ...

    @property
    @abstractmethod
    def compiler_release(self) -> int:
        """The major version of CUDA that its compiler is from. It is asked only on NVIDIA's cards."""

    def _require_compiler_support(self) -> None:
        hw = self.queried
        if hw.vendor == "nvidia" and hw.arch_version < OLDEST_IN_CUDA_13 and self.compiler_release >= 13:
            raise DeviceError(
                f"CUDA {self.compiler_release} does not build for the {hw.name} (sm_{hw.arch_version}); install the "
                'cuda12 extra in place of cuda13 (pip install ".[cuda12]"), or use the nvcc of CUDA 12'
            )

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[int, Any]:
        """An address, and an object that frees it when dropped."""

    @property
    def memory_bytes(self) -> int:
        with self.current():
            return self.runtime.memGetInfo()[1]

    @property
    def probe_file(self) -> Path:
        return cache_path("cards", ".toml", (self.queried.name, self.driver, self.backend))

    @property
    def lookback_pass_file(self) -> Path:
        """Names the algorithms whose look-back the self-test saw work with this card, driver, compiler and muhlab."""
        return cache_path("cards", ".passed", (self.queried.name, self.driver, self.backend, __version__))

    def trusts_lookback(self, algorithm: str) -> bool:
        if self.profile.vendor == "nvidia":
            return True
        passed = self.lookback_pass_file
        return passed.exists() and algorithm.encode() in passed.read_bytes().split()

    def _probed(self) -> hardware.Profile | None:
        """What a probe found, which outranks what the card says of itself."""
        if not self.probe_file.exists():
            return None
        try:
            hw = hardware.profile(self.probe_file)
        except (OSError, ValueError) as error:
            warn(f"the probe's findings are ignored ({error}); run `muhlab probe` again")
            return None
        if hw.vendor != self.queried.vendor:
            return None
        return replace(hw, has_float64=False) if hw.vendor == "iluvatar" else hw  # it may hang, whatever a probe saw

    def _map_word(self) -> tuple[ctypes.c_uint32, int] | None:
        """A word of the host's memory, and the address at which kernels can write it."""
        # Only NVIDIA's cards are known to map any host memory.
        if self.profile.vendor == "nvidia":
            with suppress(RuntimeError):
                host = self.runtime.hostAlloc(FAULT_BYTES, PORTABLE_AND_MAPPED)
                if address := self.runtime.pointerGetAttributes(host).devicePointer:
                    return ctypes.c_uint32.from_address(host), address
        return None

    def thread_memory(self) -> ThreadMemory | None:
        if (thread := get_ident()) not in self._threads:
            mapped = self._map_word()
            self._threads[thread] = mapped and ThreadMemory(self, *mapped, self.runtime.malloc(KEPT_SCRATCH))
        return self._threads[thread]

    def _make_fault_flag(self) -> None:
        # In mapped host memory a call can look at the flag without waiting.
        self.fault_is_mapped = bool(mapped := self._map_word())
        if mapped:
            self.fault_address, self._fault = mapped[1], Fault.from_address(ctypes.addressof(mapped[0]))
        else:
            self.fault_address, self._fault = self.runtime.malloc(FAULT_BYTES), Fault()
            with suppress(RuntimeError):  # a copy to memory that is not pinned is as right, but waits
                self._fault = Fault.from_address(self.runtime.hostAlloc(FAULT_BYTES, PINNED))
        self._clear_fault()

    def _clear_fault(self) -> None:
        self._fault.value = 0
        if not self.fault_is_mapped:
            self.runtime.memsetAsync(self.fault_address, 0, FAULT_BYTES, 0)
            self.runtime.streamSynchronize(0)  # or a call on another stream could read the flag before it is cleared

    def copy_fault(self, stream: int) -> None:
        self.runtime.memcpyAsync(ctypes.addressof(self._fault), self.fault_address, FAULT_BYTES, TO_HOST, stream)

    def _take_fault(self) -> int:
        """Waits for the card, since work under way would set the flag again, and a sound call would be blamed."""
        with self.current():
            self.runtime.deviceSynchronize()
            self._drain(self.stream())
            found = self._fault.value
            self._clear_fault()
        return found

    def _cut_slice(self, sms: int) -> None:
        hw = self.profile
        if hw.vendor != "nvidia":
            raise ValueError(f"sms is {sms}, but {hw.name} has no green contexts; leave it out")
        self._slice = driver.slice_stream(self.gpu_index, whole_number("sms", sms, most=hw.sm_count))
        self.profile = replace(hw, name=f"{sms}-SM slice of {hw.name}", sm_count=sms)

    def stream(self) -> int:
        return self._slice

    def current(self) -> AbstractContextManager[Any]:
        if self.is_current():
            return nullcontext()
        if (previous := self.runtime.getDevice()) == self.gpu_index:  # a new thread, which has no context yet
            self.runtime.setDevice(previous)
            return nullcontext()
        return driver.context_of(self.gpu_index) if self.profile.vendor == "nvidia" else self._switched_from(previous)

    def is_current(self) -> bool:
        return self.runtime.getDevice() == self.gpu_index

    @contextmanager
    def _switched_from(self, previous: int) -> Iterator[None]:
        self.runtime.setDevice(self.gpu_index)
        try:
            yield
        finally:
            self.runtime.setDevice(previous)

    def fork(self, caller: int) -> int:
        if self._slice:
            self._order(caller, self._slice)
        return self._slice or caller

    def join(self, caller: int) -> None:
        if self._slice:
            self._order(self._slice, caller)

    def _order(self, earlier: int, later: int) -> None:
        if earlier == later:
            return
        event = self.runtime.eventCreate()
        self.runtime.eventRecord(event, earlier)
        self.runtime.streamWaitEvent(later, event)
        self.runtime.eventDestroy(event)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        address, owner = self.allocate(dense(0, shape, dtype, None).nbytes)
        return dense(address, shape, dtype, owner)

    def upload(self, host: np.ndarray) -> Array:
        host = np.asarray(host, order="C")
        array = self.empty(host.shape, host.dtype)
        self._copy(array.address, host.ctypes.data, host.nbytes, TO_DEVICE, self.stream())
        return array

    def download(self, array: Array, stream: int | None = None) -> np.ndarray:
        host, stream = np.empty(array.shape, array.dtype), self.stream() if stream is None else stream
        self._copy(host.ctypes.data, array.address, host.nbytes, TO_HOST, stream)
        return host

    def _copy(self, to: int, source: int, nbytes: int, direction: int, stream: int) -> None:
        if nbytes:
            self.runtime.memcpyAsync(to, source, nbytes, direction, stream)
        self.wait(stream)

    def wait(self, stream: int) -> None:
        self._drain(stream)
        self.raise_fault()

    def _drain(self, stream: int) -> None:
        if not self.fault_is_mapped:
            self.copy_fault(stream)
        self.runtime.streamSynchronize(stream)

    def set_bytes(self, address: int, byte: int, nbytes: int, stream: int) -> None:
        self.runtime.memsetAsync(address, byte, nbytes, stream)

    def synchronize(self) -> None:
        with self.current():
            self.runtime.deviceSynchronize()
            self.wait(self.stream())

    def time(self, work: Callable[[], object]) -> float:
        """Microseconds between device events on either side of what `work` puts on this device's stream."""
        runtime, stream = self.runtime, self.stream()
        start, end = runtime.eventCreate(), runtime.eventCreate()
        try:
            runtime.eventRecord(start, stream)
            work()
            runtime.eventRecord(end, stream)
            runtime.eventSynchronize(end)
            self.wait(stream)
            return 1000 * runtime.eventElapsedTime(start, end)
        finally:
            runtime.eventDestroy(start)
            runtime.eventDestroy(end)
