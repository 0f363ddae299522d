"""A measurements file that a spreadsheet saved again."""

import csv
import io
import re

import pytest

from muhlab.lab import results

CLEAN = results.recorded()[:3]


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
    [({"before": "My times\n"}, "Remove any lines above"), ({"more": ["a", "a"]}, "name of its own")],
)
def test_what_an_append_would_lose_is_refused(tmp_path, how, message):
    before = (path := saved(tmp_path / "rows.csv", **how)).read_bytes()
    with pytest.raises(ValueError, match=message):
        results.append(path, CLEAN)
    assert path.read_bytes() == before
