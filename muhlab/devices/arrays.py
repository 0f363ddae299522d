"""NumPy, CuPy and PyTorch arrays behind one description. Neither CuPy nor PyTorch is imported here."""

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
BYTE = np.dtype(np.uint8)
KEPT_ITEMS = 1 << 16  # so few are not worth the launch of a copy


class Array(NamedTuple):
    """Memory that a kernel can address. `owner` keeps it alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in items
    dtype: np.dtype
    owner: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_strided(self) -> bool:
        return self.shape[-1] > 1 and self.strides[-1] != 1


def dense(address: int, shape: tuple[int, ...], dtype: np.dtype, owner: Any) -> Array:
    strides = (1,) if len(shape) == 1 else tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))
    return Array(address, shape, strides, dtype, owner)


def from_byte_strides(address: int, array: Any) -> Array:
    size = array.dtype.itemsize
    if any(offset % size for offset in (address, *array.strides)):
        raise ValueError(f"the array's items are not aligned to their size of {size} bytes; pass a copy")
    return Array(address, array.shape, tuple(s // size for s in array.strides), array.dtype, array)


class Kind:
    """NumPy's arrays. The subclasses add what kernels need to use a GPU array in place."""

    name = "NumPy"
    address: Callable[[Any], int]

    def gpu_index(self, array: Any) -> int | None:
        return None

    def dtype(self, array: Any) -> np.dtype:
        return array.dtype

    def tracks_gradient(self, array: Any) -> bool:
        return False

    def settled(self, array: Any) -> Any:
        """The same items, in memory that holds them as they read."""
        return array

    def is_contiguous(self, array: Any) -> bool:
        return array.flags.c_contiguous

    def move_axis(self, array: Any, source: int, to: int) -> Any:
        return np.moveaxis(array, source, to)

    def to_numpy(self, array: Any) -> np.ndarray:
        return array

    def from_numpy(self, host: np.ndarray, like: Any) -> Any:
        return host

    def describe(self, array: Any) -> Array:
        raise NotImplementedError

    def layout(self, array: Any) -> tuple | None:
        """All but its address and its items, and quick to get. None if a call needs to know more than that."""
        raise NotImplementedError

    def maker(self, shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Callable[[], Any]:
        """Makes such arrays where `like` is, and does not keep it alive."""
        raise NotImplementedError

    def scratch_maker(self, shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Callable[[], Any]:
        """For memory that the caller never sees, which needs only an address."""
        return self.maker(shape, dtype, like)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Array:
        array = self.maker(shape, dtype, like)()
        return dense(self.address(array), shape, dtype, array)

    def stream_getter(self, like: Any) -> Callable[[], int]:
        """Tells the library's current stream where `like` is."""
        raise NotImplementedError

    def is_capturing(self, like: Any) -> bool:
        """Whether that stream is recording a CUDA graph."""
        return False

    def copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def cut(self, array: Any, length: int) -> Any:
        """The first items. Few of many are copied, since a slice would keep the whole allocation alive."""
        whole = array.shape[0]
        return self.copy(array[:length]) if whole > max(KEPT_ITEMS, 128 * length) else array[:length]


class _CuPy(Kind):
    name = "CuPy"

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]
        self.address = attrgetter("data.ptr")
        self.captured: list[Any] = []

    def gpu_index(self, array: Any) -> int:
        return array.device.id

    def to_numpy(self, array: Any) -> np.ndarray:
        return array.get()

    def from_numpy(self, host: np.ndarray, like: Any) -> Any:
        with like.device:
            return self.cupy.asarray(host)

    def describe(self, array: Any) -> Array:
        return from_byte_strides(array.data.ptr, array)

    def layout(self, array: Any) -> tuple:
        memory = array.data
        return array.shape, array.strides, array.dtype, memory.device_id, memory.ptr % array.itemsize

    def maker(self, shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Callable[[], Any]:
        return partial(self._new, shape, dtype)

    def _new(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        array = self.cupy.ndarray(shape, dtype)
        if self.is_capturing(array):
            # CuPy's pool knows nothing of graphs, and would lend this out again while replays still write it.
            self.captured.append(array)
        return array

    def stream_getter(self, like: Any) -> Callable[[], int]:
        return lambda: self.cupy.cuda.get_current_stream().ptr

    def is_capturing(self, like: Any) -> bool:
        stream = self.cupy.cuda.get_current_stream()
        return bool(stream.ptr) and stream.is_capturing()


class _Torch(Kind):
    name = "PyTorch"

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.address, self.strided = methodcaller("data_ptr"), self.torch.strided
        names = [
            "bool",
            "float16",
            "bfloat16",
            "float32",
            "float64",
            "int8",
            "int16",
            "int32",
            "int64",
            "uint8",
            "uint16",
            "uint32",
            "uint64",
        ]
        self.to_torch = {np.dtype(name): getattr(self.torch, name) for name in names if hasattr(self.torch, name)}
        self.from_torch = {theirs: ours for ours, theirs in self.to_torch.items()}

    def gpu_index(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def dtype(self, array: Any) -> np.dtype:
        if array.dtype not in self.from_torch:
            raise TypeError(f"{array.dtype} is not supported; use one of {', '.join(map(str, self.from_torch))}")
        return self.from_torch[array.dtype]

    def tracks_gradient(self, array: Any) -> bool:
        return array.requires_grad and self.torch.is_grad_enabled()

    def settled(self, array: Any) -> Any:
        if array.layout is not self.strided or array.is_nested or array.is_meta:
            raise TypeError("a sparse, nested or meta tensor has no dense items; pass a dense one")
        return array.resolve_neg()  # PyTorch may only have noted a negation

    def is_contiguous(self, array: Any) -> bool:
        return array.is_contiguous()

    def move_axis(self, array: Any, source: int, to: int) -> Any:
        return array.movedim(source, to)

    # PyTorch cannot hand bfloat16 to NumPy, so it crosses as int16.
    def to_numpy(self, array: Any) -> np.ndarray:
        host = array.detach().cpu()
        return host.view(self.torch.int16).numpy().view(BFLOAT16) if self.dtype(host) == BFLOAT16 else host.numpy()

    def from_numpy(self, host: np.ndarray, like: Any) -> Any:
        bits = host.view(np.int16) if host.dtype == BFLOAT16 else host
        return self.torch.from_numpy(bits).view(self.to_torch[host.dtype]).to(like.device)

    def describe(self, array: Any) -> Array:
        return Array(array.data_ptr(), tuple(array.shape), array.stride(), self.dtype(array), array)

    def layout(self, array: Any) -> tuple | None:
        if array.is_neg() or array.layout is not self.strided or (array.requires_grad and self.tracks_gradient(array)):
            return None
        return array.shape, array.stride(), array.dtype, array.get_device()

    def maker(self, shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Callable[[], Any]:
        strides = dense(0, shape, dtype, None).strides  # of PyTorch's ways to allocate, this is the quickest
        return partial(self.torch.empty_strided, shape, strides, dtype=self.to_torch[dtype], device=like.device)

    def scratch_maker(self, shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Callable[[], Any]:
        return partial(self.torch.UntypedStorage, math.prod(shape) * dtype.itemsize, device=like.device)

    def stream_getter(self, like: Any) -> Callable[[], int]:
        # As Triton does: the public call builds a Stream object, which takes longer than a launch.
        return partial(self.torch._C._cuda_getCurrentRawStream, like.get_device())

    def is_capturing(self, like: Any) -> bool:
        return like.is_cuda and self.torch.cuda.is_current_stream_capturing()

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self.torch.contiguous_format)


NUMPY = Kind()


@cache
def _instance(kind: type[Kind]) -> Kind:
    return kind()


def kind_of(array: object) -> Kind:
    for module, name, kind in (("cupy", "ndarray", _CuPy), ("torch", "Tensor", _Torch)):
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return _instance(kind)
    return NUMPY


def torch_tracing(array: Any) -> tuple[bool, bool]:
    """Whether PyTorch is compiling a call on this array, and whether it wants the array's gradient."""
    loaded, recent = _torch_state()
    if not loaded:
        return False, False
    import torch

    if not isinstance(array, torch.Tensor):
        return False, False
    compiling = torch.compiler.is_compiling() if recent else torch._utils.is_compiling()
    return compiling, array.requires_grad and torch.is_grad_enabled()


def _torch_state() -> tuple[bool, bool]:
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None, hasattr(compiler, "is_compiling")  # which PyTorch 2.1 lacks


# What torch.compiler.assume_constant_result does, which cannot be called without importing PyTorch.
_torch_state._dynamo_marked_constant = True  # type: ignore[attr-defined]
