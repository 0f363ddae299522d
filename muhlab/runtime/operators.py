"""Calls as PyTorch operators, for torch.compile. It imports PyTorch, so it is imported on first use.

An operator takes a call's options as JSON, with references to the tensors and the changing integers among them. When
the graph runs, the call gets them back as they were given, and so it checks them and acts as it does eagerly.
"""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from muhlab.devices.arrays import kind_of
from muhlab.devices.base import BY_SERIAL
from muhlab.runtime.tracing import is_compiling_before_2_3
from muhlab.runtime.transforms import on_plain_tensors

HALF = 2**32  # an operator's integers are signed, so one of 64 bits crosses in two halves

_library = torch.library.Library("muhlab", "FRAGMENT")
# PyTorch 2.1 has none of these three.
is_compiling = getattr(torch.compiler, "is_compiling", None) or is_compiling_before_2_3
_register_fake = getattr(torch.library, "register_fake", None) or import_module("torch._custom_ops").impl_abstract
_UNCAPTURED = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


def for_graph(value: Any) -> Any:
    """An option in the types that torch.compile hands to a function that it does not read."""
    if isinstance(value, (list, tuple, range)):
        return [for_graph(item) for item in value]
    # PyTorch 2.1 takes a NumPy scalar for a tensor, and makes it None after a test with `is`. That must fail here.
    return torch.as_tensor(value) if isinstance(value, (np.ndarray, np.generic, torch.Tensor)) else value


def operator(name: str, returns: str, call: Callable[..., Any], empty: Callable[..., Any]) -> Callable[..., Any]:
    """`call` takes a tensor, options and a device, and `empty` makes results of the same shapes from them.

    The operator takes the device's serial number. It has a twin for options that a CUDA graph would freeze or could
    not read, which the compiler runs between its graphs.
    """

    def run(x: Any, tensors: list, halves: list, form: str) -> Any:
        numbers = [tensor.item() if tensor.is_cpu and not tensor.ndim else tensor for tensor in tensors]
        *options, serial = _joined(numbers, halves, form)
        return call(x, *options, serial and BY_SERIAL[serial])

    for full_name, tags in ((name, {}), (f"{name}_from_host", _UNCAPTURED)):
        _library.define(f"{full_name}(Tensor x, Tensor[] tensors, SymInt[] halves, str form) -> {returns}", **tags)
        _library.impl(full_name, run, "CompositeExplicitAutograd")
        _register_fake(f"muhlab::{full_name}")(lambda x, *parts: empty(x, *_joined(*parts)))

    def dispatch(x: Any, *options: Any) -> Any:
        tensors: list[Any] = []
        halves: list[Any] = []
        form = json.dumps(options, default=partial(_reference, tensors, halves))
        from_host = halves or any(one.is_cpu for one in tensors) or any(isinstance(one, list) for one in options)
        if from_host and not _UNCAPTURED:
            tensors.append(torch.empty(0, device="cpu"))  # which keeps an older compiler from capturing
        return getattr(torch.ops.muhlab, f"{name}_from_host" if from_host else name)(x, tensors, halves, form)

    return lambda x, *options: (
        on_plain_tensors(dispatch, x, *options) if kind_of(x).is_transformed() else dispatch(x, *options)
    )


def _reference(tensors: list, halves: list, value: Any) -> dict[str, int]:
    if isinstance(value, torch.SymInt):
        halves += value // HALF, value - value // HALF * HALF
        return {"halves": len(halves) - 2}
    if isinstance(value, torch.SymFloat):  # the compiler lets a float vary only where it meets a tensor
        value = torch.ones((), dtype=torch.float64, device="cpu") * value
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"a compiled call takes numbers, lists, NumPy arrays and tensors, not {type(value).__name__}")
    tensors.append(value)
    return {"tensor": len(tensors) - 1}


def _joined(tensors: list, halves: list, form: str) -> list:
    def referred(reference: dict[str, int]) -> Any:
        ((kind, at),) = reference.items()
        return tensors[at] if kind == "tensor" else halves[at] * HALF + halves[at + 1]

    return json.loads(form, object_hook=referred)
