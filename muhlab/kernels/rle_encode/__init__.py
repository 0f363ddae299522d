"""Run-length encode: checks and launch."""

from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.base import Device
from muhlab.kernels import runs
from muhlab.kernels.rle_encode.record import RECORD
from muhlab.policy import RleEncodePolicy
from muhlab.runtime.call import Call
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import equality_type
from muhlab.runtime.program import Program, build, per_device
from muhlab.runtime.replay import replayed

SOURCE = Path(__file__).with_name("kernel.cu")


@replayed("keys")
def rle_encode(
    keys: Any, *, policy: RleEncodePolicy | str | None = None, device: Device | None = None
) -> tuple[Any, Any]:
    """Each run's last key and its length, as (keys, counts). Waits for the device, to learn how many there are."""
    with Call(device, keys=keys) as call:
        return runs.cut_to_count(call, enqueue(call, policy))


def enqueue(call: Call, wanted: RleEncodePolicy | str | None) -> runs.Outputs:
    """All the device's work, with no wait."""
    size, dtype = call.length("keys"), call.dtype("keys")
    equality_type("keys", dtype)
    policy = choose(RECORD, wanted, call.device, [dtype], size=size)
    outputs = runs.outputs(call, size, dtype, runs.COUNT)
    if size:
        keys = call.read("keys")
        runs.launch(call, _program(call.device, policy, dtype, keys.is_strided), sizes(dtype), keys, outputs, 0)
    return outputs


def sizes(keys: np.dtype) -> runs.Sizes:
    return runs.Sizes(keys.itemsize, value=0, note=2, prefix=8)


@per_device
def _program(device: Device, policy: RleEncodePolicy, dtype: np.dtype, strided: bool) -> Program:
    needed = RECORD.shared_bytes(policy, device.profile, dtype.itemsize, 0)
    return build(device, SOURCE, policy, needed, **runs.constants(policy, device.profile, dtype, sizes(dtype), strided))
