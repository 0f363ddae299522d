"""A plan: what one call allocates and launches, as plain data.

A planner is a pure function in two stages. From the card, the policy, the call's options and the arrays' types, it
returns a function from the arrays' shapes to the plan. Both results are cached. A server keeps meeting new shapes, so
all that needs no shape belongs in the first stage. Neither sees an address, or a number that only a kernel reads.

Everything has a name. A kernel's argument gets the address, the number or the figure of the same name, or else 0.
Addresses are those of the call's arrays, of the outputs, of the parts of scratch, and the device's "fault" and "trace".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from muhlab.checks import INT32_MAX
from muhlab.devices.base import Device
from muhlab.runtime.program import Kernel

Shape = tuple[int, ...]
Extent = tuple[Shape, Shape]  # what the second stage knows of an array: its shape, and its strides in items
Figures = dict[str, int]


class Items(NamedTuple):
    """What the first stage knows of an array."""

    dtype: np.dtype
    is_strided: bool  # along its last axis


class Fill(NamedTuple):
    """Sets every byte of an output, or of a part of scratch."""

    name: str
    byte: int = 0


# A launch is a kernel with its number of blocks. Figures among the steps hold for the launches after them.
Steps = list[tuple[Kernel, int] | Fill | Figures]


@dataclass(slots=True)
class Plan:
    outputs: Mapping[str, tuple[Shape, np.dtype]]
    steps: Steps
    figures: Figures
    scratch: Mapping[str, int] | None = None  # the bytes of each part
    may_fault: bool = False  # a kernel may set the device's flag
    # Unless it is 0, a kernel writes an int32 to "count". The call waits for that, and returns so many outputs, cut to
    # it. Any further outputs are shorter copies of those, and take their place if they are long enough.
    counted: int = 0
    within: Sequence[tuple[str, str, int]] = ()  # a name, the memory that it lies in, and its offset in bytes
    writes: Sequence[str] = ()  # the call's own arrays that a kernel changes


ForShapes = Callable[..., Plan]
Planner = Callable[..., ForShapes]


def rows_and_length(card: Device, name: str, shape: Shape) -> tuple[int, int]:
    """The rows of an array and the length of its last axis, once its shape is known to be acceptable."""
    if not shape:
        raise ValueError(f"{name} has shape {shape}; it must have at least one axis")
    rows, length = math.prod(shape[:-1]), shape[-1]
    if length > INT32_MAX or rows > INT32_MAX:
        raise ValueError(f"{name} has shape {shape}; the limit is {INT32_MAX} items a row, and as many rows")
    if card.most_items and rows * length > card.most_items:
        raise ValueError(f"{name} has {rows * length} items; the limit is {card.most_items} on the {card.name}")
    return rows, length


def length_of(card: Device, name: str, shape: Shape, other_name: str = "", other: Extent | None = None) -> int:
    """Of an array with one axis. Any `other` must be as long."""
    if len(shape) != 1:
        raise ValueError(f"{name} has shape {shape}; it must have one axis")
    length = shape[0] if shape[0] <= (card.most_items or INT32_MAX) else rows_and_length(card, name, shape)[1]
    if other and other[0] != shape:
        other_length = length_of(card, other_name, other[0])
        raise ValueError(f"{name} has {length} items and {other_name} has {other_length}; they must be equal")
    return length
