"""muh's tuning policies, and real kernels to run them. docs/api.md describes every public name."""

from typing import Any

from muhlab import policy, selectors
from muhlab._version import __version__
from muhlab.devices import emulator, gpu
from muhlab.devices.base import DeviceError
from muhlab.hardware import Profile, profile
from muhlab.kernels.fitting import fit
from muhlab.kernels.merge import merge
from muhlab.kernels.radix_sort import radix_sort
from muhlab.kernels.reduce_by_key import reduce_by_key
from muhlab.kernels.rle_encode import rle_encode
from muhlab.kernels.scan_by_key import scan_by_key
from muhlab.kernels.topk import topk

__all__ = [
    "DeviceError",
    "Profile",
    "__version__",
    "emulator",
    "fit",
    "gpu",
    "merge",
    "policy",
    "profile",
    "radix_sort",
    "reduce_by_key",
    "rle_encode",
    "scan_by_key",
    "selectors",
    "topk",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name != "tune":
        raise AttributeError(f"module 'muhlab' has no attribute {name!r}")
    from muhlab.lab.tuning.tune import tune  # on first use, since it loads Optuna and pandas

    return tune
