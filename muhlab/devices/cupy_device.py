"""The main device: CuPy compiles with NVRTC, allocates and launches. It uses only what CuPy 11.4 has."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import compiler, driver, nvrtc, runtime

from muhlab.devices.base import DeviceError, Launch
from muhlab.devices.build import cached
from muhlab.devices.cuda import DEFAULT_SHARED_LIMIT, CudaDevice

OPTIONS = ("--std=c++14",)
FIX = "To build with the SDK's own compiler instead, set MUHLAB_DEVICE=toolchain."
MAX_DYNAMIC_SHARED = 8  # the driver's number for this function attribute


class CupyDevice(CudaDevice):
    backend, driven_by = "cupy", f"CuPy {cupy.__version__}"

    def __init__(self, index: int, portable: bool, sms: int | None) -> None:
        self._context = -1
        super().__init__(runtime, index, portable, sms)
        with self.current():
            self._context = driver.ctxGetCurrent()
        self._functions: dict[tuple[Any, str, int], Any] = {}

    def is_current(self) -> bool:
        # A new thread has no context until the runtime gives it one, and the driver's launch does not ask for that.
        context = driver.ctxGetCurrent()
        return bool(context) and (context == self._context or runtime.getDevice() == self.gpu_index)

    def compile(self, source: str) -> Any:
        # RawModule(code=...) would add -ftz=true, and float32 subnormals would compare and add as zeros.
        def build(target: Path) -> None:
            try:
                target.write_bytes(self._machine_code(source))
            except (compiler.CompileException, RuntimeError) as error:
                raise DeviceError(f"NVRTC ({' '.join(OPTIONS)}) failed for {self.name}:\n{error}\n{FIX}") from None

        identity = (source, OPTIONS, self.profile.vendor, self.profile.arch_version, nvrtc.getVersion())
        return cupy.RawModule(path=str(cached("cupy", ".cubin", identity, build)))

    def _machine_code(self, source: str) -> bytes:
        if self.profile.vendor == "nvidia":
            return compiler.compile_using_nvrtc(source, OPTIONS)[0]
        # That call always adds NVIDIA's -arch. CoreX's NVRTC needs none, and CUDA 10.2 has only getPTX for its output.
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, OPTIONS)
            return nvrtc.getPTX(program) + b"\0"  # CuPy drops the last byte, taking it for the end of a text
        except nvrtc.NVRTCError as error:
            raise DeviceError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)

    def launch(self, launch: Launch) -> None:
        self.launcher(launch, ctypes.create_string_buffer(launch.arguments))(launch.stream)

    def launcher(self, launch: Launch, words: ctypes.Array) -> Callable[[int], None]:
        module, name, blocks, threads, shared_bytes = launch[:5]
        function = self._functions.get((module, name, shared_bytes))
        if function is None:
            function = module.get_function(name).kernel
            if shared_bytes > DEFAULT_SHARED_LIMIT and self.profile.vendor == "nvidia":
                driver.funcSetAttribute(function.ptr, MAX_DYNAMIC_SHARED, shared_bytes)
            self._functions[module, name, shared_bytes] = function
        # The driver's call takes any stream, PyTorch's too, and the packed struct as it is.
        start = partial(driver.launchKernel, function.ptr, blocks, 1, 1, threads, 1, 1, shared_bytes)
        pointer = ctypes.pointer(words)
        return lambda stream: start(stream, ctypes.addressof(pointer), 0)

    def allocate(self, nbytes: int) -> tuple[int, Any]:
        memory = cupy.cuda.alloc(nbytes)
        return memory.ptr, memory

    def stream(self) -> int:
        return super().stream() or cupy.cuda.get_current_stream().ptr
