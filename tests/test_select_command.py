import json

import pytest
from mock_card import python
from trees import edit, later_tree

import muhlab
from muhlab import lab
from muhlab.cli import main
from muhlab.policy import MergePolicy, RadixSortPolicy


def test_json_holds_the_policy_s_fields(capsys):
    assert main(["select", "merge", "--value-size", "8", "--can-bulk-copy", "--smem-per-block", "16384", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "threads_per_block": 512,
        "items_per_thread": 2,
        "load_modifier": "default",
        "store_algorithm": "warp_transpose",
        "use_bulk_copy": 1,
    }


def test_text_holds_the_fields_and_the_derivation(capsys):
    assert main(["select", "scan-by-key", "--profile", "bi-v100-reported", "--fitted"]) == 0
    text = capsys.readouterr().out
    assert "threads_per_block      256" in text and "items go from 20 to 13" in text


def test_every_selector_has_its_defaults(capsys):
    for name in ("rle_encode", "merge", "scan_by_key", "topk", "batched_topk"):
        assert main(["select", name, "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == getattr(muhlab.selectors, name)(muhlab.profile()).as_dict()


def test_a_wrong_size_is_one_line(capsys):
    assert main(["select", "topk", "--key-size", "0"]) == 1
    assert capsys.readouterr().err == "muhlab: key_size is 0; it must be from 1 to 2147483647\n"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tuning = later_tree(tmp_path_factory.mktemp("select"))
    (tuning / "tuning_scan_by_key.cuh").write_text("\n#error unfinished\n")
    return lab.selectors_from(tuning.parent)


def test_a_tree_s_selectors_answer_as_its_headers_do(tree):
    assert tree.merge("bi-v100", 4, value_size=8) == MergePolicy(192, 3, "default", "direct", False)
    assert tree.merge("bi-v100", offset_size=8).threads_per_block == 128
    assert tree.radix_sort("h100", 8, 4) == RadixSortPolicy(256, 3, "warp_scans", 7)
    assert tree.radix_sort("h100", 2) == RadixSortPolicy(128, 5, "raking", 6, "multi_pass")
    assert [tree.reduce_by_key("h100", 4, size).items_per_thread for size in (4, 8)] == [3, 2]
    assert tree.reduce_by_key("h100", op_is_primitive=False).scan_algorithm == "raking"
    for card in ("h100", "bi-v100"):
        assert tree.batched_topk(card, 1) == muhlab.selectors.batched_topk(card, 1)


def test_fields_that_our_kernels_have_no_use_for_are_named(tree):
    assert tree.unused("radix_sort") == ["histogram", "downsweep", "onesweep.partitions"]
    assert tree.unused("reduce_by_key") == []
    assert "no use for unroll" in tree.merge("h100").explain() and "no use for unroll" in tree._repr_html_()


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("scan_by_key", {}, r"tuning_scan_by_key.cuh:2:2: error: .*unfinished"),
        ("rle_encode", {}, "has no tuning_rle_encode.cuh"),
        ("merge", {"ofset_size": 8}, "did you mean 'offset_size'"),
        ("merge", {"key_size": 0}, "key_size is 0"),
        ("merge", {"offset_size": -1}, "offset_size is -1"),
    ],
)
def test_a_tree_s_refusal_names_its_cause(tree, name, arguments, words):
    with pytest.raises(ValueError, match=words):
        getattr(tree, name)("bi-v100", **arguments)


def test_select_asks_the_tree(tree, capsys):
    assert main(["select", "merge", "--headers", str(tree.folder), "--key-size", "8"]) == 0
    text = capsys.readouterr().out
    assert "threads_per_block      192\n  items_per_thread       5" in text and "no use for unroll" in text


def test_bench_times_the_tree_s_policies_and_fits_only_under_another_name(corex, tmp_path):
    tuning = later_tree(tmp_path, "merge")
    edit(tuning / "tuning_merge.cuh", "? 128 : 192", "? 128 : value_size ? 160 : 192")
    options = ["--sizes", "500", "--key-type", "int32", "--headers", str(tuning)]
    runs = [["merge"], ["rle_encode"]]
    output = python(f"from muhlab.cli import main\nprint([main(['bench', *run, *{options}]) for run in {runs}])")
    assert "[0, 1]" in output and "has no tuning_rle_encode.cuh" in output, output
    assert "no use for unroll" in output and "160 threads are not whole warps of 64" in output
    rows = lab.load(tmp_path / "measurements.csv")
    theirs = rows[rows["implementation"].str.startswith("tree")]
    assert list(theirs["implementation"]) == ["tree", "tree, fitted"] and "fitted" in set(rows["implementation"])
    assert [json.loads(policy)["items_per_thread"] for policy in theirs["policy"]] == [9, 5]
