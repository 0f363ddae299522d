"""A check of a result that stays on the device, for when downloading each one would cost more than timing it."""

from pathlib import Path

import numpy as np

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.policy import Policy
from muhlab.runtime.call import Call
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.program import Program, build, per_device

SHAPE = Policy(256, 16)


@per_device
def _program(device: Device, element: str) -> Program:
    return build(device, Path(__file__).with_suffix(".cu"), SHAPE, 16, element_type=element)


def within(device: Device, got: Array, least: Array, most: Array) -> bool:
    """Whether `got` begins with items between these bounds. One array as both bounds asks for its very bits."""
    if got.dtype != least.dtype or got.size < least.size:
        return False
    width = min(got.dtype.itemsize, 8)
    size, element = least.nbytes // width, f"Unsigned<{width}>" if least is most else FLOATS[got.dtype]
    blocks, count = -(-size // SHAPE.tile_items), device.upload(np.zeros(1, np.uint32))
    with Call(device, got=got, least=least, most=most) as call:
        words = (*(call.read(name).address for name in call.arrays), size, call.write(count).address)
        call.launch(_program(device, element), "count_right_blocks", blocks, *words)
    return int(device.download(count)[0]) == blocks
