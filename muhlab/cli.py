"""The `muhlab` command. Each subcommand imports what it needs when it runs, so `--help` is instant."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from muhlab import __version__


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


COMMANDS = (add_report, add_lab)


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
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"muhlab: {message}", file=sys.stderr)
        return 1
