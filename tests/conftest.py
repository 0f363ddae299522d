import gc
import os

import pytest
from profiles import CARDS, DEVICES, on

import muhlab
from muhlab.devices import wants_gpu

pytest_plugins = ["counting_clock", "mock_card", "forked_kernels"]


def pytest_addoption(parser):
    parser.addoption("--no-pool", action="store_true", help="give each array its own allocation, for memcheck")


def pytest_configure(config):
    gc.set_threshold(50_000)  # at the usual 700, collecting takes a tenth of Python's time
    os.environ["MUHLAB_TUNINGS"] = os.devnull  # the user's own tunings must not steer a test
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin at the start of every child process
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of those would compile muhlab anew
    if config.getoption("dist", None) == "load":  # under which one worker can be left with all the notebooks
        config.option.dist = "worksteal"
    if config.getoption("--no-pool") and muhlab.gpu().backend == "cupy":
        import cupy

        cupy.cuda.set_allocator(None)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not wants_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def pytest_collection_finish():
    gc.freeze()  # the modules and tests stay to the end, and every full collection would walk them


@pytest.fixture(params=[on(name) for name in DEVICES])
def device(request):
    return DEVICES[request.param]()


@pytest.fixture(params=[on(name) for name in CARDS])
def gpu(request):
    return DEVICES[request.param]()
