"""Run-length encode: checks and launch."""

from typing import Any

import numpy as np

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.kernels.call import Call, input_words
from muhlab.kernels.elements import equality_type
from muhlab.kernels.fitting import resolve
from muhlab.kernels.footprint import shared_bytes
from muhlab.kernels.prefix import launch_chain
from muhlab.kernels.program import Program, build, per_device
from muhlab.kernels.tunings import choose
from muhlab.policy import RleEncodePolicy

COUNT = np.dtype(np.int32)


def rle_encode(
    keys: Any, *, policy: RleEncodePolicy | str | None = None, device: Device | None = None
) -> tuple[Any, Any]:
    """Each run's last key and its length, as (keys, counts). Waits for the device, to learn how many there are."""
    with Call(device, keys=keys) as call:
        run_keys, run_lengths, run_count = enqueue(call, policy)
        runs = int(call.device.download(run_count, call.stream)[0])
        return call.result(run_keys, runs), call.result(run_lengths, runs)


def enqueue(call: Call, wanted: RleEncodePolicy | str | None) -> tuple[Array, Array, Array]:
    """All the device's work, with no wait: the outputs at their largest size, and the count of runs."""
    size, dtype = call.length("keys"), call.dtype("keys")
    policy = _policy(call.device, choose(call.device, wanted, "rle_encode", dtype, None, size=size), dtype)
    outputs = call.output((size,), dtype), call.output((size,), COUNT), call.output((1,), COUNT)
    if size:
        keys = call.read("keys")
        program = _program(call.device, policy, dtype, keys.is_strided)
        launch_chain(call, program, size, 8, *input_words(keys), *(array.address for array in outputs), size)
    else:
        call.device.fill(outputs[2], 0, call.stream)
    return outputs


@per_device
def _policy(device: Device, wanted: RleEncodePolicy | str | None, dtype: np.dtype) -> RleEncodePolicy:
    equality_type("keys", dtype)
    return resolve(RleEncodePolicy, wanted, device, dtype.itemsize)


@per_device
def _program(device: Device, policy: RleEncodePolicy, dtype: np.dtype, strided: bool) -> Program:
    return build(
        device,
        "rle_encode.cu",
        policy,
        shared_bytes(policy, device.profile, dtype.itemsize),
        key_type=equality_type("keys", dtype),
        strided_input=strided,
        is_multi_pass=policy.strategy == "multi_pass",
    )
