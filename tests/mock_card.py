"""Fixtures for a made-up Iluvatar card behind a mock of CoreX."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from muhlab.files import PACKAGE
from muhlab.lab.firstrun import selftest

MOCK = Path(__file__).parent / "fixtures" / "mock_corex"
EMULATOR = PACKAGE / "devices" / "emulation"


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    home = tmp_path_factory.mktemp("core x")
    for folder in ("bin", "lib64"):
        (home / folder).mkdir()
    command = shlex.join(map(str, [sys.executable, "-S", MOCK / "compiler.py", EMULATOR / "prelude.h"]))
    (home / "bin/clang++").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (home / "bin/clang++").chmod(0o755)
    options = ["-O1", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-shared", "-fPIC", "-Wl,-soname,libcudart.so"]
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
    monkeypatch.setattr(selftest, "CONVINCING_SIZE", 70000)
    monkeypatch.setenv("MUHLAB_TUNINGS", str(tmp_path / "tunings"))
    monkeypatch.delenv("MUHLAB_PORTABLE", raising=False)
    for name, value in {"COREX_HOME": sdk, "MUHLAB_CACHE": sdk / "cache", "MUHLAB_DEVICE": "auto"}.items():
        monkeypatch.setenv(name, str(value))
    return monkeypatch


def python(code):
    paths = [str(PACKAGE.parent), str(Path(__file__).parent)]
    opening = f"import sys; sys.path[:0] = {paths}; import muhlab, numpy as np; card = muhlab.gpu()\n"
    done = subprocess.run([sys.executable, "-c", opening + code], capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()
