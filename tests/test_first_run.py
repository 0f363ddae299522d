"""The toolchain device, the probe, the self-test and its archive, on a mock of CoreX."""

import getpass
import json
import re
import socket
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from mock_card import bench_without_the_sort, hurried, python, usual_types_only

import muhlab
from muhlab.cli import main
from muhlab.lab.cases import case_of
from muhlab.lab.firstrun import archive, probe, selftest
from muhlab.lab.firstrun import probe_checks as checks
from muhlab.lab.measuring import child, cub

SMALL = ["--most-items", "70000"]


def default_strategy(algorithm="rle_encode"):
    return python(f"print(muhlab.fit(muhlab.selectors.{algorithm}(card.profile), card, 4, 4).strategy)")


def test_corex_is_chosen_shown_and_needs_no_cupy(corex):
    assert python("print(card, muhlab.rle_encode([4, 4, 5], device=card)[1], 'cupy' in sys.modules)") == (
        "Iluvatar mock <b>, through the CoreX toolchain [2 1] False"
    )
    assert "cannot add" in python("muhlab.scan_by_key([1], [1.0], device=card)")
    assert "no green contexts" in python("muhlab.gpu(sms=1)")


def test_no_default_call_waits_on_an_untested_card(corex):
    corex.setenv("MOCK_EDIT", "Delay delay(tile);=>Delay delay(tile); __builtin_trap();")
    calls = """x = np.zeros(9000, 'i4')
print(muhlab.rle_encode(x, device=card)[1], muhlab.scan_by_key(x, x + 1, device=card)[-1])
print(muhlab.reduce_by_key(x, x + 1, device=card)[1])
print(muhlab.fit(muhlab.selectors.radix_sort(card.profile), card).strategy)"""
    assert python(calls) == "[9000] 9000\n[9000]\nmulti_pass"


def test_the_first_run_from_the_card_to_a_report_elsewhere(corex, capsys):
    corex.setenv("MOCK_BALLOT", "~0ull")  # their twin takes the emulator six shuffles
    assert default_strategy() == "multi_pass"
    assert main(["selftest", *SMALL]) == 0
    assert "default strategy on this card is look-back" in capsys.readouterr().out
    assert default_strategy() == "lookback"
    assert python("print(card.profile.smem_per_block)") == "32768"
    assert not Path("HUNG").exists()

    card = archive.read("selftest.zip")
    hw = card.profile
    assert (hw.warp_size, hw.smem_per_block, hw.has_float64, hw.has_sleep, hw.has_subnormals) == (
        64,
        32768,
        False,
        False,
        True,
    )
    assert hw.has_ballot and hw.launch_us == hw.probed["launch_us"]
    assert hw.probed["publication"] and {"launch_us", "read_gb_s_16_byte_loads"} <= set(hw.probed)
    assert sum(entry["result"].startswith("passed") for entry in card.log) == len(selftest.FORMS) >= 12
    assert {row["implementation"] for row in card.rows} == {"auto", "fitted", "multi_pass", "copy"}
    with zipfile.ZipFile("selftest.zip") as zipped:
        text = "".join(zipped.read(name).decode() for name in zipped.namelist())
    assert "__nanosleep" in text and str(Path.cwd().parent) not in text

    corex.delenv("COREX_HOME")
    corex.setenv("MUHLAB_DEVICE", "emulator")
    assert main(["report", "selftest.zip", "merge", "hardware"]) == 0
    for page in ("03_merge", "05_hardware"):
        html = Path(f"report/{page}.html").read_text(encoding="utf-8")
        assert "Iluvatar mock &lt;b&gt;" in html and "mock <b>" not in html and "from selftest.zip" in html
    assert "NVIDIA H100 80GB HBM3 (recorded)" in Path("report/03_merge.html").read_text(encoding="utf-8")


def test_every_kernel_passes_on_a_card_without_ballots(corex):
    assert main(["selftest", "--most-items", "1000"]) == 0
    card = archive.read("selftest.zip")
    assert not card.profile.has_ballot and not Path("HUNG").exists()
    assert sum(bool(re.match("passed [1-9]", entry["result"])) for entry in card.log) == len(selftest.FORMS)


