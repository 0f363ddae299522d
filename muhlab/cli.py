"""The `muhlab` command. Each subcommand imports its heavy libraries when it runs, so `--help` is quick."""

from __future__ import annotations

import argparse
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import muhlab
from muhlab import __version__, selectors
from muhlab.lab.parameters import convert

SELECTORS = ("rle_encode", "merge", "scan_by_key", "topk", "batched_topk")


def typed_like(example: Any) -> Callable[[str], Any]:
    """An option's type: it is written as a notebook parameter is, so 2^20 works."""

    def parse(text: str) -> Any:
        try:
            return convert(text, example)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def add_select(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        hw = muhlab.profile(args.profile)
        if args.smem_per_block is not None:
            hw = replace(hw, smem_per_block=args.smem_per_block)
        arguments = {name: getattr(args, name) for name in args.names}
        policy = args.selector(hw, **arguments)
        if args.fitted:
            policy = muhlab.fit(policy, hw, args.key_size, arguments.get("value_size", 0))
        print(json.dumps(policy.as_dict(), indent=2) if args.json else f"{policy}\n\n{policy.explain()}")
        return 0

    select = commands.add_parser("select", help="print muh's policy for an algorithm, and how it was derived")
    algorithms = select.add_subparsers(title="algorithms", metavar="ALGORITHM", required=True)
    for name in SELECTORS:
        selector = getattr(selectors, name)
        aliases = [name.replace("_", "-")] * ("_" in name)
        parser = algorithms.add_parser(name, aliases=aliases, help=selector.__doc__)
        _, *arguments = inspect.signature(selector).parameters.values()
        parser.set_defaults(run=run, selector=selector, names=[argument.name for argument in arguments])
        for argument in arguments:
            option, default = f"--{argument.name.replace('_', '-')}", argument.default
            how: Any = {"action": argparse.BooleanOptionalAction} if isinstance(default, bool) else {"type": int}
            parser.add_argument(option, default=default, help="default: %(default)s", **how)
        parser.add_argument("--profile", default="bi-v100", help="a name or a .toml file (default: %(default)s)")
        parser.add_argument("--smem-per-block", type=int, metavar="BYTES", help="in place of the profile's")
        parser.add_argument("--fitted", action="store_true", help="make the answer legal for the profile's card")
        parser.add_argument("--json", action="store_true", help="print the fields alone, as JSON")


def add_bench(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.bench import bench, chosen_problems

        names = ("sizes", "key_type", "value_type", "workload", "rows", "length", "k", "seed")
        problems = chosen_problems(args.algorithms, {name: getattr(args, name) for name in names if name in args})
        bench(problems, muhlab.gpu(portable=args.portable), args.out.expanduser())
        return 0

    parser = commands.add_parser("bench", help="time the kernels beside CUB, PyTorch and a copy, and store the rows")
    parser.set_defaults(run=run)
    parser.add_argument(
        "algorithms", nargs="*", metavar="ALGORITHM", help="scan_by_key, rle_encode, merge or topk (default: all)"
    )
    parser.add_argument("--out", type=Path, default="measurements.csv", help="to append to (default: %(default)s)")
    parser.add_argument("--portable", action="store_true", help="use no feature that only some cards have")
    problem = parser.add_argument_group("the problems, by default the notebooks'", argument_default=argparse.SUPPRESS)
    problem.add_argument("--sizes", type=typed_like([1]), help="numbers of items, such as 2^20,2^24; not for topk")
    problem.add_argument("--key-type", help="a NumPy name, such as int32 or bfloat16")
    problem.add_argument("--value-type", type=typed_like("a"), help="for scan_by_key and merge; none: keys alone")
    problem.add_argument("--workload", help="for rle_encode: causal_mask, sequence_ids or random_runs_4")
    problem.add_argument("--rows", type=typed_like([1]), help="for topk: numbers of rows")
    problem.add_argument("--length", type=typed_like(1), help="for topk: items in a row")
    problem.add_argument("--k", type=typed_like(1), help="for topk")
    problem.add_argument("--seed", type=typed_like(1))


def add_report(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.report import write_report

        runs = write_report(args.notebooks, args.out.expanduser(), args.set, args.parameters)
        if failed := sum(run.status == "failed" for run in runs):
            raise RuntimeError(f"{failed} of {len(runs)} notebooks failed; the index shows why")
        return 0

    parser = commands.add_parser("report", help="run the notebooks and write them as linked HTML pages")
    parser.set_defaults(run=run)
    parser.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help="a name such as merge or 03_merge, or the path of an .ipynb file (default: all of muhlab's)",
    )
    parser.add_argument(
        "--out", type=Path, default="report", metavar="DIR", help="where to write (default: %(default)s)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a notebook parameter, such as k=100 or sizes=2^16,2^20; repeat it for more",
    )
    parser.add_argument(
        "--parameters",
        type=Path,
        metavar="FILE.yaml",
        help="named sets of parameters; the notebooks run once for each set",
    )


def add_lab(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.jupyter import open_lab

        open_lab(args.dir, args.passed_on)
        return 0

    parser = commands.add_parser(
        "lab",
        help="open the notebooks in JupyterLab",
        epilog="Any other option goes to JupyterLab, such as --no-browser or --port 8890.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=run, passed_on=[])
    parser.add_argument(
        "--dir",
        type=Path,
        help="work on a copy in this folder (default: a checkout's notebooks/, else ./muhlab-notebooks)",
    )


COMMANDS = (add_select, add_report, add_bench, add_lab)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="muhlab", description="A Jupyter lab for GPU tuning policies.")
    parser.add_argument("--version", action="version", version=f"muhlab {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in COMMANDS:
        add(commands)
    args, unknown = parser.parse_known_args(argv)
    if "passed_on" in args:
        args.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")

    try:
        return args.run(args)
    except KeyboardInterrupt:
        print("muhlab: interrupted", file=sys.stderr)
        return 130
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"muhlab: {message}", file=sys.stderr)
        return 1
