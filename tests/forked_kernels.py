"""Jupyter kernels that are forked, with what preloaded.py has done. Only muhlab's shorter tracebacks are lacking."""

import os
import time

import pytest
from mock_card import PYTHONPATH, Forked


def _serve(words, folder):
    import matplotlib
    from ipykernel import kernelapp

    os.setsid()
    os.chdir(folder or os.curdir)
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
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    monkeypatch.setattr("jupyter_client.provisioning.local_provisioner.launch_kernel", Kernel)
