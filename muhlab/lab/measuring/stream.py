"""The streaming kernels that measurements lean on."""

import math
from pathlib import Path

from muhlab.devices.arrays import Array, Layout
from muhlab.devices.base import Device
from muhlab.policy import Policy
from muhlab.runtime.call import run
from muhlab.runtime.plan import Plan
from muhlab.runtime.program import Program, members, per_device

MEMBERS = members("source=from", "to", "words")


def stream(
    device: Device, name: str, source: Array, to: Array, word_bytes: int = 16, words_per_thread: int = 4
) -> None:
    """Launch "fill_words", "copy_words" or "read_words" over as many bytes as `source` has."""
    run(_plan, {"source": source, "to": to}, (name, word_bytes, words_per_thread), None, device)


def _plan(card: Device, _: None, source: Layout, to: Layout, name: str, word_bytes: int, words_per_thread: int) -> Plan:
    program = _program(card, word_bytes, words_per_thread)
    words = math.prod(source.shape) * source.dtype.itemsize // word_bytes
    return Plan({}, [program.launch(name, -(-words // program.tile_items))], {"words": words}, writes=["to"])


@per_device
def _program(device: Device, word_bytes: int, words_per_thread: int) -> Program:
    return Program(Path(__file__).with_suffix(".cu"), MEMBERS, Policy(256, words_per_thread), 0, word_bytes=word_bytes)
