"""A measurements file that a spreadsheet saved again."""

import csv
import io
import re
from dataclasses import make_dataclass
from pathlib import Path

import pandas as pd
import pytest

from muhlab import lab
from muhlab.lab.cases import case_of
from muhlab.lab.measuring import results

CLEAN = results.recorded()[:3]
DERIVED = ["library", "policy_source", "clock"]


def saved(path, separator=",", name=str, cell=str, before="", more=()):
    text = io.StringIO()
    lines = [[*map(name, CLEAN[0]), *more], *([*map(cell, row.values()), *more] for row in CLEAN), [" "]]
    csv.writer(text, delimiter=separator).writerows(lines)
    path.write_bytes((before + text.getvalue()).encode("utf-8-sig"))
    return path


def with_comma(value):
    return str(value).replace(".", ",") if isinstance(value, float) else value


@pytest.mark.parametrize(
    "how",
    [
        {"separator": ";", "cell": with_comma},
        {"separator": ";", "before": "sep=;\r\n"},
        {"before": "\n \r\n"},
        {"separator": ";", "before": ";" * (len(CLEAN[0]) - 1) + "\r\n"},
        {"separator": "\t", "cell": with_comma},
        {"name": lambda name: f" {name.replace('_', ' ').title()}", "more": ["", ""]},
        {"cell": lambda value: f"{value:.2f}" if isinstance(value, int) else f" {value} ".replace(" ", "\xa0")},
    ],
)
def test_it_reads_like_a_clean_one_and_takes_more_rows(tmp_path, how):
    path = saved(tmp_path / "rows.csv", **how)
    assert results.read(path) == CLEAN
    results.append(path, CLEAN[:1])
    assert results.read(path) == CLEAN + CLEAN[:1]


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("65.536", "thousands marks"),
        ("65,536", "thousands marks"),
        ("6,55E+04", "lost digits"),
        ("1.5", "plain number"),
        ("nan", "plain number"),
    ],
)
def test_a_doubtful_number_is_named(tmp_path, size, message):
    path = saved(tmp_path / "rows.csv", ";", cell=lambda value: size if value == CLEAN[0]["size"] else value)
    with pytest.raises(ValueError, match=f"line 2: size is '{re.escape(size)}'.*{message}"):
        results.read(path)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"before": "My times\n"}, "Remove any lines above"),
        ({"more": ["a", "a"]}, "name of its own"),
    ],
)
def test_what_an_append_would_lose_is_refused(tmp_path, how, message):
    before = (path := saved(tmp_path / "rows.csv", **how)).read_bytes()
    with pytest.raises(ValueError, match=message):
        results.append(path, CLEAN)
    assert path.read_bytes() == before


FORMULAS = ['=HYPERLINK("x")', "+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n=1"]


TEXTS = [*FORMULAS, "a\rb", "a\r", "a\r\nb", "'=1", "' =1", "' ' =1", "' a", "'", "-1.5", "NA", "null", "nan", "007"]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", ["time, by hand", "my\nnote", "a;b", "it's (µs): 1|2", 'the "best"'])
def test_a_column_of_the_user_s_may_have_any_name(tmp_path, name, separator):
    path = saved(tmp_path / "rows.csv", separator, more=[name])
    results.append(path, CLEAN[:1])
    assert results.read(path) == [row | {name: name} for row in CLEAN] + [CLEAN[0] | {name: ""}]


def test_lines_above_the_names_count_in_a_line_s_number(tmp_path):
    path = saved(tmp_path / "rows.csv", ";", cell=lambda value: "x" if value == 1 else value, before="sep=;\n\n")
    with pytest.raises(ValueError, match="line 4: format is 'x'"):
        results.read(path)


def test_a_column_stays_though_the_file_has_no_rows_yet(tmp_path):
    (path := tmp_path / "rows.csv").write_text(",".join(["note", *results.COLUMNS]))
    results.append(path, CLEAN[:1])
    assert results.read(path) == [CLEAN[0] | {"note": ""}]


@pytest.mark.parametrize("end", ["", ",,", ",,,1"])
def test_a_line_with_too_few_or_too_many_fields_is_named(tmp_path, end):
    names, first, second = results.as_csv(CLEAN[:2]).splitlines()
    with pytest.raises(ValueError, match="line 4"):
        results.parse("\n".join([names, first, "", second.removesuffix(",") + end]).encode(), tmp_path)


@pytest.mark.parametrize("text", TEXTS)
def test_any_text_stays_text_and_reads_back(tmp_path, text):
    path, row = tmp_path / "rows.csv", CLEAN[0] | {"device": text, "note": text, text: "mine"}
    for _ in range(2):
        results.append(path, [row])
    assert results.read(path) == [row, row]
    cells = {cell for line in csv.reader(io.StringIO(path.read_bytes().decode(), newline="")) for cell in line}
    assert {cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))} == {text} & {"-1.5"}


