"""The main device: CuPy compiles with NVRTC, allocates and launches."""

import ctypes
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import compiler, driver, nvrtc, runtime

from muhlab.devices.base import DeviceError, Launch
from muhlab.devices.build import cached
from muhlab.devices.cuda import DEFAULT_SHARED_LIMIT, CudaDevice

OPTIONS = ("--std=c++14",)
MAX_DYNAMIC_SHARED = 8  # the driver's number for this function attribute


class CupyDevice(CudaDevice):
    def __init__(self, index: int, portable: bool) -> None:
        super().__init__(runtime, index, portable)
        self._functions: dict[tuple[Any, str], Any] = {}

    def compile(self, source: str) -> Any:
        # RawModule(code=...) would add -ftz=true, and float32 subnormals would compare and add as zeros.
        def build(target: Path) -> None:
            try:
                target.write_bytes(compiler.compile_using_nvrtc(source, OPTIONS)[0])
            except compiler.CompileException as error:
                raise DeviceError(f"NVRTC could not build a kernel for {self.name}:\n{error}") from None

        identity = (source, OPTIONS, self.profile.vendor, self.profile.arch_version, nvrtc.getVersion())
        return cupy.RawModule(path=str(cached("cupy", ".cubin", identity, build)))

    def launch(self, launch: Launch) -> None:
        module, name, blocks, threads, shared_bytes, arguments, stream, _, _ = launch
        function = self._functions.get((module, name))
        if function is None:
            function = module.get_function(name).kernel
            if shared_bytes > DEFAULT_SHARED_LIMIT and self.profile.vendor == "nvidia":
                driver.funcSetAttribute(function.ptr, MAX_DYNAMIC_SHARED, shared_bytes)
            self._functions[module, name] = function
        # The driver's call takes any stream, PyTorch's too, and the packed struct as it is.
        pointer = ctypes.c_char_p(arguments)
        driver.launchKernel(
            function.ptr, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, ctypes.addressof(pointer), 0
        )

    def allocate(self, nbytes: int) -> tuple[int, Any]:
        memory = cupy.cuda.alloc(nbytes)
        return memory.ptr, memory

    def stream(self) -> int:
        return cupy.cuda.get_current_stream().ptr
