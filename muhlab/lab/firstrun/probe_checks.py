"""The probe's checks. Each runs in a child process and yields the figures that it finds."""

import statistics
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

import muhlab
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.measuring.stream import stream
from muhlab.policy import Policy
from muhlab.runtime.call import run
from muhlab.runtime.plan import ForShapes, Items, Launch, Plan
from muhlab.runtime.program import Program, members

Facts = Iterator[dict]
MOST_POLLS = 1 << 20
RELAY_BLOCKS = 512


def _card() -> CudaDevice:
    device = muhlab.gpu(portable=False)
    device.profile = device.queried  # an earlier probe's findings must not steer this one
    return device


def _program(check: str, **constants: object) -> Program:
    file = Path(__file__).with_name("probe.cu")
    return Program(file, members("words", "amount"), Policy(256, 1), 0, **{f"check_{check}": True}, **constants)


def _planner(card: Device, _: None, program: Program, launches: int, words: Items) -> ForShapes:
    plan = Plan({}, [Launch(program, "check", "blocks", shared_bytes="shared")] * launches, writes=["words"])
    return lambda blocks, shared, words: (plan, {"blocks": blocks, "shared": shared})


def _answer(
    device: CudaDevice, program: Program, blocks: int, words: np.ndarray, amount: int = 0, shared_bytes: int = 0
) -> np.ndarray:
    array = device.upload(words)
    run(_planner, (program, 1), {"words": array}, None, device, {"amount": amount}, (blocks, shared_bytes))
    return device.download(array)


def _microseconds(device: CudaDevice, program: Program, launches: int, amount: int = 0) -> float:
    unused = {"words": device.upload(np.zeros(1, np.uint32))}
    work = partial(run, _planner, (program, launches), unused, None, device, {"amount": amount}, (1, 0))
    work()  # which builds it
    return statistics.median(device.time(work) for _ in range(7)) / launches


def attributes() -> Facts:
    device = _card()
    files = {"probe_file": str(device.probe_file), "lookback_pass_file": str(device.lookback_pass_file)}
    yield {"profile": asdict(device.profile), "description": str(device), "driver": device.driver, **files}


def launch_cost() -> Facts:
    device = _card()
    yield {"launch_us": round(_microseconds(device, _program("nothing"), 200), 2)}


def warp_width() -> Facts:
    device = _card()
    (lanes,) = _answer(device, _program("warp"), 1, np.zeros(1, np.uint32)).tolist()
    if lanes not in (32, 64):
        raise ValueError(f"a shuffle covers {lanes} lanes; muhlab needs 32 or 64")
    yield {"warp_size": lanes}


def ballot() -> Facts:
    device = _card()
    program = _program("ballot", has_ballot=True)
    (right,) = _answer(device, program, 1, np.zeros(1, np.uint32)).tolist()
    yield {"has_ballot": right == program.policy.threads_per_block}


def shared_memory() -> Facts:
    """Climbs to the limit that the card states, and no further."""
    device = _card()
    program, limit, blocks = _program("shared"), device.profile.smem_per_block, 2 * device.profile.sm_count
    for size in (*range(8192, limit, 8192), limit):
        right = _answer(device, program, blocks, np.zeros(1, np.uint32), size, shared_bytes=size)[0]
        if right != blocks * (size // 4):
            raise ValueError(f"of {size} B a block, {4 * right // blocks} B came back as they were written")
        yield {"smem_per_block": size}


def bandwidth() -> Facts:
    device = _card()
    nbytes = 8 * max(device.profile.l2_bytes, 4096) // 16 * 16
    source, to = (device.empty((nbytes,), np.dtype(np.uint8)) for _ in range(2))
    stream(device, "fill_words", source, source, 4)
    for width in (4, 8, 16):
        for verb, passes in (("copy", 2), ("read", 1)):
            work = partial(stream, device, f"{verb}_words", source, to, width)
            samples = []
            for _ in range(9):
                work()  # keeps the card busy while the timed launch is queued
                samples.append(device.time(work))
            median = statistics.median(samples)
            yield {f"{verb}_gb_s_{width}_byte_loads": round(passes * nbytes / median / 1000, 1)}


def _adds(device: CudaDevice, real: str, terms: np.ndarray) -> bool:
    program = _program("sum", real=real, has_float64=real == "double")
    got = _answer(device, program, 1, terms.copy())
    return got[2].tobytes() == (terms[0] + terms[1]).tobytes()


def subnormals() -> Facts:
    yield {"has_subnormals": _adds(_card(), "float", np.array([2**-149, 2**-148, 0], np.float32))}


def float64() -> Facts:
    """Never tried on an Iluvatar card, which one owner reports to hang on it."""
    device = _card()
    yield {"has_float64": device.profile.vendor != "iluvatar" and _adds(device, "double", np.array([2**-40, 1, 0]))}


def sleep() -> Facts:
    device = _card()
    program = _program("sleep")
    # The kernel asks for 5000 us in all, and a card may sleep anything up to twice what it is asked.
    yield {"has_sleep": _microseconds(device, program, 1, 100_000) - _microseconds(device, program, 1) > 1000}


def publication() -> Facts:
    device = _card()
    program, words = _program("publication"), np.zeros(2 + 2 * RELAY_BLOCKS, np.uint32)
    relays = (
        _answer(device, program, blocks, words.copy(), MOST_POLLS)[1] == blocks for blocks in (2, 16, RELAY_BLOCKS)
    )
    yield {"publication": all(relays)}
