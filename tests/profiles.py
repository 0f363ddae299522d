"""The devices that kernels are tested on, and ways to share cases out among the emulated ones."""

from dataclasses import replace

import pytest

import muhlab

DEVICES = {
    "warp32": lambda: muhlab.emulator("bi-v100", seed=1),
    "warp64": lambda: muhlab.emulator("bi-v100-reported", seed=2),
    "32KiB": lambda: muhlab.emulator(replace(muhlab.profile("bi-v100"), smem_per_block=32768), seed=3),
    "gpu": muhlab.gpu,
    "gpu-portable": lambda: muhlab.gpu(portable=True),
}
CARDS = ("gpu", "gpu-portable")
TURNS = ("warp32", "warp64", "32KiB", "warp64")  # the widths alternate, and both others have 32 lanes


def on(name, *values):
    return pytest.param(name, *values, marks=[pytest.mark.gpu] * (name in CARDS))


# For small tiles, with which the 32 KiB profile would repeat the builds and launches of warp32.
both_widths = pytest.mark.parametrize("device", [on(name) for name in DEVICES if name != "32KiB"], indirect=True)


def rotated(names, cases, period=None):
    """Like `parametrize`, with each case on one emulated `device`, and on every real one.

    Cases that lie `period` apart, such as those of one type, get different warp widths.
    """
    cases, chosen = list(cases), []
    for number, case in enumerate(cases):
        lap, place = divmod(number, period or len(cases))
        turn = lap + place + place // 5  # the skip keeps it out of step with what a test derives from `seed % 4`
        chosen += [on(name, *(case if "," in names else [case])) for name in (TURNS[turn % len(TURNS)], *CARDS)]
    return pytest.mark.parametrize(f"device, {names}", chosen, indirect=["device"], ids=str)
