"""Every stored file of versions 0.1.0 and 0.2.0 opens whole. test_tunings.py and test_tune.py also apply 0.1.0's."""

import csv
import io
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import asdict
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest
import tomli

import muhlab
from muhlab import lab
from muhlab.cli import main
from muhlab.lab.firstrun import archive
from muhlab.lab.measuring import contenders, results
from muhlab.lab.reporting import parameters
from muhlab.lab.tuning import store
from muhlab.policy import ScanByKeyPolicy
from muhlab.runtime import tunings

RELEASED = Path(__file__).parent / "fixtures" / "released"
SECOND = RELEASED / "0.2.0"
ALGORITHMS = ("rle_encode", "scan_by_key", "merge", "topk", "reduce_by_key", "radix_sort")
# By module, as the manual of 0.1.0 gave them.
DOCUMENTED = {
    "muhlab": ("DeviceError", "Profile", "emulator", "fit", "gpu", "profile", "tune", *ALGORITHMS),
    "muhlab.annotation": ("read", "write"),
    "muhlab.policy": (
        *(
            f"{name}Policy"
            for name in ("RleEncode", "ScanByKey", "Merge", "Topk", "BatchedTopk", "ReduceByKey", "RadixSort")
        ),
        *(f"Block{step}Algorithm" for step in ("Load", "Store", "Reduce", "Scan")),
        *("CacheLoadModifier", "LookbackDelayAlgorithm", "Type", "OpKind", "Strategy", "MergeStrategy", "TopkStrategy"),
    ),
    "muhlab.selectors": (*ALGORITHMS, "batched_topk", "scale_mem_bound", "table"),
    "muhlab.lab.audit": ("audit",),
    "muhlab.lab.export": ("export",),
    "muhlab.lab.trials": ("sweep",),
    "muhlab.lab.workloads": (
        "logits",
        "beam_candidates",
        "beam_search",
        "packed_batch",
        "causal_mask",
        "random_runs",
        "random_bits",
    ),
}

quick = pytest.mark.quick


@quick
@pytest.mark.parametrize("module", DOCUMENTED)
def test_every_documented_name_is_there(module):
    for name in DOCUMENTED[module]:
        assert callable(getattr(import_module(module), name))
        assert attrgetter(f"{module}.{name}".removeprefix("muhlab."))(muhlab) is getattr(import_module(module), name)


def each(*paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RELEASED.parent))[:40])


def assert_whole_rows(rows, content):
    lines = list(csv.DictReader(io.StringIO(content.decode(), newline="")))
    assert lines
    for line, row in zip(lines, rows, strict=True):
        assert {name: type(row[name])(text) for name, text in line.items()}.items() <= row.items()
        if row["algorithm"] != contenders.OWN_KERNEL:
            assert results.columns_of(results.problem_of(row)).items() <= row.items()


def assert_whole_profile(profile, content):
    written = tomli.loads(content.decode())
    assert written.pop("format") == 1 and written["sources"]
    assert written.items() <= asdict(profile).items()


@quick
@each(RELEASED / "measurements.csv", RELEASED / "more-measurements.csv", SECOND / "measurements.csv")
def test_stored_rows_open_whole_and_survive_an_addition(path, tmp_path):
    assert_whole_rows(rows := results.read(path), path.read_bytes())
    assert len(lab.load(path)) == len(rows)
    results.append(copy := Path(shutil.copy(path, tmp_path)), rows[:1])
    assert results.read(copy) == [*rows, rows[0]]


@quick
@each(RELEASED / "probed.toml", SECOND / "shipped.toml")
def test_a_profile_opens_whole(path):
    assert_whole_profile(muhlab.profile(path), path.read_bytes())


@quick
@each(RELEASED.parent / "h100-selftest.zip", SECOND / "selftest.zip")
def test_a_self_test_s_archive_opens_whole(path):
    card = archive.read(path)
    with zipfile.ZipFile(path) as zipped:
        assert card.log == json.loads(zipped.read("selftest.json"))["log"]
        assert_whole_profile(card.profile, zipped.read("profile.toml"))
        assert_whole_rows(card.rows, zipped.read("measurements.csv"))
    assert card.profile.probed and len(lab.load(path)) == len(card.rows)


@quick
@each(SECOND / "tunings" / "reduce_by_key.toml", SECOND / "tunings" / "written.toml")
def test_tunings_of_format_2_open_whole(path):
    shared = tomli.loads(path.read_text(encoding="utf-8"))
    assert shared.pop("format") == 2
    for table, tuning in zip(shared.pop("tuning"), tunings.read(path), strict=True):
        found = vars(tuning) | {"types": list(tuning.types), "policy": tuning.policy.as_dict()}
        assert (shared | table).items() <= found.items()


@quick
@each(next(RELEASED.glob("tunings/searches/*.sqlite")), SECOND / "search.sqlite")
def test_a_search_opens_whole(path, tmp_path):
    with closing(sqlite3.connect(copy := Path(shutil.copy(path, tmp_path)))) as connection:
        identity = dict(connection.execute("SELECT name, value FROM search WHERE name != 'format'"))
        rows = connection.execute("SELECT * FROM trials ORDER BY seconds").fetchall()
    with store.opened(copy, identity, ScanByKeyPolicy) as opened:
        found = [(trial.policy.as_dict(), *trial[1:]) for trial in opened.trials.values()]
    assert len(found) == 5 and found == [(json.loads(policy), *rest) for policy, *rest in rows]


@quick
def test_a_parameter_file_gives_what_it_gave_in_both_versions():
    defaults = {"k": 1, "sizes": [1], "check": True, "key_type": "int32", "value_type": "float32"}
    sets = parameters.from_file(RELEASED / "sets.yaml")
    assert [(name, parameters.resolve(own, defaults, Path())) for name, own in sets.items()] == [
        ("defaults", {}),
        ("off", {"k": 1000, "sizes": [4096, 65536]}),
        ("1.10", {"k": 7, "sizes": [4096, 65536], "check": False}),
        ("wide keys", {"key_type": "int64", "value_type": None, "sizes": [1024, 4096]}),
    ]


@each(RELEASED / "audit.json", SECOND / "audit.json")
def test_the_audit_s_json_keeps_its_keys_and_muh_s_figures(path, capsys):
    assert main(["audit", "bi-v100-reported", "--json"]) == 1
    new, old = json.loads(capsys.readouterr().out), json.loads(path.read_bytes())
    assert all(type(new[key]) is type(value) for key, value in old.items()) and new["format"] == old["format"]
    assert (old["profile"] | {"bandwidth_gb_s": 584}).items() <= new["profile"].items()  # muh's own measurement
    assert all(any(row.items() <= ours.items() for ours in new["unreachable"]) for row in old["unreachable"])
    for entry in old["policies"]:
        question = entry["algorithm"], entry["arguments"]
        (ours,) = (ours for ours in new["policies"] if (ours["algorithm"], ours["arguments"]) == question)
        assert all(type(ours[key]) is type(value) for key, value in entry.items())
        assert all(ours[key] == entry[key] for key in ("policy", "estimate_bytes", "legal"))  # the rest is our kernel's
