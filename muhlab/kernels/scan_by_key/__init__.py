"""Scan-by-key: the call and its plan."""

from dataclasses import replace
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from muhlab.checks import flag
from muhlab.devices.arrays import kind_of
from muhlab.devices.base import Device
from muhlab.kernels.blocks import CHAIN_MEMBERS, chain_bytes, input_members, state_alignment
from muhlab.kernels.scan_by_key.record import RECORD
from muhlab.policy import ScanByKeyPolicy, Strategy
from muhlab.runtime.call import as_array, run
from muhlab.runtime.choosing import chooser
from muhlab.runtime.elements import (
    FLOATS,
    bits_of,
    equality_type,
    extreme,
    extreme_bits,
    number_type,
    operator_name,
    result_type,
)
from muhlab.runtime.fitting import looks_back
from muhlab.runtime.plan import Extent, Fill, ForShapes, Items, Launch, Plan, Sized, length_of
from muhlab.runtime.program import Program, members, per_device
from muhlab.runtime.tracing import eager

SOURCE = Path(__file__).with_name("kernel.cu")
MEMBERS = members(*CHAIN_MEMBERS, *input_members("keys"), *input_members("values"), "out", "size", "init")


@eager
def scan_by_key(
    keys: Any,
    values: Any,
    *,
    op: str = "sum",
    exclusive: bool = False,
    init: float | None = None,
    dtype: Any = None,
    deterministic: bool = False,
    policy: ScanByKeyPolicy | str | None = None,
    device: Device | None = None,
) -> Any:
    """The running "sum", "min" or "max" of `values`, started afresh wherever `keys` changes.

    Sums of integers and bools are int64, and those of uint64 stay so. With the values' own type as `dtype`, they wrap.
    An exclusive scan starts each run at `init`, by default the operator's identity.
    `deterministic` takes the policy's multi-pass form, whose float sums repeat bit for bit.
    """
    exclusive, deterministic = flag("exclusive", exclusive), flag("deterministic", deterministic)
    if init is not None and not exclusive:
        raise ValueError(f"init is {init!r}, but only an exclusive scan has one; pass exclusive=True")
    numbers = None if init is None else {"init": _init_bits(init, _results_of(op, values, dtype))}
    options = op, dtype, exclusive, deterministic
    return run(planner, options, {"keys": keys, "values": values}, policy, device, numbers)[0]


def planner(
    card: Device, wanted: Any, op: str, dtype: Any, exclusive: bool, deterministic: bool, keys: Items, values: Items
) -> ForShapes:
    equality_type("keys", keys.dtype)
    results, strided = result_type(op, values.dtype, dtype, card.profile), keys.is_strided or values.is_strided
    fixed = {"init": 0 if op == "sum" else extreme_bits(results, highest=op == "min")}  # unless the call has its own
    empty = Plan(outputs := {"out": results})

    def prepare(policy: ScanByKeyPolicy) -> tuple[Plan, int, int, int]:
        if deterministic:
            policy = replace(policy, strategy=Strategy.MULTI_PASS)
        program = _program(card, policy, keys.dtype, results, values.dtype, op, exclusive, strided)
        totals = Launch(program, "total_tiles", "tiles"), Launch(program, "scan_totals", 1)
        before = (Fill("chain"),) if looks_back(policy) else totals
        steps = (*before, Launch(program, "scan_tiles", "tiles"))
        plan = Plan(outputs, steps, ["chain"], fixed=fixed, may_fault=looks_back(policy))
        return plan, policy.tile_items, *chain_bytes(policy, card.profile, max(4, results.itemsize))

    chosen = chooser(RECORD, wanted, card, [keys.dtype, results], prepare)

    def sized(keys: Extent, values: Extent) -> Sized:
        size = length_of(card, "keys", keys[0], "values", values)
        plan, tile, head_bytes, tile_bytes = chosen({"size": size})
        tiles = -(-size // tile)
        return plan if size else empty, {
            "out": (size,),
            "chain": head_bytes + tiles * tile_bytes,
            "keys_stride": keys[1][0],
            "values_stride": values[1][0],
            "size": size,
            "tiles": tiles,
        }

    return sized


def _results_of(op: str, values: Any, dtype: Any) -> np.dtype:
    array = values if hasattr(values, "dtype") else as_array("values", values)
    return result_type(op, kind_of(array).dtype(array), dtype)


def _init_bits(init: Any, dtype: np.dtype) -> int:
    if isinstance(init, np.generic):
        init = init.item()
    if not isinstance(init, (int, float, Real)):  # the first two are quick to test
        raise TypeError(f"init must be a number, not {init!r}")
    value: Any = init
    least, most = _finite_range(dtype)
    is_float = dtype in FLOATS
    if not (not most < abs(value) < np.inf if is_float else least <= value <= most and value == int(value)):
        raise ValueError(f"init is {init!r}, which {dtype} results cannot hold; they run from {least} to {most}")
    return bits_of(float(value) if is_float else int(value), dtype)


@cache
def _finite_range(dtype: np.dtype) -> tuple[float, float]:
    if dtype in FLOATS:
        return -(most := float(ml_dtypes.finfo(dtype).max)), most
    return extreme(dtype, highest=False), extreme(dtype, highest=True)


@per_device
def _program(
    device: Device,
    policy: ScanByKeyPolicy,
    keys: np.dtype,
    results: np.dtype,
    values: np.dtype,
    op: str,
    exclusive: bool,
    strided: bool,
) -> Program:
    return Program(
        SOURCE,
        MEMBERS,
        policy,
        RECORD.shared_bytes(policy, device.profile, keys.itemsize, results.itemsize),
        key_type=equality_type("keys", keys),
        value_type=number_type("values", values),
        operator=operator_name(op, values, results),
        exclusive=exclusive,
        strided_input=strided,
        state_alignment=state_alignment(policy, device.profile),
    )
