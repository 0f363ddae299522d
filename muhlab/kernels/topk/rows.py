"""Top-k of an array's rows: the checks, and the part of the plan that all strategies share."""

from typing import Any

import numpy as np

from muhlab.checks import INT32_MAX, flag, whole_number
from muhlab.devices.arrays import Layout, kind_of
from muhlab.devices.base import Device
from muhlab.kernels.per_row import leading_axes, row_stride, with_one_stride
from muhlab.kernels.topk import radix, sampled
from muhlab.kernels.topk.record import RECORD
from muhlab.runtime.call import as_array, run
from muhlab.runtime.choosing import choose
from muhlab.runtime.elements import extreme_bits, number_type
from muhlab.runtime.plan import Plan, rows_and_length

INDEX = np.dtype(np.int64)


def topk(x: Any, k: int, dim: int, largest: bool, lengths: Any, policy: Any, device: Device | None) -> tuple:
    if type(dim) is not int or dim != -1:
        kind = kind_of(x := as_array("x", x))
        dim = whole_number("dim", dim, -max(1, x.ndim), max(0, x.ndim - 1))
        if x.ndim > 1 and dim not in (-1, x.ndim - 1):
            found = topk(kind.move_axis(x, dim, -1), k, -1, largest, lengths, policy, device)
            return tuple(kind.copy(kind.move_axis(array, -1, dim)) for array in found)
    arrays = {"x": x, "lengths": None if lengths is None else with_one_stride("lengths", lengths)}
    options = k if type(k) is int else whole_number("k", k, 0), flag("largest", largest)
    return run(plan, arrays, options, policy, device, None, ("lengths",))


def plan(card: Device, wanted: Any, x: Layout, lengths: Layout | None, k: int, largest: bool) -> Plan:
    dtype, leading = x.dtype, x.shape[:-1]
    rows, length = rows_and_length(card, "x", x)
    if not 0 <= k <= length:
        whole_number("k", k, 0, card.most_items or INT32_MAX if lengths else length)
    number_type("x", dtype)
    policy = choose(RECORD, wanted, card, (dtype,), {"size": length, "rows": rows, "k": k})
    if lengths:
        _check_lengths(lengths, leading)
    outputs = {"values": (shape := (*leading, k), dtype), "indices": (shape, INDEX)}
    if not (rows and k):
        return Plan(outputs)
    figures = {"stride": x.strides[-1], "rows": rows, "length": length, "k": k, **leading_axes("x", x)}
    if lengths:
        figures["lengths_stride"], figures["worst"] = row_stride(lengths), extreme_bits(dtype, not largest)
    variant = dtype, lengths.dtype if lengths else INDEX, largest, x.is_strided
    strategy = sampled if policy.strategy == "sampled" else radix
    return Plan(outputs, *strategy.work(card, policy, variant, rows, length or 1, k, figures))


def _check_lengths(lengths: Layout, leading: tuple[int, ...]) -> None:
    if lengths.shape != leading:
        raise ValueError(f"lengths has shape {lengths.shape}; it needs one for each row of x: {leading}")
    if (lengths.dtype.kind not in "iu" or not lengths.dtype.isnative) and 0 not in leading:
        raise TypeError(f"lengths has type {lengths.dtype}; convert it to an integer type")
