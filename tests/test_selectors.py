import csv
import inspect
import random
import re
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import muhlab
from muhlab import policy as policies
from muhlab import selectors
from muhlab.hardware import profile

FIXTURES = Path(__file__).parent / "fixtures"
pytestmark = pytest.mark.quick
HW = profile("bi-v100")


def cases(name):
    with (FIXTURES / "selector-cases" / f"{name}.csv").open() as file:
        rows = [{k: int(v) if v.isdigit() else v for k, v in row.items()} for row in csv.DictReader(file)]
    assert len(rows) > 40
    return rows


@pytest.mark.parametrize("name", ["rle_encode", "merge", "scan_by_key", "batched_topk"])
def test_every_recorded_case(name):
    select = getattr(selectors, name)
    for row in cases(name):
        hw = replace(HW, smem_per_block=row.pop("smem_per_block"), vendor=row.pop("vendor", "iluvatar"))
        arguments = {key: row.pop(key) for key in inspect.signature(select).parameters if key != "hw"}
        assert select(hw, **arguments).as_dict() == row, arguments


def test_every_recorded_scaling():
    for smem, threads, items, size, *answer in map(dict.values, cases("scale_mem_bound")):
        assert selectors.scale_mem_bound(threads, items, size, max_smem=smem) == tuple(answer)


def as_integers(policy):
    values = [getattr(policy, name) for name in policy.as_dict()]
    return [list(type(v)).index(v) if isinstance(v, policies.Choice) else int(v) for v in values]


def test_the_compiled_headers_agree_on_any_size_and_limit(tmp_path):
    program = tmp_path / "ask"
    build = ["c++", "-std=c++20", "-w", "-Wno-narrowing", f"-I{FIXTURES}", FIXTURES / "ask_headers.cpp"]
    subprocess.run([*build, "-o", program], check=True)
    rng = random.Random(0)

    def size():
        return rng.choice([1, 2, 4, 4, 8, 16, rng.randint(1, 40), rng.randint(1, 2000)])

    def question():
        smem = rng.choice([rng.randint(1, 9000), rng.randint(1, 240_000), 1024 * rng.randint(1, 64)])
        card = (rng.choice([0, 1, 1, 2]), rng.choice([90, 100, 110]), smem)
        return (*card, size(), size(), rng.randint(1, 1024), rng.randint(0, 1), rng.randint(0, 1))

    questions = [question() for _ in range(3000)]
    text = "\n".join(" ".join(map(str, q)) for q in questions)
    lines = iter(subprocess.run(program, input=text, capture_output=True, text=True).stdout.splitlines())
    for vendor, arch, smem, a, b, c, p, q in questions:
        hw = replace(HW, vendor=["nvidia", "iluvatar", "unknown"][vendor], arch_version=arch, smem_per_block=smem)
        ours = [
            list(selectors.scale_mem_bound(c, b, a, smem)),
            as_integers(selectors.rle_encode(hw, a, b)),
            as_integers(selectors.merge(hw, a, b * q, p)),
            as_integers(selectors.scan_by_key(hw, a, b, p, q)),
            as_integers(selectors.topk(hw, a)),
            as_integers(selectors.batched_topk(hw, a, c)),
        ]
        assert ours == [[int(word) for word in next(lines).split()] for _ in ours], (hw, a, b, c, p, q)


def test_every_enum_of_the_header_is_here_in_order():
    header = (FIXTURES / "muh/tuning/common.cuh").read_text()
    enums = re.findall(r"enum (?:class )?(\w+) \{(.*?)\}", header, re.S)
    assert len(enums) == 8
    for name, body in enums:
        members = [re.sub(r"^(BLOCK_[A-Z]+|LOAD)_", "", word).lower() for word in re.findall(r"\w+", body)]
        assert list(getattr(policies, {"type_t": "Type", "op_kind_t": "OpKind"}.get(name, name))) == members


def test_tables_keep_unreachable_rows_and_annotations():
    assert Counter(row["table"] for row in selectors.table("scan_by_key")) == {
        "sm100": 16,
        "sm90": 25,
        "sm80": 25,
    }
    rle = selectors.table("rle_encode")
    assert Counter(row["table"] for row in rle) == {"sm100": 4, "sm90": 5, "sm80": 5}
    header = (FIXTURES / "muh/tuning/tuning_rle_encode.cuh").read_text()
    assert [row["annotation"] for row in rle if row["annotation"]] == re.findall(r"ipt_.*", header)


def test_an_explanation_names_the_row_and_the_cap():
    text = selectors.scan_by_key(HW).explain()
    assert "SM100 table, row for 4-byte keys and 4-byte values: 224 threads x 20 items" in text
    assert "items go from 20 to 13" in text
    assert "SM90 table" in selectors.rle_encode(HW, key_size=16).explain()
    assert "still too large" in selectors.merge(HW, key_size=400).explain()


def test_a_changed_policy_drops_its_derivation():
    changed = replace(selectors.scan_by_key(HW), strategy="multi_pass")
    assert "SM100" not in changed.explain() + changed._repr_html_()
    assert changed.as_dict()["strategy"] == "multi_pass"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: selectors.merge(HW, key_size=0), "key_size is 0"),
        (lambda: selectors.topk(HW, key_size=2.5), "must be an integer"),
        (lambda: selectors.scale_mem_bound(256, 16, 0), "type_size is 0"),
        (lambda: replace(selectors.merge(HW), store_algorithm="stripd"), "did you mean 'striped'"),
        (lambda: replace(selectors.topk(HW), bits_per_pass=0), "from 1 to 16"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_reduce_by_key_keeps_cub_s_row_but_for_its_delay():
    hw, table = replace(muhlab.profile("bi-v100"), smem_per_block=1 << 20), selectors.table("reduce_by_key")
    assert len(table) == 66
    for row in (row for row in table if row["table"] == "sm100"):
        policy = selectors.reduce_by_key(hw, row["key_size"], row["value_size"]).as_dict()
        assert policy == {name: row.get(name, "warp_scans") for name in policy} | {
            "delay_kind": "no_delay",
            "delay_ns": 0,
        }


@pytest.mark.parametrize(
    ("selector", "limit", "sizes", "tile"),
    [
        (selectors.reduce_by_key, 49152, (4, 4), (224, 13)),
        (selectors.reduce_by_key, 32768, (4, 4), (224, 8)),
        (selectors.reduce_by_key, 49152, (3, 4), (128, 6)),
        (selectors.radix_sort, 49152, (1, 0), (384, 23)),
        (selectors.radix_sort, 49152, (4, 0), (384, 22)),
        (selectors.radix_sort, 32768, (4, 4), (384, 6)),
    ],
)
def test_the_caps_that_follow_muh_s_rules(selector, limit, sizes, tile):
    policy = selector(replace(muhlab.profile("bi-v100"), smem_per_block=limit), *sizes)
    assert (policy.threads_per_block, policy.items_per_thread, getattr(policy, "bits_per_pass", 8)) == (*tile, 8)
