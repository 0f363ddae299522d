"""Run-length encode: the call and its plan."""

from pathlib import Path
from typing import Any

import numpy as np

from muhlab.devices.base import Device
from muhlab.kernels import runs
from muhlab.kernels.rle_encode.record import RECORD
from muhlab.policy import RleEncodePolicy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import equality_type
from muhlab.runtime.plan import Extent, ForShapes, Items, Sized, length_of
from muhlab.runtime.program import Program, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")


@eager
def rle_encode(
    keys: Any, *, policy: RleEncodePolicy | str | None = None, device: Device | None = None
) -> tuple[Any, Any]:
    """Each run's last key and its length, as (keys, counts). Waits for the device, to learn how many there are."""
    run_keys, counts = run(planner, (True,), {"keys": keys}, policy, device)
    return run_keys, counts


def enqueue(keys: Any, *, policy: Any, device: Device) -> tuple[Any, ...]:
    """All the device's work, with no wait."""
    return tuple(run(planner, (False,), {"keys": keys}, policy, device))


def planner(card: Device, wanted: Any, waits: bool, keys: Items) -> ForShapes:
    equality_type("keys", keys.dtype)

    def prepare(policy: RleEncodePolicy) -> ForShapes:
        program = _program(card, policy, keys.dtype, keys.is_strided)
        return runs.planner(card.profile, program, sizes(keys.dtype), keys.dtype, runs.COUNT, waits)

    chosen = chooser(RECORD, wanted, card, [keys.dtype], prepare)

    def sized(keys: Extent) -> Sized:
        size = length_of(card, "keys", keys[0])
        return chosen({"size": size})(size, keys[1][0])

    return sized


def sizes(keys: np.dtype) -> runs.Sizes:
    return runs.Sizes(keys.itemsize, value=0, note=2, prefix=8)


@per_device
def _program(device: Device, policy: RleEncodePolicy, dtype: np.dtype, strided: bool) -> Program:
    needed = RECORD.shared_bytes(policy, device.profile, dtype.itemsize, 0)
    return Program(
        SOURCE, runs.MEMBERS, policy, needed, **runs.constants(policy, device.profile, dtype, sizes(dtype), strided)
    )
