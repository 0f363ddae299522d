"""Particular builds through real GPU compilers, none of which needs a GPU. test_promises.py has the usual ones."""

import re
from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np
import pytest
from compiling import HOPPER, LATE_TARGETS, PORTABLE, DryDevice, kernels_in, nvrtc_cubin
from inputs import KEY_TYPES, MUH, TYPES, any_policy

import muhlab
from muhlab import selectors
from muhlab.files import PACKAGE
from muhlab.lab.firstrun import probe_checks as checks
from muhlab.lab.measuring.bounds_check import within
from muhlab.lab.measuring.stream import stream
from muhlab.lab.trials import instrumented

pytestmark = pytest.mark.gpu_compiler
ROWS = np.zeros((9000, 64), np.float32)
CALLS = {
    "rle_encode": lambda **how: muhlab.rle_encode(ROWS[0], **how),
    "scan_by_key": lambda **how: muhlab.scan_by_key(ROWS[0], ROWS[0], **how),
    "merge": lambda **how: muhlab.merge(ROWS[0], ROWS[0], **how),
    "batched_topk": lambda **how: muhlab.topk(ROWS, 3, **how),
    "reduce_by_key": lambda **how: muhlab.reduce_by_key(ROWS[0], ROWS[0], **how),
    "radix_sort": lambda **how: muhlab.radix_sort(ROWS[0], ROWS[0], **how),
}


@pytest.mark.parametrize("target", LATE_TARGETS)
def test_the_lab_s_kernels_compile(target):
    device = target()
    stream(device, "copy_words", *[device.upload(ROWS)] * 2)
    within(device, *[device.upload(ROWS)] * 3)
    for check in ("nothing", "warp", "ballot", "shared", "sum", "publication", *["sleep"] * device.profile.has_sleep):
        checks._answer(device, checks._program(check, real="float"), 1, np.zeros(1, np.uint32))
    assert device.kernels >= kernels_in(PACKAGE / "lab")


@pytest.mark.parametrize("target", LATE_TARGETS)
def test_the_kernels_of_other_options_compile(target):
    device = target()
    muhlab.scan_by_key(ROWS[0], ROWS[:64, 0], exclusive=True, deterministic=True, device=device)
    muhlab.reduce_by_key(ROWS[0], ROWS[0], deterministic=True, device=device)
    by_words = replace(
        selectors.rle_encode(MUH), strategy="multi_pass", load_algorithm="vectorize", items_per_thread=48
    )
    muhlab.rle_encode(ROWS[0].view(np.uint8), policy=muhlab.fit(by_words, device, 1), device=device)
    assert device.kernels >= kernels_in(PACKAGE / "kernels" / "include")


def test_instrumentation_is_compiled_out_unless_asked_for():
    device = DryDevice(HOPPER, nvrtc_cubin)
    for twin in (device, instrumented.twin_of(device)):
        CALLS["rle_encode"](device=twin)
    assert len(device.built[0][0]) < len(device.built[1][0])


@pytest.mark.parametrize("seed", range(len(KEY_TYPES)))
def test_any_type_and_policy_compiles_with_nvrtc(seed):
    """Whether a type compiles does not depend on the optimiser, which would take most of the time."""
    keys, values = np.zeros(9, KEY_TYPES[seed]), np.zeros(9, TYPES[seed % len(TYPES)])
    # The assembler sees our inline PTX, which depends on the width. So it gets one type of each.
    form = "CUBIN" if keys.dtype.name in ("int8", "float16", "int32", "float64", "void128") else "PTX"
    rng, device = np.random.default_rng(seed), DryDevice(HOPPER, partial(nvrtc_cubin, form=form, optimised=False))

    def how(name, *sizes):
        return {"policy": any_policy(rng, getattr(selectors, name)(MUH), device, *sizes), "device": device}

    muhlab.rle_encode(keys, **how("rle_encode", keys.itemsize))
    muhlab.scan_by_key(
        keys,
        values,
        **how("scan_by_key", keys.itemsize, 8 if values.dtype.kind in "biu" else values.itemsize),
    )
    muhlab.merge(*[values] * 4, **how("merge", values.itemsize, values.itemsize))
    muhlab.topk(values, 2, **how("batched_topk", values.itemsize))
    muhlab.reduce_by_key(keys, values, op="min", **how("reduce_by_key", keys.itemsize, values.itemsize))
    muhlab.radix_sort(values, values, **how("radix_sort", values.itemsize, values.itemsize))
    assert len(device.built) == 6


