"""Whatever the input, an error is short and names the file and the fix."""

import errno
import json
import zipfile
from pathlib import Path

import pytest

import muhlab
from muhlab import checks, hardware
from muhlab.cli import main
from muhlab.commands import report
from muhlab.lab.firstrun import archive
from muhlab.lab.measuring import results
from muhlab.lab.reporting import parameters

ARCHIVE = Path(__file__).parent / "fixtures" / "h100-selftest.zip"
LONG = "x" * 50_000


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        assert main(words) == 1
        message = capsys.readouterr().err
        assert 20 < len(message) < 1500
        return message

    return run


def nested(levels):
    return "[" * levels + "1" + "]" * levels


def notebook(source="k = 1\nanything = None", metadata="{}"):
    cell = {"cell_type": "code", "metadata": {"tags": ["parameters"]}, "outputs": [], "execution_count": None}
    cells = json.dumps([cell | {"source": source}])
    Path("a.ipynb").write_text(f'{{"nbformat": 4, "nbformat_minor": 4, "cells": {cells}, "metadata": {metadata}}}')
    return "a.ipynb"


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_of_aliases_are_refused_at_the_limit(refusal, form):
    lines = [f"s{n + 1}: &s{n + 1} " + form.format(", ".join([f"*s{n}"] * 9)) for n in range(12)]
    Path("sets.yaml").write_text("\n".join(["s0: &s0 {k: 1}", *lines]))
    assert "sets.yaml: it has more than 100000 characters" in refusal("report", "--parameters", "sets.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: &a {k: *a}", checks.TOO_DEEP),
        ("a: {k: " + nested(60) + "}", checks.TOO_DEEP),
        ("a: {k: " + nested(600) + "}", checks.TOO_DEEP),
        ("#" * 100_001, "more than 100000 characters"),
        ("a: {k: !!bool maybe}", "k takes whole numbers"),
        (f"a: {{k: {LONG}}}", "whole numbers"),
        (f"a: {{k: *{LONG}}}", "undefined alias"),
        (f"a: {{anything: {LONG}.toml}}", "does not exist"),
    ],
    ids=range(8),
)
def test_a_parameter_file(refusal, text, message):
    Path("sets.yaml").write_text(text)
    said = refusal("report", notebook(), "--parameters", "sets.yaml")
    assert "sets.yaml" in said and message in said


@pytest.mark.parametrize(
    "option", ["k=" + "-" * 9000 + "1", "k=1" + "+1" * 9000, "anything=" + nested(60)], ids=range(3)
)
def test_a_deep_option(refusal, option):
    assert f"--set: {option.partition('=')[0]} {checks.TOO_DEEP}" in refusal("report", notebook(), "--set", option)


@pytest.mark.parametrize("levels", [60, 100_000])
def test_deep_files(refusal, levels):
    assert f"a.ipynb {checks.TOO_DEEP}" in refusal("report", notebook(metadata=f'{{"a": {nested(levels)}}}'))

    with pytest.raises(ValueError, match=f"card.toml: a value {checks.TOO_DEEP}"):
        hardware.parse(f"name = {nested(levels)}".encode(), Path("card.toml"))

    with zipfile.ZipFile("deep.zip", "w") as zipped:
        for member in archive.MEMBERS:
            zipped.writestr(member, nested(levels))
    said = refusal("report", notebook(), "deep.zip")
    assert "deep.zip" in said and checks.TOO_DEEP in said


def test_a_deep_parameters_cell(refusal):
    assert "a.ipynb: the parameters cell is nested" in refusal("report", notebook("k = " + "-" * 9000 + "1"))


@pytest.mark.parametrize("value", [LONG, [[LONG] * 1000] * 1000], ids=["text", "lists"])
@pytest.mark.parametrize("check", [checks.whole_number, checks.flag, checks.moment, lambda *a: checks.one_of(*a, "ab")])
def test_a_check_cuts_a_long_value_short(check, value):
    with pytest.raises((TypeError, ValueError), match="size") as caught:
        check("size", value)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "ran out of memory"),
        (TimeoutError(), "TimeoutError"),
        (ValueError(LONG + "fix"), "xfix"),
        (OSError(errno.ENOSPC, "No space"), "make room"),
    ],
)
def test_the_command_prints_no_empty_or_endless_error(monkeypatch, capsys, error, message):
    def fail(_):
        raise error

    monkeypatch.setattr(report, "add", lambda commands: commands.add_parser("report").set_defaults(run=fail))
    assert main(["report"]) == 1
    said = capsys.readouterr().err
    assert message in said and len(said) < 8100


def test_a_tilde_in_a_path_is_the_home_folder(tmp_path, monkeypatch, refusal):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "card.toml").write_text(hardware.as_toml(muhlab.profile()))
    (home / "sets.yaml").write_text("mine:")
    (home / "a.zip").write_bytes(ARCHIVE.read_bytes())
    assert muhlab.profile("~/card.toml") == muhlab.profile()
    assert parameters.from_file(Path("~/sets.yaml")) == {"mine": {}}
    results.append(Path("~/rows.csv"), rows := archive.read("~/a.zip").rows)
    assert results.read(home / "rows.csv") == rows
    assert f"{home}/absent.toml" in refusal("export", "~/absent.toml")
