"""Jupyter kernels forked from a process that has imported the libraries, which would take each over a second."""

import os
import sys
import time

import pytest
from mock_card import Forked


def _serve(words, folder):
    import matplotlib
    from ipykernel import kernelapp

    os.setsid()
    os.chdir(folder or os.curdir)
    for name in [name for name in sys.modules if name.partition(".")[0] == "muhlab"]:
        del sys.modules[name]  # so that the notebook is the first to import it
    matplotlib.rcParams["backend"] = os.environ.get("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    kernelapp.launch_new_instance(words[words.index("-f") :])


class Kernel(Forked):
    """As much of a `Popen` as Jupyter uses."""

    stdin = stdout = stderr = None

    def __init__(self, words, env, cwd=None, **_):
        super().__init__([os.devnull] * 2, _serve, words, cwd, environment=env)
        while os.getpgid(self.pid) != self.pid:  # Jupyter notes the group now, and later signals all of it
            time.sleep(0.005)

    def poll(self):
        return self.exitcode


@pytest.fixture
def forked_kernels(monkeypatch):
    monkeypatch.setattr("jupyter_client.provisioning.local_provisioner.launch_kernel", Kernel)
