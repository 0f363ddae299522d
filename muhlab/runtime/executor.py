"""Runs a plan on any device: allocates, fills in the addresses and numbers, and launches."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from muhlab.devices.arrays import BYTE, Kind, dense, dense_strides, kind_of
from muhlab.devices.base import FAULT_BYTES, KEPT_SCRATCH, Device, DeviceError, Region, ThreadMemory, Words
from muhlab.runtime.plan import Figures, Fill, Plan

COUNT = np.dtype(np.int32)
ALIGNMENT = 256  # of the parts of scratch, as cudaMalloc's
GAP = ALIGNMENT + 15  # so at least 16 bytes follow each part, and the emulator sees an overrun

Values = dict[str, Any]  # the addresses and numbers of one call, by name


class Loaded(NamedTuple):
    """All of a plan that no call changes."""

    fixed: dict[str, int]  # a number in a launch stands here under its digits
    outputs: list[tuple[str, Any]]  # with their types as the arrays' library names them
    # A kernel, the getters of its sizes and of its arguments, and what packs those. A Fill has no kernel, and a launch
    # has no arguments where it takes those of the one before.
    steps: list[tuple[Any, ...]]
    launches: list[tuple[Any, ...]]  # the steps without their fills, for scratch that is zeroed already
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
        fixed, outputs, steps, launches, memory = self._loaded.get(plan) or self._load(plan, figures)
        named, made, stream = {**fixed, **figures, **values}, [], self.stream()
        for name, dtype in outputs:
            shape = figures[name]
            strides = (1,) if len(shape) == 1 else (shape[1], 1) if len(shape) == 2 else dense_strides(shape)
            made.append(array := allocate(shape, strides, dtype))
            named[name] = address(array)
        if plan.scratch:
            end = 0
            for name in plan.scratch:
                named[name] = end
                end += (figures[name] + GAP) & -ALIGNMENT
            if memory and end <= KEPT_SCRATCH:
                start, steps = memory.zeroed(end, stream), launches
            else:  # its pool keeps the stream's order, so it may go back as soon as the work is queued
                start = address(array := allocate((end,), (1,), self.byte))
            for name in plan.scratch:
                named[name] += start
        if plan.within:
            for name, base in plan.within.items():
                named[name] += named[base]
        if plan.counted and not memory:
            named["count"] = address(count := allocate((1,), (1,), self.kind.own_type(COUNT)))
        if device.trace:
            named["trace"] = device.trace.address

        regions, caller = self._regions(plan, figures, named, inputs) if device.checks_memory else (), stream
        if device.sms:
            stream = device.fork(caller)
        try:
            for kernel, sizes, arguments, pack in steps:
                if kernel is None:
                    name, byte = sizes
                    device.set_bytes(named[name], byte, _bytes_of(name, plan, figures), stream)
                    continue
                if arguments:
                    pack(*arguments(named))
                blocks, threads, shared_bytes = sizes(named)
                device.launch(kernel, blocks, threads, shared_bytes, stream, self.words, regions)
            if plan.may_fault and not (device.fault_is_mapped or plan.counted):  # a wait brings the flag along
                device.copy_fault(stream)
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
        """Builds the kernels."""
        fixed: dict[str, int] = {}
        steps: list[tuple[Any, ...]] = []
        packed = None
        for step in plan.steps:
            if isinstance(step, Fill):
                steps.append((None, step, None, None))
                continue
            program = step.program
            shared_bytes = program.shared_bytes if step.shared_bytes is None else step.shared_bytes
            given = [step.blocks, step.threads or program.policy.threads_per_block, shared_bytes]
            given += [step.instead.get(name, name) for name in program.members]
            fixed |= {str(one): 0 if isinstance(one, str) else one for one in (*given, *program.members)}
            sizes, names = list(map(str, given[:3])), list(map(str, given[3:]))
            arguments, packed = None if names == packed else itemgetter(*names), names
            layout = Struct("".join("f4x" if name in plan.floats else "q" for name in names))
            pack = partial(layout.pack_into, self.words.struct, 0)
            steps.append((program.kernel(self.device, step.kernel), itemgetter(*sizes), arguments, pack))
        if fixed and (unused := {*figures, *plan.fixed} - {*fixed, *plan.outputs, *plan.scratch}):
            raise DeviceError(f"the plan has the figure {min(unused)!r}, which none of its kernels takes")
        memory = self.device.thread_memory() if plan.counted else None
        fixed |= {**plan.fixed, "fault": self.device.fault_address, "count": memory.count_address if memory else 0}
        outputs = [(name, self.kind.own_type(dtype)) for name, dtype in plan.outputs.items()]
        return self._loaded.setdefault(plan, Loaded(fixed, outputs, steps, [one for one in steps if one[0]], memory))

    def _regions(self, plan: Plan, figures: Figures, named: Figures, inputs: Mapping[str, Any]) -> list[Region]:
        """All the memory that the plan's kernels may touch."""
        written = {name: _bytes_of(name, plan, figures) for name in (*plan.outputs, *plan.scratch)}
        written |= {"fault": FAULT_BYTES} | ({"count": COUNT.itemsize} if plan.counted else {})
        written |= {"trace": self.device.trace.nbytes} if self.device.trace else {}
        read = [Region(*kind_of(one).describe(one).span, name in plan.writes) for name, one in inputs.items()]
        return read + [Region(named[name], nbytes, True) for name, nbytes in written.items()]


def _bytes_of(name: str, plan: Plan, figures: Figures) -> int:
    return math.prod(figures[name]) * plan.outputs[name].itemsize if name in plan.outputs else figures[name]
