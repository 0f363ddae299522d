"""A search's trials in SQLite, each committed as it ends."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from muhlab.checks import brief
from muhlab.files import Timeout, lock_for
from muhlab.policy import Policy

FORMAT = 1
CONFIRMED = "The baseline worked, and this did not: "  # begins the error of a failure that is the policy's own
SCHEMA = (
    "CREATE TABLE search (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE trials (policy TEXT PRIMARY KEY, seconds REAL, microseconds REAL, error TEXT)",
)


class SearchTrial(NamedTuple):
    policy: Policy
    seconds: float  # of the search, when the trial ended
    microseconds: float | None  # the geometric mean of the problems' medians; None if it failed
    error: str = ""


class Store:
    """`unconfirmed` has the policies whose stored failures may be the machine's. They count as not yet tried."""

    def __init__(self, connection: sqlite3.Connection, kind: type[Policy]) -> None:
        self._connection = connection
        self.trials: dict[Policy, SearchTrial] = {}
        self.unconfirmed: list[Policy] = []
        for number, *cells in connection.execute("SELECT rowid, * FROM trials ORDER BY seconds").fetchall():
            try:
                trial = _trial(kind, *cells)
            except (RecursionError, TypeError, ValueError) as error:
                raise ValueError(f"has a damaged trial ({error!s:.200}); delete its row {number}") from None
            if trial.microseconds or trial.error.startswith(CONFIRMED):
                self.trials[trial.policy] = trial
            else:
                self.unconfirmed.append(trial.policy)

    def add(self, trial: SearchTrial) -> None:
        row = (json.dumps(trial.policy.as_dict()), *trial[1:])
        self._connection.execute("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?)", row)
        self.trials[trial.policy] = trial


def _trial(kind: type[Policy], text: str, seconds: float, microseconds: float | None, error: str) -> SearchTrial:
    if not (isinstance(seconds, float) and 0 <= seconds < math.inf):
        raise ValueError(f"seconds is {brief(seconds)}")
    if microseconds is not None and not (isinstance(microseconds, float) and 0 < microseconds < math.inf):
        raise ValueError(f"microseconds is {brief(microseconds)}")
    if not isinstance(error, str):
        raise ValueError(f"error is {brief(error)}")
    return SearchTrial(kind(**json.loads(text)), seconds, microseconds, error)


@contextmanager
def opened(path: Path | None, identity: dict[str, str], kind: type[Policy]) -> Iterator[Store]:
    """`identity` says what was timed; a store of anything else is refused unchanged. With no path, nothing is kept."""
    if path is None:
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            yield _checked(connection, identity, kind)
        return
    try:
        with lock_for(path).acquire(timeout=0), closing(sqlite3.connect(path, isolation_level=None)) as connection:
            try:
                store = _checked(connection, identity, kind)
            except (ValueError, TypeError) as error:
                raise ValueError(f"the store {path} {error}, or name another with --store") from None
            yield store
    except Timeout:
        raise ValueError(f"another search is writing {path}; wait for it, or name another with --store") from None
    except sqlite3.Error as error:
        raise ValueError(f"cannot use {path} as a store ({error!s:.200}); name another with --store") from None


def _checked(connection: sqlite3.Connection, identity: dict[str, str], kind: type[Policy]) -> Store:
    wanted = {"format": str(FORMAT)} | identity
    if not connection.execute("SELECT name FROM sqlite_master").fetchall():
        connection.execute("BEGIN")
        for statement in SCHEMA:
            connection.execute(statement)
        connection.executemany("INSERT INTO search VALUES (?, ?)", wanted.items())
        connection.execute("COMMIT")
    found = dict(connection.execute("SELECT name, value FROM search"))
    for name, value in wanted.items():
        if found.get(name) != value:
            theirs = repr(found.get(name))[: len(value) + 100]
            raise ValueError(f"is for another {name}: it has {theirs}, and this search {value!r}; move it away")
    return Store(connection, kind)
