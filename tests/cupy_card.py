"""The emulator as a GPU, and host memory behind the part of CuPy's interface that muhlab uses."""

import ctypes
import sys
import weakref
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from inputs import MUH

from muhlab.devices import arrays, base
from muhlab.devices.emulation import Emulator

LIVE = weakref.WeakValueDictionary()


class OnCard(np.ndarray):
    device = SimpleNamespace(id=0)

    def __array_finalize__(self, _):
        LIVE[id(self)] = self

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data, device_id=0)


class Card(Emulator):
    gpu_index, maps = 0, True

    def __init__(self):
        super().__init__(MUH, 0, 8)
        self.name, self.fills = "dry run", []
        self.count, self.kept = ctypes.c_uint32(), self.empty((base.KEPT_SCRATCH,), arrays.BYTE)
        self.memory = base.ThreadMemory(self, self.count, ctypes.addressof(self.count), self.kept.address)

    def thread_memory(self):
        return self.memory if self.maps else None

    def set_bytes(self, address, byte, nbytes, stream):
        self.fills.append(nbytes)
        super().set_bytes(address, byte, nbytes, stream)

    def launch(self, kernel, words, blocks, threads, *rest):
        self.threads = threads
        super().launch(kernel, words, blocks, threads, *rest)


@pytest.fixture
def card(monkeypatch):
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnCard, cuda=cuda))
    monkeypatch.setattr(arrays, "cupy_kind", cache(arrays._CuPy))
    monkeypatch.setattr(arrays, "_kinds", {arrays.Array: arrays.HELD})
    return Card()


def there(array):
    return array.view(OnCard)
