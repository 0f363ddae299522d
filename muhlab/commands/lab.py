"""`muhlab lab`."""

import argparse
from pathlib import Path


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.reporting.jupyter import open_lab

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
