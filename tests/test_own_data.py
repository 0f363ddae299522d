"""The user's own arrays, from the file to a stored row, a tuning and a report."""

import csv
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from inputs import MUH, NAN, TYPES, any_bits
from safetensors.numpy import save_file

import muhlab
from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.cli import main
from muhlab.lab.cases import own_data
from muhlab.lab.cases.checking import assert_same
from muhlab.lab.cases.listing import chosen_problems
from muhlab.lab.measuring import results
from muhlab.lab.measuring.bench import bench
from muhlab.lab.reporting import parameters

KEYS, VALUES = np.int32([1, 1, 2, 5, 5, 5]), np.float32([3, 1, 4, 1, 5, 9])
SUFFIXES = [".npy", ".npz", ".safetensors"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def save(name, **arrays):
    if name.endswith(".npy"):
        np.save(name, *arrays.values())
    elif name.endswith(".npz"):
        np.savez_compressed(name, **arrays)
    else:
        save_file(arrays, name)
    return name


def header_alone(name, shape, descr):
    """A .npy file of any size that takes no room on the disk."""
    with open(name, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        file.truncate(file.tell() + int(np.prod(shape)) * np.dtype(descr).itemsize)
    return name


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_type_comes_back_bit_for_bit(suffix):
    for dtype in TYPES:
        x = any_bits(np.random.default_rng(0), 24, dtype).reshape(2, 3, 4)
        problem = own_data.problem("topk", save(f"a{suffix}", logits=x), k=2)
        assert (problem.rows, problem.size, problem.k, problem.key_type) == (6, 4, 2, dtype.name)
        assert_same(problem.inputs(), (x.reshape(6, 4),))


def test_other_byte_and_axis_orders_read_alike():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for saved in (x.astype(">f4"), np.asfortranarray(x)):
        assert_same(own_data.problem("topk", save("a.npy", x=saved), k=1).inputs(), (x,))


@pytest.mark.parametrize(
    "data",
    [
        "named.npz",
        ["named.safetensors"],
        ["keys.npy", "values.npy"],
        ["other.npz:a:0", "named.safetensors:values"],
    ],
)
def test_the_ways_to_name_two_arrays(data):
    save("named.npz", values=VALUES, unrelated=KEYS[:2], keys=KEYS), save("named.safetensors", keys=KEYS, values=VALUES)
    save("keys.npy", x=KEYS), save("values.npy", x=VALUES), save("other.npz", **{"a:0": KEYS, "b": VALUES})
    assert_same(own_data.problem("reduce_by_key", data).inputs(), (KEYS, VALUES))


def test_a_merge_takes_either_direction_and_refuses_a_mix():
    rising = np.float32([1, 2, 2, NAN])
    for side in (rising, rising[::-1]):
        a, b = own_data.problem("merge", save("m.npz", a=side, b=side[1:3])).inputs()
        assert_same((a, b), (rising[::-1], rising[1:3]))
    with pytest.raises(ValueError, match="not both sorted"):
        own_data.problem("merge", save("m.npz", a=rising, b=rising[::-1])).inputs()


@pytest.mark.parametrize(
    ("algorithm", "arrays", "message"),
    [
        ("rle_encode", {"keys": KEYS.reshape(2, 3)}, r"shape \(2, 3\), and keys must have one axis"),
        ("rle_encode", {"keys": KEYS[:0]}, "0 items; it must have from 1"),
        ("rle_encode", {"keys": KEYS.astype("c8")}, "unknown type 'complex64'"),
        ("rle_encode", {"one": KEYS, "other": KEYS}, "holds 'one', 'other'; choose with FILE:NAME"),
        ("scan_by_key", {"keys": KEYS}, r"takes \(keys, values\), and the data gives a.npz:keys"),
        ("scan_by_key", {"keys": KEYS, "values": VALUES[1:]}, "has 6 items and a.npz:values has 5"),
        ("reduce_by_key", {"keys": KEYS, "values": KEYS > 1}, "bool, and a benchmark sums in that type"),
        ("merge", {"a": KEYS, "b": VALUES}, "type int32 and a.npz:b has type float32"),
        ("merge", {"a": KEYS, "b": KEYS, "a_values": KEYS}, "b_values"),
        ("radix_sort", {"keys": np.zeros(3, "V16")}, "unknown type 'V16'"),
        ("topk", {"x": VALUES}, "k is 50; it must be from 1 to 6"),
        ("topk", {"x": np.float32(1)}, r"shape \(\)"),
    ],
)
def test_a_wrong_array_is_named(algorithm, arrays, message):
    with pytest.raises((TypeError, ValueError), match=message):
        own_data.problem(algorithm, save("a.npz", **arrays))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_anywhere_is_refused_from_its_header(here, suffix):
    whole = (here / save(f"a{suffix}", keys=np.arange(500))).read_bytes()
    for size in (*range(0, 140, 7), len(whole) // 2, len(whole) - 1):
        (here / f"cut{suffix}").write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"cut{suffix} is cut short"):
            own_data.problem("rle_encode", f"cut{suffix}")


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn"])
def test_float8_is_named_and_leaves_its_neighbours_usable(name):
    narrow = VALUES.astype(getattr(ml_dtypes, name))
    both = save("a.npz", narrow=narrow, keys=KEYS)
    for data in (save("a.npy", x=narrow), f"{both}:narrow"):
        with pytest.raises(TypeError, match=r"a\.np.*type 'float8.*Convert the array"):
            own_data.problem("rle_encode", data)
    assert_same(own_data.problem("rle_encode", both).inputs(), (KEYS,))


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_nothing_is_unpickled(here):
    np.save("objects.npy", np.array([Trap()]))
    with zipfile.ZipFile("objects.npz", "w") as archive:
        archive.write("objects.npy")
    for name in ("pickle.npy", "pickle.pt"):
        (here / name).write_bytes(pickle.dumps(Trap()))
    for name in ("objects.npy", "objects.npz", "pickle.npy", "pickle.pt"):
        with pytest.raises((TypeError, ValueError), match=name):
            own_data.problem("rle_encode", name).inputs()
    assert not (here / "sprung").exists()


def test_too_much_is_refused_with_the_limit_before_it_is_read(clock, monkeypatch):
    monkeypatch.setattr(np, "load", None)
    with pytest.raises(ValueError, match="from 1 to 2147483647"):
        own_data.problem("rle_encode", header_alone("a.npy", (2**31,), "|u1"))
    with pytest.raises(ValueError, match="limit is 67108864 on the CPU emulator"):
        lab.benchmark("topk", data=header_alone("a.npy", (2, 2**25 + 1), "<f4"), device=muhlab.emulator(MUH))
    monkeypatch.setattr(type(clock), "memory_bytes", 8000)
    with pytest.raises(ValueError, match="has 1004 bytes; the limit is 1000 on"):
        bench([own_data.problem("rle_encode", header_alone("a.npy", (251,), "<i4"))], clock, None)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_benchmark_of_a_file_stores_its_name_as_text(clock, here, algorithm):
    name = save('=1+1;=2,"<b>.npz', **dict.fromkeys(ALGORITHMS[algorithm].arrays, np.arange(70, dtype="f4") // 3))
    bench(chosen_problems([algorithm], {"data": [name]}), clock, path := here / "rows.csv")
    rows = results.read(path)
    assert len(rows) > 1 and results.problem_of(rows[0]).workload.startswith('file =1+1_=2_"<b>.npz:')
    for separator in ",;":
        lines = csv.reader(path.read_text().splitlines(), delimiter=separator)
        assert not any(cell.startswith(tuple("=+-@")) for line in lines for cell in line)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bench", "--data", "a.npy"], "name that one"),
        (["bench", "rle_encode", "--data", "a.npy", "--sizes", "9"], "--sizes does not apply beside --data"),
        (["bench", "rle_encode", "--data", "b.npy"], "b.npy: No such file"),
        (["bench", "rle_encode", "--data", "a.npy:keys"], "has no array 'keys'"),
        (["tune", "rle_encode", "--data", "a.npy", "--replay"], "leave one out"),
        (["report", "topk", "--set", "data=b.npy:x"], "names a file that does not exist"),
    ],
)
def test_a_wrong_command_is_named(capsys, words, message):
    save("a.npy", x=KEYS)
    assert main(words) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "files"), [("a, v2.npy", ["../a, v2.npy"]), ("a.npy, b.npz:x", ["../a.npy", "../b.npz:x"])]
)
def test_a_notebook_gets_each_file_as_seen_from_its_own_folder(here, text, files):
    for name in ("a, v2.npy", "a.npy", "b.npz"):
        save(name, x=KEYS)
    settings = parameters.from_options([f"data={text}"])
    assert parameters.resolve(settings, {"data": []}, here / "report") == {"data": files}


def test_a_search_runs_on_a_file_and_starts_afresh_when_it_changes(corex):
    def search():
        fields = {"threads_per_block": 64, "items_per_thread": [2, 3], "scan_algorithm": "raking", "bits_per_pass": 4}
        said = []
        muhlab.tune("radix_sort", data="a.npy", fields=fields, progress=said.append)
        return "\n".join(said)

    save("a.npy", x=KEYS.astype(np.uint8))
    assert "radix_sort of file a.npy, uint8, 6 items" in search()
    assert "Resuming" in search()
    save("a.npy", x=KEYS.astype(np.uint8)[::-1])
    assert "Resuming" not in search()
