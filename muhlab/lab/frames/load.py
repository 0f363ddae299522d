"""Rows from files."""

import os
from collections.abc import Sequence

import pandas as pd

from muhlab.files import user_path
from muhlab.lab.cases.listing import several
from muhlab.lab.firstrun import archive
from muhlab.lab.measuring import results

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Found = list[tuple[list[results.Row], str]]  # sets of rows, each with the words for its origin


def load(*files: Paths) -> pd.DataFrame:
    """The rows of CSV files and self-test archives, or with no file every row that muhlab ships for its algorithms.

    Beside the stored columns, `origin` says where each row is from, for the titles of plots. `library`,
    `policy_source` and `clock` say what the contender in `implementation` is.

    >>> lab.load().query("algorithm == 'merge' and implementation == 'cub'")
    """
    return joined(in_files(*files) if files else [(results.shipped(), "recorded")])


def in_files(*files: Paths) -> Found:
    paths = (user_path(file) for group in files for file in several(group))
    return [
        (archive.read(path).rows if path.suffix.lower() == ".zip" else results.read(path), f"from {path.name}")
        for path in paths
    ]


def joined(found: Found) -> pd.DataFrame:
    frames = [results.as_frame(rows, origin) for rows, origin in found if rows]
    return pd.concat(frames, ignore_index=True) if frames else results.as_frame([], "")
