"""One module for each subcommand. Each imports its heavy libraries when it runs, so `--help` is quick."""

import argparse
from collections.abc import Callable
from typing import Any

from muhlab.lab.parameters import convert


def typed_like(example: Any) -> Callable[[str], Any]:
    """An option's type: it is written as a notebook parameter is, so 2^20 works."""

    def parse(text: str) -> Any:
        try:
            return convert(text, example)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse
