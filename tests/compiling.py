"""Devices that run nothing: they see what a call would compile, launch and allocate."""

import ctypes

import numpy as np

import muhlab
from muhlab.devices.arrays import dense
from muhlab.devices.base import Device

HOPPER = muhlab.profile("h100")


class DryDevice(Device):
    name = "dry run"
    fault_address = 0

    def __init__(self, profile, compiler=lambda source: source):
        super().__init__()
        self.profile, self.compiler = profile, compiler
        self._fault = ctypes.c_uint32()
        self.built, self.launches, self.allocated = [], [], []

    def compile(self, source):
        self.built.append(self.compiler(source))

    def launch(self, launch):
        self.launches.append(launch)

    def empty(self, shape, dtype):
        self.allocated.append(dense(0, shape, dtype, None))
        return self.allocated[-1]

    def upload(self, host):
        return muhlab.emulator().upload(host)

    def download(self, array, stream=None):
        return np.zeros(array.shape, array.dtype)

    def fill(self, array, byte, stream):
        pass


def nvrtc_cubin(source, arch=90, form="CUBIN"):
    """The machine code or the "PTX", and the compiler's log with each kernel's resources."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [b"--std=c++14", f"-arch=sm_{arch}".encode(), b"--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    cubin = b" " * getattr(nvrtc, f"nvrtcGet{form}Size")(program)[1]
    getattr(nvrtc, f"nvrtcGet{form}")(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return cubin, log.decode()
