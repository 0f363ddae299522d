"""Whether a user's kernel gives the same results with 32 and with 64 lanes."""

import io
import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

import muhlab
from muhlab.checks import brief, whole_number
from muhlab.devices.base import DeviceError
from muhlab.devices.emulation.raw import PortabilityWarning
from muhlab.lab.cases.listing import several
from muhlab.lab.measuring.rounding import Difference, first_difference
from muhlab.runtime.raw_kernel import RawKernel, Shape, checked_args, load, prepare

PROFILES = ("h100", "bi-v100-reported")
Outputs = dict[int, np.ndarray]


@dataclass(repr=False, eq=False)
class PortCheck:
    """What `check_port` found. It is true if the kernel passed."""

    name: str
    orders: int
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what is doubtful, and does not fail the check
    difference: Difference | None = None
    outputs: dict[str, Outputs] = field(default_factory=dict)  # by profile and position in args, of the first order

    @property
    def agrees(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        passed = f"{self.name} agrees with 32 and with 64 lanes, in {self.orders} thread orders each on the emulator."
        verdict = passed if self.agrees else f"{self.name} fails the check on the emulator."
        return "\n".join([verdict, *self.findings, *(f"Note: {note}" for note in self.notes)])

    def _compare(self, outputs: Sequence[Outputs], names: Sequence[str], subject: str, tolerance: float | None) -> bool:
        if difference := first_difference(outputs[0], outputs[1], tolerance):
            self.findings.append(f"{subject}: {difference.describe(*names)}")
            self.difference = self.difference or difference
        return not difference


def check_port(
    kernel: RawKernel,
    grid: Shape,
    block: Shape,
    args: Sequence[Any],
    shared_mem: int = 0,
    *,
    orders: int = 3,
    seed: int = 0,
    tolerance: float | None = None,
    ignore: int | Sequence[int] = (),
) -> PortCheck:
    """Run a kernel on the emulator as an H100 and as a BI-V100, so with 32 and 64 lanes, in several thread orders.

    The result is true if every run ends without an error and all leave the same in their arrays. It prints where they
    first differ. Floats may differ by `tolerance` times their size; the default is 1e-4 for float32. `ignore` names
    the positions in `args` of arrays that may differ, such as scratch. Each run gets fresh copies of `args`.

    >>> source = "__global__ void lanes(int* out) { out[threadIdx.x] = __shfl_sync(0xffffffff, threadIdx.x, 0); }"
    >>> lab.check_port(muhlab.RawKernel(source, "lanes"), 1, 64, lab.workload("rle_encode", size=64)).difference.item
    (32,)
    """
    if not isinstance(kernel, RawKernel):
        raise TypeError(f"kernel must be a muhlab.RawKernel, not {brief(kernel)}")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise ValueError(f"tolerance is {brief(tolerance)}; it must be a number of 0 or more")
    check, seed = PortCheck(kernel.name, whole_number("orders", orders, most=1000)), whole_number("seed", seed, 0)
    ignored = {whole_number("ignore", at, 0, len(checked_args(args)) - 1) for at in several(ignore)}
    unbuilt = []

    def run(profile: str, order: int) -> Outputs:
        device = muhlab.emulator(profile, seed=seed + order)
        try:
            module = load(kernel, device)  # afresh, so that __device__ variables have their first values
        except DeviceError as error:
            unbuilt.append(error)
            raise
        launch, arguments = prepare(kernel, module, device, grid, block, args, shared_mem)
        said = len(caught)
        with redirect_stdout(io.StringIO()) if order else nullcontext():
            module.launch(launch)
        if order:  # later orders would repeat what the first has printed and noted
            del caught[said:]
        return {at: array for at, array in arguments.results(launch.stream).items() if at not in ignored}

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PortabilityWarning)
        for profile in PROFILES:
            lanes = f"With {muhlab.profile(profile).warp_size} lanes"
            try:
                first = check.outputs[profile] = run(profile, 0)
                for order in range(1, orders):
                    subject, names = f"{lanes}, the thread order matters", ("in one order", "in another")
                    if not check._compare((first, run(profile, order)), names, subject, tolerance):
                        break
            except DeviceError as error:
                check.findings.append(f"{lanes}: {error}")
    if len(unbuilt) == len(PROFILES):
        raise unbuilt[0]
    check.notes = list(dict.fromkeys(str(one.message) for one in caught if one.category is PortabilityWarning))
    if len(check.outputs) == len(PROFILES):
        names = ("with 32 lanes", "with 64")
        check._compare(list(check.outputs.values()), names, "The outputs differ", tolerance)
    return check
