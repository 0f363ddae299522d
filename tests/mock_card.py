"""Fixtures for a made-up Iluvatar card behind a mock of CoreX."""

import gc
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from muhlab.files import PACKAGE, child_environment
from muhlab.lab.cases import case_of
from muhlab.lab.firstrun import selftest
from muhlab.lab.measuring import child

MOCK = Path(__file__).parent / "fixtures" / "mock_corex"
EMULATOR = PACKAGE / "devices" / "emulation"
# A self-test starts over 20 processes, which would spend most of their time importing. So they are forked from one
# that has imported muhlab and opened no card. Commands that the tests run whole still start theirs as usual.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "preloaded"])
PYTHONPATH = os.pathsep.join(map(str, (PACKAGE.parent, Path(__file__).parent)))  # by which the server finds those


class Forked(FORKS.Process):
    """Calls `task` in this process's environment, with its two output streams in files."""

    def __init__(self, files, task, *arguments, environment=None):
        super().__init__(target=task, args=arguments, daemon=True)
        self.environment, self.files = environment or child_environment(), files
        self.start()

    def run(self):
        gc.freeze()  # a collection would copy every page of the parent's
        gc.set_threshold(50_000)  # as in conftest.py
        os.environ.clear()
        os.environ.update(self.environment)
        for stream, file in enumerate(self.files, 1):
            os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), stream)
        selftest.REPEATS = 1  # the mock has one seed, so a repeat would be the very same run
        super().run()

    def wait(self, seconds=None):
        self.join(seconds)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, seconds)
        return self.exitcode


class ForkedChild(child.Child):
    def __init__(self):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._pipe, theirs = FORKS.Pipe()
        with theirs:
            self.process = Forked([self._output.name] * 2, child._serve, theirs)


def hurried(seconds):
    """A clock for `child` that leaps when the mock card hangs, so that nobody sits the time limit out."""
    return SimpleNamespace(monotonic=lambda: time.monotonic() + seconds * len(list(Path().glob("hang-*"))))


def usual_types_only(*arguments):
    """Stands in for `selftest.run_kernel`."""
    case_of(arguments[0]).other_types = ()
    return selftest.run_kernel(*arguments)


def bench_without_the_sort(*arguments):
    """Stands in for `selftest.run_bench`."""
    selftest.ALGORITHMS = [name for name in selftest.ALGORITHMS if name != "radix_sort"]
    return selftest.run_bench(*arguments)


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    home = tmp_path_factory.mktemp("core x")
    for folder in ("bin", "lib64"):
        (home / folder).mkdir()
    kept = (home.parents[1] if "PYTEST_XDIST_WORKER" in os.environ else home) / "assembly"  # workers share it
    kept.mkdir(exist_ok=True)
    words = [sys.executable, "-S", MOCK / "compiler.py", EMULATOR / "prelude.h", kept]
    command = shlex.join(map(str, words))
    version = '[ "$*" = --version ] && printf "mock clang %s %s\\n" "$MOCK_EDIT" "$MOCK_BALLOT" && exit'
    (home / "bin/clang++").write_text(f'#!/bin/sh\n{version}\nexec {command} "$@"\n')
    (home / "bin/clang++").chmod(0o755)
    options = ["-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-shared", "-fPIC", "-Wl,-soname,libcudart.so"]
    subprocess.run(
        ["c++", *options, f"-I{EMULATOR}", MOCK / "cudart.cpp", "-o", home / "lib64/libcudart.so"], check=True
    )
    return home


@pytest.fixture
def corex(sdk, tmp_path, monkeypatch):
    """Only child processes open the mock card. What they learn of it is forgotten after each test."""
    for card in sdk.glob("cache/cards/*"):
        card.unlink()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(child, "Child", ForkedChild)
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    monkeypatch.setattr(selftest, "CONVINCING_SIZE", 70000)
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path / "tunings"))
    monkeypatch.delenv("MUHLAB_PORTABLE", raising=False)
    for name, value in {"COREX_HOME": sdk, "MUHLAB_CACHE": sdk / "cache", "MUHLAB_DEVICE": "auto"}.items():
        monkeypatch.setenv(name, str(value))
    return monkeypatch


def python(code):
    """What the code prints, and then its errors."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        opening = "import sys, muhlab, numpy as np; card = muhlab.gpu()"
        Forked([out.name, errors.name], exec, f"{opening}\n{code}", {}).join()
        return (out.read() + errors.read()).strip()
