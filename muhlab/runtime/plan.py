"""A plan: what a call allocates and launches, as plain data.

An algorithm's planner is a pure function of the card, the policy, the call's options and the arrays' types. It makes
the plans for them, and is cached. It returns a function of the arrays' shapes, which picks a plan and computes its
figures. That one runs in every call, so a new shape costs no more than a repeated one. Keep it to arithmetic.

A plan holds names in place of all that varies. A kernel's argument gets what has its name, or else 0. That is:

- the address of one of the call's arrays, of memory that the plan allocates, or of the device's "fault" or "trace";
- a number that only kernels read, such as a seed, which goes past the planner;
- or a figure.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from muhlab.checks import INT32_MAX
from muhlab.devices.base import Device
from muhlab.runtime.program import Program

Shape = tuple[int, ...]
Extent = tuple[Shape, Shape]  # an array's shape, and its strides in items
Figures = dict[str, Any]


class Items(NamedTuple):
    """What a planner knows of an array."""

    dtype: np.dtype
    is_strided: bool  # along its last axis


@dataclass(frozen=True)
class Launch:
    """Each size is a number, or the name of a figure. The threads and shared bytes are the program's unless stated."""

    program: Program
    kernel: str
    blocks: int | str
    threads: int | str | None = None
    shared_bytes: int | str | None = None
    instead: Mapping[str, int | str] = field(default_factory=dict)  # for these arguments, a number or another name
    overlaps: bool = False  # the launch before it; then its kernel must call wait_for_previous_launch


class Fill(NamedTuple):
    """Sets every byte of an output, or of a part of scratch."""

    name: str
    byte: int = 0


@dataclass(frozen=True, eq=False)
class Plan:
    """The figure with the name of an output is its shape. That of a part of `scratch` is its size in bytes."""

    outputs: Mapping[str, np.dtype]
    steps: Sequence[Launch | Fill] = ()
    scratch: Sequence[str] = ()
    within: Mapping[str, str] = field(default_factory=dict)  # places in other memory; the figure is the offset in bytes
    fixed: Mapping[str, int] = field(default_factory=dict)  # figures that no shape changes
    floats: Collection[str] = ()  # numbers that a kernel takes as float32; all other arguments are int64
    may_fault: bool = False  # a kernel may set the device's flag
    # Unless it is 0, a kernel writes an int32 to "count". The call waits for that, and returns so many outputs, cut to
    # it. Any further outputs are shorter copies of those, and take their place if they are long enough. Such a plan
    # may fill only its scratch, with zeros, before its launches.
    counted: int = 0
    rounds: str = ""  # names a list of further figures, if the steps run once with each of its items
    writes: Sequence[str] = ()  # the call's own arrays that a kernel changes


Sized = tuple[Plan, Figures]
ForShapes = Callable[..., Sized]
Planner = Callable[..., ForShapes]


def rows_and_length(card: Device, name: str, shape: Shape) -> tuple[int, int]:
    """The rows of an array and the length of its last axis, once its shape is known to be acceptable."""
    if not shape:
        raise ValueError(f"{name} has shape {shape}; it must have at least one axis")
    rows, length = shape if len(shape) == 2 else (math.prod(shape[:-1]), shape[-1])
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
