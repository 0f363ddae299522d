"""Under CuPy, what a captured call allocates lives exactly as long as the graph."""

import gc
import sys
import time
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from cupy_card import LIVE, card, there  # noqa: F401

import muhlab
from muhlab.devices import arrays, graphs


class Driver:
    """The driver's user objects. A stream's number is also that of its capture and of its graph."""

    def __init__(self):
        self.objects, self.owned = [], defaultdict(list)

    def cuStreamGetCaptureInfo_v2(self, stream, status, capture, graph, *unwanted):
        status._obj.value, capture._obj.value, graph._obj.value = 1, stream.value, stream.value
        return 0

    def cuUserObjectCreate(self, handle, pointer, destructor, references, flags):
        assert destructor.__name__ == "sem_post" and (references, flags) == (1, 1)  # no Python runs there
        self.objects.append(lambda: destructor(pointer))
        handle._obj.value = len(self.objects)
        return 0

    def cuGraphRetainUserObject(self, graph, handle, references, flags):
        self.owned[graph.value].append(self.objects[handle.value - 1])
        return 0

    def destroy(self, graph):
        for destructor in reversed(self.owned.pop(graph)):
            destructor()
            time.sleep(0.01)


def soon(condition):
    deadline = time.monotonic() + 10
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


@pytest.fixture
def stream(card):  # noqa: F811
    stream = SimpleNamespace(ptr=0, is_capturing=lambda: True)
    sys.modules["cupy"].cuda.get_current_stream = lambda: stream
    return stream


def use_driver(monkeypatch, driver):
    keeper = graphs.Keeper(driver)
    monkeypatch.setattr(arrays, "keeper", lambda: keeper)
    return driver


def addresses():
    gc.collect()
    return {array.ctypes.data for array in list(LIVE.values())}


def test_memory_goes_with_its_own_graph(card, stream, monkeypatch):  # noqa: F811
    driver, x = use_driver(monkeypatch, Driver()), there(np.zeros((2, 3, 9), np.float32))
    transposed = there(np.ones((3, 2), np.int32)).T
    known, held = addresses(), {}
    for stream.ptr in (1, 2):
        muhlab.truncate(x, top_k=transposed, device=card)  # a result, and a copy of the option
        muhlab.truncate(x, device=card)
        muhlab.topk(x, 1, dim=0, device=card)  # two results, and a copy of each
        held[stream.ptr] = addresses() - known
        known |= held[stream.ptr]
        assert len(held[stream.ptr]) >= 7
    driver.destroy(2)
    assert soon(lambda: not held[2] & addresses()) and held[1] <= addresses()
    driver.destroy(1)
    assert soon(lambda: not held[1] & addresses())


def test_a_driver_without_user_objects_keeps_the_memory(card, stream, monkeypatch):  # noqa: F811
    use_driver(monkeypatch, object())
    stream.ptr = 1
    assert muhlab.truncate(there(np.zeros(9, np.float32)), device=card).ctypes.data in addresses()


def test_a_captured_call_refuses_to_copy_from_the_host(card, stream, monkeypatch):  # noqa: F811
    use_driver(monkeypatch, Driver())
    stream.ptr, x = 1, there(np.zeros((2, 9), np.float32))
    with pytest.raises(ValueError, match="cannot capture; pass it as a CuPy array on GPU 0"):
        muhlab.truncate(x, top_k=[1, 2], device=card)
    with pytest.raises(ValueError, match="cannot capture"):
        muhlab.topk(x, 1, lengths=np.array([1, 2]), device=card)


@pytest.mark.gpu
def test_dropped_graphs_free_their_memory_and_a_kept_one_replays(gpu):
    cupy = pytest.importorskip("cupy")
    pool = cupy.get_default_memory_pool()

    def used():
        stream.synchronize(), gc.collect()
        return pool.used_bytes()

    def capture():
        stream.begin_capture()
        kept = muhlab.truncate(logits, top_k=top_k, device=gpu)
        with pytest.raises(ValueError, match="cannot capture"):
            muhlab.topk(logits[0], 1, lengths=np.ones(8, int), device=gpu)
        return stream.end_capture(), kept

    with cupy.cuda.Stream(non_blocking=True) as stream:
        logits = cupy.asarray(np.random.default_rng(0).standard_normal((8, 8, 151936), np.float32))
        top_k = cupy.asarray(np.arange(2, 66).reshape(8, 8)).T
        expected = muhlab.truncate(logits, top_k=top_k, device=gpu).get()
        before = used()
        graph, kept = capture()
        one = used()
        for _ in range(100):
            capture()[0].launch(stream)  # and it is dropped while it runs
        assert soon(lambda: used() <= one) and one > before + logits.nbytes
        bystanders = [cupy.full(size, 7, np.uint8) for size in (512, 700_000, logits.nbytes) for _ in range(20)]
        graph.launch(stream)
        assert np.array_equal(kept.get(), expected) and all((array.get() == 7).all() for array in bystanders)
        del graph, kept, bystanders
        assert soon(lambda: used() <= before)
