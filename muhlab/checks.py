"""Argument checks whose messages name the value and the limit."""

import difflib
import operator
import reprlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from dateutil.parser import isoparse

INT32_MAX = 2**31 - 1
MOST_LEVELS = 50  # far more than any file needs, and far fewer than exhaust Python's stack
TOO_DEEP = f"is nested more than {MOST_LEVELS} levels deep; remove the extra levels"

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 100, 100


def brief(value: Any) -> str:
    """A value's repr for a message, cut short where the value is long or deep."""
    return shortened(_BRIEF.repr(value))


def shortened(text: str, most: int = 200) -> str:
    """The start and the end of a long message: they hold the cause and the fix."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def shallow(name: object, parse: Callable[[], Any]) -> Any:
    """What `parse` returns, unless its lists and tables are nested too deeply to parse, copy or print."""
    with suppress(RecursionError):
        level = [value := parse()]
        for _ in range(MOST_LEVELS + 1):
            groups = [
                item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
            ]
            if not (level := [item for group in groups for item in group]):
                return value
    raise ValueError(f"{name} {TOO_DEEP}")


def whole_number(name: str, value: Any, least: int = 1, most: int = INT32_MAX) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {brief(value)}; give one from {least} to {most}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} is {brief(number)}; it must be from {least} to {most}")
    return number


def require_attributes(kind: type, base: type) -> None:
    """Every class variable that `base` declares."""
    declared = [name for name, hint in base.__annotations__.items() if "ClassVar" in str(hint)]
    if missing := [name for name in declared if not hasattr(kind, name)]:
        raise TypeError(f"{kind.__name__} does not state {', '.join(missing)}; what it lacks must be None, or empty")


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be true or false, not {brief(value)}")
    return bool(value)


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    choices = list(map(str, choices))
    if not isinstance(value, str) or value not in choices:
        near = difflib.get_close_matches(value if isinstance(value, str) else brief(value), choices, n=1)
        hint = f" (did you mean {near[0]!r}?)" if near else ""
        raise ValueError(f"unknown {name} {brief(value)}{hint}; choose from {', '.join(choices)}")
    return value


def moment(name: str, value: Any) -> datetime:
    """A datetime, or ISO 8601 text, as a time in UTC. Without its zone it cannot be compared with others."""
    with suppress(ValueError, OverflowError):
        # Python 3.10's fromisoformat reads neither Z nor +0100.
        time = isoparse(value.strip()) if isinstance(value, str) else value
        if isinstance(time, datetime) and time.utcoffset() is not None:
            return time.astimezone(timezone.utc)
    raise ValueError(
        f"{name} is {brief(value)}, which is not one clear time; write it with its zone, as in 2026-12-25T20:14:46Z"
    )
