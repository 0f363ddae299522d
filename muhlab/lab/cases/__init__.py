"""A module for each algorithm, with its workloads, NumPy reference and peers. problem.py has their form."""

from importlib import import_module
from typing import Any

from muhlab.algorithm import named


def case_of(algorithm: Any) -> Any:
    """The algorithm's subclass of `Problem`."""
    return import_module(f"{__name__}.{named(algorithm).name}").CASE
