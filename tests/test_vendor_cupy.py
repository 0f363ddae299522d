"""The CuPy device against a stand-in that has only names found in CuPy 11.4's source."""

import ctypes
import importlib.util
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import muhlab

NAMES = {
    "runtime": "getDeviceProperties deviceGetAttribute driverGetVersion getDevice setDevice hostAlloc memcpyAsync "
    "pointerGetAttributes memsetAsync streamSynchronize deviceSynchronize",
    "driver": "launchKernel funcSetAttribute",
    "nvrtc": "getVersion createProgram compileProgram getPTX getProgramLog destroyProgram NVRTCError",
    "compiler": "compile_using_nvrtc CompileException",
}
FLAG = ctypes.c_uint32()


@pytest.fixture
def vendor(monkeypatch, tmp_path):
    cuda = SimpleNamespace(**{module: Mock(spec=names.split()) for module, names in NAMES.items()})
    cuda.alloc, cuda.get_current_stream = lambda _: SimpleNamespace(ptr=256), lambda: SimpleNamespace(ptr=0)
    cuda.nvrtc.NVRTCError, cuda.compiler.CompileException = RuntimeError, LookupError
    cuda.nvrtc.getPTX.return_value = b"code"
    cuda.runtime.getDeviceProperties.return_value = {"name": b"Iluvatar stand-in"}
    cuda.runtime.deviceGetAttribute = lambda attribute, _: {1: 4096, 8: 131072, 10: 64, 16: 16}.get(attribute, 0)
    cuda.runtime.driverGetVersion.return_value, cuda.runtime.getDevice.return_value = 10020, 0
    cuda.runtime.hostAlloc.return_value = ctypes.addressof(FLAG)
    cuda.runtime.pointerGetAttributes.return_value = SimpleNamespace(devicePointer=512)
    monkeypatch.setenv("MUHLAB_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, RawModule=Mock(), __version__="11.4.0"))
    spec = importlib.util.find_spec("muhlab.devices.cupy_device")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return cuda, module.CupyDevice(0, False, None)


def test_an_iluvatar_card_gets_no_nvidia_option(vendor):
    cuda, device = vendor
    muhlab.topk(np.zeros(9000), 5, device=device)  # 64 KiB of shared memory, which NVIDIA's cards must be asked for
    assert {call.args[1] for call in cuda.nvrtc.compileProgram.call_args_list} == {("--std=c++14",)}
    assert cuda.driver.launchKernel.call_args.args[7] > 49152
    assert not cuda.driver.funcSetAttribute.called and not cuda.compiler.compile_using_nvrtc.called
    assert "#define WARP_SIZE 64" in cuda.nvrtc.createProgram.call_args.args[0]


def test_a_failed_build_gives_the_log_and_the_other_way_in(vendor):
    cuda, device = vendor
    cuda.nvrtc.compileProgram.side_effect, cuda.nvrtc.getProgramLog.return_value = RuntimeError("failed"), "line 7"
    with pytest.raises(muhlab.DeviceError, match=r"(?s)--std=c\+\+14.*line 7.*MUHLAB_DEVICE=toolchain"):
        muhlab.rle_encode([1], device=device)
