"""A plan: what one call allocates and launches, as plain data.

A planner is a pure function from the card, the policy, the arrays' layouts and the call's options to a plan. It sees no
address, and no number that only a kernel reads.

Everything has a name. A kernel's argument gets the address, the number or the figure of the same name, or else 0.
Addresses are those of the call's arrays, of the outputs, of the parts of scratch, and the device's "fault" and "trace".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from muhlab.checks import INT32_MAX
from muhlab.devices.arrays import Layout
from muhlab.devices.base import Device
from muhlab.runtime.program import Launch

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Fill(NamedTuple):
    name: str
    nbytes: int
    byte: int = 0


Steps = list[Launch | Fill]


class Plan(NamedTuple):
    outputs: Mapping[str, tuple[tuple[int, ...], np.dtype]]  # each with its shape and type
    steps: Sequence[Launch | Fill] = ()
    figures: Mapping[str, int] = NOTHING
    scratch: Mapping[str, int] = NOTHING  # the bytes of each part
    may_fault: bool = False  # a kernel may set the device's flag
    within: Mapping[str, tuple[str, int]] = NOTHING  # places inside other memory: its name, and an offset in bytes
    # If there are any, a kernel writes an int32 to "count", and the call waits for it. The call then returns the first
    # of these groups of outputs that holds so many items, cut to them.
    counted: Sequence[Sequence[str]] = ()
    writes: Sequence[str] = ()  # the call's own arrays that a kernel changes


Planner = Callable[..., Plan]


def rows_and_length(card: Device, name: str, array: Layout) -> tuple[int, int]:
    """The rows of an array and the length of its last axis, once its shape is known to be acceptable."""
    if not (shape := array.shape):
        raise ValueError(f"{name} has shape {shape}; it must have at least one axis")
    rows, length = math.prod(shape[:-1]), shape[-1]
    if length > INT32_MAX or rows > INT32_MAX:
        raise ValueError(f"{name} has shape {shape}; the limit is {INT32_MAX} items a row, and as many rows")
    if card.most_items and rows * length > card.most_items:
        raise ValueError(f"{name} has {rows * length} items; the limit is {card.most_items} on the {card.name}")
    return rows, length


def length_of(card: Device, name: str, array: Layout) -> int:
    if len(shape := array.shape) != 1:
        raise ValueError(f"{name} has shape {shape}; it must have one axis")
    return shape[0] if shape[0] <= (card.most_items or INT32_MAX) else rows_and_length(card, name, array)[1]


def common_length(card: Device, name: str, array: Layout, other_name: str, other: Layout | None) -> int:
    length = length_of(card, name, array)
    if other and other.shape != array.shape:
        other_length = length_of(card, other_name, other)
        raise ValueError(f"{name} has {length} items and {other_name} has {other_length}; they must be equal")
    return length
