"""The streaming kernels that measurements lean on."""

from pathlib import Path

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.policy import Policy
from muhlab.runtime.call import run
from muhlab.runtime.plan import ForShapes, Items, Launch, Plan
from muhlab.runtime.program import Program, members, per_device

MEMBERS = members("source=from", "to", "words")


def stream(
    device: Device, name: str, source: Array, to: Array, word_bytes: int = 16, words_per_thread: int = 4
) -> None:
    """Launch "fill_words", "copy_words" or "read_words" over as many bytes as `source` has."""
    words = source.nbytes // word_bytes
    run(_planner, (name, word_bytes, words_per_thread), {"source": source, "to": to}, None, device, sizes=(words,))


def _planner(card: Device, _: None, name: str, word_bytes: int, words_per_thread: int, *arrays: Items) -> ForShapes:
    program = _program(card, word_bytes, words_per_thread)
    plan, tile = Plan({}, [Launch(program, name, "blocks")], writes=["to"]), program.policy.tile_items
    return lambda words, source, to: (plan, {"words": words, "blocks": -(-words // tile)})


@per_device
def _program(device: Device, word_bytes: int, words_per_thread: int) -> Program:
    return Program(Path(__file__).with_suffix(".cu"), MEMBERS, Policy(256, words_per_thread), 0, word_bytes=word_bytes)
