"""Top-k: checks, and the arguments that both strategies take."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from muhlab.checks import INT32_MAX, flag, whole_number
from muhlab.devices.arrays import Array, kind_of, torch_tracing
from muhlab.devices.base import Device
from muhlab.kernels import topk_radix, topk_sampled
from muhlab.kernels.call import Call, as_array, input_words
from muhlab.kernels.elements import bits_of, extreme, number_type
from muhlab.kernels.fitting import resolve
from muhlab.kernels.program import per_device
from muhlab.kernels.replay import replayed
from muhlab.kernels.topk_batch import Batch, Variant
from muhlab.kernels.tunings import choose
from muhlab.policy import TopkPolicy

INDEX = np.dtype(np.int64)
AXES = 4  # leading axes in a kernel's Batch


class Best(NamedTuple):
    values: Any
    indices: Any


def topk(
    x: Any,
    k: int,
    dim: int = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    lengths: Any = None,
    policy: TopkPolicy | str | None = None,
    device: Device | None = None,
) -> Best:
    """The k best items along the axis `dim`, best first, as (values, indices). Ties go to the lower index.

    `lengths` gives each row's valid prefix; slots that a short row cannot fill get index -1.
    `sorted=False` promises no order. It returns the same result, which then depends on no policy or device.
    """
    if sorted is not True:
        flag("sorted", sorted)
    compiling, differentiating = torch_tracing(x)
    if not (compiling or differentiating):
        return Best(*along_axis(x, k, dim, largest, lengths, policy, device))
    from muhlab.kernels import topk_torch

    run = topk_torch.compiled if compiling else along_axis
    values, indices = run(x.detach(), k, dim, largest, lengths, policy, device)
    return Best(topk_torch.with_gradient(x, dim, values, indices), indices)


def along_axis(x: Any, k: int, dim: int, largest: bool, lengths: Any, policy: Any, device: Device | None) -> tuple:
    if type(dim) is int and dim == -1:
        return _along_rows(x, k, largest, lengths, policy, device)
    kind = kind_of(x := as_array("x", x))
    dim = whole_number("dim", dim, -max(1, x.ndim), max(0, x.ndim - 1))
    if x.ndim < 2 or dim in (-1, x.ndim - 1):
        return _along_rows(x, k, largest, lengths, policy, device)
    found = _along_rows(kind.move_axis(x, dim, -1), k, largest, lengths, policy, device)
    return tuple(kind.copy(kind.move_axis(array, -1, dim)) for array in found)


@replayed("x", "lengths")
def _along_rows(x: Any, k: int, largest: bool, lengths: Any, policy: Any, device: Device | None) -> tuple[Any, Any]:
    with Call(device, x=x) as call:
        length, dtype = call.length("x", rows_allowed=True), call.dtype("x")
        most_k = length if lengths is None else call.device.most_items or INT32_MAX
        k, largest = whole_number("k", k, 0, most_k), flag("largest", largest)
        rows = math.prod(leading := tuple(call.arrays["x"].shape[:-1]))
        wanted = choose(call.device, policy, "topk", dtype, None, size=length, rows=rows, k=k)
        chosen = _policy(call.device, wanted, dtype)
        prefixes = None if lengths is None else _read_lengths(call, lengths, leading)
        values, indices = call.output((*leading, k), dtype), call.output((*leading, k), INDEX)
        if values.size:
            x = call.read("x")
            words = (
                *input_words(x),
                *_leading_axes(x),
                *(rows, length, k),
                *((0, 0) if prefixes is None else input_words(prefixes)),
                *(values.address, indices.address, _worst_bits(dtype, largest), call.device.trace_address),
            )
            variant = Variant(dtype, INDEX if prefixes is None else prefixes.dtype, largest, x.is_strided)
            strategy = topk_sampled if chosen.strategy == "sampled" else topk_radix
            strategy.launch(call, chosen, Batch(rows, max(length, 1), k, variant, words))
        return call.result(values), call.result(indices)


@cache
def _worst_bits(dtype: np.dtype, largest: bool) -> int:
    return bits_of(extreme(dtype, highest=not largest), dtype)


def _read_lengths(call: Call, lengths: Any, leading: tuple[int, ...]) -> Array:
    lengths = as_array("lengths", lengths)
    dtype = kind_of(lengths).dtype(lengths)
    if tuple(lengths.shape) != leading:
        raise ValueError(f"lengths has shape {tuple(lengths.shape)}; it needs one for each row of x: {leading}")
    if (dtype.kind not in "iu" or not dtype.isnative) and 0 not in leading:
        raise TypeError(f"lengths has type {dtype}; convert it to an integer type")
    return call.read_foreign(lengths if len(leading) == 1 else lengths.reshape(-1))


def _leading_axes(x: Array) -> list[int]:
    """Size and stride of each leading axis, innermost first, with axes that continue each other joined."""
    axes: list[int] = []
    for size, stride in zip(x.shape[-2::-1], x.strides[-2::-1], strict=True):
        if axes and stride == axes[-2] * axes[-1]:
            axes[-2] *= size
        elif size > 1:
            axes += (size, stride)
    if len(axes) > 2 * AXES:
        raise ValueError(f"x is a view with {len(axes) // 2} separate leading axes; the limit is {AXES}: pass a copy")
    return axes + [1, 0] * (AXES - len(axes) // 2)


@per_device
def _policy(device: Device, wanted: Any, dtype: np.dtype) -> TopkPolicy:
    number_type("x", dtype)
    return resolve(TopkPolicy, wanted, device, dtype.itemsize)
