"""Devices that run nothing: they see what a call would compile, launch and allocate."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import muhlab
from muhlab.devices.arrays import dense
from muhlab.devices.base import Device, Fault
from muhlab.devices.toolchain import Toolchain
from muhlab.devices.toolchain_device import ToolchainDevice

HOPPER = muhlab.profile("h100")
REPORTED = muhlab.profile("bi-v100-reported")
PORTABLE = replace(REPORTED, warp_size=32, max_threads_per_block=1024, has_ballot=True)


class DryDevice(Device):
    name = "dry run"
    fault_address = 0

    def __init__(self, profile, compiler=lambda source: source):
        super().__init__()
        self.profile, self.compiler = profile, compiler
        self._fault = Fault()
        self.built, self.launches, self.allocated = [], [], []

    def compile(self, source):
        self.built.append(self.compiler(source))
        return source

    def launcher(self, module, name, blocks, threads, shared_bytes, words):
        return partial(self.launch, name), blocks, threads, shared_bytes, "regions"

    def launch(self, name, blocks, threads, shared_bytes, regions):
        self.launches.append(SimpleNamespace(name=name, blocks=blocks, threads=threads, shared_bytes=shared_bytes))

    def empty(self, shape, dtype):
        self.allocated.append(dense(0, shape, dtype, None))
        return self.allocated[-1]

    def upload(self, host):
        return muhlab.emulator().upload(host)

    def download(self, array, stream=None):
        return np.zeros(array.shape, array.dtype)

    def set_bytes(self, address, byte, nbytes, stream):
        pass


@cache
def nvrtc_cubin(source, arch=90, form="CUBIN", optimised=True):
    """The machine code or the "PTX", and the compiler's log with each kernel's resources."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [b"--std=c++14", f"-arch={'sm' if form == 'CUBIN' else 'compute'}_{arch}".encode(), b"--ptxas-options=-v"]
    options += [] if optimised else [b"--Ofast-compile=max"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])  # not bytes: Python shares those of length 1
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    cubin = bytearray(getattr(nvrtc, f"nvrtcGet{form}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{form}")(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(cubin), log.decode()


class Target(DryDevice):
    """Its compiler returns the names of the kernels in what it built."""

    declared = frozenset()  # in the sources, even if under an #if

    def compile(self, source):
        self.declared |= set(_kernels_of(source))
        return super().compile(source)

    @property
    def kernels(self):
        return set().union(*self.built)


def kernels_in(folder):
    return {name for file in folder.rglob("*.cu*") for name in _kernels_of(file.read_text(encoding="utf-8"))}


def _kernels_of(source):
    return re.findall(r"^KERNEL\((\w+)", source, re.MULTILINE)


def _nvrtc(profile, **how):
    return Target(profile, lambda source: re.findall(r"entry function '(\w+)'", nvrtc_cubin(source, **how)[1]))


@cache
def _clang_for_64_lanes(source):
    target = ["-x", "hip", "--offload-arch=gfx90a", "--cuda-device-only", "-nogpulib", "-nogpuinc"]
    options = ["-std=c++14", "-pedantic-errors", "-O2", "-S", "-o", "-"]
    options += ["-include", Path(__file__).parent / "fixtures" / "wave64.h"]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.hip")).write_text(source)
        done = subprocess.run([sys.executable, "-m", "ziglang", "clang", *target, *options, file], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    text = done.stdout.decode()
    assert set(re.findall(r"\.wavefront_size: (\d+)", text)) == {"64"}
    assert set(re.findall(r"\.group_segment_fixed_size: (\d+)", text)) == {"0"}, "a block may be at the limit"
    assert not re.search(r"atomic_\w+_x2|_f64\b", text), "the card has no 64-bit atomics and no float64"
    return re.findall(r"\.symbol: +(\w+)\.kd", text)


class NvccTarget(Target):
    """Builds all its sources as one when asked for `kernels`, since CUDA's own headers take half of each build."""

    @property
    def kernels(self):
        return {name.rpartition("_")[0] for name in _nvcc_with_launchers("\n\n" + as_one(self.built))}


def as_one(sources):
    return "".join(_apart(source, number) for number, source in enumerate(dict.fromkeys(sources)))


def _apart(source, number):
    """With names and macros that do not reach the next source."""
    macros = set(re.findall(r"^#define (\w+)", source, re.MULTILINE)) - {"LAUNCHER"}
    source = re.sub(r"^KERNEL\(\w+", rf"\g<0>_{number}", source, flags=re.MULTILINE)
    return "\n".join([f"namespace build_{number} {{", source, "}", *(f"#undef {name}" for name in sorted(macros)), ""])


def _nvcc_with_launchers(source):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    toolchain = Toolchain.find()
    ctypes.CDLL(toolchain.cudart)
    if re.search(r"release 1[3-9]", toolchain.version):  # NVRTC's sm_90 has the same optimiser
        toolchain = replace(toolchain, flags=(*toolchain.flags, "--Ofast-compile=max"))
    library = ToolchainDevice.compile(SimpleNamespace(toolchain=toolchain, profile=HOPPER), source)
    return [name for name in _kernels_of(source) if hasattr(library, f"launch_{name}")]


TARGETS = [
    pytest.param(lambda: _nvrtc(HOPPER), id="sm_90", marks=pytest.mark.gpu_compiler),
    # sm_90 has the same optimiser, and clang optimises the portable code.
    pytest.param(
        lambda: _nvrtc(PORTABLE, arch=75, optimised=False), id="portable sm_75", marks=pytest.mark.gpu_compiler
    ),
    pytest.param(lambda: Target(REPORTED, _clang_for_64_lanes), id="64 lanes", marks=pytest.mark.gpu_compiler),
    pytest.param(lambda: Target(HOPPER, _nvcc_with_launchers), id="nvcc", marks=pytest.mark.gpu_compiler),
]
# For tests that ask for `kernels` once they have made all their calls.
LATE_TARGETS = [*TARGETS[:-1], pytest.param(lambda: NvccTarget(HOPPER), id="nvcc", marks=pytest.mark.gpu_compiler)]
