"""The CUDA runtime through ctypes, under the names that `cupy.cuda.runtime` uses. Only calls that CUDA 10.2 has."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_void_p
from types import SimpleNamespace
from typing import Any

from muhlab.devices.base import DeviceError

OUT_OF_MEMORY = 2
FIXES = {
    OUT_OF_MEMORY: "Use a smaller input, or stop other programs on the card.",
    35: "The driver is missing or older than this runtime: check the card with ixsmi or nvidia-smi.",
    100: "No card answers: check ixsmi or nvidia-smi, and CUDA_VISIBLE_DEVICES.",
    101: "There is no card of that number: check CUDA_VISIBLE_DEVICES.",
    **dict.fromkeys(
        (8, 98, 209), "The kernel was built for another card: set its architecture in MUHLAB_COMPILER_FLAGS."
    ),
    701: "The block needs more registers than the card has: use a policy with fewer threads.",
}
OTHER_FIX = "Check the card with ixsmi or nvidia-smi, then run `muhlab selftest` in a new process."


class CudaError(DeviceError):
    status: int


class Cudart:
    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise DeviceError(
                f"cannot load the CUDA runtime: {error}. "
                "Name it in MUHLAB_CUDART, and put its folder on LD_LIBRARY_PATH."
            ) from None
        self._library.cudaGetErrorString.restype = ctypes.c_char_p

    def check(self, status: int, what: str) -> None:
        if status:
            self._library.cudaGetLastError()  # or the next launch would report it again
            text = self._library.cudaGetErrorString(status).decode()
            error = CudaError(f"{what} failed with error {status}: {text}. {FIXES.get(status, OTHER_FIX)}")
            error.status = status
            raise error

    def _call(self, name: str, *arguments: Any) -> None:
        self.check(self._library[name](*arguments), name)

    def _ask(self, name: str, kind: Any, *arguments: Any) -> Any:
        self._call(name, byref(answer := kind()), *arguments)
        return answer.value

    def getDeviceProperties(self, index: int) -> dict[str, bytes]:
        # The struct grows with each release, but always starts with the name.
        return {"name": self._ask("cudaGetDeviceProperties", ctypes.c_char * 16384, index)}

    def deviceGetAttribute(self, attribute: int, index: int) -> int:
        return self._ask("cudaDeviceGetAttribute", c_int, attribute, index)

    def driverGetVersion(self) -> int:
        return self._ask("cudaDriverGetVersion", c_int)

    def getDevice(self) -> int:
        return self._ask("cudaGetDevice", c_int)

    def setDevice(self, index: int) -> None:
        self._call("cudaSetDevice", index)

    def deviceSynchronize(self) -> None:
        self._call("cudaDeviceSynchronize")

    def memGetInfo(self) -> tuple[int, int]:
        self._call("cudaMemGetInfo", byref(free := c_size_t()), byref(total := c_size_t()))
        return free.value, total.value

    def malloc(self, nbytes: int) -> int:
        return self._ask("cudaMalloc", c_void_p, c_size_t(nbytes))

    def free(self, address: int) -> None:
        self._call("cudaFree", c_void_p(address))

    def hostAlloc(self, nbytes: int, flags: int) -> int:
        return self._ask("cudaHostAlloc", c_void_p, c_size_t(nbytes), c_uint(flags))

    def pointerGetAttributes(self, host: int) -> SimpleNamespace:
        return SimpleNamespace(devicePointer=self._ask("cudaHostGetDevicePointer", c_void_p, c_void_p(host), 0))

    def memcpyAsync(self, to: int, source: int, nbytes: int, direction: int, stream: int) -> None:
        self._call("cudaMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(nbytes), direction, c_void_p(stream))

    def memsetAsync(self, address: int, byte: int, nbytes: int, stream: int) -> None:
        self._call("cudaMemsetAsync", c_void_p(address), byte, c_size_t(nbytes), c_void_p(stream))

    def streamSynchronize(self, stream: int) -> None:
        self._call("cudaStreamSynchronize", c_void_p(stream))

    def streamWaitEvent(self, stream: int, event: int) -> None:
        self._call("cudaStreamWaitEvent", c_void_p(stream), c_void_p(event), 0)

    def eventCreate(self) -> int:
        return self._ask("cudaEventCreate", c_void_p)

    def eventRecord(self, event: int, stream: int) -> None:
        self._call("cudaEventRecord", c_void_p(event), c_void_p(stream))

    def eventSynchronize(self, event: int) -> None:
        self._call("cudaEventSynchronize", c_void_p(event))

    def eventElapsedTime(self, start: int, end: int) -> float:
        return self._ask("cudaEventElapsedTime", c_float, c_void_p(start), c_void_p(end))

    def eventDestroy(self, event: int) -> None:
        self._call("cudaEventDestroy", c_void_p(event))
