"""Finding a CUDA-dialect compiler and its runtime, and building shared libraries with it."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from muhlab.devices.build import cached, run_compiler

USUAL_COREX, USUAL_CUDA = Path("/usr/local/corex"), Path("/usr/local/cuda")
# {home} is the SDK's folder, and {arch} the card's compute capability.
COREX = {
    "compiler": "{home}/bin/clang++",
    "compiler_flags": "-x cuda --cuda-gpu-arch=ivcore10 --cuda-path={home} -O3 -fPIC -shared -L{home}/lib64 -lcudart",
    "cudart": "{home}/lib64/libcudart.so",
}
NVCC = {
    "compiler": "{home}/bin/nvcc",
    "compiler_flags": "-arch=sm_{arch} -O3 -Xcompiler=-fPIC -shared -cudart=shared",
    "cudart": "{home}/lib64/libcudart.so",
}
FIX = (
    "Set COREX_HOME or CUDA_HOME to the SDK's folder. MUHLAB_COMPILER and MUHLAB_COMPILER_FLAGS replace "
    "the compiler and its flags."
)


def corex_home() -> Path | None:
    named = os.environ.get("COREX_HOME")
    return Path(named) if named else USUAL_COREX if USUAL_COREX.is_dir() else None


def _cuda_home() -> Path:
    if named := os.environ.get("CUDA_HOME"):
        return Path(named)
    # The nvcc on the PATH may be a wrapper script that lies outside its SDK.
    home = Path(shutil.which("nvcc") or "/").resolve().parent.parent
    return home if (home / "lib64" / "libcudart.so").exists() else USUAL_CUDA


@dataclass(frozen=True)
class Toolchain:
    name: str
    compiler: str
    flags: tuple[str, ...]
    cudart: str

    @classmethod
    def find(cls) -> "Toolchain":
        """CoreX if it is installed, else nvcc. CoreX comes first because its own `nvcc` compiles nothing."""
        corex = corex_home()
        name, home, settings = ("CoreX", corex, COREX) if corex else ("nvcc", _cuda_home(), NVCC)
        chosen = {key: os.environ.get(f"MUHLAB_{key.upper()}") or value for key, value in settings.items()}
        words = [chosen["compiler"], chosen["cudart"], *shlex.split(chosen["compiler_flags"])]
        compiler, cudart, *flags = (word.replace("{home}", str(home.absolute())) for word in words)
        return cls(name, compiler, tuple(flags), cudart)

    @cached_property
    def version(self) -> str:
        return run_compiler([self.compiler, "--version"], FIX)

    def library(self, source: str, arch: int, options: Sequence[str], identity: Sequence[object] = ()) -> Path:
        flags = [*options, *(flag.replace("{arch}", str(arch)) for flag in self.flags)]

        def build(target: Path) -> None:
            # A source that fails to build stays, so that the command in the message can be run again.
            text = Path(tempfile.mkdtemp(prefix="muhlab-"), "kernel.cu")
            text.write_text(source, encoding="utf-8")
            libraries = [flag for flag in flags if flag.startswith("-l")]  # a linker wants them after the source
            others = [flag for flag in flags if flag not in libraries]
            run_compiler([self.compiler, *others, text, *libraries, "-o", target], FIX)
            shutil.rmtree(text.parent)

        return cached("toolchain", ".so", (source, self.compiler, self.version, flags, identity), build)
