"""A check of a result that stays on the device, for when downloading each one would cost more than timing it."""

from pathlib import Path

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.policy import Policy
from muhlab.runtime.call import run
from muhlab.runtime.elements import FLOATS
from muhlab.runtime.executor import COUNT
from muhlab.runtime.plan import Fill, ForShapes, Items, Launch, Plan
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
    (right,) = run(_planner, (element,), {"got": got, "least": least, "most": most}, None, device, sizes=(size, blocks))
    return int(device.download(right)[0]) == blocks


def _planner(card: Device, _: None, element: str, *arrays: Items) -> ForShapes:
    counting = Launch(_program(card, element), "count_right_blocks", "blocks")
    plan = Plan({"right_blocks": COUNT}, [Fill("right_blocks"), counting])
    return lambda size, blocks, *arrays: (plan, {"right_blocks": (1,), "size": size, "blocks": blocks})
