"""Every kernel through real GPU compilers, none of which needs a GPU."""

import ctypes
import re
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from compiling import HOPPER, DryDevice, nvrtc_cubin
from inputs import KEY_TYPES, MUH, TYPES, any_policy, several_policies

import muhlab
from muhlab import selectors
from muhlab.devices.toolchain import Toolchain
from muhlab.devices.toolchain_device import ToolchainDevice
from muhlab.files import PACKAGE
from muhlab.lab.firstrun import checks
from muhlab.lab.measuring.compare import within
from muhlab.lab.measuring.stream import stream
from muhlab.lab.studies import tracing
from muhlab.policy import Choice

FIXTURES = Path(__file__).parent / "fixtures"
PORTABLE = replace(muhlab.profile("bi-v100-reported"), warp_size=32, max_threads_per_block=1024)
ROWS = np.zeros((9000, 64), np.float32)
CALLS = {
    "rle_encode": lambda **how: muhlab.rle_encode(ROWS[0], **how),
    "scan_by_key": lambda **how: muhlab.scan_by_key(ROWS[0], ROWS[0], **how),
    "merge": lambda **how: muhlab.merge(ROWS[0], ROWS[0], **how),
    "batched_topk": lambda **how: muhlab.topk(ROWS, 3, **how),
    "reduce_by_key": lambda **how: muhlab.reduce_by_key(ROWS[0], ROWS[0], **how),
    "radix_sort": lambda **how: muhlab.radix_sort(ROWS[0], ROWS[0], **how),
}


def build_every_kernel(device):
    """Returns the names of all the kernels in the source files."""
    for call in CALLS.values():
        call(device=device)
    muhlab.scan_by_key(ROWS[0], ROWS[:64, 0], exclusive=True, deterministic=True, device=device)
    multi_pass = muhlab.fit(replace(selectors.rle_encode(MUH), strategy="multi_pass"), device)
    muhlab.rle_encode(ROWS[0], policy=multi_pass, device=device)
    muhlab.merge(*ROWS[:4], device=device)
    muhlab.reduce_by_key(ROWS[0], ROWS[0], deterministic=True, device=device)
    muhlab.radix_sort(ROWS[0], policy=several_policies("radix_sort", device)[-1], device=device)
    for k in (50, 5000):
        muhlab.topk(ROWS.ravel(), k, device=device)
    for x in (ROWS, ROWS.ravel()):
        muhlab.topk(x, 5, policy=several_policies("batched_topk", device)[-1], device=device)
    by_words = replace(multi_pass, load_algorithm="vectorize", items_per_thread=48)
    muhlab.rle_encode(ROWS[0].view(np.uint8), policy=by_words, device=device)
    stream(device, "copy_words", *[device.upload(ROWS)] * 2)
    within(device, *[device.upload(ROWS)] * 3)
    for check in ("nothing", "warp", "shared", "sum", "publication", *["sleep"] * device.profile.has_sleep):
        checks._program(device, check, real="float")
    return re.findall(
        r"^KERNEL\((\w+)", "".join(file.read_text() for file in PACKAGE.rglob("*.cu*")), re.MULTILINE
    )


@pytest.mark.parametrize(("profile", "arch"), [(HOPPER, 90), (PORTABLE, 75)], ids=["sm_90", "portable sm_75"])
def test_every_kernel_compiles_with_nvrtc(profile, arch):
    device = DryDevice(profile, partial(nvrtc_cubin, arch=arch))
    for name in build_every_kernel(device):
        assert any(f"entry function '{name}'" in log for _, log in device.built)