def portable_ptx(name, edit=lambda source: source):
    device = DryDevice(PORTABLE, lambda source: nvrtc_cubin(edit(source), 75, "PTX")[0].decode())
    CALLS[name](policy="fitted", device=device)
    return device.built[0]


@pytest.mark.parametrize("name", ["scan_by_key", "rle_encode", "reduce_by_key", "radix_sort"])
def test_the_portable_look_back_keeps_its_fences_and_no_other_has_any(name):
    """test_lookback.py shows that they are in the right places."""
    assert portable_ptx(name).count("membar.gl") >= 2
    assert "membar.gl" not in portable_ptx(name, methodcaller("replace", "UNFENCED_POLLS 0", "UNFENCED_POLLS 1"))


@pytest.mark.parametrize("call", [partial(muhlab.topk, k=50), partial(muhlab.truncate, top_p=0.9)])
def test_a_launch_overlaps_the_one_before_it_just_where_its_kernel_waits_for_that(call):
    overlapping, device = set(), DryDevice(HOPPER, lambda source: nvrtc_cubin(source, 90, "PTX")[0].decode())
    device.overlapping_launcher = lambda *launch: overlapping.add(launch[1]) or device.launcher(*launch)
    call(device.empty((2, 200_000), np.dtype(np.float32)), device=device)
    (ptx,) = device.built
    kernels = {text.partition("(")[0]: text for text in ptx.split(".entry ")[1:]}
    assert overlapping == {name for name, text in kernels.items() if "griddepcontrol.wait" in text}
    assert overlapping == {launch.name for launch in device.launches[1:]} != set()
    assert "ld.global.nc" not in ptx  # the assembler may move such a load above the wait


def test_merge_s_bulk_copy_is_no_system_call_on_sm_120():
    def calls_the_system(edit):
        device = DryDevice(replace(HOPPER, arch_version=120), lambda source: nvrtc_cubin(edit(source), 120)[0])
        CALLS["merge"](device=device)
        return b"__cuda_syscall" in device.built[0]

    assert not calls_the_system(str)
    assert calls_the_system(methodcaller("replace", 'BULK_SPACE "shared::cta"', 'BULK_SPACE "shared::cluster"'))


@pytest.mark.parametrize("strategy", ["lookback", "multi_pass"])
def test_the_sort_keeps_its_tile_in_registers(strategy):
    """A compiler that takes every vote first spills over 800 bytes a thread, which halves the speed."""
    device = DryDevice(PORTABLE, lambda source: nvrtc_cubin(source)[1])
    policy = replace(selectors.radix_sort(MUH), threads_per_block=256, items_per_thread=23, strategy=strategy)
    muhlab.radix_sort(np.zeros(9, np.uint32), policy=policy, device=device)
    assert max(map(int, re.findall(r"(\d+) bytes spill stores", device.built[0]))) < 200


def test_the_portable_sort_has_a_barrier_on_both_sides_of_each_count_that_it_raises():
    def takes(ptx):
        """What lies between the votes of one item and those of the next: L reads a counter, A raises it."""
        letters = {"ld.shared": "L", "atom.shared": "A", "bar.sync": "B", "vote.sync": "v"}
        order = "".join(map(letters.get, re.findall("|".join(letters), ptx)))
        return set(re.findall("vLB?AB?(?=v)", order))

    assert takes(portable_ptx("radix_sort")) == {"vLBAB"}
    assert takes(portable_ptx("radix_sort", methodcaller("replace", "    order_warp_accesses();", ""))) == {"vLA"}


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


def test_no_kernel_has_a_generic_lambda():
    """Without a flag that CoreX's build does not pass, NVRTC 11.8 and 13.0 refuse one as host code."""
    files = [*(PACKAGE / "kernels").rglob("*.cu*")]
    assert files and not [file.name for file in files if re.search(r"\]\s*\([^)]*\bauto\b", file.read_text("utf-8"))]
