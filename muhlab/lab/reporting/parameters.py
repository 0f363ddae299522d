"""Notebook parameters: what a notebook declares, and what users give in `--set` and in YAML files.

Both sources arrive as text and take the type of the notebook's default. Nothing is ever executed.
"""

import ast
import difflib
import math
import operator
import os
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping
from configparser import ConfigParser
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from muhlab.checks import MOST_LEVELS, TOO_DEEP, brief, shallow, shortened
from muhlab.files import user_path
from muhlab.lab.cases import array_files

MOST_CHARACTERS = 100_000  # of a YAML file, also with its aliases written out
_TOO_LARGE = f"has more than {MOST_CHARACTERS} characters once its aliases are written out; shorten or split it"
_NOT_A_NAME = "a name must be plain text; put it in quotes"
_NONE = ("none", "null", "~")
_BOOLEANS = ConfigParser.BOOLEAN_STATES
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_EXAMPLE = "For example:\n  small:\n    sizes: [1024, 4096]\n  wide:\n    key_type: int64"


@dataclass(frozen=True)
class Computed:
    """A default that only running the notebook would give."""

    source: str

    def __repr__(self) -> str:
        return self.source


@dataclass(frozen=True)
class Setting:
    """A value as the user wrote it."""

    text: Any  # a string, or from YAML a list or mapping of them
    origin: str  # for messages
    base: Path = Path()  # where a relative path starts


def declared(source: str) -> dict[str, Any]:
    """The names that the code of a `parameters` cell assigns, with their defaults."""
    defaults = {}
    without_magics = re.sub(r"(?m)^[%!].*", "", source)
    for statement in ast.parse(without_magics, "parameters cell").body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                try:
                    defaults[name] = _evaluate(value)
                except (ValueError, TypeError, ArithmeticError):
                    defaults[name] = Computed(ast.unparse(value))
    return defaults


def from_options(options: Iterable[str]) -> dict[str, Setting]:
    settings = {}
    for option in options:
        name, equals, text = option.partition("=")
        if not equals or not name.strip():
            raise ValueError(f"--set takes name=value, such as seed=1, not {brief(option)}")
        settings[name.strip()] = Setting(text, "--set")
    return settings


def from_file(path: Path) -> dict[str, dict[str, Setting]]:
    """The parameter sets of a YAML file, by name."""
    path = user_path(path)
    content = _merged(shallow(path, lambda: _loaded(path)))
    if not content:
        raise ValueError(f"{path} holds no parameter sets; add one. {_EXAMPLE}")
    if not isinstance(content, dict):
        raise ValueError(f"{path} must map the name of each set to its parameters. {_EXAMPLE}")
    sets = {}
    for name, values in content.items():
        if isinstance(values, str) and values.lower() in ("", *_NONE):
            values = {}
        if not isinstance(values := _merged(values), dict):
            raise ValueError(
                f"{path}: {brief(name)} is not a set of parameters; "
                f"indent `name: value` lines under the name of a set. {_EXAMPLE}"
            )
        if not all(isinstance(key, str) for key in (name, *values)):
            raise ValueError(f"{path}, set {brief(name)}: {_NOT_A_NAME}")
        origin = f"{path}, set {brief(name)}"
        sets[name] = {key: Setting(text, origin, path.parent) for key, text in values.items()}
    return sets


