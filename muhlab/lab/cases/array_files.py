"""Arrays in a user's .npy, .npz and .safetensors files. A header tells shape and type, so nothing large is read to
refuse a file. Nothing is ever unpickled."""

import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np
import safetensors

from muhlab.checks import shortened
from muhlab.devices.arrays import BFLOAT16
from muhlab.files import user_path

SUFFIXES = (".npy", ".npz", ".safetensors")
SAFETENSORS_TYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
# NumPy's format lacks the types of ml_dtypes, which saves most of them as plain bytes.
NPY_TYPES = {"V2": "bfloat16", "V16": "V16", "V1": "float8 or narrower", "f1": "float8_e5m2", "c4": "complex32"}
DAMAGE = (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error, RuntimeError, safetensors.SafetensorError)


class Stored(NamedTuple):
    """One array of a file. `name` is empty in a .npy file."""

    path: Path
    name: str
    shape: tuple[int, ...]
    type_name: str
    changed_ns: int  # so that a search does not resume on other contents

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}" if self.name else self.path.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def load(self) -> np.ndarray:
        with _reading(self.path):
            if self.path.suffix.lower() == ".safetensors":
                with safetensors.safe_open(self.path, "numpy") as file:
                    return file.get_tensor(self.name)
            if self.name:
                with np.load(self.path, allow_pickle=False) as file:
                    array = file[self.name]
            else:
                array = np.load(self.path, allow_pickle=False)
        return array.view(BFLOAT16) if self.type_name == "bfloat16" else array.astype(self.type_name, "C", copy=False)


def split(text: str | os.PathLike[str]) -> tuple[str, str]:
    """FILE or FILE:NAME as the file and the name. Either may hold colons of its own."""
    text = os.fspath(text)
    for colon in (at for at, character in enumerate(text) if character == ":"):
        if text[:colon].lower().endswith(SUFFIXES):
            return text[:colon], text[colon + 1 :]
    return text, ""


def arrays_in(path: Path) -> dict[str, Stored]:
    path, suffix = user_path(path), path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(
            f"{path} is not a .npy, .npz or .safetensors file; save it as one (muhlab never reads a pickle)"
        )
    status = path.stat()
    with _reading(path):
        if suffix == ".npy":
            with path.open("rb") as file:
                found = {"": _npy_header(file, status.st_size)}
        elif suffix == ".npz":
            found = dict(_npz_headers(path))
        else:
            with safetensors.safe_open(path, "numpy") as tensors:
                slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
                found = {
                    name: (tuple(one.get_shape()), SAFETENSORS_TYPES.get(one.get_dtype(), one.get_dtype()))
                    for name, one in slices.items()
                }
    return {name: Stored(path.absolute(), name, *layout, status.st_mtime_ns) for name, layout in found.items()}


def _npz_headers(path: Path) -> Iterator[tuple[str, tuple[tuple[int, ...], str]]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    yield member.filename.removesuffix(".npy"), _npy_header(file, member.file_size)


def _npy_header(file: IO[bytes], file_bytes: int) -> tuple[tuple[int, ...], str]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except ValueError as error:
        # ml_dtypes saves some types under codes that NumPy cannot read. Only using such an array is an error.
        if not (code := re.search(r"not a valid dtype descriptor: '[<>|]?(\w+)'", str(error))):
            raise
        return (), NPY_TYPES.get(code[1], code[1])
    if not dtype.hasobject and (needed := file.tell() + math.prod(shape) * dtype.itemsize) > file_bytes:
        raise ValueError(f"an array of shape {shape} needs {needed} bytes, and there are {file_bytes}")
    return shape, NPY_TYPES.get(str(dtype).lstrip("|"), dtype.name)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        cause = shortened(str(error)) or "it ends early"
        raise ValueError(
            f"{path} is cut short, damaged or no {path.suffix} file ({cause}); save or copy it again"
        ) from None
