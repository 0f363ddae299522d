"""Without a card the emulator runs a benchmark's kernels, under a clock that only counts."""

from dataclasses import replace

import pytest
from inputs import MUH

import muhlab
from muhlab.devices.emulation import Emulator
from muhlab.lab.measuring import cub, peers, timing


class CountingClock(Emulator):
    driver, backend, ticks = "none", "none", 0

    def __init__(self):
        super().__init__(replace(MUH, l2_bytes=64), seed=0, blocks_in_flight=4)

    def time(self, work):
        work()
        self.ticks += 1
        return float(self.ticks)


@pytest.fixture
def clock(monkeypatch):
    def absent(*_):
        raise muhlab.DeviceError("no card")

    for name, value in {"WARM_UPS": 1, "SAMPLES": 3, "FLUSH_US": 0, "FLUSHES": (1,)}.items():
        monkeypatch.setattr(timing, name, value)
    monkeypatch.setattr(cub, "default", absent)
    monkeypatch.setattr(peers, "torch", lambda *_: [])
    return CountingClock()
