"""Runs a plan on any device: allocates, fills in the addresses and numbers, and launches."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from muhlab.devices.arrays import BYTE, Kind, dense, dense_strides, kind_of
from muhlab.devices.base import FAULT_BYTES, KEPT_SCRATCH, Device, DeviceError, Region, ThreadMemory, Words
from muhlab.runtime.plan import Figures, Fill, Launch, Plan, Shape

COUNT = np.dtype(np.int32)
ALIGNMENT = 256  # of the parts of scratch, as cudaMalloc's
GAP = ALIGNMENT + 15  # so at least 16 bytes follow each part, and the emulator sees an overrun

Values = dict[str, Any]  # the addresses and numbers of one call, by name
Step = tuple[Callable[..., Any], Callable[[Values], Any]]  # a function, and what picks its operands by their names


class Loaded(NamedTuple):
    """All of a plan that no call changes."""

    fixed: Values
    outputs: list[tuple[str, str, Any]]  # the names of each one's shape and address, and its library's own type
    scratch: list[tuple[str, str]]  # the names of each part's size and address
    steps: list[Step]
    launches: list[Step]  # the steps without the fills, for scratch that is zeroed already
    memory: ThreadMemory | None  # for a plan that is counted


class Executor:
    """For one device, one kind of array and one thread."""

    def __init__(self, device: Device, kind: Kind) -> None:
        self.device, self.kind, self.byte, self.words = device, kind, kind.own_type(BYTE), Words()
        self.allocate, self.stream = kind.allocator(device), kind.stream_getter(device)
        self._loaded: dict[Plan, Loaded] = {}

    def run(self, plan: Plan, figures: Figures, values: Values, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """Returns the outputs. The device must be current, and `values` must hold the addresses of the `inputs`.

        It is one function because a small call's time is mostly Python's, and each further function adds to it.
        """
        device, allocate, address = self.device, self.allocate, self.kind.address
        device.raise_fault()
        fixed, outputs, scratch, steps, launches, memory = self._loaded.get(plan) or self._load(plan, figures)
        named, made = {**fixed, **figures, **values}, []
        named["stream"] = caller = self.stream()
        for name, at, dtype in outputs:
            shape = figures[name]
            strides = (1,) if len(shape) == 1 else (shape[1], 1) if len(shape) == 2 else dense_strides(shape)
            made.append(array := allocate(shape, strides, dtype))
            named[at] = address(array)
        if scratch:
            end = 0
            for name, at in scratch:
                named[at] = end
                end += (figures[name] + GAP) & -ALIGNMENT
            if memory and end <= KEPT_SCRATCH:
                start, steps = memory.zeroed(end, caller), launches
            else:  # its pool keeps the stream's order, so it may go back as soon as the work is queued
                start = address(array := allocate((end,), (1,), self.byte))
            for _, at in scratch:
                named[at] += start
        if plan.within:
            for name, base in plan.within.items():
                named[name] += named[f"{base}@" if base in plan.outputs else base]
        if plan.counted and not memory:
            named["count"] = address(count := allocate((1,), (1,), self.kind.own_type(COUNT)))
        if device.trace:
            named["trace"] = device.trace.address
        if device.checks_memory:
            named["regions"] = self._regions(plan, named, inputs)

        if device.sms:
            named["stream"] = device.fork(caller)
        try:
            for function, operands in steps:
                function(*operands(named))
        finally:
            if device.sms:
                device.join(caller)
        if not plan.counted:
            return made

        # The card is at work now, so this is the time to let go of what is no longer needed.
        whole, short, cut = made[: plan.counted], made[plan.counted :], self.kind.cut
        del array, named
        if memory:
            device.wait(caller)
            length = memory.count.value
        else:
            length = device.download(dense(address(count), (1,), COUNT, count), caller).item()
        return [cut(one, length) for one in (short if short and length <= figures[outputs[-1][0]][0] else whole)]

    def _load(self, plan: Plan, figures: Figures) -> Loaded:
        """Builds the kernels. The address of memory that the plan allocates goes by its name with an @."""
        device, at = self.device, {name: sys.intern(f"{name}@") for name in (*plan.outputs, *plan.scratch)}
        fixed: Values = dict.fromkeys(("stream", "regions", *at.values()), 0)

        def step(function: Callable[..., Any], *operands: Any) -> Step:
            """An operand that is no text is a constant."""
            names = [sys.intern(str(one)) for one in operands]  # a dict finds an interned name sooner
            fixed.update(zip(names, (0 if isinstance(one, str) else one for one in operands), strict=True))
            return function, itemgetter(*names)

        steps, launches, packed = [], [], list[int | str]()
        for one in plan.steps:
            if isinstance(one, Fill):
                fill = partial(self._fill, plan.outputs[one.name]) if one.name in plan.outputs else device.set_bytes
                steps.append(step(fill, at[one.name], one.byte, one.name, "stream"))
                continue
            program, first = one.program, len(steps)
            given = (one.instead.get(name, name) for name in program.members)
            names = [at.get(str(name), name) for name in given]
            # The struct still holds the other words, from the launch before.
            if changed := [place for place, name in enumerate(names) if [name] != packed[place : place + 1]]:
                words, packed = names[changed[0] : changed[-1] + 1], names
                layout = Struct("".join("f4x" if name in plan.floats else "q" for name in words))
                steps.append(step(partial(layout.pack_into, self.words.struct), 8 * changed[0], *words))
            shared_bytes = program.shared_bytes if one.shared_bytes is None else one.shared_bytes
            sizes = one.blocks, one.threads or program.policy.threads_per_block, shared_bytes
            launcher = device.overlapping_launcher if one.overlaps else device.launcher
            steps.append(step(*launcher(program.module(device), one.kernel, *sizes, self.words)))
            launches += steps[first:]
        taken = {*fixed, *at, plan.rounds}
        taken |= {name for one in plan.steps if isinstance(one, Launch) for name in one.program.members}
        if launches and (unused := {*figures, *plan.fixed} - taken):
            raise DeviceError(f"the plan has the figure {min(unused)!r}, which none of its kernels takes")
        if plan.rounds:
            steps = [(partial(_in_rounds, steps, plan.rounds), lambda named: [named])]
        if plan.may_fault and not (device.fault_is_mapped or plan.counted):  # a wait brings the flag along
            steps.append((device.copy_fault, lambda named: [named["stream"]]))

        memory = device.thread_memory() if plan.counted else None
        fixed |= {**plan.fixed, "fault": device.fault_address, "count": memory.count_address if memory else 0}
        outputs = [(name, at[name], self.kind.own_type(dtype)) for name, dtype in plan.outputs.items()]
        scratch = [(name, at[name]) for name in plan.scratch]
        return self._loaded.setdefault(plan, Loaded(fixed, outputs, scratch, steps, launches, memory))

    def _fill(self, dtype: np.dtype, address: int, byte: int, shape: Shape, stream: int) -> None:
        self.device.fill(dense(address, shape, dtype, None), byte, stream)

    def _regions(self, plan: Plan, named: Values, inputs: Mapping[str, Any]) -> list[Region]:
        """All the memory that the plan's kernels may touch."""
        written = {f"{name}@": math.prod(named[name]) * dtype.itemsize for name, dtype in plan.outputs.items()}
        written |= {f"{name}@": named[name] for name in plan.scratch} | {"fault": FAULT_BYTES}
        written |= {"count": COUNT.itemsize} if plan.counted else {}
        written |= {"trace": self.device.trace.nbytes} if self.device.trace else {}
        read = [Region(*kind_of(one).describe(one).span, name in plan.writes) for name, one in inputs.items()]
        return read + [Region(named[name], nbytes, True) for name, nbytes in written.items()]


def _in_rounds(steps: list[Step], rounds: str, named: Values) -> None:
    for figures in named[rounds]:
        named |= figures
        for function, operands in steps:
            function(*operands(named))
