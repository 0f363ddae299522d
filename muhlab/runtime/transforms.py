"""Calls under torch.func's transforms and in forward mode. It imports PyTorch, so it is imported on first use."""

from collections.abc import Callable
from typing import Any

import torch

from muhlab.devices.arrays import kind_of


def on_plain_tensors(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Runs it on the tensors inside PyTorch's wrappers. Asking for its derivative is then an error."""
    given = dict[Any, Any](enumerate(args)) | options
    places = [place for place, value in given.items() if isinstance(value, torch.Tensor)]
    if not places:
        return function(*args, **options)

    def run(*tensors: Any) -> Any:
        plain = given | dict(zip(places, tensors, strict=True))
        found = function(*[plain.pop(at) for at in range(len(args))], **plain)
        return tuple(found) if isinstance(found, list) else found

    return _Opaque.apply(function.__name__, run, *[given[place] for place in places])


class _Opaque(torch.autograd.Function):
    @staticmethod
    def forward(name: str, run: Callable[..., Any], *tensors: Any) -> Any:
        return run(*tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple, output: Any) -> None:
        context.call_name = inputs[0]

    @staticmethod
    def backward(context: Any, *derivatives: Any) -> Any:
        raise NotImplementedError(f"muhlab.{context.call_name} has no derivative; detach its inputs if none is meant")

    jvp = backward

    @staticmethod
    def vmap(batch: Any, axes: tuple, name: str, run: Callable[..., Any], *tensors: Any) -> tuple[Any, int]:
        def entry(at: int) -> list[Any]:
            return [one if axis is None else one.select(axis, at) for one, axis in zip(tensors, axes[2:], strict=True)]

        if not batch.batch_size:
            raise ValueError("vmap's batch is empty, so the shapes of muhlab's results are unknown; skip the call")
        results = [_Opaque.apply(name, run, *entry(at)) for at in range(batch.batch_size)]
        if isinstance(results[0], tuple):
            return tuple(map(torch.stack, zip(*results, strict=True))), 0
        return torch.stack(results), 0


def gathered(value: Any) -> Any:
    """A DTensor as a whole, with its derivative."""
    return value.full_tensor() if hasattr(value, "full_tensor") else value


def detached(value: Any) -> Any:
    return gathered(value).detach() if isinstance(value, torch.Tensor) else value


def may_have_derivative(tensor: Any) -> bool:
    """Under nested transforms, a tensor tells only of the innermost."""
    return tensor.is_floating_point() and (tensor.requires_grad or kind_of(tensor).is_transformed())
