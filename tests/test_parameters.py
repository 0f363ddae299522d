from pathlib import Path

import pytest

from muhlab.lab.reporting import parameters

DEFAULTS = parameters.declared(
    """
%matplotlib inline
profile = "bi-v100"  # a name, or path = "card.toml"
value_type: str | None = "float32"
sizes = [
    2**16,
    1 << 20,
]
types = ("int32", "int64")
k = 50
share = 0.5
check = True
limit = None
steps = [2**n for n in range(3)]
"""
)


def given(option):
    settings = parameters.from_options([option])
    parameters.check_names(settings, DEFAULTS)
    (value,) = parameters.resolve(settings, DEFAULTS, Path("report")).values()
    return value


def load(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    sets = parameters.from_file(path)
    return {name: parameters.resolve(own, DEFAULTS, path.parent / "out") for name, own in sets.items()}


def test_defaults_are_read_without_running_the_cell():
    assert DEFAULTS["sizes"] == [65536, 1048576]
    assert DEFAULTS["value_type"] == "float32"
    assert repr(DEFAULTS["steps"]) == "[2 ** n for n in range(3)]"
    assert "path" not in DEFAULTS


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("k=100", 100),
        (" k = 1_000 ", 1000),
        ("k=2**20", 2**20),
        ("k=3*2^20+1", 3 * 2**20 + 1),
        ("k=1e6", 10**6),
        ("k=0x10", 16),
        ("sizes=1024", [1024]),
        ("sizes=1024,4096", [1024, 4096]),
        ("sizes=[128,256]", [128, 256]),
        ("sizes=(2**10, 1<<12,)", [1024, 4096]),
        ("types=int8, 'float16'", ["int8", "float16"]),
        ("value_type=None", None),
        ("value_type='none'", "none"),
        ("profile=a=b", "a=b"),
        ("profile=100", "100"),
        ("share=1", 1.0),
        ("check=no", False),
        ("limit=2^4", 16),
        ("limit=few", "few"),
        ("steps=[1,2]", [1, 2]),
    ],
)
def test_values_take_the_type_of_the_default(option, expected):
    assert repr(given(option)) == repr(expected)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("k", "name=value"),
        ("size=1", "Did you mean 'sizes'"),
        ("value-type=int8", "Did you mean 'value_type'"),
        ("k=", "k has no value"),
        ("sizes=[]", "sizes has no value"),
        ("k=1.5", "whole numbers"),
        ("k=1.000", "whole numbers"),
        ("k=True", "whole numbers"),
        ("k=None", "whole numbers"),
        ("k=1,2", "whole numbers"),
        ("k=1e999", "whole numbers"),
        ("k=9**9**9", "whole numbers"),
        ("k=len('ab')", "whole numbers"),
        ("sizes=1024,big", "not 'big'"),
        ("sizes=65,536", r"write 65536 or \[65, 536\]"),
        ("value_type=[int8,int16]", "single value"),
        ("check=maybe", "true or false"),
        ("share=half", "takes numbers"),
        ("profile=missing.toml", "does not exist"),
    ],
)
def test_wrong_values_are_refused(option, message):
    with pytest.raises(ValueError, match=message):
        given(option)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_sets(tmp_path, encoding):
    text = "off: &base\n  k: 1e3\n  sizes: [2**10, 4096]\n1.10:\n  <<: *base\n  k: 7\n  value_type: null\né:"
    assert load(tmp_path / "sets.yaml", text.replace("\n", "\r\n").encode(encoding)) == {
        "off": {"k": 1000, "sizes": [1024, 4096]},
        "1.10": {"k": 7, "sizes": [1024, 4096], "value_type": None},
        "é": {},
    }


def test_a_set_s_own_value_wins_and_then_that_of_the_first_merged(tmp_path):
    text = "a: &a {k: 1, share: 1}\nb: &b {<<: *a, k: 2}\nc: &c {k: 3, limit: 3}\nd: {share: 4, <<: [*b, *c]}"
    assert load(tmp_path / "sets.yaml", text)["d"] == {"k": 2, "share": 4.0, "limit": 3}


def test_a_path_in_a_yaml_file_starts_from_that_file(tmp_path):
    (tmp_path / "card.toml").touch()
    values = load(tmp_path / "sets.yaml", "mine: {profile: card.toml}")
    assert Path(values["mine"]["profile"]) == Path("../card.toml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no parameter sets"),
        ("# soon\n", "no parameter sets"),
        ("%YAML 1.0\n---\na:", "remove its %YAML line"),
        (r'a: {profile: "\UFFFFFFFF"}', "escape .* is no character.*single quotes"),
        (r'a: {profile: "\U00110000"}', "escape .* is no character.*single quotes"),
        pytest.param(f"%YAML 1.{'1' * 5000}\n---\na:", "%YAML line", id="long version"),
        ("- k: 1", "must map the name of each set"),
        ("k: 1", "'k' is not a set"),
        ("a: {k: 1}\na: {k: 2}", "line 2: .*duplicate key .a.*rename one"),
        ("a:\n  k: 1\n  k: 2", "line 3: .*duplicate key .k.*rename one"),
        ("a: &a {k: 1}\nb: {<<: *a, k: 2, k: 3}", "line 2: .*duplicate key .k"),
        ("a: {[k]: 1}", "plain text"),
        ("a: {[[k]]: 1}", "plain text"),
        ("a: {k: 1.000}", "whole numbers"),
        ("[a, b]: {k: 1}", "plain text"),
        ("a:\n\tk: 1", "line 2.*not tabs"),
        ("a:\n  sizes: [1, 2", "brackets"),
        ("a:\n  k:", "set 'a': k has no value"),
        ("a:\n  k: 010", "whole numbers"),
        ("a:\n  k: [1, 2]", "single value"),
        ("a:\n  sizes: {from: 1}", "single value"),
        ("é: {k: 1}".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_wrong_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"sets\.yaml.*{message}"):
        load(tmp_path / "sets.yaml", content)
