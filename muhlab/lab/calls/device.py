"""The device that a notebook works on."""

import os
import warnings

import muhlab
from muhlab.checks import brief, one_of
from muhlab.devices import wants_gpu
from muhlab.devices.base import Device
from muhlab.hardware import REPORTED, Profile

MODES = ("auto", "live", "recorded")

# In a notebook, importing PyTorch makes tqdm ask for widgets, though it draws nothing.
warnings.filterwarnings("ignore", "IProgress not found", module="tqdm")


def device(mode: str = "auto", profile: str | os.PathLike[str] | Profile = REPORTED, seed: int = 0) -> Device:
    """The device for a notebook's `mode`: the GPU if it is "live", and the emulator of `profile` if it is "recorded".

    "auto" takes the GPU if there is one. Given the emulator, `benchmark` returns recorded rows.

    >>> lab.device("recorded", profile="h100")
    """
    mode = one_of("mode", mode, MODES)
    return muhlab.gpu() if mode == "live" or (mode == "auto" and wants_gpu()) else muhlab.emulator(profile, seed=seed)


def given_or_default(given: Device | None) -> Device:
    if not isinstance(given, Device | None):
        raise TypeError(f"device must be muhlab.gpu() or muhlab.emulator(), not {brief(given)}")
    return given or device()
