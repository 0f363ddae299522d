"""Building with the host's C++ compiler."""

import os
import re
import shlex
import tempfile
from functools import cache
from pathlib import Path

from muhlab.devices.base import DeviceError
from muhlab.devices.build import cached, run_compiler

FIX = "The emulator needs g++ or clang++: install one, or name yours in CXX."
COMMON_FLAGS = ("-fPIC", "-U_FORTIFY_SOURCE", "-fno-exceptions", "-fno-strict-aliasing")
RUNTIME_FLAGS = ("-O2", "-fcf-protection=none")
# g++ builds a fifth sooner without these passes. They come after the sanitizer's, so every check stays.
SHORTCUTS = (
    *("-fno-forward-propagate", "-fno-dce", "-fno-dse", "-fno-cprop-registers"),
    *("-fdisable-rtl-cse1", "-fdisable-rtl-combine", "-fdisable-rtl-postreload"),
)


@cache
def _compiler(command: str) -> tuple[list[str], str]:
    words = shlex.split(command)
    return words, run_compiler([*words, "--version"], FIX)


@cache
def shortcuts(*compiler: str) -> tuple[str, ...]:
    """SHORTCUTS, if this compiler knows them."""
    try:
        run_compiler([*compiler, *SHORTCUTS, "-fsyntax-only", "-xc++", os.devnull], FIX)
    except DeviceError:
        return ()
    return SHORTCUTS


def built(source: str, flags: tuple[str, ...], suffix: str = ".so", headers: str = "", hasty: bool = False) -> str:
    """The path of a shared library or a program. `headers` is the text of those that the source includes."""
    compiler, version = _compiler(os.environ.get("CXX") or "c++")

    def build(target: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (text := Path(folder, "kernel.cpp")).write_text(source, encoding="utf-8")
            haste = shortcuts(*compiler) if hasty else ()
            run_compiler([*compiler, *COMMON_FLAGS, *haste, text, *flags, "-o", target], FIX)

    return str(cached("emulator", suffix, (source, headers, compiler, version, COMMON_FLAGS, flags), build))


def with_headers(file: Path) -> str:
    """One text, so that it alone decides a cache entry."""
    text = file.read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: with_headers(file.parent / found[1]), text, flags=re.MULTILINE)
