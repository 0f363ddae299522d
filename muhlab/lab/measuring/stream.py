"""The streaming kernels that measurements lean on."""

from pathlib import Path

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.policy import Policy
from muhlab.runtime.call import Call
from muhlab.runtime.program import Program, build, per_device


@per_device
def _program(device: Device, word_bytes: int, words_per_thread: int) -> Program:
    return build(device, Path(__file__).with_suffix(".cu"), Policy(256, words_per_thread), 0, word_bytes=word_bytes)


def stream(
    device: Device, name: str, source: Array, to: Array, word_bytes: int = 16, words_per_thread: int = 4
) -> None:
    """Launch "fill_words", "copy_words" or "read_words" over as many bytes as `source` has."""
    program, words = _program(device, word_bytes, words_per_thread), source.nbytes // word_bytes
    with Call(device, source=source) as call:
        addresses = call.read("source").address, call.write(to).address
        call.launch(program, name, -(-words // program.policy.tile_items), *addresses, words)
