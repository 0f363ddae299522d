"""NumPy, CuPy and PyTorch arrays behind one description. Neither CuPy nor PyTorch is imported here."""

import math
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from muhlab.devices.graphs import keeper

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
BYTE = np.dtype(np.uint8)
KEPT_ITEMS, WASTE = 1 << 16, 128  # a result keeps an allocation of so many items, or of so many times its own

Allocator = Callable[[tuple[int, ...], tuple[int, ...], Any], Any]  # takes a shape, its strides and the library's type


class Array(NamedTuple):
    """Memory that a kernel can address. `owner` keeps it alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in items
    dtype: np.dtype
    owner: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        """The first byte that it touches, and the distance to just past its last."""
        if not self.size:
            return self.address, 0
        reaches = [(n - 1) * stride * self.dtype.itemsize for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.address + sum(min(r, 0) for r in reaches), sum(map(abs, reaches)) + self.dtype.itemsize


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dense(address: int, shape: tuple[int, ...], dtype: np.dtype, owner: Any) -> Array:
    return Array(address, shape, dense_strides(shape), dtype, owner)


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

    def is_transformed(self) -> bool:
        """Whether the library is batching or differentiating the call in a way that its arrays may not show."""
        return False

    def is_watched(self, array: Any, has_derivative: bool) -> bool:
        """Whether the library is transforming a call on this array, or wants the call's derivative."""
        return False

    def is_wrapper(self, array: Any) -> bool:
        """Whether arrays of this class only stand for their items, and have no address."""
        return False

    def unwrapped(self, array: Any) -> Any:
        """The array that holds all of a wrapper's items, if there is one. Writing to it changes the wrapper."""
        return array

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

    def inspect(self, arrays: Mapping[str, Any], addresses: dict[str, int], extents: list[Any]) -> tuple | None:
        """Notes each array's address and `Extent`. Returns each one's GPU and `Items`, and last the current GPU.

        The result is None unless all are of this kind, and a kernel can use them as they are. Every call asks, so
        each kind spells out its own loop.
        """
        return None

    def own_type(self, dtype: np.dtype) -> Any:
        return dtype

    def allocator(self, device: Any) -> Allocator:
        raise NotImplementedError

    def stream_getter(self, device: Any) -> Callable[[], int]:
        """Tells the library's current stream on that device."""
        raise NotImplementedError

    def is_capturing(self, like: Any) -> bool:
        """Whether that stream is recording a CUDA graph."""
        return False

    def copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def cut(self, array: Any, length: int) -> Any:
        """The first items of a new array. Few of many are copied, or they would keep the whole allocation alive."""
        return self.copy(array[:length]) if array.size > max(KEPT_ITEMS, WASTE * length) else array[:length]


class _Held(Kind):
    """An `Array` in a device's own memory."""

    name, address = "held", attrgetter("address")

    def describe(self, array: Any) -> Array:
        return array

    def inspect(self, arrays: Mapping[str, Any], addresses: dict[str, int], extents: list[Any]) -> tuple | None:
        key: list[Any] = []
        for name, array in arrays.items():
            if type(array) is not Array:
                return None
            addresses[name], shape, strides, dtype, _ = array
            key += None, dtype, shape and strides[-1] != 1 and shape[-1] > 1
            extents.append((shape, strides))
        return *key, None

    def allocator(self, device: Any) -> Allocator:
        return lambda shape, strides, dtype: device.empty(shape, dtype)

    def stream_getter(self, device: Any) -> Callable[[], int]:
        return device.stream

    def cut(self, array: Any, length: int) -> Any:
        return array._replace(shape=(length,))


