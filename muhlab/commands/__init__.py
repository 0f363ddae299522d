"""One module for each subcommand. Each imports its heavy libraries when it runs, so `--help` is quick."""

from __future__ import annotations

import argparse
import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import muhlab
from muhlab import selectors
from muhlab.lab.parameters import convert


def typed_like(example: Any) -> Callable[[str], Any]:
    """An option's type: it is written as a notebook parameter is, so 2^20 works."""

    def parse(text: str) -> Any:
        try:
            return convert(text, example)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse
