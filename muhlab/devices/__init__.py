"""Choosing a device."""

import glob
import os
import warnings
from functools import cache

from muhlab import hardware
from muhlab.checks import one_of, whole_number
from muhlab.devices.base import Device, DeviceError
from muhlab.devices.cuda import CudaDevice
from muhlab.devices.emulator import Emulator

DEVICE_FILES = ("/dev/nvidia[0-9]*", "/dev/iluvatar[0-9]*", "/usr/lib/wsl/lib/libcuda.so*")


def emulator(
    profile: str | os.PathLike[str] | hardware.Profile = "bi-v100",
    *,
    seed: int = 0,
    blocks_in_flight: int = 8,
) -> Emulator:
    """A device that runs kernels on the CPU under a profile's limits. `seed` orders threads and blocks."""
    return Emulator(hardware.profile(profile), seed, blocks_in_flight)


def gpu(index: int = 0, *, portable: bool = False) -> CudaDevice:
    """A real card. With `portable`, kernels use none of the features that only some cards have."""
    return _open_gpu(whole_number("index", index, least=0), bool(portable))


@cache
def _open_gpu(index: int, portable: bool) -> CudaDevice:
    try:
        from muhlab.devices.cupy_device import CupyDevice

        return CupyDevice(index, portable)
    except (ImportError, RuntimeError) as error:
        if not _card_is_present():
            raise DeviceError("no GPU was found; use muhlab.emulator(), or the recorded measurements") from error
        raise DeviceError(
            f"a GPU is present, but CuPy cannot use number {index}: {error}\n"
            'Install the extra for the CUDA version that nvidia-smi shows (pip install ".[cuda12]" or ".[cuda13]") '
            "or your vendor's CuPy. To work without the card, set MUHLAB_DEVICE=emulator."
        ) from error


@cache
def _card_is_present() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and any(map(glob.glob, DEVICE_FILES))


def wants_gpu() -> bool:
    """Whether work that names no device goes to a GPU."""
    choice = one_of("MUHLAB_DEVICE", os.environ.get("MUHLAB_DEVICE") or "auto", ("auto", "cupy", "emulator"))
    return _card_is_present() if choice == "auto" else choice != "emulator"


def default_device(gpu_index: int | None = None) -> Device:
    """For a call that names no device. `gpu_index` is the card that holds its arrays, if one does."""
    if wants_gpu() or (gpu_index is not None and os.environ.get("MUHLAB_DEVICE") != "emulator"):
        return _open_gpu(gpu_index or 0, False)
    return _fallback()


@cache
def _fallback() -> Emulator:
    warnings.warn(
        "no GPU is in use, so kernels run on the CPU emulator: results are right, but slow. "
        "Pass device=muhlab.emulator() to choose it and silence this warning.",
        stacklevel=5,
    )
    return emulator()
