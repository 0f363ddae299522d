"""Run-length encode: checks and launch."""

from typing import Any

import numpy as np

from muhlab.devices.arrays import Array
from muhlab.devices.base import Device
from muhlab.kernels.call import Call, input_words
from muhlab.kernels.elements import equality_type
from muhlab.kernels.fitting import resolve
from muhlab.kernels.footprint import shared_bytes
from muhlab.kernels.prefix import launch_chain
from muhlab.kernels.program import Program, build, per_device
from muhlab.kernels.tunings import choose
from muhlab.policy import RleEncodePolicy

COUNT = np.dtype(np.int32)
TAIL_BYTES = 2
RESIDENT_THREADS = 1536  # on an SM
NOTED_SHARE = 0.03  # of the input's bytes; all scratch must stay under 5%
MOST_TOGETHER, LAST_BLOCKS_PER_SM = 8, 8  # in the last pass: tiles a block, as long as this many blocks remain


def rle_encode(
    keys: Any, *, policy: RleEncodePolicy | str | None = None, device: Device | None = None
) -> tuple[Any, Any]:
    """Each run's last key and its length, as (keys, counts). Waits for the device, to learn how many there are."""
    with Call(device, keys=keys) as call:
        run_keys, run_lengths, run_count = enqueue(call, policy)
        runs = int(call.device.download(run_count, call.stream)[0])
        return call.result(run_keys, runs), call.result(run_lengths, runs)


def enqueue(call: Call, wanted: RleEncodePolicy | str | None) -> tuple[Array, Array, Array]:
    """All the device's work, with no wait: the outputs at their largest size, and the count of runs."""
    size, dtype = call.length("keys"), call.dtype("keys")
    policy = _policy(call.device, choose(call.device, wanted, "rle_encode", dtype, None, size=size), dtype)
    outputs = call.output((size,), dtype), call.output((size,), COUNT), call.output((1,), COUNT)
    if size:
        keys = call.read("keys")
        program = _program(call.device, policy, dtype, keys.is_strided)
        _launch(call, program, dtype, size, *input_words(keys), *(array.address for array in outputs), size)
    else:
        call.device.fill(outputs[2], 0, call.stream)
    return outputs


def _launch(call: Call, program: Program, dtype: np.dtype, size: int, *words: int) -> None:
    tiles, together = -(-size // program.policy.tile_items), 1
    noted = tiles * _notes(program.policy, dtype)
    notes = [call.scratch(noted * nbytes).address if noted else 0 for nbytes in (dtype.itemsize, TAIL_BYTES)]
    if noted:
        together = max(1, min(MOST_TOGETHER, tiles // (LAST_BLOCKS_PER_SM * call.device.profile.sm_count)))
    launch_chain(call, program, size, 8, *words, *notes, together, tiles_per_block=together)


def _notes(policy: RleEncodePolicy, dtype: np.dtype) -> int:
    """How many runs of a tile the first of several passes keeps for the last."""
    room = int(NOTED_SHARE * policy.tile_items * dtype.itemsize) // (dtype.itemsize + TAIL_BYTES)
    return room if policy.strategy == "multi_pass" else 0


@per_device
def _policy(device: Device, wanted: RleEncodePolicy | str | None, dtype: np.dtype) -> RleEncodePolicy:
    equality_type("keys", dtype)
    return resolve(RleEncodePolicy, wanted, device, dtype.itemsize)


@per_device
def _program(device: Device, policy: RleEncodePolicy, dtype: np.dtype, strided: bool) -> Program:
    loads_words = policy.load_algorithm == "vectorize" and policy.items_per_thread % 4 == 0 and not strided
    compares_words = loads_words and dtype.itemsize == 1
    # Or the item-by-item code, which then serves only the last tile, would set the count of registers.
    bounds = {"resident_blocks": max(1, RESIDENT_THREADS // policy.threads_per_block)} if compares_words else {}
    return build(
        device,
        "rle_encode.cu",
        policy,
        shared_bytes(policy, device.profile, dtype.itemsize),
        key_type=equality_type("keys", dtype),
        strided_input=strided,
        is_multi_pass=policy.strategy == "multi_pass",
        notes=_notes(policy, dtype),
        compares_words=compares_words,
        **bounds,
    )
