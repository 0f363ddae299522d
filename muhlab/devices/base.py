"""What every device can do: compile, allocate, launch."""

import ctypes
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from muhlab.devices.arrays import Array
from muhlab.devices.raw import RawModule, RawSource
from muhlab.hardware import Profile

# A compiled PyTorch graph can hold a number, but no device.
BY_SERIAL: "WeakValueDictionary[int, Device]" = WeakValueDictionary()
_serials = count(1)

# A device's fault flag has two 32-bit words. A spin sets the first at its bound, and a merge sets the second.
Fault = ctypes.c_uint64
FAULT_BYTES, UNSORTED_AT = 8, 4
SORT_FIRST = "Sort both sides upwards with NaN last, or pass descending=True if they start with their highest keys"

Size = int | str  # a number, or the name of a figure that each call gives
MOST_WORDS = 64  # of a kernel's arguments
KEPT_SCRATCH = 1 << 18  # bytes, for each thread


class DeviceError(RuntimeError):
    """A device cannot be used, a kernel did not build, or a launch went wrong."""


class UnsortedError(DeviceError, ValueError):
    """Only the kernel reads a merge's input, so this wrong argument is the device's to report."""


class Region(NamedTuple):
    """Memory that a launch may touch."""

    start: int
    nbytes: int
    is_writable: bool


class Words:
    """Room for a kernel's struct of arguments. `pointer` is the array of one address that CUDA's launch takes."""

    def __init__(self) -> None:
        self.struct = (ctypes.c_int64 * MOST_WORDS)()
        self._address = ctypes.pointer(self.struct)
        self.pointer = ctypes.addressof(self._address)


class ThreadMemory:
    """What a thread keeps for its calls that wait, which so need no allocation, fill or copy of their own.

    `count` is a word on the host that kernels can write at `count_address`. `scratch` has KEPT_SCRATCH bytes.
    """

    def __init__(self, device: "Device", count: ctypes.c_uint32, count_address: int, scratch: int) -> None:
        self.count, self.count_address = count, count_address
        self._device, self._scratch, self._used = device, scratch, KEPT_SCRATCH

    def zeroed(self, nbytes: int, stream: int) -> int:
        """The address of scratch for one call. Each takes the next part, so that one fill serves many."""
        if self._used + nbytes > KEPT_SCRATCH:
            self._device.set_bytes(self._scratch, 0, KEPT_SCRATCH, stream)
            self._used = 0
        self._used += nbytes
        return self._scratch + self._used - nbytes


class Device(ABC):
    """Something that runs kernels. `name` labels what it produces, and `profile` holds its facts."""

    name: str
    profile: Profile
    gpu_index: int | None = None
    sms: int | None = None  # where it is a slice of a card
    portable = False  # kernels use none of the features that only some cards have
    most_items: int | None = None  # in one array, where the device has a limit of its own
    checks_memory = False  # it holds each launch to its regions
    fault_address: int  # of the fault flag, as kernels see it
    fault_is_mapped = True  # the host sees that very flag, and needs no copy of it
    trace: Array | None = None  # where instrumented builds write. The lab sets it on a copy of the device
    _fault: Fault  # the flag as the host sees it

    def __init__(self) -> None:
        self.programs: dict[Any, Any] = {}  # what planners remember for this device
        self.serial = next(_serials)
        BY_SERIAL[self.serial] = self
        self.real = self  # or the device that this one stands in for

    def __repr__(self) -> str:
        return f"<muhlab device: {self.name}>"

    def __str__(self) -> str:
        return self.name

    @property
    def build(self) -> str:
        return "portable" if self.portable else "default"

    @property
    def memory_bytes(self) -> int:
        """0 where it uses the host's."""
        return 0

    def trusts_lookback(self, algorithm: str) -> bool:
        """Whether its policies may by default let one block wait for another."""
        return True

    @abstractmethod
    def compile(self, source: str) -> Any:
        """Build the source, or fetch it from the disk cache, and load it."""

    def compile_raw(self, source: RawSource) -> RawModule:
        """The same for a user's kernel, which has parameters of its own."""
        raise NotImplementedError

    @abstractmethod
    def launcher(self, module: Any, name: str, blocks: Size, threads: Size, shared_bytes: Size, words: Words) -> tuple:
        """A function that launches this kernel, and then its operands.

        An operand that is text names a value of the call: a size, "stream", or if it checks memory, "regions".
        """

    @property
    def has_nvidia_features(self) -> bool:
        """Whether its builds use what only NVIDIA documents, such as PTX."""
        return self.profile.vendor == "nvidia" and not self.portable

    def overlapping_launcher(self, *launch: Any) -> tuple:
        """Like `launcher`, but where the card can, the kernel starts before the one ahead of it has ended."""
        return self.launcher(*launch)

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array: ...

    @abstractmethod
    def upload(self, host: np.ndarray) -> Array: ...

    @abstractmethod
    def download(self, array: Array, stream: int | None = None) -> np.ndarray:
        """Wait for the stream, and return a copy of a dense array."""

    @abstractmethod
    def set_bytes(self, address: int, byte: int, nbytes: int, stream: int) -> None: ...

    def fill(self, array: Array, byte: int, stream: int) -> None:
        self.set_bytes(array.address, byte, array.nbytes, stream)

    def stream(self) -> int:
        """The stream for work on memory that this device allocated."""
        return 0

    def fork(self, caller: int) -> int:
        """The stream for work on a caller's arrays. Where it is not theirs, it follows theirs until `join`."""
        return caller

    def join(self, caller: int) -> None:
        return None

    def current(self) -> AbstractContextManager[Any]:
        """Direct this thread's calls to this card."""
        return nullcontext()

    def is_current(self) -> bool:
        return True

    def thread_memory(self) -> ThreadMemory | None:
        """This thread's own, if the device can write to the host."""
        return None

    def wait(self, stream: int) -> None:
        """For this stream's work, and raise if a kernel has set the fault flag."""
        self.raise_fault()

    def synchronize(self) -> None:
        """Wait for all work, and raise if a kernel has set the fault flag."""
        self.raise_fault()

    def copy_fault(self, stream: int) -> None:
        """Where the flag is not mapped: have the stream bring it to the host, and do not wait for that."""
        raise NotImplementedError

    def raise_fault(self) -> None:
        if not (self._fault.value and (found := self._take_fault())):
            return
        if found % 2**32:
            raise DeviceError(
                f"a kernel on {self.name} reached its bound while waiting, so results since the last "
                'synchronisation are wrong. Use a policy that never waits: strategy="multi_pass", use_bulk_copy=False'
            )
        raise UnsortedError(
            f"the input of an earlier call on {self.name} was not sorted, so its results are wrong. {SORT_FIRST}"
        )

    def _take_fault(self) -> int:
        found, self._fault.value = self._fault.value, 0
        return found
