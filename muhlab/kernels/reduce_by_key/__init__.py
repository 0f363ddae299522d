"""Reduce-by-key: the call and its plan."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from muhlab.checks import flag
from muhlab.devices.base import Device
from muhlab.kernels import runs
from muhlab.kernels.reduce_by_key.record import RECORD
from muhlab.policy import ReduceByKeyPolicy, Strategy
from muhlab.runtime.call import run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import equality_type, number_type, operator_name, result_type
from muhlab.runtime.plan import Extent, ForShapes, Items, Sized, length_of
from muhlab.runtime.program import Program, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")


@eager
def reduce_by_key(
    keys: Any,
    values: Any,
    *,
    op: str = "sum",
    dtype: Any = None,
    deterministic: bool = False,
    policy: ReduceByKeyPolicy | str | None = None,
    device: Device | None = None,
) -> tuple[Any, Any]:
    """Each run's last key and the "sum", "min" or "max" of its values, as (keys, totals). Waits for the device.

    Sums of integers and bools are int64, and those of uint64 stay so. With the values' own type as `dtype`, they wrap.
    `deterministic` takes the policy's multi-pass form, whose float sums repeat bit for bit.
    """
    options = op, dtype, flag("deterministic", deterministic), True
    run_keys, totals = run(planner, options, {"keys": keys, "values": values}, policy, device)
    return run_keys, totals


def enqueue(keys: Any, values: Any, *, dtype: Any, policy: Any, device: Device) -> tuple[Any, ...]:
    """All the device's work for a sum, with no wait."""
    return tuple(run(planner, ("sum", dtype, False, False), {"keys": keys, "values": values}, policy, device))


def planner(
    card: Device, wanted: Any, op: str, dtype: Any, deterministic: bool, waits: bool, keys: Items, values: Items
) -> ForShapes:
    equality_type("keys", keys.dtype)
    types = keys.dtype, result_type(op, values.dtype, dtype, card.profile)

    def prepare(policy: ReduceByKeyPolicy) -> ForShapes:
        if deterministic:
            policy = replace(policy, strategy=Strategy.MULTI_PASS)
        program = _program(card, policy, *types, values.dtype, op, keys.is_strided or values.is_strided)
        return runs.planner(card.profile, program, sizes(*types), *types, waits)

    chosen = chooser(RECORD, wanted, card, types, prepare)

    def sized(keys: Extent, values: Extent) -> Sized:
        size = length_of(card, "keys", keys[0], "values", values)
        return chosen({"size": size})(size, keys[1][0], values[1][0])

    return sized


def sizes(keys: np.dtype, results: np.dtype) -> runs.Sizes:
    total = max(4, results.itemsize)
    return runs.Sizes(keys.itemsize, results.itemsize, note=total, prefix=total + 4)


@per_device
def _program(
    device: Device,
    policy: ReduceByKeyPolicy,
    keys: np.dtype,
    results: np.dtype,
    values: np.dtype,
    op: str,
    strided: bool,
) -> Program:
    return Program(
        SOURCE,
        runs.MEMBERS,
        policy,
        RECORD.shared_bytes(policy, device.profile, keys.itemsize, results.itemsize),
        value_type=number_type("values", values),
        operator=operator_name(op, values, results),
        **runs.constants(policy, device.profile, keys, sizes(keys, results), strided),
    )