def test_the_portable_source_compiles_as_cxx14_for_a_real_64_lane_target(tmp_path):
    def assembly(source):
        (file := tmp_path / "kernel.hip").write_text(source)
        target = ["-x", "hip", "--offload-arch=gfx90a", "--cuda-device-only", "-nogpulib", "-nogpuinc"]
        options = ["-std=c++14", "-pedantic-errors", "-O2", "-S", "-o", "-", "-include", FIXTURES / "wave64.h"]
        done = subprocess.run([sys.executable, "-m", "ziglang", "clang", *target, *options, file], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    device = DryDevice(muhlab.profile("bi-v100-reported"), assembly)
    for name in build_every_kernel(device):
        assert any(f".symbol:         {name}.kd" in text for text in device.built)
    for text in device.built:
        assert set(re.findall(r"\.wavefront_size: (\d+)", text)) == {"64"}
        assert set(re.findall(r"\.group_segment_fixed_size: (\d+)", text)) == {"0"}, "a block may be at the limit"
        assert not re.search(r"atomic_\w+_x2|_f64\b", text), "the card has no 64-bit atomics and no float64"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_builds_every_kernel_with_its_launcher():
    def library(source):
        return ToolchainDevice.compile(SimpleNamespace(toolchain=Toolchain.find(), profile=HOPPER), source)

    device = DryDevice(HOPPER, library)
    ctypes.CDLL(Toolchain.find().cudart)
    for name in build_every_kernel(device):
        assert any(hasattr(built, f"launch_{name}") for built in device.built)


def test_instrumentation_is_compiled_out_unless_asked_for():
    device = DryDevice(HOPPER, nvrtc_cubin)
    for twin in (device, tracing.instrumented(device)):
        CALLS["rle_encode"](device=twin)
    assert len(device.built[0][0]) < len(device.built[1][0])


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
    muhlab.reduce_by_key(keys, values, op="min", **how("reduce_by_key", keys.itemsize, values.itemsize))
    muhlab.radix_sort(values, values, **how("radix_sort", values.itemsize, values.itemsize))
    assert len(device.built) == 6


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


def portable_ptx(name, edit=lambda source: source):
    device = DryDevice(PORTABLE, lambda source: nvrtc_cubin(edit(source), 75, "PTX")[0].decode())
    CALLS[name](device=device)
    return device.built[0]


def is_fenced(ptx):
    """Whether tile states are written and read, and only ever as payload, fence, flag and as flag, fence, payload."""
    letters = {"st.volatile": "S", "ld.volatile": "L", "membar.gl": "F"}
    order = "".join(map(letters.get, re.findall("|".join(letters), ptx)))
    # The lone store before a poll is that of the fault flag.
    return "SF" in order and "LF" in order and bool(re.fullmatch("(S+FS|S?LFL+)+", order))


@pytest.mark.parametrize("name", ["scan_by_key", "rle_encode", "reduce_by_key"])
def test_the_portable_look_back_has_both_its_fences(name):
    assert is_fenced(portable_ptx(name))
    for fenced in ("__threadfence();\n    flag = status;", "__threadfence();\n    Words words;"):
        without = methodcaller("replace", fenced, fenced.removeprefix("__threadfence();"))
        assert not is_fenced(portable_ptx(name, without))


def test_the_portable_sort_has_a_barrier_after_each_place_that_it_takes():
    def unordered_pairs(ptx):
        # Counting drops an atomic's result; taking a place hands it to a shuffle.
        order = "".join(word[0] for word in re.findall(r"atom\.shared|bar\.sync|shfl\.sync", ptx))
        assert "a" in order
        return order.count("asa")

    assert unordered_pairs(portable_ptx("radix_sort")) == 0
    assert unordered_pairs(portable_ptx("radix_sort", methodcaller("replace", "  order_shared_atomics();", ""))) > 0


@pytest.mark.parametrize(
    ("name", "setting", "complaint"),
    [
        *((name, "ITEMS_PER_THREAD 65", "at most 64 items") for name in CALLS),
        ("batched_topk", "TILES_PER_STEP 17", "at most 64 items"),
        ("radix_sort", "THREADS_PER_BLOCK 8192", "16 bits"),
        ("rle_encode", "THREADS_PER_BLOCK 8192", "16 bits"),
        ("scan_by_key", "LOAD_ALGORITHM BlockLoadAlgorithm::STRIPED", "striped loads"),
        ("batched_topk", "LOAD_ALGORITHM BlockLoadAlgorithm::TRANSPOSE", "nothing to transpose"),
        ("scan_by_key", "VALUE_TYPE Float64", "incomplete"),
    ],
)
def test_the_source_enforces_its_own_limits(name, setting, complaint):
    with pytest.raises(AssertionError, match=complaint):
        portable_ptx(name, partial(re.sub, f"#define {setting.split()[0]} .*", f"#define {setting}"))
