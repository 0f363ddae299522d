"""The main device: CuPy compiles with NVRTC, allocates and launches. It uses only what CuPy 11.4 has."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import compiler, driver, nvrtc, runtime

from muhlab.devices.arrays import BYTE, dense
from muhlab.devices.base import DeviceError, Size, Words
from muhlab.devices.build import CompileError, cached
from muhlab.devices.cuda import DEFAULT_SHARED_LIMIT, CudaDevice
from muhlab.devices.driver import overlapping_launch
from muhlab.devices.raw import SIGNATURE_BYTES, RawLaunch, RawModule, RawSource, parameters_in
from muhlab.devices.sources import build_for_card, build_reached
from muhlab.devices.sources.excerpts import Excerpt
from muhlab.devices.sources.nvrtc import for_nvrtc

OPTIONS = ("--std=c++14",)
FIX = "To build with the SDK's own compiler instead, set MUHLAB_DEVICE=toolchain."
RAW_LAUNCH_FIX = "Check the block's size and its shared memory, or run the kernel on the emulator."
MAX_DYNAMIC_SHARED = 8  # the driver's number for this function attribute
OVERLAP_ARCH, OVERLAP_DRIVER = 90, 12030  # an older driver cannot capture such a launch in a graph


class CupyDevice(CudaDevice):
    backend, driven_by = "cupy", f"CuPy {cupy.__version__}"

    def __init__(self, index: int, portable: bool, sms: int | None) -> None:
        self._context = -1
        super().__init__(runtime, index, portable, sms)
        with self.current():
            self._context = driver.ctxGetCurrent()
        self._modules: list[Any] = []  # never unloaded, since a graph may hold their kernels

    @property
    def compiler_release(self) -> int:
        return nvrtc.getVersion()[0]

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
        self._modules.append(module := cupy.RawModule(path=str(cached("cupy", ".cubin", identity, build))))
        return module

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

    def compile_raw(self, source: RawSource) -> RawModule:
        def build(code: RawSource, part: Excerpt | None) -> tuple[Any, Any, Callable[[], bool]]:
            # Built by CuPy itself, so that it finds CUDA's headers and computes what cupy.RawKernel would.
            text, options = for_nvrtc(code, part, self.profile)
            try:
                module = cupy.RawModule(code=text, options=options, name_expressions=[code.name])
                return module, module.get_function(code.name).kernel, part.is_stale if part else bool
            except (compiler.CompileException, RuntimeError) as error:
                raise CompileError(f"{str(error)[:6000]}\n{FIX}", str(error)) from None

        # CoreX's NVRTC is not known to have a flag for float constants, so there they are rewritten in the excerpt.
        builder = build_reached if self.profile.vendor == "iluvatar" else build_for_card
        module, function, is_stale = builder(source, self.profile, build, "with NVRTC")
        signature = self.download(dense(module.get_global("muhlab_signature").ptr, (SIGNATURE_BYTES,), BYTE, module))

        def launch(launch: RawLaunch) -> None:
            shape, values = (*launch.grid, *launch.block, launch.shared_bytes), launch.addresses()
            try:
                if launch.shared_bytes and self.profile.vendor == "nvidia":
                    driver.funcSetAttribute(function.ptr, MAX_DYNAMIC_SHARED, launch.shared_bytes)
                driver.launchKernel(function.ptr, *shape, launch.stream, ctypes.addressof(values), 0)
            except RuntimeError as error:
                raise DeviceError(f"launching {source.name} failed: {error}. {RAW_LAUNCH_FIX}") from None

        return RawModule(parameters_in(signature.tobytes()), launch, is_stale)

    def launcher(self, module: Any, name: str, blocks: Size, threads: Size, shared_bytes: Size, words: Words) -> tuple:
        function = module.get_function(name).kernel.ptr  # which lasts as long as the module
        if self.profile.vendor == "nvidia" and (isinstance(shared_bytes, str) or shared_bytes > DEFAULT_SHARED_LIMIT):
            # All that the card has, or this would lower the limit under a kernel's launches of another size.
            driver.funcSetAttribute(function, MAX_DYNAMIC_SHARED, self.profile.smem_per_block)
        # The driver's call takes any stream, PyTorch's too, and the packed struct as it is.
        return driver.launchKernel, function, blocks, 1, 1, threads, 1, 1, shared_bytes, "stream", words.pointer, 0

    def overlapping_launcher(self, *launch: Any) -> tuple:
        plain = self.launcher(*launch)
        kernel_waits = self.has_nvidia_features and self.profile.arch_version >= OVERLAP_ARCH  # as in arch.cuh
        if not kernel_waits or runtime.driverGetVersion() < OVERLAP_DRIVER:
            return plain
        _, function, *sizes_and_stream, arguments, _ = plain
        return overlapping_launch(function, arguments), *sizes_and_stream

    def allocate(self, nbytes: int) -> tuple[int, Any]:
        memory = cupy.cuda.alloc(nbytes)
        return memory.ptr, memory

    def stream(self) -> int:
        return super().stream() or cupy.cuda.get_current_stream().ptr
