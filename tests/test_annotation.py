import random
import re
from dataclasses import fields, replace
from importlib import metadata

import numpy as np
import pytest

import muhlab
from muhlab import annotation, selectors
from muhlab.algorithm import ALGORITHMS
from muhlab.policy import BatchedTopkPolicy, Choice, MergePolicy, RleEncodePolicy, ScanByKeyPolicy, TopkPolicy
from muhlab.runtime.choosing import resolve

pytestmark = pytest.mark.quick
RLE = "ipt_14.tpb_256.trp_0.ld_1.ns_468.dcid_7.l2w_300"
HW = muhlab.profile("bi-v100")


def any_policy(kind, rng):
    numbers = {"threads_per_block": [1, 7, 32, 96, 256, 384, 1024, 2048], "bits_per_pass": [4, 8, 11]}
    numbers |= {
        "delay_ns": [0, 468],
        "l2_write_latency": [0, 300],
        "use_bulk_copy": [False, True],
        "wide_loads": [False, True],
    }
    return kind(
        **{
            f.name: rng.choice(list(f.type) if issubclass(f.type, Choice) else numbers.get(f.name, range(1, 65)))
            for f in fields(kind)
            if f.init
        }
    )


@pytest.mark.parametrize("kind", [TopkPolicy, *(record.tuned_policy for record in ALGORITHMS.values())])
def test_any_policy_makes_the_round_trip(kind):
    rng = random.Random(0)
    for _ in range(500):
        policy, key_size = any_policy(kind, rng), rng.choice([1, 2, 4, 8, 16])
        assert annotation.read(annotation.write(policy, key_size), kind, key_size) == policy


def test_the_table_s_annotations_are_their_rows():
    rows = [row for row in selectors.table("rle_encode") if row["annotation"]]
    assert len(rows) == 4
    for row in rows:
        policy = selectors.from_row(RleEncodePolicy, row, scan_algorithm="warp_scans")
        assert annotation.read(row["annotation"], RleEncodePolicy, row["key_size"]) == policy
        assert annotation.write(policy, row["key_size"]) == row["annotation"].split()[0]


def test_the_top_k_annotations_in_cub_s_header_are_their_rows():
    pytest.importorskip("cuda.cccl")
    header = "cuda/cccl/headers/include/cub/device/dispatch/tuning/tuning_topk.cuh"
    text = metadata.distribution("cuda-cccl").locate_file(header).read_text(encoding="utf-8")
    rows = re.findall(
        r"type_t::[a-z]+(\d+)\)\s+{\s+(// ipt_.*)\s+return topk_policy{(\d+), (\d+), BLOCK_LOAD_(\w+)", text
    )
    assert len(rows) == 4
    for bits, comment, threads, items, load in rows:
        policy = annotation.read(comment, TopkPolicy, int(bits) // 8)
        assert list(policy.as_dict().values())[:3] == [int(threads), int(items), load.lower()]


SCAN = ScanByKeyPolicy(288, 13, "warp_transpose", "ca", "warp_transpose", "warp_scans", "exponential_backon", 620, 925)
SCAN_TEXT = "ipt_13.tpb_288.ns_620.dcid_7.l2w_925"


@pytest.mark.parametrize(
    ("policy", "key_size", "text"),
    [
        (SCAN, 4, f"{SCAN_TEXT}.trp_1.ld_1"),
        (replace(SCAN, load_algorithm="vectorize"), 4, f"{SCAN_TEXT}.trp_1.ld_1.load_vectorize"),
        (replace(SCAN, load_modifier="cg", scan_algorithm="raking"), 4, f"{SCAN_TEXT}.trp_1.cache_cg.scan_raking"),
        (MergePolicy(512, 15, "default", "warp_transpose", True), 1, "trp_1.ld_3.ipt_15.tpb_9"),
        (MergePolicy(256, 7, "ldg", "direct", False), 8, "trp_0.ld_1.ipt_14.tpb_8"),
        (MergePolicy(384, 7, "ca", "direct", True), 4, "trp_0.ld_2.ipt_7.threads_384.bulk_1"),
        (BatchedTopkPolicy(512, 8, "vectorize", "warp_scans", 8, 32), 2, "ipt_4.tpb_512.ld_2.bits_8.batches_32"),
        (TopkPolicy(512, 6, "striped", "warp_scans", 8), 1, "tpb_512.items_6.load_striped"),
    ],
)
def test_our_tokens_appear_only_where_cub_s_fall_short(policy, key_size, text):
    assert annotation.write(policy, key_size) == text


def test_other_spellings():
    assert annotation.read(f"  // ld_2.trp_1.{SCAN_TEXT} 1.05  1.0", ScanByKeyPolicy) == SCAN
    assert annotation.read(f"store_direct.{SCAN_TEXT}.trp_1.ld_1", ScanByKeyPolicy).store_algorithm == "direct"
    assert annotation.read("ipt_7.tpb_256.trp_0.ld_0", MergePolicy).threads_per_block == 256
    with pytest.raises(ValueError, match="lacks batches"):
        annotation.read("ipt_4.tpb_512.ld_2", BatchedTopkPolicy)


def test_scores():
    assert annotation.scores([4.0, 1.0]) == "2.000000 1.000000 2.500000 4.000000"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RLE.replace("ipt", "itp"), "'itp_14'.*choose from ipt, tpb"),
        (RLE.replace("dcid_7", "dcid_8"), "'dcid_8'.*from 0 to 7"),
        (RLE.replace("ipt_14", "ipt_0"), "'ipt_0'"),
        (RLE.replace("ns_468", "ns_9999999"), "'ns_9999999'"),
        (RLE.replace("tpb_256", "tpb_x"), "'tpb_x'.*integer"),
        (RLE.replace(".ld_1", ""), "lacks ld;"),
        (RLE.replace("tpb_256", "tpb_250"), "not whole warps"),
        (f"{RLE}.ipt_3", "'ipt_3'.*twice"),
        (f"{RLE}.store_direct", "'store_direct'"),
        (f"{RLE}.scan_rake", "'scan_rake'.*raking"),
        (f"{RLE} scan_raking", "'scan_raking'.*no score"),
        ("fited", "unknown policy 'fited'"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        resolve(HW, ALGORITHMS["rle_encode"], text, 4, 0)


def test_an_annotation_explains_itself():
    assert f"Read from the annotation {RLE}," in resolve(HW, ALGORITHMS["rle_encode"], f"{RLE} 1.2", 4, 0).explain()


def test_every_call_takes_an_annotation():
    device, keys = muhlab.emulator("bi-v100"), np.arange(300, dtype=np.int32) // 3
    text = "ipt_2.tpb_64.trp_1.ld_0.ns_0.dcid_0.l2w_0"
    assert muhlab.rle_encode(keys, policy=text, device=device)[1].tolist() == [3] * 100
    assert muhlab.scan_by_key(keys, np.ones_like(keys), policy=text, device=device).tolist() == [1, 2, 3] * 100
    assert np.array_equal(muhlab.merge(keys, keys, policy="trp_1.ld_0.ipt_3.tpb_6", device=device), keys.repeat(2))
    assert muhlab.topk(keys, 2, policy="ipt_2.tpb_64.ld_2", device=device)[1].tolist() == [297, 298]
