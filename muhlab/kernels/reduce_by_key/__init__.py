"""Reduce-by-key: checks and launch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import flag
from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.kernels import runs
from muhlab.kernels.reduce_by_key.record import RECORD
from muhlab.policy import ReduceByKeyPolicy, Strategy
from muhlab.runtime.call import Call, input_words
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import equality_type, number_type, require_operator
from muhlab.runtime.program import Program, build, per_device
from muhlab.runtime.replay import replayed

SOURCE = Path(__file__).with_name("kernel.cu")
AHEAD_BYTES_PER_SM = 60 << 10  # the best distance in a sweep on an H100


@replayed("keys", "values")
def reduce_by_key(
    keys: Any,
    values: Any,
    *,
    op: str = "sum",
    deterministic: bool = False,
    policy: ReduceByKeyPolicy | str | None = None,
    device: Device | None = None,
) -> tuple[Any, Any]:
    """Each run's last key and the "sum", "min" or "max" of its values, as (keys, totals). Waits for the device.

    `deterministic` takes the policy's multi-pass form, whose float sums repeat bit for bit.
    """
    with Call(device, keys=keys, values=values) as call:
        return runs.cut_to_count(call, *enqueue(call, policy, op, flag("deterministic", deterministic)))


def enqueue(
    call: Call, wanted: ReduceByKeyPolicy | str | None, op: str = "sum", deterministic: bool = False
) -> tuple[Array, Array, Array]:
    """All the device's work, with no wait."""
    size, types = call.same_length("keys", "values"), (call.dtype("keys"), call.dtype("values"))
    equality_type("keys", types[0])
    require_operator(op, types[1], call.device.profile)
    policy = choose(RECORD, wanted, call.device, types, size=size)
    if deterministic:
        policy = replace(policy, strategy=Strategy.MULTI_PASS)
    outputs = runs.outputs(call, size, *types)
    if size:
        keys, values = call.read("keys"), call.read("values")
        program = _program(call.device, policy, *types, op, keys.is_strided or values.is_strided)
        runs.launch(call, program, sizes(*types), keys, outputs, *input_words(values))
    return outputs


def sizes(keys: np.dtype, values: np.dtype) -> runs.Sizes:
    total = max(4, values.itemsize)
    return runs.Sizes(keys.itemsize, values.itemsize, note=total, prefix=2 * total)


def tiles_ahead(policy: ReduceByKeyPolicy, hw: Profile, item_bytes: int) -> int:
    """How far ahead a block that looks back prefetches its input, or 0 if it does not."""
    if policy.strategy == "multi_pass" or not hw.has_cache_hints:
        return 0
    return min(AHEAD_BYTES_PER_SM * hw.sm_count, hw.l2_bytes // 4) // (policy.tile_items * item_bytes)


@per_device
def _program(
    device: Device, policy: ReduceByKeyPolicy, keys: np.dtype, values: np.dtype, op: str, strided: bool
) -> Program:
    ahead = 0 if strided else tiles_ahead(policy, device.profile, keys.itemsize + values.itemsize)
    return build(
        device,
        SOURCE,
        policy,
        RECORD.shared_bytes(policy, device.profile, keys.itemsize, values.itemsize),
        value_type=number_type("values", values),
        operator=op.title(),
        **runs.constants(policy, keys, sizes(keys, values), strided, ahead),
    )
