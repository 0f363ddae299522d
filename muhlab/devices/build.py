"""The disk cache of compiled code, and running a compiler."""

import hashlib
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from muhlab.devices.base import DeviceError
from muhlab.files import cache_folder, replacing, write_text


def cache_path(folder: str, suffix: str, identity: Sequence[object]) -> Path:
    digest = hashlib.sha256("\0".join(map(str, identity)).encode()).hexdigest()[:32]
    return cache_folder() / folder / f"{digest}{suffix}"


def cached(folder: str, suffix: str, identity: Sequence[object], build: Callable[[Path], object]) -> Path:
    """The file that `build` writes. `identity` must hold all that shapes it: source, options, compiler."""
    path = cache_path(folder, suffix, identity)
    checksum = path.with_name(f"{path.name}.sha256")
    # Loading damaged code would end the process with no message, or give wrong results.
    if not (path.is_file() and checksum.is_file() and checksum.read_bytes() == _digest(path).encode()):
        for damaged in (path, checksum):
            shutil.rmtree(damaged, ignore_errors=True)  # if it is a folder
        with replacing(path) as draft:
            build(draft)
            write_text(checksum, _digest(draft))
    return path


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def run_compiler(command: Sequence[object], fix: str) -> str:
    """Returns the output. A failure names the command, its output and `fix`."""
    words = list(map(str, command))
    try:
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    except OSError as error:
        raise DeviceError(f"cannot run `{shlex.join(words)}`: {error.strerror}. {fix}") from None
    if done.returncode:
        raise DeviceError(f"`{shlex.join(words)}` failed with status {done.returncode}:\n{done.stdout[:6000]}\n{fix}")
    return done.stdout