def test_only_an_algorithm_whose_look_back_fails_keeps_multi_pass(corex, capsys):
    corex.setenv("MOCK_EDIT", "if (complete) return prefix;=>if (complete) return Op::identity();")
    corex.setenv("MOCK_BALLOT", "~0ull")
    corex.setattr(selftest, "NEVER_WAITING", ())
    corex.setattr(selftest, "run_kernel", usual_types_only)
    corex.setattr(selftest, "run_bench", bench_without_the_sort)
    assert main(["selftest", *SMALL]) == 1
    said = capsys.readouterr().out
    assert "FAILED at rle_encode" in said and "look-back for radix_sort, and multi-pass for the others" in said
    assert (default_strategy(), default_strategy("radix_sort")) == ("multi_pass", "lookback")
    rows = archive.read("selftest.zip").rows
    assert {row["implementation"] for row in rows} == {"auto", "fitted", "copy"}


def test_a_kernel_that_fails_without_waits_withholds_only_its_own_look_back(corex, capsys):
    corex.setenv("MOCK_EDIT", "pass.next_keys()[to] = key;=>pass.next_keys()[to] = 0;")
    corex.setattr(selftest, "NEVER_WAITING", [("radix_sort", "multi_pass")])
    corex.setattr(selftest, "WAITING", [("radix_sort", "lookback"), ("rle_encode", "lookback")])
    corex.setattr(selftest, "CONVINCING_SIZE", 1000)
    assert main(["selftest", "--most-items", "1000"]) == 1
    assert re.search("radix_sort lookback +not run", capsys.readouterr().out)
    assert (default_strategy(), default_strategy("radix_sort")) == ("lookback", "multi_pass")


@pytest.mark.parametrize(("working_bits", "found"), [("~0ull", True), ("0xffffffff", False), ("0", False)])
def test_ballots_are_used_only_once_the_probe_has_seen_all_their_bits(corex, working_bits, found):
    corex.setenv("MOCK_BALLOT", working_bits)
    corex.setattr(probe, "CHECKS", [check for check in probe.CHECKS if check[0] in (checks.launch_cost, checks.ballot)])
    upper_half = "print(card.profile.has_ballot, muhlab.topk(np.eye(64, dtype='f4')[63], 1, device=card)[1])"
    assert python(upper_half) == "False [63]"
    assert main(["probe"]) == 0
    assert python(upper_half) == f"{found} [63]"


