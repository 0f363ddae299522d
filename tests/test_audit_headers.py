import json
import re
import shutil
from dataclasses import replace

import pytest
from trees import FIXTURES, edit, keep_only, later_tree, line_of

import muhlab
from muhlab.cli import main
from muhlab.lab.porting.audit import audit, summary
from muhlab.lab.porting.tree.building import tuning_folder


@pytest.fixture
def tuning(tmp_path):
    return shutil.copytree(FIXTURES / "muh", tmp_path / "my port" / "include" / "muh") / "tuning"


def test_the_reference_gets_our_own_audit(tuning):
    theirs, ours = audit("bi-v100-reported", tuning.parents[2]), audit("bi-v100-reported")
    assert theirs.entries == [e for e in ours.entries if e.case.algorithm not in ("reduce_by_key", "radix_sort")]
    assert not theirs.failures and not theirs.differences()
    stand_ins, *missing = theirs.notes
    assert stand_ins.startswith("tuning_rle_encode.cuh builds only with muhlab's stand-ins")
    assert [note.split()[4] for note in missing] == ["tuning_reduce_by_key.cuh,", "tuning_radix_sort.cuh,"]
    # The same rows by another route, and the helper that only they call.
    lines = (tuning / "tuning_scan_by_key.cuh").read_text(encoding="utf-8").splitlines()
    dead = [lines[int(row["row"]) - 1] for row in theirs.unreachable]
    assert sum(line.startswith("if (") for line in dead) == len(dead) - 1 == 41
    assert sum(row["algorithm"] == "scan_by_key" for row in ours.unreachable) == 41


def test_any_level_of_the_tree_will_do(tuning):
    for folder in (tuning, *tuning.parents[:3]):
        assert tuning_folder(folder) == tuning.resolve()
    with pytest.raises(ValueError, match=r"holds no tuning_\*\.cuh"):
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
    assert re.search(r"200 x 10 .* 224 x 10 .* partial_warp +56\n", text)


def test_broken_headers_do_not_stop_the_rest(tuning, capsys):
    edit(tuning / "tuning_rle_encode.cuh", "int combined =", "intt combined =")
    edit(tuning / "tuning_merge.cuh", "int tune_size =", "while (key_size == 4) {}\nint tune_size =")
    edit(tuning / "tuning_batched_topk.cuh", "int bits = 8;", "int bits = 8; if (key_size == 8) __builtin_trap();")
    edit(tuning / "tuning_topk.cuh", "key_size > 16 ? 1 : 16 / key_size", "8 / key_size")
    assert main(["audit", "--headers", str(tuning), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    reasons = {failure["header"]: failure["reason"] for failure in found["failures"]}
    assert f"does not build:\n{tuning.resolve()}/tuning_rle_encode.cuh:74" in reasons["tuning_rle_encode.cuh"]
    assert "did not end on merge(key_size=4, value_size=0" in reasons["tuning_merge.cuh"]
    assert re.match(r"crashed .* on batched_topk\(key_size=8", reasons["tuning_batched_topk.cuh"])
    assert "topk(key_size=16): items_per_thread is 0" in reasons["tuning_topk.cuh"]
    answered = {(policy["algorithm"], policy["arguments"]["key_size"]) for policy in found["policies"]}
    assert answered >= {("scan_by_key", 4), ("topk", 8), ("merge", 8)}
    assert not answered & {("rle_encode", 4), ("merge", 4), ("batched_topk", 8), ("topk", 16)}
    assert all(policy["legal"] for policy in found["policies"])


def test_a_missing_compiler_is_one_error(tuning, capsys, monkeypatch):
    monkeypatch.setenv("CXX", str(tuning / "no-such-compiler"))
    assert main(["audit", "--headers", str(tuning)]) == 1
    assert "name yours in CXX" in capsys.readouterr().err


def test_a_later_revision_is_read_without_knowing_its_names(tmp_path):
    tuning = later_tree(tmp_path)
    found, gather = audit(headers=tuning), tuning / "tuning_gather.cuh"
    assert found.passed and not any(survey.unasked for survey in found.surveys)
    unreached = [int(row["row"]) for row in found.unreachable if row["algorithm"] == "gather"]
    assert unreached == [line_of(gather, "// another card's"), line_of(gather, "// shadowed")]
    rows = {answer.line: answer for answer in found.answers if answer.header == gather.name}
    assert 3_000_000_000 < rows[line_of(gather, "// far")].inputs["count"] < 3_000_000_009
    assert rows[line_of(gather, "// sum")].fields["plain.tiles[0].block_threads"] == 384
    assert {answer.legal for answer in rows.values()} == {None}, "without a kernel, shared memory is not judged"
    assert {answer.legal for answer in found.answers if answer.entry and answer.entry.case.has_kernel} == {True}
    assert {e.policy.threads_per_block for e in found.entries if e.case.algorithm == "merge"} == {128, 192}

    (narrow,) = [answer for answer in found.reported.answers if answer.legal is False]
    assert narrow.line == line_of(gather, "// narrow") and not found.reported.passed
    assert narrow.flags["partial_warp"] == "plain.tiles[1].block_threads = 224 is not whole warps of 64"
    assert (narrow.inputs["item_type"], narrow.inputs["sorted"]) == ("float32", True)


ARRAY = "for (long long at : {700, 9000}) if (count == at) return plan(at % 7 ? 9000 : 256);"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("plan(320)", "plan(2048)", "block_threads = 2048 exceeds the limit of 1024"),
        ("plan(384)", "plan(item_bytes > 600 ? 100 : 384)", "block_threads = 100 is not whole warps"),
        ("return plan(320);", f"{{}} {ARRAY}", "block_threads = 9000"),
        ("return plan(320)", "return {Way::lookahead, {}, {64, 1, LOAD_DEFAULT}}", "the card has no bulk copies"),
        ("plan(320)", "plan(0)", "block_threads = 0 is less than 1"),
        ("plan(320)", "plan(320 / (count - count))", "crashed"),
    ],
)
def test_a_planted_row_fails_with_its_line(tmp_path, old, new, words):
    gather = later_tree(tmp_path, "gather") / "tuning_gather.cuh"
    edit(gather, "#pragma once", "#include <initializer_list>")
    edit(gather, old, new)
    found = audit(replace(muhlab.profile(), has_bulk_copy=False), gather.parent)
    assert not found.passed
    assert re.search(rf"tuning_gather.cuh:{line_of(gather, new)}: .*{words}", summary.as_text(found))


