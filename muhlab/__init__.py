"""muh's tuning policies, and real kernels to run them. `muhlab manual api` describes every public name."""

from typing import Any

from muhlab import annotation, notices, policy, selectors
from muhlab._version import __version__
from muhlab.algorithm import ALGORITHMS
from muhlab.devices import emulator, gpu
from muhlab.devices.base import DeviceError
from muhlab.hardware import Profile, profile
from muhlab.runtime.fitting import fit, shared_bytes
from muhlab.runtime.raw_kernel import RawKernel

# The list of algorithms. Importing one registers its record, and everything else goes through them in this order.
# isort: off
from muhlab.kernels.rle_encode import rle_encode as rle_encode
from muhlab.kernels.scan_by_key import scan_by_key as scan_by_key
from muhlab.kernels.merge import merge as merge
from muhlab.kernels.topk import topk as topk
from muhlab.kernels.reduce_by_key import reduce_by_key as reduce_by_key
from muhlab.kernels.radix_sort import radix_sort as radix_sort
from muhlab.kernels.sample import sample as sample, truncate as truncate
# isort: on

__all__ = ["DeviceError", "Profile", "__version__", "annotation", "emulator", "fit", "gpu", "policy", "profile"]
__all__ += ["RawKernel", "selectors", "shared_bytes", "truncate", "tune", *ALGORITHMS]

notices.shorten_tracebacks()


def __getattr__(name: str) -> Any:
    if name != "tune":
        raise AttributeError(f"module 'muhlab' has no attribute {name!r}")
    from muhlab.lab.tuning.tune import tune  # on first use, since it loads Optuna and pandas

    return tune
