"""Runs a plan on any device: allocates, fills in the addresses and numbers, and launches."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np

from muhlab.devices.arrays import BYTE, Kind, dense, dense_strides, kind_of
from muhlab.devices.base import FAULT_BYTES, Device, DeviceError, Region
from muhlab.runtime.plan import Figures, Fill, Plan

COUNT = np.dtype(np.int32)
ALIGNMENT = 256  # of the parts of scratch, as cudaMalloc's
GAP = ALIGNMENT + 15  # so at least 16 bytes follow each part, and the emulator sees an overrun

Values = dict[str, int]  # the addresses and numbers of one call, by name


class Executor:
    """For one device and one kind of array. A call leaves nothing in it, so threads share it."""

    def __init__(self, device: Device, kind: Kind) -> None:
        self.device, self.kind, self.byte = device, kind, kind.own_type(BYTE)
        self.allocate, self.stream = kind.allocator(device), kind.stream_getter(device)
        self._loaded: dict[Plan, tuple[dict[Any, int], list[tuple[str, Any]], list[tuple[Any, ...]]]] = {}

    def run(self, plan: Plan, figures: Figures, values: Values, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """Returns the outputs. The device must be current, and `values` must hold the addresses of the `inputs`."""
        device, allocate, address, made = self.device, self.allocate, self.kind.address, []
        device.raise_fault()
        fixed, outputs, steps = self._loaded.get(plan) or self._load(plan, figures)
        words = {**fixed, **figures, **values}
        for name, dtype in outputs:
            shape = figures[name]
            strides = (1,) if len(shape) == 1 else (shape[1], 1) if len(shape) == 2 else dense_strides(shape)
            made.append(array := allocate(shape, strides, dtype))
            words[name] = address(array)
        if plan.scratch:
            end = 0
            for name in plan.scratch:
                words[name] = end
                end += (figures[name] + GAP) & -ALIGNMENT
            start = address(array := allocate((end,), (1,), self.byte))
            for name in plan.scratch:
                words[name] += start
        if plan.within:
            for name, base in plan.within.items():
                words[name] += words[base]
        if device.trace:
            words["trace"] = device.trace.address
        if plan.counted:  # where it can, the kernel writes straight to the host, which spares an allocation and a copy
            if mapped := device.thread_word():
                words["count"] = mapped.address
            else:
                words["count"] = address(word := allocate((1,), (1,), self.kind.own_type(COUNT)))

        regions = self._regions(plan, figures, words, inputs) if device.checks_memory else ()
        stream = caller = self.stream()
        try:
            if device.sms:
                stream = device.fork(caller)
            for kernel, sizes, arguments, pack in steps:
                if kernel is None:
                    nbytes = figures[sizes.name] if arguments is None else math.prod(figures[sizes.name]) * arguments
                    device.set_bytes(words[sizes.name], sizes.byte, nbytes, stream)
                    continue
                if arguments:
                    struct = pack(*arguments(words))
                blocks, threads, shared_bytes = sizes(words)
                device.launch(kernel, blocks, threads, shared_bytes, stream, struct, regions)
            if plan.may_fault and not (device.fault_is_mapped or plan.counted):  # a wait brings the flag along
                device.copy_fault(stream)
        finally:
            if device.sms:
                device.join(caller)
        if not plan.counted:
            return made

        del array  # the scratch, while the card works: its pool keeps the stream's order
        if mapped:
            device.wait(caller)
            count = mapped.word.value
        else:
            count = device.download(dense(words["count"], (1,), COUNT, word), caller).item()
        is_short = len(made) > plan.counted and count <= figures[outputs[-1][0]][0]
        return [self.kind.cut(one, count) for one in (made[plan.counted :] if is_short else made[: plan.counted])]

    def _load(self, plan: Plan, figures: Figures) -> Any:
        """Builds the kernels, and prepares all that no call changes. A number stands in `fixed` under its own name."""
        fixed: dict[Any, int] = {}
        steps: list[tuple[Any, ...]] = []
        packed = None
        for step in plan.steps:
            if isinstance(step, Fill):
                steps.append(
                    (None, step, plan.outputs[step.name].itemsize if step.name in plan.outputs else None, None)
                )
                continue
            program = step.program
            shared_bytes = program.shared_bytes if step.shared_bytes is None else step.shared_bytes
            sizes = step.blocks, step.threads or program.policy.threads_per_block, shared_bytes
            names = [step.instead.get(name, name) for name in program.members]
            fixed |= {name: 0 if isinstance(name, str) else name for name in (*sizes, *names, *program.members)}
            arguments, packed = None if names == packed else itemgetter(*names), names
            kernel = program.kernel(self.device, step.kernel)
            steps.append((kernel, itemgetter(*sizes), arguments, Struct(f"{len(names)}q").pack))
        unused = {*figures, *plan.fixed} - {*fixed, *plan.outputs, *plan.scratch}
        if fixed and unused:
            raise DeviceError(f"the plan has the figure {min(unused)!r}, which none of its kernels takes")
        outputs = [(name, self.kind.own_type(dtype)) for name, dtype in plan.outputs.items()]
        return self._loaded.setdefault(
            plan, (fixed | {**plan.fixed, "fault": self.device.fault_address}, outputs, steps)
        )

    def _regions(self, plan: Plan, figures: Figures, words: Figures, inputs: Mapping[str, Any]) -> list[Region]:
        """All the memory that the plan's kernels may touch."""
        written = {name: math.prod(figures[name]) * dtype.itemsize for name, dtype in plan.outputs.items()}
        written |= {name: figures[name] for name in plan.scratch} | {"fault": FAULT_BYTES}
        written |= {"count": COUNT.itemsize} if plan.counted else {}
        written |= {"trace": self.device.trace.nbytes} if self.device.trace else {}
        read = [Region(*kind_of(one).describe(one).span, name in plan.writes) for name, one in inputs.items()]
        return read + [Region(words[name], nbytes, True) for name, nbytes in written.items()]