@pytest.mark.parametrize("text", ["NA", "None", "=1+1", "'=1+1", "'-5", "'quoted'"])
def test_an_unguarded_file_keeps_its_values(tmp_path, text):
    path = saved(tmp_path / "rows.csv", more=[text])
    results.append(path, [])
    assert results.read(path) == [row | {text: text} for row in CLEAN]


def measured_at(*times):
    return [CLEAN[0] | {"time": time, "commit": str(number)} for number, time in enumerate(times)]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2026-12-25T08:00:00Z", "2026-12-25 20:14:46Z"),
        ("2026-12-26T01:00:00+08:00", "2026-12-25T20:14:46Z"),
        ("2026-12-25T08:00:00Z", "2026-12-25 20:14:46"),
        ("2026-01-02 08:00:00", "2026/2/1 8:00"),
        ("12/25/2026 9:00 AM", "12/25/2026 1:00 PM"),
        ("31.12.2026 08:00", "2027-01-01T00:00:00Z"),
        ("01/02/2026 08:00", "01/02/2026 09:00"),
    ],
)
def test_the_later_row_wins_however_its_time_is_spelled(tmp_path, earlier, later):
    results.append(path := tmp_path / "rows.csv", measured_at(earlier, later, earlier))
    assert results.frame(results.read(path), "")["time"].tolist() == [later]


@pytest.mark.parametrize("times", [("01/02/2026 08:00", "02/01/2026 08:00"), ("14:46.0", "2026-12-25T08:00:00Z")])
def test_a_doubtful_time_is_refused_only_where_it_decides(times):
    rows = measured_at(*times)
    with pytest.raises(ValueError, match=f"{times[0]}.*write those times as in"):
        results.frame(rows, "")
    assert len(results.frame([rows[0], rows[0], rows[1] | {"run": 9}], "")) == 2


def test_a_time_of_zero_is_stored_and_read_but_not_shown(tmp_path):
    results.append(path := tmp_path / "rows.csv", rows := [CLEAN[0] | {"median_us": 0.0}])
    assert results.read(path) == rows
    with pytest.warns(UserWarning, match="1 rows with a time of 0"):
        assert results.frame(rows, "").empty


@pytest.mark.parametrize("name", results.DURATIONS)
@pytest.mark.parametrize("value", [-1.0, float("inf"), float("nan")])
def test_an_impossible_duration_is_neither_stored_nor_read_nor_shown(tmp_path, name, value):
    path, rows = tmp_path / "rows.csv", [CLEAN[0] | {name: value}]
    with pytest.raises(ValueError, match=f"rows.csv, line 2: {name} is"):
        results.append(path, rows)
    assert not path.exists()
    with pytest.raises(ValueError, match=f"rows.csv, line 2: {name} is"):
        results.parse(results.as_csv(rows).encode(), path)
    with pytest.raises(ValueError, match=f"{name} is {value}"):
        results.frame(rows, "")


SAMPLER = [row for row in results.recorded() if row["algorithm"] == "sample"][:3]
MIXED = [*CLEAN, *SAMPLER]


@pytest.mark.parametrize("how", [{}, {"sep": ";", "decimal": ","}, {"float_format": "%.2f"}, {"sep": "\t"}])
@pytest.mark.parametrize("rows", [MIXED, SAMPLER], ids=["mixed", "sampler"])
def test_options_that_pandas_saved_read_as_they_were_written(tmp_path, rows, how):
    results.append(path := tmp_path / "rows.csv", rows)
    clean, numbers = path.read_text(), pd.read_csv(path)
    pd.testing.assert_frame_equal(results.frame(numbers), results.frame(rows))
    numbers.to_csv(path, index=False, **how)
    assert results.read(path) == rows
    as_text = pd.read_csv(path, sep=how.get("sep", ","), dtype=str)
    pd.testing.assert_frame_equal(results.frame(as_text), results.frame(rows))
    results.append(path, [])
    assert path.read_text() == clean


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [
        ("top_k", "50,0", "50"),
        ("top_p", "1", "1.0"),
        ("top_p", ".90", "0.9"),
        ("min_p", "-0", "0.0"),
        ("min_p", "1,00E-05", "1e-05"),
        ("temperature", "1.125", "1.125"),
        ("temperature", "1,125", "1.125"),
        ("temperature", "0.7000000000000001", "0.7"),
        ("seed", f"{2**53 + 1}.0", 2**53 + 1),
        ("seed", str(2**64 - 1), 2**64 - 1),
    ],
)
def test_a_problem_s_column_has_one_value_however_it_is_spelled(tmp_path, name, cell, value):
    results.append(path := tmp_path / "rows.csv", rows := [SAMPLER[0] | {name: cell}])
    assert lab.load(path)[name].tolist() == results.frame(rows)[name].tolist() == [value]
    assert results.frame(lab.load(path))[name].tolist() == [value]


