"""A kernel's build for one policy and card. Its source is a block of settings, then the .cu with its headers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from muhlab.devices.base import Device
from muhlab.files import PACKAGE
from muhlab.policy import BlockLoadAlgorithm, BlockScanAlgorithm, BlockStoreAlgorithm, CacheLoadModifier, Choice

KERNELS = PACKAGE / "kernels"
INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
# What the shared headers assume where a policy has no such field.
DEFAULTS = {
    "load_algorithm": BlockLoadAlgorithm.DIRECT,
    "load_modifier": CacheLoadModifier.DEFAULT,
    "store_algorithm": BlockStoreAlgorithm.DIRECT,
    "scan_algorithm": BlockScanAlgorithm.WARP_SCANS,
    "max_batches_per_block": 1,
    "strided_input": False,
    "state_alignment": 16,
    "spin_limit": 1 << 24,  # several seconds on a GPU
}
# What NVIDIA documents of all its cards, and nobody has shown of another's. include/arch.cuh has a twin for each.
NVIDIA_ONLY = ("has_ptx", "has_block_vote", "has_unfenced_polls")

T = TypeVar("T")
Members = Mapping[str, str]  # of a kernel's struct: the name by which a plan knows each, and how C++ spells it


class Program:
    """What one build is made of. It is built when its module is first asked for, and serves that device alone."""

    def __init__(self, file: Path, members: Members, policy: Any, shared_bytes: int, **constants: object) -> None:
        self.file, self.members, self.policy = file, members, policy
        self.shared_bytes, self.constants = shared_bytes, constants
        self._module: Any = None

    def module(self, device: Device) -> Any:
        if self._module is None:
            self._module = device.compile(source(self, device))
        return self._module


def members(*names: str) -> dict[str, str]:
    """From the members of a kernel's struct `Arguments`, in order. "name=path" gives a nested one a name."""
    return {name.partition("=")[0]: name.rpartition("=")[2] for name in names}


@cache
def _flattened(file: Path) -> str:
    seen = set()

    def expand(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        text = path.read_text(encoding="utf-8").replace("#pragma once\n", "")
        return INCLUDE.sub(lambda match: expand((KERNELS if "/" in match[1] else path.parent) / match[1]), text)

    return expand(file)


def _literal(value: object) -> object:
    if isinstance(value, Choice):
        return f"{type(value).__name__}::{value.name}"
    return int(value) if isinstance(value, bool) else value


def source(program: Program, device: Device) -> str:
    """One self-contained text, so that it alone decides a cache entry. It asserts the struct's members."""
    hw, policy = device.profile, program.policy
    card = {f.name: getattr(hw, f.name) for f in fields(hw) if f.name.startswith("has_") or f.name == "warp_size"}
    card |= dict.fromkeys(NVIDIA_ONLY, device.has_nvidia_features)
    chosen = {f.name: getattr(policy, f.name) for f in fields(policy) if f.init}
    if strategy := chosen.pop("strategy", None):  # as numbers, which #if can test
        chosen |= {f"is_{one}": one is strategy for one in type(strategy)}
    build = {"shared_bytes": program.shared_bytes, "trace": bool(device.trace)}
    settings = DEFAULTS | card | chosen | build | program.constants
    lines = [f"#define {name.upper()} {_literal(value)}" for name, value in settings.items()]
    checks = [f"ASSERT_ARGUMENT({name}, {place});" for place, name in enumerate(program.members.values())]
    checks.append(f'static_assert(sizeof(Arguments) == 8 * {len(checks)}, "Arguments has a further member");')
    return "\n".join([*lines, "", _flattened(program.file), *checks, ""])


def per_device(make: Callable[..., T]) -> Callable[..., T]:
    """Remember `make(device, ...)` on the device, so that planners share their programs."""

    @wraps(make)
    def remembered(device: Device, *key: Any) -> T:
        return device.programs.get((make, key)) or device.programs.setdefault((make, key), make(device, *key))

    return remembered