def test_a_row_for_a_range_of_k_is_judged_by_our_kernel(tmp_path):
    header = later_tree(tmp_path, "topk", "batched_topk") / "tuning_batched_topk.cuh"
    row = "if (max_k >= 1500 && max_k <= 1600) return {{1000, 64, BLOCK_LOAD_DIRECT, BLOCK_SCAN_RAKING, 8}, 1};"
    edit(header, "int bits = 8;", f"{row}\nint bits = max_k == 2000 && key_size == 2 ? 15 : 8;")
    illegal = audit("bi-v100", header.parent).illegal
    assert {e.case.sizes[0] for e in illegal if "partial_warp" in e.flags} == {1, 2, 4, 8, 16}
    assert {e.where for e in illegal if "partial_warp" in e.flags} == {f"{header.name}:{line_of(header, row)}"}
    assert [e.case.arguments for e in illegal if e.policy.bits_per_pass == 15] == [{"key_size": 2, "max_k": 2000}]


def test_a_whole_tree_gets_no_stand_ins_and_a_summary_of_one_screen(tmp_path, capsys):
    tuning = later_tree(tmp_path, "gather")
    shutil.copy(FIXTURES / "muh" / "tuning" / "tuning_rle_encode.cuh", tuning)
    edit(tuning / "tuning_gather.cuh", "plan(320)", "plan(undeclared)")
    for number in range(30):
        (tuning / f"tuning_z{number}.cuh").write_text("#error <i>unfinished</i>")
    assert main(["audit", "--headers", str(tuning)]) == 1
    first = capsys.readouterr().out.split("\n\n")[0].splitlines()
    assert len(first) <= 24 and max(map(len, first[1:])) <= 120
    line = line_of(tuning / "tuning_gather.cuh", "undeclared")
    assert first[3].startswith(f"  tuning_gather.cuh:{line} (also breaks muh.cuh): ") and "undeclared" in first[3]
    assert first[4].startswith("  tuning_rle_encode.cuh:78: ") and "all of 32 failing headers" in " ".join(first)
    assert "<i>" not in audit(headers=tuning)._repr_html_()


def test_what_cannot_be_asked_is_counted_and_other_shapes_are_asked(tmp_path):
    tuning = later_tree(tmp_path, "none")
    card = "const muh::hardware_capability& card"
    headers = {
        "generic": f"template <class T> struct S {{ P operator()({card}) const {{ return {{33}}; }} }};",
        "sizeless": f"struct Q {{ int tile; }}; struct S {{ float f; Q operator()({card}) {{ return {{33}}; }} }};",
        "made": f"class S {{ int n; public: S(int size) : n(size) {{}} auto operator()(int k, {card}) const "
        "{ return P{n == 8 && k == 99 ? 33 : 64}; } };",
    }
    for name, text in headers.items():
        (tuning / f"tuning_{name}.cuh").write_text(f'#include "../hardware.cuh"\nstruct P {{ int tpb; }};\n{text}')
    found = audit("bi-v100", tuning)
    generic, made, sizeless = found.surveys
    assert not found.failures and not generic.answers and "the template at line 3" in generic.unasked
    assert sizeless.unasked == ["f, a float"] and "threads" in sizeless.answers[0].unjudged
    assert [answer.inputs for answer in made.answers if answer.legal is False] == [{"size": 8, "k": 99}]
    assert "0 policies passed every check" in summary.as_text(found)
    (tuning.parent / "muh.cuh").write_text("#error on its own\n")
    assert [(one["header"], one["line"]) for one in audit("bi-v100", tuning).failures] == [("muh.cuh", 1)]
