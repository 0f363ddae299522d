import json
import re
import shutil
from dataclasses import replace

import pytest
from trees import FIXTURES, edit, keep_only, later_tree, line_of

import muhlab
from muhlab import lab
from muhlab.cli import main
from muhlab.lab.audit import audit, output
from muhlab.lab.audit.result import summary
from muhlab.lab.tree.tuning_headers import tuning_folder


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
    assert main(["audit", "bi-v100", "--headers", str(tuning)]) == 1
    text = capsys.readouterr().out
    assert "1 answers differ" in text and "threads_per_block is 200, not 224; items_per_thread is 10, not 13" in text
    assert re.search(r"200 x 10 .* 224 x 10 .* partial_warp +56\n", text)


def test_broken_headers_do_not_stop_the_rest(tuning, capsys):
    edit(tuning / "tuning_rle_encode.cuh", "int combined =", "intt combined =")
    edit(tuning / "tuning_merge.cuh", "int tune_size =", "while (key_size == 4) {}\nint tune_size =")
    edit(tuning / "tuning_batched_topk.cuh", "int bits = 8;", "int bits = 8; if (key_size == 8) __builtin_trap();")
    edit(tuning / "tuning_topk.cuh", "key_size > 16 ? 1 : 16 / key_size", "8 / key_size")
    assert main(["audit", "bi-v100", "--headers", str(tuning), "--json"]) == 1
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
    found, gather = audit("bi-v100", tuning), tuning / "tuning_gather.cuh"
    assert found.passed and not any(survey.unasked for survey in found.surveys)
    unreached = [int(row["row"]) for row in found.unreachable if row["algorithm"] == "gather"]
    assert unreached == [line_of(gather, "// another card's"), line_of(gather, "// shadowed")]
    rows = {answer.line: answer for answer in found.answers if answer.header == gather.name}
    assert 3_000_000_000 < rows[line_of(gather, "// far")].inputs["count"] < 3_000_000_009
    assert rows[line_of(gather, "// sum")].fields["plain.tiles[0].block_threads"] == 384
    assert {answer.legal for answer in rows.values()} == {None}, "without a kernel, shared memory is not judged"
    assert {answer.legal for answer in found.answers if answer.entry and answer.entry.case.has_kernel} == {True}
    assert {e.policy.threads_per_block for e in found.entries if e.case.algorithm == "merge"} == {128, 192}

    reported = audit(headers=tuning)
    (narrow,) = [answer for answer in reported.answers if answer.legal is False]
    assert narrow.line == line_of(gather, "// narrow") and not reported.passed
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
    assert re.search(rf"tuning_gather.cuh:{line_of(gather, new)}: .*{words}", summary(found))


def test_a_row_for_a_range_of_k_is_judged_by_our_kernel(tmp_path):
    header = later_tree(tmp_path, "topk", "batched_topk") / "tuning_batched_topk.cuh"
    row = "if (max_k >= 1500 && max_k <= 1600) return {{1000, 64, BLOCK_LOAD_DIRECT, BLOCK_SCAN_RAKING, 8}, 1};"
    edit(header, "int bits = 8;", f"{row}\nint bits = max_k == 2000 && key_size == 2 ? 15 : 8;")
    found = audit("bi-v100", header.parent)
    illegal = found.illegal
    assert {e.case.sizes[0] for e in illegal if "partial_warp" in e.flags} == {1, 2, 4, 8, 16}
    assert {e.where for e in illegal if "partial_warp" in e.flags} == {f"{header.name}:{line_of(header, row)}"}
    (wide,) = [e for e in found.flagged("muhlab_limit") if e.policy.bits_per_pass == 15]
    assert wide.case.arguments == {"key_size": 2, "max_k": 2000} and "shared memory" in wide.flags["muhlab_limit"]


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
    assert "0 policies passed every check" in summary(found)
    (tuning.parent / "muh.cuh").write_text("#error on its own\n")
    assert [(one["header"], one["line"]) for one in audit("bi-v100", tuning).failures] == [("muh.cuh", 1)]


def merge_with(tmp_path, lines):
    """ROW(n) stands for a row of n threads, for keys of 2 bytes."""
    header = later_tree(tmp_path, "merge") / "tuning_merge.cuh"
    row = r"if (key_size == 2) return {true, 1, \1, BLOCK_STORE_DIRECT, LOAD_DEFAULT, false, false};"
    edit(header, "    const int threads", re.sub(r"ROW\((\d+)\)", row, lines) + "\n    const int threads")
    return header


