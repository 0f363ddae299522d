"""Runs a plan on any device: allocates, fills in the addresses and numbers, and launches."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from muhlab.devices.arrays import BYTE, Kind, Layout, dense
from muhlab.devices.base import FAULT_BYTES, Device, Region
from muhlab.runtime.plan import Fill, Plan

COUNT = np.dtype(np.int32)
# Parts of scratch are aligned as by cudaMalloc. They lie at least this far apart, so that the emulator sees an overrun.
ALIGNMENT = 256

Values = dict[str, int]  # the addresses and numbers of one call, by name
Inputs = Iterable[tuple[str, Any]]  # each array's name, and the fields of its Layout or None


class Executor:
    """For one device and one kind of array. A call leaves nothing in it or in the plan, so threads share both."""

    def __init__(self, device: Device, kind: Kind) -> None:
        self.device, self.address, self.cut = device, kind.address, kind.cut
        self.allocate, self.stream = kind.allocator(device), kind.stream_getter(device)

    def run(self, plan: Plan, values: Values, inputs: Inputs, is_current: bool = False) -> tuple[Any, ...]:
        """Returns the outputs. Only a device that checks memory needs the `inputs`."""
        device = self.device
        if not (is_current or device.is_current()):
            with device.current():
                return self.run(plan, values, inputs, True)
        device.raise_fault()
        made = {}
        for name, (shape, dtype) in plan.outputs.items():
            made[name] = array = self.allocate(shape, dtype)
            values[name] = self.address(array)
        if not plan.counted:
            self._enqueue(plan, values, inputs, self.stream())
            return tuple(made.values())
        count = self._count(plan, values, inputs, self.stream())
        for group in plan.counted:
            if count <= plan.outputs[group[0]][0][0]:
                break
        return tuple([self.cut(made[name], count) for name in group])

    def _count(self, plan: Plan, values: Values, inputs: Inputs, stream: int) -> int:
        """Where it can, the kernel writes the count straight to the host, which spares an allocation and a copy."""
        if mapped := self.device.thread_word():
            values["count"] = mapped.address
            self._enqueue(plan, values, inputs, stream)
            self.device.wait(stream)
            return mapped.word.value
        values["count"] = self.address(word := self.allocate((1,), COUNT))
        self._enqueue(plan, values, inputs, stream)
        return self.device.download(dense(values["count"], (1,), COUNT, word), stream).item()

    def _enqueue(self, plan: Plan, values: Values, inputs: Inputs, caller: int) -> None:
        device, (_, steps, figures, parts, may_fault, within, counted, _) = self.device, plan
        values["fault"], values["trace"] = device.fault_address, device.trace.address if device.trace else 0
        if parts:
            end = -2 * ALIGNMENT + 1
            for name, nbytes in parts.items():
                values[name] = start = (end + 2 * ALIGNMENT - 1) & -ALIGNMENT
                end = start + nbytes
            scratch = self.allocate((end,), BYTE)  # its pool keeps the stream's order, so it may go back at once
            start = self.address(scratch)
            for name in parts:
                values[name] += start
        if within:
            for name, (base, offset) in within.items():
                values[name] = values[base] + offset
        regions = self._regions(plan, values, inputs) if device.checks_memory else ()
        stream, words = device.fork(caller) if device.sms else caller, None
        try:
            for step in steps:
                if type(step) is Fill:
                    device.set_bytes(values[step.name], step.byte, step.nbytes, stream)
                    continue
                program, name, blocks, threads, shared_bytes, changes = step  # type: ignore[misc]
                if changes or not words:
                    words = words or {**program.zeros, **figures, **values}
                    for changed, new in changes.items() if changes else ():
                        words[changed] = values[new] if type(new) is str else new
                    struct = program.pack(*program.in_order(words))
                kernel = program.kernels.get(name) or program.load(device, name, [*figures, *(changes or ())])
                device.launch(kernel, blocks, threads, shared_bytes, stream, struct, regions)
            if may_fault and not (device.fault_is_mapped or counted):  # a wait brings the flag along
                device.copy_fault(stream)
        finally:
            if device.sms:
                device.join(caller)

    def _regions(self, plan: Plan, values: Values, inputs: Inputs) -> list[Region]:
        """All the memory that the plan's kernels may touch."""
        written = {name: math.prod(shape) * dtype.itemsize for name, (shape, dtype) in plan.outputs.items()}
        written |= {**plan.scratch, "fault": FAULT_BYTES, "trace": self.device.trace.nbytes if self.device.trace else 0}
        written |= {"count": COUNT.itemsize} if plan.counted else {}
        read = [Region(*Layout(*layout).span(values[name]), name in plan.writes) for name, layout in inputs if layout]
        return read + [Region(values[name], nbytes, True) for name, nbytes in written.items()]