def suggestion(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest spelling, or nothing."""
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def check_names(settings: Mapping[str, Setting], known: Collection[str]) -> None:
    for name, setting in settings.items():
        if name not in known:
            raise ValueError(
                f"{setting.origin}: no chosen notebook has a parameter {brief(name)}.{suggestion(name, known)} "
                f"They have: {', '.join(sorted(known)) or 'none'}."
            )


def resolve(settings: Mapping[str, Setting], defaults: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The values for a notebook that declares `defaults` and runs in `folder`."""
    values = {}
    for name, setting in settings.items():
        if name in defaults:
            try:
                values[name] = _relocate(convert(setting.text, defaults[name]), setting.base, folder)
            except ValueError as error:
                raise ValueError(f"{setting.origin}: {name} {error}") from None
    return values


def _loaded(path: Path) -> Any:
    """The base schema leaves scalars as text. Any other would read 1.000 as 1, and name the set 1.10 as 1.1."""

    @cache
    def size(part: Any) -> int:
        if isinstance(part, tuple):  # a key and its value
            return sum(map(size, part))
        return len(part.value) + (0 if isinstance(part.value, str) else sum(map(size, part.value)))

    with path.open("rb") as file:
        text = file.read(MOST_CHARACTERS + 1)
    yaml = YAML(typ="base", pure=True)
    try:
        # Measured before it is loaded: a few aliases of aliases can stand for billions of values.
        if len(text) <= MOST_CHARACTERS and size(yaml.compose(text) or ()) <= MOST_CHARACTERS:
            return yaml.load(text)
    except ReaderError as error:
        raise ValueError(f"{path} is not plain text ({error.reason}); save it as UTF-8") from None
    except AssertionError:  # how ruamel.yaml refuses a version
        raise ValueError(f"{path} is not YAML 1.1 or 1.2; remove its %YAML line") from None
    except (OverflowError, ValueError) as error:  # from the scanner's chr() of an escape, or its int() of a version
        escape = r"an escape above \U0010FFFF is no character; correct it, or use single quotes to keep the backslash"
        raise ValueError(f"{path}: {'its %YAML line is too long' if 'digits' in str(error) else escape}") from None
    except TypeError:  # a list in a list cannot be a key
        raise ValueError(f"{path}: {_NOT_A_NAME}") from None
    except MarkedYAMLError as error:
        cause = shortened(", ".join(filter(None, [error.context, error.problem])))
        fix = f"Check brackets and quotes, and use plain spaces, not tabs or no-break spaces. {_EXAMPLE}"
        fix = "Remove or rename one" if isinstance(error, DuplicateKeyError) else fix
        raise ValueError(f"{path}, line {error.problem_mark.line + 1}: {cause}. {fix}") from None
    raise ValueError(f"{path}: it {_TOO_LARGE}")


def _merged(value: Any) -> Any:
    """A mapping with what its merge key (<<) brings, which the base schema does not apply."""
    if not isinstance(value, dict) or "<<" not in value:
        return value
    bases = value["<<"] if isinstance(value["<<"], list) else [value["<<"]]
    if not all(isinstance(base, dict) for base in bases):
        return value  # and << is refused as a name
    return {name: item for name, item in ChainMap(value, *map(_merged, bases)).items() if name != "<<"}


def _evaluate(node: ast.expr) -> Any:
    """`ast.literal_eval`, plus arithmetic on numbers."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate(item) for item in items]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            a, b = _evaluate(left), _evaluate(right)
            limit = 128 if isinstance(op, ast.Pow | ast.LShift) else 2**128  # 2**2**64 would never end
            if not {type(a), type(b)} <= {int, float} or abs(a) > 2**128 or abs(b) > limit:
                raise ValueError("not arithmetic on numbers of a usable size")
            return _OPERATORS[type(op)](a, b)
    return ast.literal_eval(node)


def _number(text: str) -> int | float | None:
    try:
        value = _evaluate(ast.parse(text.replace("^", "**"), mode="eval").body)
        return value if type(value) in (int, float) and math.isfinite(value) else None
    except (RecursionError, MemoryError):  # Python's parser raises either
        raise ValueError(TOO_DEEP) from None
    except (SyntaxError, ValueError, TypeError, ArithmeticError):
        return None


def convert(text: Any, default: Any, level: int = 0) -> Any:
    """`text` as a value of the type of `default`."""
    if level > MOST_LEVELS:
        raise ValueError(TOO_DEEP)
    if isinstance(text, str):
        text = text.strip()
    if text in ("", []):
        raise ValueError(f"has no value; give one, or leave it out for the default, {brief(default)}")
    untyped = default is None or isinstance(default, Computed)
    listed = isinstance(text, list) or (isinstance(text, str) and text.startswith("["))
    if isinstance(default, list) or (untyped and listed):
        example = default[0] if isinstance(default, list) and default else None
        return [convert(item, example, level + 1) for item in _items(text)]
    if not isinstance(text, str) or (listed and text.endswith("]")):
        raise ValueError(f"takes a single value such as {brief(default)}, not {brief(text)}")

    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise ValueError(f"takes true or false, not {brief(text)}")
        return _BOOLEANS[text.lower()]
    if isinstance(default, int):
        number = _number(text)
        # 1.000 is a thousand in much of the world.
        if number is None or number != int(number) or re.fullmatch(r"\d+\.000", text):
            raise ValueError(f"takes whole numbers, written like 4096, 2^20, 2**20 or 1e6, not {brief(text)}")
        return int(number)
    if isinstance(default, float):
        if (number := _number(text)) is None:
            raise ValueError(f"takes numbers, written like 0.5 or 1e-3, not {brief(text)}")
        return float(number)
    if not untyped and not isinstance(default, str):
        raise ValueError(f"is a {type(default).__name__}, which can only be changed in the notebook")

    if text.lower() in _NONE:
        return None
    if untyped and (number := _number(text)) is not None:
        return number
    if untyped and text.lower() in ("true", "false"):
        return _BOOLEANS[text.lower()]
    quoted = re.fullmatch(r"""(["'])([^"']*)\1""", text)
    return quoted[2] if quoted else text


def _items(text: Any) -> list[Any]:
    if not isinstance(text, str):
        return text if isinstance(text, list) else [text]
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        one, several = shortened(text.replace(",", "")), shortened(text.replace(",", ", "))
        raise ValueError(f"could be one number or several in {brief(text)}; write {one} or [{several}]")
    if text[0] + text[-1] in ("[]", "()"):
        text = text[1:-1]
    if sum(map(text.lower().count, array_files.SUFFIXES)) == 1:  # then any comma is part of the file's name
        return [text.rstrip(", ")]
    return text.rstrip(", ").split(",")


def _relocate(value: Any, base: Path, folder: Path) -> Any:
    """Rewrite the path of a profile, an archive or an array so that it holds from `folder`."""
    if isinstance(value, list):
        return [_relocate(item, base, folder) for item in value]
    if not isinstance(value, str):
        return value
    file, _ = array_files.split(value)
    if not file.lower().endswith((".toml", ".zip", *array_files.SUFFIXES)):
        return value
    path = base / user_path(file)
    if not os.path.isfile(path):
        raise ValueError(f"names a file that does not exist: {shortened(str(path.absolute()), 1000)}")
    # Relative, so that a report which is passed on does not show the user's home folder.
    return os.path.relpath(path.resolve(), folder.resolve()) + value[len(file) :]