def test_after_a_hang_nothing_more_is_tried(corex, capsys):
    corex.setenv("MOCK_FAULT", "hang")
    corex.setattr(child, "time", hurried(8))
    assert main(["selftest", "--time-limit", "8"]) == 1
    log = archive.read("selftest.zip").log
    assert [entry["check"] for entry in log if "no answer within 8 s" in entry["error"]] == ["shared memory"]
    assert all(entry["result"].startswith("not run") for entry in log[5:])
    assert not list(Path(muhlab.files.cache_folder()).glob("cards/*"))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("COREX_HOME", "nowhere", ["nowhere/bin/clang++ --version", "Set COREX_HOME"]),
        (
            "MUHLAB_COMPILER_FLAGS",
            "--cuda-gpu-arch=other",
            ["--cuda-gpu-arch=other", "unknown architecture", "replace"],
        ),
        ("MUHLAB_CUDART", "libnone.so", ["libnone.so", "LD_LIBRARY_PATH"]),
        ("MOCK_FAULT", "no card", ["cudaGetDeviceProperties failed with error 100", "CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_a_failure_gives_the_command_its_output_and_the_fix(corex, capsys, name, value, words):
    corex.setenv("MUHLAB_DEVICE", "toolchain")
    corex.setenv(name, value)
    assert main(["probe"]) == 1
    said = "".join(capsys.readouterr())
    assert all(word in said for word in words) and "Traceback" not in said, said
    assert not Path("probed.toml").exists()


def test_a_probe_s_file_is_a_profile(corex):
    assert main(["probe"]) == 0
    assert muhlab.profile("probed.toml").sources["smem_per_block"] == "probed: shared memory"


def test_files_of_the_user_are_not_replaced(corex, capsys):
    Path("selftest.zip").write_text("mine")
    Path("probed.toml").write_text((muhlab.files.DATA / "profiles/bi-v100.toml").read_text())
    assert main(["selftest"]) == main(["probe"]) == 1
    assert Path("selftest.zip").read_text() == "mine" and not muhlab.profile("probed.toml").probed


def test_a_spin_s_bound_is_noticed_without_mapped_memory(corex):
    said = python("""import planted, pathlib
planted.run(pathlib.Path.cwd(), card, "SpinBudget budget = {args.fault, 0}; while (budget.allows(0)) {}", spin_limit=9)
try: card.synchronize()
except muhlab.DeviceError as error: print(error)
card.synchronize(); print("and then all is well")""")
    assert "reached its bound" in said and said.endswith("and then all is well")


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        ("muhlab.merge(x, x, device=card)", "was not sorted"),
        ("muhlab.scan_by_key(zeros, x, policy=small(selectors.scan_by_key), device=card)", "reached its bound"),
        ("muhlab.radix_sort(octets, policy=small(selectors.radix_sort), device=card)", "reached its bound"),
    ],
    ids=["merge", "scan", "sort"],
)
def test_the_next_call_raises_a_fault_though_nothing_has_waited(corex, faulty, message):
    corex.setenv("MOCK_EDIT", "own_words[digit] ==>const u32 lost =")  # so that the sort has something to wait for
    said = python(f"""import ctypes; from dataclasses import replace; from muhlab import selectors
muhlab.runtime.program.DEFAULTS["spin_limit"] = 0
small = lambda select: replace(muhlab.fit(select(card.profile), card.profile, 4, 4), items_per_thread=1)
x, zeros = card.upload(np.arange(3000, 0, -1, dtype="i4")), card.upload(np.zeros(3000, "i4"))
octets = card.upload(np.zeros(3000, "u1"))
waits = ctypes.c_int.in_dll(card.runtime._library, "mock_waits"); waits.value = 0
{faulty}
print(waits.value, "waits")
try: muhlab.topk(x, 1, device=card)
except muhlab.DeviceError as error: print(error)
print(card.download(muhlab.topk(x, 1, device=card)[0]))""")
    assert said.startswith("0 waits") and message in said and said.endswith("[3000]"), said


@pytest.mark.parametrize(
    ("body", "before", "complaint"),
    [
        ("args.out[t] = ballot(t);", "card.profile = replace(card.profile, has_ballot=True)", "__ballot"),
        ("args.out[t] = __ballot_sync(ALL_LANES, 1);", "", "__ballot_sync"),
        ("args.out[t] = __syncthreads_or(t);", "", "__syncthreads_or"),
        ("", "card.profile = replace(card.profile, vendor='nvidia')", "undefined symbol: cudaFuncSetAttribute"),
        ("*args.fault = 0;", "card.fault_address = card.runtime.hostAlloc(4, 3)", "out-of-bounds write"),
    ],
    ids=["ballot", "ballot with a mask", "block vote", "cudaFuncSetAttribute", "mapped memory"],
)
def test_the_mock_lacks_what_is_unproven_on_the_card(corex, body, before, complaint):
    """So every other test on the mock shows that muhlab does without."""
    opening = "import planted, pathlib; from dataclasses import replace"
    assert complaint in python(f"{opening}\n{before}\nplanted.run(pathlib.Path.cwd(), card, {body!r})")