@pytest.mark.parametrize(
    ("name", "cell"), [("top_k", "50.5"), ("top_k", "1,000"), ("top_p", "high"), ("top_p", "NaN"), ("size", 1.5)]
)
def test_a_problem_s_column_that_is_no_clear_number_is_named(tmp_path, name, cell):
    rows = [SAMPLER[0] | {name: cell}]
    with pytest.raises(ValueError, match=f"line 2: {name} is '{cell}'"):
        results.parse(results.as_csv(rows).encode(), tmp_path)
    with pytest.raises(ValueError, match=f"{name} is '{cell}'"):
        results.frame(rows)


@pytest.mark.parametrize(
    ("kind", "default", "cells", "values"),
    [
        (bool, False, ["", "FALSE", "0.0", "true", "1"], ["False", "False", "False", "True", "True"]),
        (int | None, None, ["", "7.0"], ["", "7"]),
        (str | None, None, ["", "int64"], ["", "int64"]),
    ],
)
def test_a_case_s_new_option_is_read_by_its_type_and_default(monkeypatch, kind, default, cells, values):
    case = make_dataclass("Later", [("top_k", kind, default)], bases=(case_of("scan_by_key"),), frozen=True)
    monkeypatch.setitem(results.OPTIONS, "scan_by_key", results.options_of(case))
    rows = [CLEAN[0] | {"algorithm": "scan_by_key", "top_k": cell, "run": run} for run, cell in enumerate(cells)]
    assert [row["top_k"] for row in results.parse(results.as_csv(rows).encode(), Path())] == values
    assert results.frame(rows)["top_k"].tolist() == values


@pytest.mark.parametrize("saves", [1, 2, 3])
@pytest.mark.parametrize("separator", ",;\t")
def test_the_index_that_pandas_saved_is_no_column(tmp_path, saves, separator):
    results.append(path := tmp_path / "rows.csv", MIXED)
    clean = lab.load(path)
    clean.to_csv(path, sep=separator)
    for _ in range(saves - 1):
        pd.read_csv(path, sep=separator).to_csv(path, sep=separator)
    pd.testing.assert_frame_equal(lab.load(path), clean)
    results.append(path, CLEAN[:1])
    assert results.read(path) == [*clean.to_dict("records"), CLEAN[0] | dict.fromkeys([*DERIVED, "origin"], "")]


def roles(rows):
    return {name: tuple(role) for name, *role in rows[["implementation", *DERIVED]].values}


def test_library_policy_source_and_clock_follow_from_the_name_and_are_not_stored(tmp_path):
    expected = {
        "fitted": ("muhlab", "muh", "device"),
        "cub_muh": ("cub", "muh", "device"),
        "host": ("muhlab", "auto", "host"),
        "before": ("torch", "library", "wall"),
        "cubic": ("muhlab", "user", "device"),
        "my kernel": ("user", "user", "device"),
    }
    rows = [CLEAN[0] | {"implementation": name} for name in expected]
    rows[-1]["algorithm"] = "RawKernel"
    results.append(path := tmp_path / "rows.csv", rows)
    assert roles(lab.load(path)) == expected and not {*DERIVED} & {*pd.read_csv(path)}
    lab.load(path)[1:].replace({"implementation": {"host": "auto"}}).to_csv(path)
    results.append(path, rows[:1])
    del expected["host"]
    assert roles(lab.load(path)) == expected | {"auto": ("muhlab", "auto", "device")}
    assert set(lab.compare(lab.load(path), pd.read_csv(path).drop(columns=DERIVED))["ratio"]) == {1}


def test_a_column_of_the_user_s_with_such_a_name_is_kept(tmp_path):
    results.append(path := tmp_path / "rows.csv", [CLEAN[0] | {"clock": "1980 MHz"}])
    assert lab.load(path)[["clock", "your_clock"]].values.tolist() == [["device", "1980 MHz"]]


def test_an_index_of_labels_is_kept(tmp_path):
    pd.concat({"monday": pd.DataFrame(CLEAN)}).to_csv(path := tmp_path / "rows.csv")
    results.append(path, CLEAN[:1])
    assert results.read(path) == [row | {"level_0": "monday"} for row in CLEAN] + [CLEAN[0] | {"level_0": ""}]
