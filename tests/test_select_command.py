import json

import muhlab
from muhlab.cli import main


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
