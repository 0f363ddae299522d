"""A check of a result that stays on the device, for when downloading each one would cost more than timing it."""

from pathlib import Path

import numpy as np

from muhlab.devices.arrays import Array, Layout
from muhlab.devices.base import Device
from muhlab.policy import Policy
from muhlab.runtime.call import run
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.plan import Fill, Plan
from muhlab.runtime.program import Program, members, per_device

MEMBERS = members("got", "least", "most", "size", "right_blocks")
SHAPE = Policy(256, 16)


@per_device
def _program(device: Device, element: str) -> Program:
    return Program(Path(__file__).with_suffix(".cu"), MEMBERS, SHAPE, 16, element_type=element)


def within(device: Device, got: Array, least: Array, most: Array) -> bool:
    """Whether `got` begins with items between these bounds. One array as both bounds asks for its very bits."""
    if got.dtype != least.dtype or got.size < least.size:
        return False
    width = min(got.dtype.itemsize, 8)
    size, element = least.nbytes // width, f"Unsigned<{width}>" if least is most else FLOATS[got.dtype]
    blocks = -(-size // SHAPE.tile_items)
    (right_blocks,) = run(_plan, {"got": got, "least": least, "most": most}, (element, size, blocks), None, device)
    return int(device.download(right_blocks)[0]) == blocks


def _plan(
    card: Device, _: None, got: Layout, least: Layout, most: Layout, element: str, size: int, blocks: int
) -> Plan:
    steps = Fill("right_blocks", 4), _program(card, element).launch("count_right_blocks", blocks)
    return Plan({"right_blocks": ((1,), np.dtype(np.uint32))}, steps, {"size": size})
