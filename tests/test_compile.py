"""Every kernel through NVRTC, which needs no GPU."""

from dataclasses import fields, replace
from functools import partial

import numpy as np
import pytest
from compiling import HOPPER, DryDevice, nvrtc_cubin
from inputs import KEY_TYPES, MUH, TYPES, any_policy

import muhlab
from muhlab import selectors
from muhlab.kernels import program
from muhlab.kernels.stream import stream
from muhlab.policy import Choice

PORTABLE = replace(muhlab.profile("bi-v100-reported"), warp_size=32, max_threads_per_block=1024)
ROWS = np.zeros((9000, 64), np.float32)
CALLS = {
    "rle_encode": lambda **how: muhlab.rle_encode(ROWS[0], **how),
    "scan_by_key": lambda **how: muhlab.scan_by_key(ROWS[0], ROWS[0], **how),
    "merge": lambda **how: muhlab.merge(ROWS[0], ROWS[0], **how),
    "batched_topk": lambda **how: muhlab.topk(ROWS, 3, **how),
}


@pytest.mark.parametrize(("profile", "arch"), [(HOPPER, 90), (PORTABLE, 75)], ids=["sm_90", "portable sm_75"])
def test_every_kernel_compiles_with_nvrtc(profile, arch):
    device = DryDevice(profile, partial(nvrtc_cubin, arch=arch))
    for call in CALLS.values():
        call(device=device)
    muhlab.scan_by_key(ROWS[0], ROWS[:64, 0], exclusive=True, deterministic=True, device=device)
    muhlab.rle_encode(
        ROWS[0],
        policy=muhlab.fit(replace(selectors.rle_encode(MUH), strategy="multi_pass"), profile),
        device=device,
    )
    muhlab.merge(*ROWS[:4], device=device)
    for k in (50, 5000):
        muhlab.topk(ROWS.ravel(), k, device=device)
    stream(device, "copy_words", *[device.upload(ROWS)] * 2)
    logs = "".join(log for _, log in device.built)
    for file in program.HERE.glob("*.cu"):
        for line in file.read_text().splitlines():
            if line.startswith("KERNEL("):
                assert f"entry function '{line[7 : line.index(',')]}'" in logs


@pytest.mark.parametrize("seed", range(len(KEY_TYPES)))
def test_any_type_and_policy_compiles_with_nvrtc(seed):
    rng, device = np.random.default_rng(seed), DryDevice(HOPPER, nvrtc_cubin)
    keys, values = np.zeros(9, KEY_TYPES[seed]), np.zeros(9, TYPES[seed % len(TYPES)])

    def how(name, *sizes):
        return {"policy": any_policy(rng, getattr(selectors, name)(MUH), device, *sizes), "device": device}

    muhlab.rle_encode(keys, **how("rle_encode", keys.itemsize))
    muhlab.scan_by_key(
        keys,
        values,
        op="max" if values.dtype == bool else "sum",
        **how("scan_by_key", keys.itemsize, values.itemsize),
    )
    muhlab.merge(*[values] * 4, **how("merge", values.itemsize, values.itemsize))
    muhlab.topk(values, 2, **how("batched_topk", values.itemsize))
    assert len(device.built) == 4


@pytest.mark.parametrize("name", CALLS)
def test_every_policy_field_changes_the_machine_code(name):
    base = getattr(selectors, name)(MUH)
    if hasattr(base, "delay_kind"):
        base = replace(base, delay_kind="fixed_delay", delay_ns=300)
    policies = [base]
    for field in (field for field in fields(base) if field.init):
        value = getattr(base, field.name)
        if isinstance(value, Choice):
            other = next(member for member in type(value) if member != value)
        else:
            other = not value if isinstance(value, bool) else value + (32 if "threads" in field.name else 1)
        policies.append(replace(base, **{field.name: other}))
    device = DryDevice(HOPPER, nvrtc_cubin)
    for policy in policies:
        CALLS[name](policy=policy, device=device)
    assert len({cubin for cubin, _ in device.built}) == len(policies)
