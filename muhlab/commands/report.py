"""`muhlab report`."""

import argparse
from pathlib import Path


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.reporting.report import write_report

        archives = [Path(name).expanduser() for name in args.notebooks if name.lower().endswith(".zip")]
        notebooks = [name for name in args.notebooks if not name.lower().endswith(".zip")]
        runs = write_report(notebooks, args.out, args.set, args.parameters, archives)
        if failed := sum(run.status == "failed" for run in runs):
            raise RuntimeError(f"{failed} of {len(runs)} notebooks failed; the index shows why")
        return 0

    parser = commands.add_parser("report", help="run the notebooks and write them as linked HTML pages")
    parser.set_defaults(run=run)
    parser.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help="a name such as tour or 00_tour, or the path of an .ipynb file (default: all of muhlab's); "
        "a .zip from `muhlab selftest` adds that card to the plots",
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