def test_no_float64_arithmetic_reaches_an_iluvatar_card(corex):
    said = python("""from dataclasses import replace
from muhlab import files, hardware
from muhlab.lab.cases import case_of
from muhlab.lab.measuring import cub
from muhlab.lab.measuring import peers
from muhlab.lab.firstrun import probe_checks as checks
files.write_text(card.probe_file, hardware.as_toml(replace(card.profile, has_float64=True)))
print(*checks.float64(), muhlab.gpu(portable=True).profile.has_float64)
(problem,) = case_of("radix_sort").listed([9], "float64", None)
for peer in (peers.torch, lambda *given: cub.default(*given, files.DATA)):
    try: peer(problem, card, problem.inputs())
    except muhlab.DeviceError as error: print(error)""")
    assert said.startswith("{'has_float64': False} False") and said.count("which may hang") == 2
    assert not Path("HUNG").exists()
    adding = "args.out[t] = bit_cast<u64>(*(volatile double*)args.in + t);"
    python(f"import planted, pathlib; planted.run(pathlib.Path.cwd(), card, {adding!r})")
    assert Path("HUNG").exists()


def test_a_damaged_record_of_the_probe_is_named_and_ignored(corex):
    python("muhlab.files.write_text(card.probe_file, 'format = 1 nam')")
    said = python("print(card.profile.smem_per_block)")
    assert said.startswith("131072") and "run `muhlab probe` again" in said


def test_idle_memory_is_reused_and_given_back_when_the_card_is_full(corex):
    said = python("""take = lambda mib: card.empty((mib << 20,), np.dtype('u1'))
print(take(40).address == take(40).address, take(50).size >> 20); take(70)""")
    assert said.startswith("True 50") and "cudaMalloc failed with error 2" in said


def test_names_are_taken_out_of_messages():
    user, host = getpass.getuser(), socket.gethostname()
    text = archive.anonymous(f"`/home/{user}/sdk/bin/clang++ -L/data/{user}_x/lib` failed for {user}@{host}")
    assert text == "`.../clang++ -L.../lib` failed for ...@..."


@pytest.mark.parametrize(
    ("summary", "message"), [({"format": 2, "log": []}, "has format 2"), ([], "not a whole archive"), (None, "lacks")]
)
def test_a_wrong_archive_stops_a_report_before_it_starts(tmp_path, capsys, summary, message):
    with zipfile.ZipFile(tmp_path / "card.zip", "w") as zipped:
        for member in archive.MEMBERS[summary is None :]:
            zipped.writestr(member, json.dumps(summary))
    assert main(["report", str(tmp_path / "card.zip"), "--out", str(tmp_path / "report")]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "report").exists()


def test_an_older_cub_is_asked_only_for_what_it_has(tmp_path):
    with pytest.raises(ValueError, match="holds no CUB"):
        cub.include_folder(tmp_path)
    (tmp_path / "cub/device").mkdir(parents=True)
    (tmp_path / "cub/device/device_scan.cuh").write_text("InclusiveSum")
    assert cub.include_folder(tmp_path) == cub.include_folder(tmp_path / "cub") == tmp_path
    for problem in (*case_of("scan_by_key").listed([9]), *case_of("merge").listed([9]), *case_of("topk").listed([1])):
        with pytest.raises(muhlab.DeviceError, match=f"has no {problem.algorithm}"):
            cub.build_from_folder(problem, 70, tmp_path)


@pytest.mark.gpu
@pytest.mark.full_size
def test_the_probe_agrees_with_an_nvidia_card_s_attributes(tmp_path, monkeypatch):
    queried = muhlab.gpu().queried
    if queried.vendor != "nvidia":
        pytest.skip("another vendor's attributes need not be right")
    monkeypatch.setenv("MUHLAB_CACHE", str(tmp_path))
    assert main(["probe", "--out", str(tmp_path / "card.toml")]) == 0
    probed = muhlab.profile(tmp_path / "card.toml")
    assert replace(probed, bandwidth_gb_s=queried.bandwidth_gb_s, launch_us=None) == queried
    assert probed.probed["publication"] and probed.launch_us > 0


def test_a_real_card_s_archive_of_format_1_opens_whole():
    card = archive.read(Path(__file__).parent / "fixtures" / "h100-selftest.zip")
    assert (card.profile.sm_count, card.profile.probed["publication"], len(card.rows)) == (132, True, 85)
    assert len(card.log) == 15 and not any(entry["error"] for entry in card.log)
