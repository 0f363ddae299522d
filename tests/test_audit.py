import html
import json
import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiling import DryDevice, as_one

import muhlab
from muhlab.cli import main
from muhlab.files import PACKAGE
from muhlab.lab.audit import audit, output
from muhlab.lab.audit.entries import ILLEGAL, Flag
from muhlab.lab.tree.row_search import GRID
from muhlab.runtime.fitting import obstacles

MUH, REPORTED = muhlab.profile("bi-v100"), muhlab.profile("bi-v100-reported")
SMALL = replace(MUH, smem_per_block=32768)


def entry_for(found, algorithm, *sizes):
    return next(e for e in found.entries if (e.case.algorithm, e.case.sizes) == (algorithm, sizes))


def test_muh_s_own_card_passes_with_needless_cuts():
    found = audit(MUH)
    hot = entry_for(found, "scan_by_key", 4, 4)
    assert found.passed and not found.differences()
    assert (hot.estimate_bytes, hot.kernel_bytes, hot.room_for_items) == (224 * 13 * 8 * 2 + 1024, 11728, 20)
    assert list(hot.flags) == ["needless_cut"] and hot.fitted == hot.policy
    assert entry_for(found, "scan_by_key", 8, 8).room_for_items == 23
    assert not entry_for(found, "scan_by_key", 1, 1).flags
    wide = entry_for(found, "scan_by_key", 1, 16)
    assert (wide.estimate_bytes, wide.kernel_bytes) == (48896, None)


def test_the_reported_card_fails_on_warps_and_bulk_copies():
    found = audit(REPORTED)
    partial = [e for e in found.flagged("partial_warp") if e.case.algorithm == "scan_by_key" and max(e.case.sizes) < 16]
    assert len(partial) == 13 and all(e.kernel_bytes is None and e.fitted_bytes for e in partial)
    assert found.flagged("missing_feature") == [e for e in found.entries if e.case.arguments.get("can_bulk_copy")]
    assert not found.passed and not found.flagged("overflow")


def test_the_kernel_decides_overflow_where_there_is_one():
    found = audit(SMALL)
    hot, wide = entry_for(found, "scan_by_key", 4, 4), entry_for(found, "scan_by_key", 4, 16)
    assert hot.legal and "estimate_over" in hot.flags
    assert list(wide.flags) == ["overflow", "no_kernel"] and wide.kernel_bytes is wide.fitted_bytes is None
    assert wide.fitted.items_per_thread == (32768 - 1024) // (128 * 20 * 2)
    topk = entry_for(found, "batched_topk", 8, 0)
    assert topk.estimate_bytes <= 32768 < topk.kernel_bytes and not topk.legal
    assert topk.flags["overflow"].startswith(f"in muhlab's kernel, {topk.kernel_bytes} B")


def test_other_limits_are_illegal_too():
    entry = entry_for(audit(replace(MUH, max_threads_per_block=256)), "topk", 4, 0)
    assert entry.flags == {"over_limit": "512 threads exceed the limit of 256"} and not entry.legal


@pytest.mark.parametrize("hw", [MUH, SMALL, REPORTED, replace(REPORTED, smem_per_block=12000)])
def test_every_policy_gets_a_legal_fitted_one(hw):
    for entry in audit(hw).entries:
        if entry.case.has_kernel:
            assert not obstacles(entry.fitted, hw, *entry.case.sizes)
        else:
            assert entry.case.estimate(entry.fitted) <= hw.smem_per_block
            assert entry.fitted.threads_per_block % hw.warp_size == 0


def test_unreachable_rows():
    rows = [tuple(row.values()) for row in audit(MUH).unreachable]
    assert len(rows) == 9 + 16 + 25
    assert ("rle_encode", "SM90 table", "8 B") in rows and ("rle_encode", "SM90 table", "16 B") not in rows
    assert audit("h100").unreachable[-1]["algorithm"] == "merge"


def source_of(entry, policy, nbytes, hw):
    """The kernel that a call would build on a card with just `nbytes` of shared memory."""
    device = DryDevice(replace(hw, smem_per_block=nbytes))
    keys, values = (np.zeros(64, {0: "u1", 16: "V16"}.get(size, f"u{size}")) for size in entry.case.sizes)
    how = {"policy": policy, "device": device}
    if entry.case.algorithm == "rle_encode":
        muhlab.rle_encode(keys, **how)
    elif entry.case.algorithm in ("scan_by_key", "reduce_by_key"):
        getattr(muhlab, entry.case.algorithm)(keys, values, dtype=values.dtype, **how)
    elif entry.case.algorithm == "radix_sort":
        muhlab.radix_sort(keys, *[values] * bool(entry.case.sizes[1]), **how)
    elif entry.case.algorithm == "merge":
        muhlab.merge(keys, keys, *[values] * (2 * bool(entry.case.sizes[1])), **how)
    else:
        muhlab.topk(np.tile(keys, (1024, 1)), 1, **how)  # many short rows, so that a block takes several
    assert {launch.shared_bytes for launch in device.launches} == {nbytes}
    return device.built[0]