class _CuPy(Kind):
    name = "CuPy"

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]
        self.address = attrgetter("data.ptr")

    def gpu_index(self, array: Any) -> int:
        return array.device.id

    def to_numpy(self, array: Any) -> np.ndarray:
        return array.get()

    def from_numpy(self, host: np.ndarray, like: Any) -> Any:
        with like.device:
            return self.cupy.asarray(host)

    def describe(self, array: Any) -> Array:
        return from_byte_strides(array.data.ptr, array)

    def inspect(self, arrays: Mapping[str, Any], addresses: dict[str, int], extents: list[Any]) -> tuple | None:
        key: list[Any] = []
        for name, array in arrays.items():
            if not isinstance(array, self.cupy.ndarray):
                return None
            memory, shape, strides, size = array.data, array.shape, array.strides, array.itemsize
            if math.gcd(memory.ptr, *strides) % size:
                return None
            addresses[name], strides = memory.ptr, tuple([stride // size for stride in strides])
            key += memory.device_id, array.dtype, shape and strides[-1] != 1 and shape[-1] > 1
            extents.append((shape, strides))
        return *key, None

    def allocator(self, device: Any) -> Allocator:
        return self._new

    def _new(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype) -> Any:
        return self._kept_for_graph(self.cupy.ndarray(shape, dtype))

    def copy(self, array: Any) -> Any:
        return self._kept_for_graph(super().copy(array))

    def _kept_for_graph(self, array: Any) -> Any:
        # CuPy's pool knows nothing of graphs, and would lend this out again while replays still write it.
        if (stream := self.cupy.cuda.get_current_stream()).ptr and stream.is_capturing():
            keeper().keep(array, stream.ptr)
        return array

    def stream_getter(self, device: Any) -> Callable[[], int]:
        return lambda: self.cupy.cuda.get_current_stream().ptr

    def is_capturing(self, like: Any) -> bool:
        stream = self.cupy.cuda.get_current_stream()
        return bool(stream.ptr) and stream.is_capturing()


class _Torch(Kind):
    name = "PyTorch"

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.tensor, self.address, self.strided = self.torch.Tensor, self.torch.Tensor.data_ptr, self.torch.strided
        # PyTorch has no public way to ask about either.
        self.forward_mode = self.torch.autograd.forward_ad
        self.has_transforms = self.torch._C._are_functorch_transforms_active
        self.current_gpu = getattr(self.torch._C, "_cuda_getDevice", int)  # a build for CPUs lacks it
        self.quick_empty = getattr(self.torch._C._dynamo.guards, "_empty_strided_cuda", None)  # PyTorch 2.1 lacks it
        integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
        names = ["bool", "float16", "bfloat16", "float32", "float64", *integers]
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

    def is_transformed(self) -> bool:
        return self.has_transforms() or self.forward_mode._current_level >= 0

    def is_watched(self, array: Any, has_derivative: bool) -> bool:
        wants_derivative = has_derivative and array.requires_grad and self.torch.is_grad_enabled()
        return wants_derivative or self.has_transforms() or self.forward_mode._current_level >= 0

    def is_wrapper(self, array: Any) -> bool:
        return type(array).__torch_dispatch__ is not self.torch.Tensor.__torch_dispatch__

    def unwrapped(self, array: Any) -> Any:
        if self.is_wrapper(array) and hasattr(array, "to_local") and all(p.is_replicate() for p in array.placements):
            array = array.to_local()  # a DTensor
        return array.wait() if self.is_wrapper(array) and hasattr(array, "wait") else array  # a collective's result

    def settled(self, array: Any) -> Any:
        if array.layout is not self.strided or array.is_nested or array.is_meta:
            raise TypeError("a sparse, nested or meta tensor has no dense items; pass a dense one")
        if self.is_wrapper(plain := self.unwrapped(array)):  # an operation on it may give a plain tensor
            plain = self.unwrapped(plain.full_tensor() if hasattr(plain, "full_tensor") else plain.clone())
        if self.is_wrapper(plain) or not self._has_memory(plain):
            raise TypeError(f"this {type(array).__name__} has no memory that a kernel can read; pass a plain tensor")
        return plain.resolve_neg() if plain.is_neg() else plain  # PyTorch may only have noted a negation

    def _has_memory(self, array: Any) -> bool:
        try:
            return array.data_ptr() != array.storage_offset() * array.element_size() or not array.numel()
        except RuntimeError:  # it has no storage
            return False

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

    def inspect(self, arrays: Mapping[str, Any], addresses: dict[str, int], extents: list[Any]) -> tuple | None:
        key: list[Any] = []
        for name, array in arrays.items():
            if type(array) is not self.tensor and (kind_of(array) is not self or self.is_wrapper(array)):
                return None
            if not array.is_cuda or array.is_neg() or (array.requires_grad and self.tracks_gradient(array)):
                return None
            try:
                address, shape, strides = array.data_ptr(), tuple(array.shape), array.stride()
                key += array.get_device(), self.from_torch[array.dtype], shape and strides[-1] != 1 and shape[-1] > 1
            except (KeyError, RuntimeError):  # it is sparse or nested, or of an unknown type
                return None
            if not address and 0 not in shape:
                return None
            addresses[name] = address
            extents.append((shape, strides))
        return *key, self.current_gpu()

    def own_type(self, dtype: np.dtype) -> Any:
        return self.to_torch[dtype]

    def allocator(self, device: Any) -> Allocator:
        # What PyTorch's own compiled code calls, in a third of the time of the public ways, on the current GPU.
        if self.quick_empty and device.gpu_index == self.current_gpu():
            return self.quick_empty
        empty, place = self.torch.empty_strided, self.torch.device("cuda", device.gpu_index)
        return lambda shape, strides, dtype: empty(shape, strides, dtype=dtype, device=place)

    def stream_getter(self, device: Any) -> Callable[[], int]:
        # As Triton does: the public call builds a Stream object, which takes longer than a launch.
        return partial(self.torch._C._cuda_getCurrentRawStream, device.gpu_index)

    def is_capturing(self, like: Any) -> bool:
        return like.is_cuda and self.torch.cuda.is_current_stream_capturing()

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self.torch.contiguous_format)

    def cut(self, array: Any, length: int) -> Any:
        whole = array.numel()
        array.resize_(length)  # which is quicker than a slice, since it makes no second tensor
        return array.clone() if whole > KEPT_ITEMS and whole > WASTE * length else array


NUMPY, HELD = Kind(), _Held()
_kinds: dict[type, Kind] = {Array: HELD}
cupy_kind, torch_kind = cache(_CuPy), cache(_Torch)  # each needs its library to be loaded


def kind_of(array: object) -> Kind:
    if found := _kinds.get(type(array)):
        return found
    for module, name, kind in (("cupy", "ndarray", cupy_kind), ("torch", "Tensor", torch_kind)):
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return _kinds.setdefault(type(array), kind())
    return _kinds.setdefault(type(array), NUMPY)
