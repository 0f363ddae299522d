"""Runs a plan on any device: allocates, fills in the addresses and numbers, and launches."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from muhlab.devices.arrays import BYTE, Kind, dense, dense_strides, kind_of
from muhlab.devices.base import FAULT_BYTES, Device, Region
from muhlab.runtime.plan import Fill, Plan

COUNT = np.dtype(np.int32)
ALIGNMENT = 256  # of the parts of scratch, as cudaMalloc's
GAP = ALIGNMENT + 15  # so at least 16 bytes follow each part, and the emulator sees an overrun

Values = dict[str, int]  # the addresses and numbers of one call, by name


class Site:
    """A device, with the way in which one kind of array is allocated and ordered there."""

    def __init__(self, device: Device, kind: Kind) -> None:
        self.device, self.address, self.cut, self.own_type = device, kind.address, kind.cut, cache(kind.own_type)
        self.allocate, self.stream = kind.allocator(device), kind.stream_getter(device)
        self.byte = kind.own_type(BYTE)


class Executable:
    """A plan with its memory laid out for a site. A call leaves nothing in it, so threads share it."""

    __slots__ = ("outputs", "places", "plan", "scratch_bytes", "site")

    def __init__(self, plan: Plan, site: Site) -> None:
        self.plan, self.site, self.outputs, self.places, end = plan, site, [], [], 0
        for name, (shape, dtype) in plan.outputs.items():
            strides = (1,) if len(shape) == 1 else (shape[1], 1) if len(shape) == 2 else dense_strides(shape)
            self.outputs.append((name, shape, strides, site.own_type(dtype)))
        if plan.scratch:
            for name, nbytes in plan.scratch.items():
                self.places.append((name, "scratch", end))
                end += (nbytes + GAP) & -ALIGNMENT
        self.scratch_bytes = end
        self.places += plan.within

    def run(self, values: Values, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """Returns the outputs. The device must be current, and `values` must hold the addresses of the `inputs`."""
        plan, site, made = self.plan, self.site, []
        device, allocate, address = site.device, site.allocate, site.address
        device.raise_fault()
        for name, shape, strides, dtype in self.outputs:
            made.append(array := allocate(shape, strides, dtype))
            values[name] = address(array)
        if self.scratch_bytes:  # its pool keeps the stream's order, so it may go back as soon as the work is queued
            values["scratch"] = address(array := allocate((self.scratch_bytes,), (1,), site.byte))
        values["fault"] = device.fault_address
        if device.trace:
            values["trace"] = device.trace.address
        for name, base, offset in self.places:
            values[name] = values[base] + offset
        if not plan.counted:
            self._enqueue(values, inputs, site.stream())
            return made

        # Where it can, the kernel writes the count straight to the host, which spares an allocation and a copy.
        if mapped := device.thread_word():
            values["count"] = mapped.address
            self._enqueue(values, inputs, stream := site.stream())
            del array  # while the card works
            device.wait(stream)
            count = mapped.word.value
        else:
            values["count"] = address(word := allocate((1,), (1,), site.own_type(COUNT)))
            self._enqueue(values, inputs, stream := site.stream())
            count = device.download(dense(values["count"], (1,), COUNT, word), stream).item()
        is_short = len(made) > plan.counted and count <= self.outputs[-1][1][0]
        return [site.cut(one, count) for one in (made[plan.counted :] if is_short else made[: plan.counted])]

    def _enqueue(self, values: Values, inputs: Mapping[str, Any], caller: int) -> None:
        plan, device = self.plan, self.site.device
        regions = self._regions(values, inputs) if device.checks_memory else ()
        stream, words, packed = device.fork(caller) if device.sms else caller, None, None
        step: Any
        try:
            for step in plan.steps:
                if type(step) is tuple:
                    kernel, blocks = step
                    if kernel.in_order is not packed:
                        words, packed = words or {**kernel.zeros, **plan.figures, **values}, kernel.in_order
                        struct = kernel.pack(*packed(words))
                    function = kernel.function or kernel.load(device, plan.figures)
                    device.launch(function, blocks, kernel.threads, kernel.shared_bytes, stream, struct, regions)
                elif type(step) is Fill:
                    device.set_bytes(values[step.name], step.byte, self._bytes_of(step.name), stream)
                else:
                    packed = (words or values).update(step)
            if plan.may_fault and not (device.fault_is_mapped or plan.counted):  # a wait brings the flag along
                device.copy_fault(stream)
        finally:
            if device.sms:
                device.join(caller)

    def _bytes_of(self, name: str) -> int:
        if (scratch := self.plan.scratch) and name in scratch:
            return scratch[name]
        shape, dtype = self.plan.outputs[name]
        return math.prod(shape) * dtype.itemsize

    def _regions(self, values: Values, inputs: Mapping[str, Any]) -> list[Region]:
        """All the memory that the plan's kernels may touch."""
        plan, trace = self.plan, self.site.device.trace
        found = [Region(*kind_of(one).describe(one).span, name in plan.writes) for name, one in inputs.items()]
        found += [Region(values[name], self._bytes_of(name), True) for name in (*plan.outputs, *(plan.scratch or ()))]
        found += [Region(values["count"], COUNT.itemsize, True)] if plan.counted else []
        return [*found, Region(values["fault"], FAULT_BYTES, True), *([Region(*trace.span, True)] if trace else [])]
