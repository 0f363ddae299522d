"""A user's kernel on the emulator. Each launch runs in a process of its own, so that no fault reaches the caller's."""

import ctypes
import math
import mmap
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from muhlab.devices.base import DeviceError
from muhlab.devices.emulation.compiling import RUNTIME_FLAGS, built, with_headers
from muhlab.devices.emulation.raw.building import DYNAMIC_SHARED, Symbol, code_of, library
from muhlab.devices.raw import STANDARD, RawLaunch, RawSource
from muhlab.hardware import Profile
from muhlab.notices import warn

MOST_STEPS = 10**9  # in which no thread finishes. A branch is 1, an access 4 and a wait 16
MOST_THREADS = 2**28
RACE_ORDERS = 10  # that must all give the same arrays before a race of a read and a write in one counts as harmless
GAP = 1 << 25  # around an array, so that a stray access cannot land in its neighbour. The file has holes there
NVIDIA_STATIC_SHARED = 49152
VALUE, POINTER, ARRAY, SHARED, VARIABLE = range(5)
# The checks follow barriers, and not the flags and fences with which a kernel may order its blocks.
ORDERS_ITSELF = re.compile(r"\b(volatile|__threadfence\w*)\b")


class PortabilityWarning(UserWarning):
    """The kernel did something that may behave otherwise on a card."""


class _Opening(ctypes.Structure):  # of the runner's file: launch.h's Request
    _fields_ = (
        *((name, ctypes.c_uint64 * 3) for name in ("grid", "block")),
        *((name, ctypes.c_uint64) for name in ("warp_size", "blocks_in_flight", "seed", "most_steps")),
        *((name, ctypes.c_uint64) for name in ("is_nvidia", "checks_global_races", "region_count")),
    )


class _Region(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("kind", "in_file", "in_library", "bytes", "item_bytes")),
        *((name, ctypes.c_uint64) for name in ("writable", "changed")),
        ("name", ctypes.c_char * 72),
    )


class _Outcome(NamedTuple):
    arrays: dict[int, bytes]  # by address, of those that the kernel may write
    variables: dict[Symbol, bytes]
    race: str


def _runner() -> str:
    source = with_headers(Path(__file__).with_name("runner.cpp"))
    return built(source, (STANDARD, *RUNTIME_FLAGS, "-rdynamic", "-Wl,--no-as-needed", "-ldl", "-lm"), suffix=".run")


