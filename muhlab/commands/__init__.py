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


def add_problem_options(parser: argparse.ArgumentParser, title: str) -> None:
    problem = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    problem.add_argument("--sizes", type=typed_like([1]), help="numbers of items, such as 2^20,2^24; not for topk")
    problem.add_argument("--key-type", help="a NumPy name, such as int32 or bfloat16")
    problem.add_argument("--value-type", type=typed_like("a"), help="where there are values; none: keys alone")
    problem.add_argument("--workload", help="for rle_encode, reduce_by_key and radix_sort, such as random_runs_256")
    problem.add_argument("--rows", type=typed_like([1]), help="for topk: numbers of rows")
    problem.add_argument("--length", type=typed_like(1), action="append", help="for topk: items in a row; repeatable")
    problem.add_argument("--k", type=typed_like(1), action="append", help="for topk; repeatable")
    problem.add_argument("--seed", type=typed_like(1))
    problem.add_argument(
        "--data",
        action="append",
        metavar="FILE[:NAME]",
        help="your own .npy, .npz or .safetensors; repeat for each array",
    )
