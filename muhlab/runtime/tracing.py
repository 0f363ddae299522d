"""Whether PyTorch is compiling or transforming a call. Asking does not load PyTorch."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from muhlab.devices.arrays import kind_of, torch_kind

F = TypeVar("F", bound=Callable[..., Any])


def needs_pytorch(array: Any, has_derivative: bool) -> bool:
    """Whether PyTorch is compiling or transforming a call on this array, or wants its derivative."""
    return is_traced() or kind_of(array).is_watched(array, has_derivative)


def is_traced() -> bool:
    """Whether torch.compile is reading the caller. It reads the twin below in its place, so a plain call is quick."""
    return False


is_traced._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def eager(function: F) -> F:
    """A call that torch.compile runs between its graphs, and that sees plain tensors under PyTorch's transforms."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if is_traced():
            import torch

            return torch.compiler.disable(call)(*args, **options)
        if sys.modules.get("torch") and torch_kind().is_transformed():
            from muhlab.runtime.transforms import on_plain_tensors

            return on_plain_tensors(function, *args, **options)
        return function(*args, **options)

    return cast(F, call)
