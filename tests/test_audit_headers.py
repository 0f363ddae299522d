import json
import re
import shutil
from pathlib import Path

import pytest

from muhlab.cli import main
from muhlab.lab.porting.audit import audit, headers

FIXTURE = Path(__file__).parent / "fixtures" / "muh"


@pytest.fixture
def tuning(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "my port" / "include" / "muh") / "tuning"


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def keep_only(tuning, *algorithms):
    for path in tuning.glob("tuning_*"):
        if path.stem.removeprefix("tuning_") not in algorithms:
            path.unlink()


def test_the_reference_gets_our_own_audit(tuning):
    theirs, ours = audit("bi-v100-reported", tuning.parents[2]), audit("bi-v100-reported")
    assert theirs.entries == [e for e in ours.entries if e.case.algorithm not in ("reduce_by_key", "radix_sort")]
    assert not theirs.failures and not theirs.notes and not theirs.differences()
    # The same rows by another route, and the helper that only they call.
    lines = (tuning / "tuning_scan_by_key.cuh").read_text(encoding="utf-8").splitlines()
    dead = [lines[int(row["row"]) - 1] for row in theirs.unreachable]
    assert sum(line.startswith("if (") for line in dead) == len(dead) - 1 == 41
    assert sum(row["algorithm"] == "scan_by_key" for row in ours.unreachable) == 41


def test_any_level_of_the_tree_will_do(tuning):
    for folder in (tuning, *tuning.parents[:3]):
        assert headers._tuning_folder(folder, ["tuning_merge.cuh"]) == tuning.resolve()
    with pytest.raises(ValueError, match=r"holds none of tuning_rle_encode\.cuh"):
        audit(headers=tuning.parents[3])


def test_missing_headers_are_supplied(tuning):
    keep_only(tuning, "batched_topk")
    (tuning.parent / "hardware.cuh").unlink()
    found = audit("h100", tuning.rename(tuning.parents[3] / "loose files"))
    assert found.passed and len(found.entries) == 5 and not found.differences()
    assert "no hardware.cuh" in found.notes[0] and any("no tuning_topk.cuh" in note for note in found.notes)


def test_a_tree_s_own_names_and_numbering_win(tuning, tmp_path, monkeypatch):
    keep_only(tuning, "rle_encode")
    own = """
        using DelayAlgorithm = LookbackDelayAlgorithm;
        template <class T> constexpr T clamp(T x, T low, T high) { return x < low ? low : x > high ? high : x; }
        constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
        constexpr LookbackDelayPolicy default_lookback_delay(int) { return {DelayAlgorithm::fixed_delay, 7, 450}; }
    """
    edit(tuning / "common.cuh", "struct scaling_result {", own + "struct scaling_result {")
    edit(tuning / "common.cuh", "  LOAD_DEFAULT,\n  LOAD_CA,", "  LOAD_CA,\n  LOAD_DEFAULT,")
    edit(tuning.parent / "hardware.cuh", "  vendor_t vendor;", "  int warp_size;\n  vendor_t vendor;")
    edit(tuning / "tuning_rle_encode.cuh", "return {224, items,", "return {7 * hw.warp_size, items,")
    # An installed CUB must not draw common.cuh onto its CUDA branch.
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub" / "config.cuh").touch()
    monkeypatch.setenv("CPATH", str(tmp_path))
    found = audit("bi-v100-reported", tuning)
    wider, delay = {"threads_per_block": {"ours": 224, "theirs": 448}}, {"delay_ns": {"ours": 350, "theirs": 7}}
    assert found.passed
    assert [changed for _, changed in found.differences()] == [delay, wider, delay, delay, wider, delay, delay]


def test_a_changed_row_is_listed_and_judged(tuning, capsys):
    keep_only(tuning, "scan_by_key")
    edit(tuning / "tuning_scan_by_key.cuh", "return wt(224,20,LOAD_CA,280)", "return wt(200,10,LOAD_CA,280)")
    assert main(["audit", "--headers", str(tuning)]) == 1
    text = capsys.readouterr().out
    assert "1 answers differ" in text and "threads_per_block is 200, not 224; items_per_thread is 10, not 13" in text
    assert re.search(r"200 x 10 .* 224 x 10 .* partial_warp\n", text)


def test_broken_headers_do_not_stop_the_rest(tuning, capsys, monkeypatch):
    monkeypatch.setattr(headers, "PATIENCE_S", 2)
    edit(tuning / "tuning_rle_encode.cuh", "int combined =", "intt combined =")
    edit(tuning / "tuning_merge.cuh", "int tune_size =", "while (key_size == 4) {}\nint tune_size =")
    edit(tuning / "tuning_batched_topk.cuh", "int bits = 8;", "int bits = 8; if (key_size == 8) __builtin_trap();")
    edit(tuning / "tuning_topk.cuh", "std::max(1, 16 / key_size)", "8 / key_size")
    assert main(["audit", "--headers", str(tuning), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    reasons = {failure["header"]: failure["reason"] for failure in found["failures"]}
    assert f"does not build:\n{tuning.resolve()}/tuning_rle_encode.cuh:74" in reasons["tuning_rle_encode.cuh"]
    assert "did not end within 2 s on merge(key_size=4, value_size=0" in reasons["tuning_merge.cuh"]
    assert re.match(r"crashed .* on batched_topk\(key_size=8", reasons["tuning_batched_topk.cuh"])
    assert "topk(key_size=16): items_per_thread is 0" in reasons["tuning_topk.cuh"]
    assert {policy["algorithm"] for policy in found["policies"]} == {"scan_by_key", "topk"}
    assert all(policy["legal"] for policy in found["policies"])


def test_a_missing_compiler_is_one_error(tuning, capsys, monkeypatch):
    monkeypatch.setenv("CXX", str(tuning / "no-such-compiler"))
    assert main(["audit", "--headers", str(tuning)]) == 1
    assert "name yours in CXX" in capsys.readouterr().err