def compiler_errors(*sources):
    prelude = (PACKAGE / "devices/emulation/prelude.h").read_text(encoding="utf-8")
    command = [*shlex.split(os.environ.get("CXX") or "c++"), "-std=c++14", "-w", "-fsyntax-only", "-x", "c++", "-"]
    text = as_one(source.replace("\n\n", f"\n{prelude}\n", 1) for source in sources)
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr


@pytest.mark.parametrize("hw", [MUH, REPORTED], ids=lambda hw: hw.name)
@pytest.mark.only_cpp
def test_every_audited_figure_is_the_compiler_s(hw):
    """A kernel asserts that its shared struct has the size that it is launched with."""
    sources = list({source_of(e, e.fitted, e.fitted_bytes, hw) for e in audit(hw).entries if e.case.has_kernel})
    assert len(sources) > 80 and all(e.kernel_bytes in (None, e.fitted_bytes) for e in audit(hw).entries)
    assert not compiler_errors(*sources)
    wrong = sources[0].replace("#define SHARED_BYTES ", "#define SHARED_BYTES 16 + ")
    assert "footprint" in compiler_errors(sources[0], wrong)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 1, "are illegal on bi-v100-reported"),
        (["bi-v100"], 0, "needless_cut(20)"),
        (["h100"], 0, "are illegal on h100"),
        (["bi-v100-reported"], 1, "partial_warp"),
        (["--smem-per-block", "16"], 1, "none fits"),
        (["bi-v100", "--extra-size", "32", "--extra-size", "128"], 1, "overflow no_kernel"),
    ],
)
def test_the_table_and_the_exit_status(capsys, arguments, status, words):
    assert main(["audit", *arguments]) == status
    assert words in capsys.readouterr().out


def test_with_no_profile_the_card_is_the_reported_one(capsys):
    assert audit().hw == REPORTED and audit().entries == audit(REPORTED).entries
    assert main(["audit", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["passed"], found["profile"]["name"]) == (False, "bi-v100-reported")
    assert found["reported"] == found["summary"] and found["summary"]["illegal"] == len(audit(REPORTED).illegal) > 0
    assert found["summary"]["unjudged"] == sum(entry.legal for entry in audit(REPORTED).flagged("no_kernel")) > 0


def test_a_reader_is_told_that_muh_s_card_is_assumed(capsys):
    found, bare = audit(MUH), re.compile(r"bi-v100(?!\s\(the card as muh's headers assume it\))")
    fitted = found.flagged("no_kernel")[0].fitted.explain().splitlines()[-1]
    for text in (repr(found), output.as_text(found), html.unescape(found._repr_html_()), fitted):
        assert "bi-v100" in text and not bare.search(text)
    assert main(["audit", "bi-v100", "--json"]) == 0
    stored = json.loads(capsys.readouterr().out)
    assert (stored["profile"]["name"], stored["summary"]["profile"], stored["reported"]) == ("bi-v100", "bi-v100", None)


def test_the_manual_s_summaries_are_the_audit_s(capsys):
    page = (Path(__file__).parents[1] / "docs/audit.md").read_text(encoding="utf-8")
    main(["audit"])
    assert "```text\n" + capsys.readouterr().out.split("\n\n")[0] + "\n```" in page
    assert f"`muhlab audit bi-v100` finds {len(audit(MUH).illegal)} of {len(audit(MUH).entries)} illegal" in page
    assert f"over {GRID:,} combinations" in page
    assert re.findall(r"^\| `(\w+)(?:\(n\))?` \| (yes|no) ", page, re.MULTILINE) == [
        (flag, "yes" if flag in ILLEGAL else "no") for flag in Flag
    ]


def test_an_audit_can_be_read_alone():
    found = audit(replace(REPORTED, name="<b>mine</b>"))
    page = found._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;mine" in page
    assert "<td>scan_by_key</td>" in page and "the threads are not whole warps" in page
    assert "a feature that the card lacks" in page and "more shared memory than a block" not in page


def test_json(capsys):
    assert main(["audit", "bi-v100-reported", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["passed"], found["profile"]["warp_size"]) == (1, False, 64)
    hot = next(p for p in found["policies"] if p["algorithm"] == "scan_by_key" and p["estimate_bytes"] == 47616)
    assert hot["flags"]["partial_warp"] == "224 threads are not whole warps of 64"
    assert (hot["legal"], hot["kernel_bytes"], hot["fitted"]["threads_per_block"]) == (False, None, 256)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["bi-v10"], "did you mean 'bi-v100'"), (["--extra-size", "0"], "from 1 to 1024"), (["--headers", "?"], "root")],
)
def test_bad_input_is_one_line(capsys, arguments, words):
    assert main(["audit", *arguments]) == 1
    error = capsys.readouterr().err
    assert words in error and error.count("\n") == 1
