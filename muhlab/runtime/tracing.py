"""Whether PyTorch is compiling or transforming a call. Asking does not load PyTorch."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from muhlab.devices.arrays import kind_of, torch_kind

F = TypeVar("F", bound=Callable[..., Any])


def needs_pytorch(array: Any, has_derivative: bool) -> bool:
    """Whether PyTorch is compiling or exporting a call, transforming one on this array, or wants its derivative."""
    if (compiler := getattr(sys.modules.get("torch"), "compiler", None)) is None:
        return False
    is_compiling = getattr(compiler, "is_compiling", None) or is_compiling_before_2_3
    return is_compiling() or kind_of(array).is_watched(array, has_derivative)


def is_compiling_before_2_3() -> bool:
    """Before 2.3 there is no public way to ask whether torch.compile is reading the caller."""
    return sys.modules["torch"]._utils.is_compiling()


def eager(function: F) -> F:
    """A call that torch.compile runs between its graphs, and that sees plain tensors under PyTorch's transforms."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if (compiler := getattr(sys.modules.get("torch"), "compiler", None)) is not None:
            if (getattr(compiler, "is_dynamo_compiling", None) or is_compiling_before_2_3)():
                return compiler.disable(call)(*args, **options)
            if torch_kind().is_transformed():
                from muhlab.runtime.transforms import on_plain_tensors

                return on_plain_tensors(function, *args, **options)
        return function(*args, **options)

    return cast(F, call)
