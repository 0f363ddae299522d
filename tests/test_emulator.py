"""Planted faults, to show that the emulator catches them."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import planted
import pytest
from inputs import MUH, several_policies

import muhlab
from muhlab.devices.build import cached
from muhlab.lab.cases.checking import assert_same
from muhlab.runtime import program

REVERSE = "words[t] = t; BARRIER args.out[t] = words[127 - t];"


@pytest.fixture
def run(tmp_path):
    def run(body, profile="bi-v100", seed=0, blocks=1):
        device = muhlab.emulator(profile, seed=seed)
        return device.download(planted.run(tmp_path, device, body, blocks))

    return run


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (REVERSE.replace("BARRIER", ""), "race on shared byte"),
        ("words[t] = t; ballot(true); args.out[t] = words[t ^ 1];", "race on shared byte"),
        ("words[0] = t;", "race on shared byte 0"),
        ("if (t == 5) words[0] = 0; atomicAdd(words, 1u);", "race on shared byte 0"),
        ("if (t == 5) words[1] = 0; if (t == 6) args.out[0] = ((u8*)words)[7];", "race on shared byte 7"),
        ("((u8*)words)[t] = t; __syncthreads(); ((u8*)words)[t] = 0; args.out[t] = words[t / 4];", "race on shared"),
        ("if (t == 7) args.out[1024] = 1;", "thread 7: out-of-bounds write of 4 bytes"),
        ("args.out[int(t) - 1] = 1;", "thread 0: out-of-bounds write"),
        ("args.out[u64(t) << 32] = 1;", "out-of-bounds write"),
        ("words[t + 1] = 1;", "thread 127: out-of-bounds write"),
        ("const_cast<u32*>(args.in)[t] = 0;", "out-of-bounds write"),
        ("args.out[t] = args.in[897 + t];", "thread 127: out-of-bounds read"),
        ("args.out[t] = *reinterpret_cast<const u64*>(args.in + 1) % 1001;", "misaligned read of 8 bytes"),
        ("if (t < 100) __syncthreads();", "deadlock"),
        ("if (t % 2) ballot(true); __syncthreads();", "deadlock"),
        ("while (!*static_cast<volatile u32*>(args.out)) {}", "deadlock.*polling"),
    ],
)
@pytest.mark.only_cpp
def test_a_planted_fault_is_an_error(run, body, message):
    with pytest.raises(muhlab.DeviceError, match=message):
        run(body)
    assert run(REVERSE.replace("BARRIER", "__syncthreads();"))[:128].tolist() == list(range(127, -1, -1))


@pytest.mark.only_cpp
def test_neighbouring_bytes_and_a_slot_s_earlier_block_make_no_race(run):
    body = "((u8*)words)[t] = t; __syncthreads(); args.out[t] = ((u8*)words)[127 - t];"
    assert run(body, blocks=20)[:128].tolist() == list(range(127, -1, -1))


@pytest.mark.only_cpp
def test_a_block_sees_no_vote_of_an_earlier_one(run):
    assert run("args.out[b] = __syncthreads_or(b % 2);", "h100", blocks=40)[:40].tolist() == [0, 1] * 20


@pytest.mark.only_cpp
def test_waiting_for_a_block_that_has_not_started_is_a_deadlock(run):
    chain = "volatile u32* done = args.out; if (t == 0) { while (b && !done[b - 1]) {} done[b] = 1; }"
    assert run(chain, blocks=8)[:9].tolist() == [1] * 8 + [0]
    with pytest.raises(muhlab.DeviceError, match="deadlock"):
        run(chain, blocks=200)


def test_the_seed_decides_the_order_of_threads_and_blocks(run):
    log = "args.out[1 + atomicAdd(args.out, 1u)] = b * 128 + t;"
    first, again, other = (run(log, seed=seed, blocks=6)[1:769] for seed in (0, 0, 1))
    assert sorted(first) == sorted(other) == list(range(768))
    assert first.tolist() == again.tolist() != other.tolist()
    assert np.count_nonzero(np.diff(first // 128)) > 6


@pytest.mark.parametrize(("profile", "lanes"), [("bi-v100", 32), ("bi-v100-reported", 64)])
def test_a_warp_has_the_profile_s_width(run, profile, lanes):
    out = run("args.out[t] = count_bits(ballot(true)); args.out[128 + t] = from_lane(t, WARP_SIZE - 1);", profile)
    assert set(out[:128]) == {lanes}
    assert out[128:256].tolist() == [t | (lanes - 1) for t in range(128)]


def test_a_launch_over_the_shared_memory_limit_is_refused(run):
    with pytest.raises(muhlab.DeviceError, match=r"512 B of shared memory.*511 B"):
        run("", replace(MUH, smem_per_block=511))


@pytest.mark.parametrize(
    "body",
    [
        "__nanosleep(1);",
        "args.out[t] = __ldcs(args.in);",
        "bulk_open(nullptr);",
        "__syncwarp();",
        "args.out[t] = __syncthreads_or(t);",
        "args.out[t] = __ballot_sync(ALL_LANES, t);",
        "atomicAdd(reinterpret_cast<u64*>(args.out), 1ull);",
        "args.out[t] = __match_any_sync(ALL_LANES, t);",
    ],
)
@pytest.mark.only_cpp
def test_what_the_reported_card_lacks_fails_the_build(run, body):
    with pytest.raises(muhlab.DeviceError, match="error"):
        run(body, "bi-v100-reported")


@pytest.mark.parametrize(
    ("right", "planted_fault", "error"),
    [
        ("if (LOAD_PATTERN != Pattern::BLOCKED) __syncthreads();", "", muhlab.DeviceError),
        ("if (!(ballot(seen.status == UNPUBLISHED) & needed)) break;", "break;", AssertionError),
        ("if (complete) return prefix;", "return prefix;", AssertionError),
    ],
    ids=["no barrier", "neighbours taken as finished", "one window alone"],
)
@pytest.mark.only_cpp
def test_a_fault_planted_in_the_real_scan_shows(monkeypatch, right, planted_fault, error):
    def scan():
        device = muhlab.emulator("bi-v100", blocks_in_flight=200)
        policy = several_policies("scan_by_key", device, 4, 4)[1]
        ones = np.ones(600 * policy.tile_items, np.int32)
        assert_same(muhlab.scan_by_key(ones, ones, policy=policy, device=device), ones.cumsum(dtype=np.int64))

    scan()
    flattened = program._flattened
    monkeypatch.setattr(program, "_flattened", lambda file: flattened(file).replace(right, planted_fault))
    with pytest.raises(error):
        scan()


def test_a_missing_compiler_is_named(run, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(muhlab.DeviceError, match=r"no-such-compiler.*g\+\+ or clang\+\+"):
        run("")


def test_a_kernel_is_built_once_and_kept_on_disk(run, monkeypatch, tmp_path_factory):
    run("")
    monkeypatch.setenv("MUHLAB_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
    run("")
    (built,) = cache.rglob("*.so")
    stamp = built.stat().st_mtime_ns
    run("")
    assert [file.stat().st_mtime_ns for file in cache.rglob("*.so")] == [stamp]


def python(code, **settings):
    command = [sys.executable, "-Wignore", "-c", f"import muhlab\n{code}"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


def test_whatever_is_damaged_in_the_cache_is_made_again(tmp_path):
    def encode():
        return python("print(muhlab.rle_encode([7, 7, 8], device=muhlab.emulator())[1])", MUHLAB_CACHE=str(tmp_path))

    assert encode() == "[2 1]\n"
    cut, flipped = sorted(tmp_path.rglob("*.so"))
    cut.write_bytes(cut.read_bytes()[:6000])
    code = flipped.read_bytes()
    flipped.write_bytes(code[:4096] + bytes(len(code) - 4096))
    assert encode() == "[2 1]\n"


def test_a_folder_or_a_lost_checksum_in_the_cache_is_made_again(tmp_path, monkeypatch):
    def entry():
        return cached("some", ".txt", [], lambda path: path.write_text("whole"))

    monkeypatch.setenv("MUHLAB_CACHE", str(tmp_path))
    for file in list(entry().parent.iterdir()):
        entry().write_text("wholf")
        file.unlink()
        file.mkdir()
        assert entry().read_text() == "whole"


def test_a_fork_beside_another_thread_s_call_works():
    said = python("""import os, signal, threading, numpy as np
from muhlab.devices.emulation import _one_at_a_time
encode = lambda size: muhlab.rle_encode(np.zeros(size, "i4"), device=muhlab.emulator())[1]
encode(1)
(other := threading.Thread(target=encode, args=[500_000])).start()
while not _one_at_a_time.locked(): assert other.is_alive()
if not os.fork():
    signal.alarm(60)
    print(encode(5), flush=True)
    os._exit(0)
os.wait(), other.join(), print(encode(6))""")
    assert said == "[5]\n[6]\n"
