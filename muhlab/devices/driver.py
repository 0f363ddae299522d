"""What only NVIDIA's driver can do: lend a context to a thread, overlap launches, and cut a slice of the card."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_uint, c_void_p
from functools import cache
from struct import Struct
from typing import Any

from muhlab.devices.base import DeviceError

SM_RESOURCE = DEFAULT_STREAM = NON_BLOCKING = 1
MAY_OVERLAP = (c_uint * 18)(6, 0, 1)  # a CUlaunchAttribute: programmatic stream serialization is allowed
LAUNCH_CONFIG = Struct("7I2PI4x")  # the grid, the block, the shared bytes, the stream, the attributes and their count


class _Resource(ctypes.Structure):
    """The start of the driver's CUdevResource, with room for the rest."""

    _fields_ = (("internal", c_uint * 24), ("sm_count", c_uint), ("rest", ctypes.c_uint64 * 64))


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: Any, meaning: str = "check the card with nvidia-smi") -> None:
    if not hasattr(_library(), name):
        raise DeviceError(f"this driver has no {name}; {meaning}")
    if status := getattr(_library(), name)(*arguments):
        raise DeviceError(f"{name} failed with error {status}; {meaning}")


def _card(index: int) -> ctypes.c_int:
    call("cuDeviceGet", byref(card := ctypes.c_int()), index)
    return card


@cache
def _primary_context(index: int) -> c_void_p:
    call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), _card(index))
    return context


@contextmanager
def context_of(index: int) -> Iterator[None]:
    """The runtime follows it. Switching back with cudaSetDevice would make a context on a card that nobody uses."""
    call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


def overlapping_launch(function: int, arguments: int) -> Callable[..., None]:
    """For one thread. It takes the sizes and the stream in the order of cuLaunchKernel."""
    launch, config = _library().cuLaunchKernelEx, ctypes.create_string_buffer(LAUNCH_CONFIG.size)
    operands, attributes = (config, c_void_p(function), c_void_p(arguments), None), ctypes.addressof(MAY_OVERLAP)

    def start(*sizes_and_stream: int) -> None:
        LAUNCH_CONFIG.pack_into(config, 0, *sizes_and_stream, attributes, 1)
        if status := launch(*operands):
            raise DeviceError(f"cuLaunchKernelEx failed with error {status}; check the card with nvidia-smi")

    return start


def slice_stream(index: int, sms: int) -> int:
    """A stream whose kernels get only some of the card's SMs. It changes no setting of the card."""
    meaning = f"a slice of {sms} SMs needs a card with green contexts, and a driver for CUDA 12.5 or later"
    card, whole, part = _card(index), _Resource(), _Resource()
    description, context, stream = c_void_p(), c_void_p(), c_void_p()
    call("cuDeviceGetDevResource", card, byref(whole), SM_RESOURCE, meaning=meaning)
    call("cuDevSmResourceSplitByCount", byref(part), byref(c_uint(1)), byref(whole), None, 0, sms, meaning=meaning)
    if part.sm_count != sms:
        raise ValueError(f"sms is {sms}, but this card cuts its SMs in groups; the nearest slice has {part.sm_count}")
    call("cuDevResourceGenerateDesc", byref(description), byref(part), 1, meaning=meaning)
    call("cuGreenCtxCreate", byref(context), description, card, DEFAULT_STREAM, meaning=meaning)
    call("cuGreenCtxStreamCreate", byref(stream), context, NON_BLOCKING, 0, meaning=meaning)
    return stream.value or 0