class _Layout:
    """The file that the runner maps: the request, the regions, and what each of them holds."""

    def __init__(self, most_regions: int) -> None:
        self.regions: list[_Region] = []
        self.contents: list[Any] = []
        self.end = ctypes.sizeof(_Opening) + most_regions * ctypes.sizeof(_Region)

    def add(self, kind: int, name: str, size: int, content: Any = b"", item_bytes: int = 1, **fields: int) -> _Region:
        gap = GAP * (kind == ARRAY)
        start = -(-(self.end + gap) // 256) * 256
        self.end = start + size + gap
        self.regions.append(_Region(kind, start, bytes=size, item_bytes=item_bytes, name=name.encode()[:71], **fields))
        self.contents.append(content)
        return self.regions[-1]


class EmulatedKernel:
    def __init__(self, source: RawSource, hw: Profile, blocks_in_flight: int, next_seed: Callable[[], int]) -> None:
        self.hw, self.blocks_in_flight, self.next_seed = hw, blocks_in_flight, next_seed
        self.library = library(source, hw)
        self.library.refuse(list(self.library.lacking), hw)
        self.runner = _runner()
        self.kept: dict[Symbol, bytes] = {}  # the __device__ variables that launches have changed

    def __call__(self, launch: RawLaunch) -> None:
        if (threads := math.prod((*launch.grid, *launch.block))) > MOST_THREADS:
            raise ValueError(f"the grid has {threads} threads, and the emulator's limit is {MOST_THREADS}")
        outcome = self._outcome(launch, quietly=False)
        if outcome.race:
            if any(self._outcome(launch, quietly=True).arrays != outcome.arrays for _ in range(RACE_ORDERS)):
                raise self._error(outcome.race)
            harmless = f"{self.library.source.name} has a race that changed no result in {RACE_ORDERS} more orders"
            warn(self.library.located(f"{harmless}: {outcome.race}"), PortabilityWarning)
        for address, content in outcome.arrays.items():
            ctypes.memmove(address, content, len(content))
        self.kept |= outcome.variables

    def _outcome(self, launch: RawLaunch, quietly: bool) -> _Outcome:
        """Runs it in a fresh order, and leaves the arrays as they are."""
        layout = _Layout(len(self.library.variables) + len(launch.buffers) + len(launch.values))
        self._add_shared(layout, launch.shared_bytes)
        arrays = _add_arguments(layout, launch)
        variables = self._add_variables(layout)
        request = _Opening(
            launch.grid,
            launch.block,
            warp_size=self.hw.warp_size,
            blocks_in_flight=self.blocks_in_flight,
            seed=self.next_seed(),
            most_steps=MOST_STEPS,
            is_nvidia=self.hw.vendor == "nvidia",
            checks_global_races=not ORDERS_ITSELF.search(code_of(self.library.source.code)),
            region_count=len(layout.regions),
        )
        with tempfile.TemporaryFile() as file:
            file.truncate(layout.end)
            with mmap.mmap(file.fileno(), 0) as memory:
                memory.write(b"".join(map(bytes, (request, *layout.regions))))
                for region, content in zip(layout.regions, layout.contents, strict=True):
                    memory[region.in_file : region.in_file + len(content)] = content
                outcome = _Outcome({}, {}, self._run(file.fileno(), quietly))
                for buffer, region in zip(launch.buffers, arrays, strict=True):
                    if buffer.writable:
                        outcome.arrays[buffer.array.address] = _held(memory, region)
                for variable, number in variables.items():
                    region = _Region.from_buffer_copy(memory, ctypes.sizeof(_Opening) + number * ctypes.sizeof(_Region))
                    if region.changed:
                        outcome.variables[variable] = _held(memory, region)
        return outcome

    def _add_shared(self, layout: _Layout, dynamic_bytes: int) -> None:
        shared = [one for one in self.library.variables if one.section.startswith(".t")]
        dynamic = next(one for one in shared if one.name.endswith(DYNAMIC_SHARED))
        static_bytes, hw = sum(one.bytes for one in shared) - dynamic.bytes, self.hw
        most_static = min(hw.smem_per_block, NVIDIA_STATIC_SHARED) if hw.vendor == "nvidia" else hw.smem_per_block
        if static_bytes + dynamic_bytes > hw.smem_per_block or static_bytes > most_static:
            raise DeviceError(
                f"{self.library.source.name} asks for {static_bytes} B of static and {dynamic_bytes} B of dynamic "
                f"shared memory; {hw.label} allows {most_static} B of the first and {hw.smem_per_block} B in all"
            )
        for one in shared:
            name, size = (f"shared `{_short(one)}`", one.bytes)
            if one is dynamic:
                name, size = "the dynamic shared memory (shared_mem)", dynamic_bytes
            layout.add(SHARED, name, size, in_library=one.offset - dynamic.offset, writable=True)

    def _add_variables(self, layout: _Layout) -> dict[Symbol, int]:
        numbers = {}
        for one in self.library.variables:
            if not one.section.startswith(".t"):
                numbers[one], name = len(layout.regions), f"`{_short(one)}`" if one.name else "a constant"
                facts = {"in_library": one.offset, "writable": bool(one.name), "changed": one in self.kept}
                layout.add(VARIABLE, name, one.bytes, self.kept.get(one, b""), **facts)
        return numbers

    def _run(self, descriptor: int, quietly: bool) -> str:
        """Returns the first race that may be harmless, if there was one."""
        command = [self.runner, self.library.path, str(descriptor)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=[descriptor])
        said = done.stderr.decode(errors="replace")
        if not quietly:
            sys.stdout.write(done.stdout.decode(errors="replace"))
            for note in re.findall("^note: (.*)", said, re.MULTILINE):
                warn(self.library.located(f"{self.library.source.name}, {note}"), PortabilityWarning)
        if done.returncode:
            ended = f"its process ended with status {done.returncode}. {said}"
            raise self._error(said.partition("error: ")[2].strip() or ended)
        return "".join(re.findall("^suspect: (.*)", said, re.MULTILINE))

    def _error(self, what: str) -> DeviceError:
        where = f"{self.library.source.name} on the emulator ({self.hw.label})"
        return DeviceError(self.library.located(f"{where}: {what}"))


def _add_arguments(layout: _Layout, launch: RawLaunch) -> list[_Region]:
    """Returns the regions of the buffers."""
    regions = []
    for name, array, writable in launch.buffers:
        content = memoryview((ctypes.c_char * array.nbytes).from_address(array.address))
        regions.append(layout.add(ARRAY, name, array.nbytes, content, array.dtype.itemsize, writable=writable))
    for value in launch.values:
        if isinstance(value, bytes):
            layout.add(VALUE, "", len(value), value)
            continue
        for buffer, region in zip(launch.buffers, regions, strict=True):
            if 0 <= (offset := value - buffer.array.address) < max(1, region.bytes):
                layout.add(POINTER, "", 8, (region.in_file + offset).to_bytes(8, sys.byteorder))
    return regions


def _held(memory: mmap.mmap, region: _Region) -> bytes:
    return memory[region.in_file : region.in_file + region.bytes]


def _short(variable: Symbol) -> str:
    return re.split("::| ", variable.name)[-1]
