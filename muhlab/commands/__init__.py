"""One module for each subcommand. Each imports its heavy libraries when it runs, so `--help` is quick."""

import argparse
import inspect
from collections.abc import Callable
from typing import Any

from muhlab.algorithm import ALGORITHMS
from muhlab.lab.cases import case_of
from muhlab.lab.reporting.parameters import convert

HELP = {
    "sizes": "numbers of items, such as 2^20,2^24",
    "rows": "numbers of rows, such as 1,64",
    "length": "items in a row",
    "key_type": "a NumPy name, such as int32 or bfloat16",
    "value_type": "likewise, or none for keys alone",
    "workload": "such as random_runs_256",
}


def typed_like(example: Any) -> Callable[[str], Any]:
    """An option's type: it is written as a notebook parameter is, so 2^20 works."""

    def parse(text: str) -> Any:
        try:
            return convert(text, example)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def add_problem_options(parser: argparse.ArgumentParser, title: str) -> list[str]:
    """An option for each argument of a case's `listed`. Returns their names."""
    takers: dict[str, dict[str, inspect.Parameter]] = {}
    for algorithm in ALGORITHMS:
        for name, parameter in inspect.signature(case_of(algorithm).listed).parameters.items():
            takers.setdefault(name, {})[algorithm] = parameter
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for name, parameters in takers.items():
        first, notes = next(iter(parameters.values())), [HELP.get(name, "")]
        how: dict = {"type": typed_like("text" if first.default is None else first.default)}
        if isinstance(first.default, tuple):
            how["type"] = typed_like(list(first.default))
        elif "Sequence" in str(first.annotation):
            how["action"] = "append"
            notes.append("repeat it for several")
        if len(parameters) < len(ALGORITHMS):
            notes.append(f"for {', '.join(parameters)}")
        group.add_argument(f"--{name.replace('_', '-')}", help="; ".join(filter(None, notes)), **how)
    own = "your own .npy, .npz or .safetensors; repeat it for each array"
    group.add_argument("--data", action="append", metavar="FILE[:NAME]", help=own)
    return [*takers, "data"]