@pytest.mark.parametrize(
    ("condition", "on_iluvatar", "on_nvidia"),
    [
        ("defined(__ILUVATAR__)", True, False),
        ("__CUDA_ARCH__ == 300", True, False),
        ("__CUDA_ARCH__ == 900 && defined(__NVCC__)", False, True),
        ("defined(__CUDACC__)", True, True),
        ("defined(MY_OWN_SWITCH)", False, False),
    ],
)
def test_a_guarded_row_is_judged_by_the_card_s_macros_or_counted_as_not_judged(
    tmp_path, condition, on_iluvatar, on_nvidia
):
    header = merge_with(tmp_path, f"#if {condition}\nROW(2000)\n#endif")
    line = line_of(header, "2000")
    for card, is_compiled in (("bi-v100-reported", on_iluvatar), ("h100", on_nvidia)):
        found = audit(card, header.parent)
        (surveyed,) = output.as_json(found)["surveyed"]
        assert {answer.line for answer in found.answers if answer.legal is False} == ({line} if is_compiled else set())
        assert surveyed["dropped"] == surveyed["unreached"] == ([] if is_compiled else [line])
        assert ("1 rows that the preprocessor drops" in " ".join(summary(found).split())) != is_compiled
        assert not surveyed["unasked"] and line in surveyed["rows"]


def test_a_macro_of_one_s_own_comes_with_the_compiler(tmp_path, monkeypatch):
    header = merge_with(tmp_path, "#ifdef MINE\nROW(2000)\n#endif")
    monkeypatch.setenv("CXX", "c++ -DMINE")
    found = audit(headers=header.parent)
    assert not found.passed and not found.unreachable and line_of(header, "2000") in found.surveys[0].rows


def test_every_dropped_block_counts_whatever_it_holds(tmp_path):
    lines = """
        #ifdef __ILUVATAR__
          // return is only a word here
          #ifdef FAST
            #define THREADS \\
              2001
          #endif
        #elif 1
          ROW(2002)
          ROW(2003)
        #else
          #error "#endif"
        #endif
        /*
        #if 0
        */
        #include "rows.inc"
    """
    header = merge_with(tmp_path, lines)
    (header.parent / "rows.inc").write_text("#ifndef __ILUVATAR__\nint table[] = {2004};\n#else\nint table[1];\n#endif")
    (found,) = audit(headers=header.parent).surveys
    assert found.dropped == [line_of(header, words) for words in ("#define THREADS", "2002", "2003")]
    assert found.unasked == ["the block at rows.inc:2, which the preprocessor drops"]


def test_code_for_cuda_s_compiler_alone_leaves_the_rest_audited(tmp_path):
    header = merge_with(tmp_path, "#ifdef __CUDA_ARCH__\n__clz(1);\n#endif\n#ifdef __ILUVATAR__\nROW(2000)\n#endif")
    found = audit(headers=header.parent)
    assert not found.failures and found.surveys[0].dropped == [line_of(header, "__clz")]
    assert "__CUDA_ARCH__=300, which a host compiler cannot build" in found.surveys[0].unasked[-1]
    assert {entry.policy.threads_per_block for entry in found.illegal} == {2000}
    edit(header, "#ifdef __CUDA_ARCH__", "#ifdef __ILUVATAR__")
    assert [one["line"] for one in audit(headers=header.parent).failures] == [line_of(header, "__clz")]


def test_a_tree_s_selector_answers_with_each_card_s_macros(tmp_path):
    tree = lab.selectors_from(merge_with(tmp_path, "#ifdef __ILUVATAR__\nROW(640)\n#endif").parent)
    threads = [tree.merge(card, key_size=2).threads_per_block for card in ("h100", "bi-v100-reported", "h100")]
    assert threads == [192, 640, 192]


@pytest.mark.parametrize(
    ("algorithm", "old", "new", "words"),
    [
        ("radix_sort", "{256, 3, 2,", "{256, 46, 2,", "B of shared memory exceed the limit of 49152 B"),
        ("merge", "1 + 32 / pair_size()", "65", "65 items a thread exceed the limit of 64"),
        ("merge", "1 + 32 / pair_size(), threads", "100, 1024", "a tile of 102400 items"),
        ("reduce_by_key", "3, BLOCK_LOAD_DIRECT", "3, BLOCK_LOAD_STRIPED", "striped"),
    ],
)
def test_what_stops_only_our_kernel_is_a_remark_that_says_so(tmp_path, algorithm, old, new, words):
    header = later_tree(tmp_path, algorithm) / f"tuning_{algorithm}.cuh"
    edit(header, old, new)
    found = audit("bi-v100", header.parent)
    stored, remarked = output.as_json(found), [answer for answer in found.answers if "muhlab_limit" in answer.flags]
    assert found.passed and not found.illegal and all(policy["legal"] for policy in stored["policies"])
    assert {answer.legal for answer in remarked} == {None}, "nor is it known to be legal"
    assert not stored["summary"]["findings"] and re.search(
        f"in muhlab's kernel, [^;]*{words}", stored["summary"]["remarks"][0]
    )
    assert "Remarks on muhlab's kernels" in summary(found)


def test_a_number_beyond_our_policies_range_is_not_judged_and_fails_nothing(tmp_path):
    header = later_tree(tmp_path, "radix_sort") / "tuning_radix_sort.cuh"
    edit(header, "WARP_SCANS, 7}", "WARP_SCANS, 17}")
    found = audit("bi-v100", header.parent)
    (wide, *_) = [one for one in found.answers if one.inputs["key_size"] == 4]
    assert found.passed and "muhlab's kernel does not take: bits_per_pass is 17" in wide.unjudged["shared memory"]
