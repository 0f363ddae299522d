"""`muhlab export`."""

import argparse
import sys
from pathlib import Path

from muhlab.algorithm import ALGORITHMS
from muhlab.commands import typed_like
from muhlab.hardware import REPORTED
from muhlab.runtime.tunings import KERNELS


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.export import export

        names = ("card", "algorithm", "kernel", "portable", "size", "into", "profile")
        options = {name: getattr(args, name) for name in names}
        written, notes = export(args.paths, args.out, **options)
        for path, content in written.items():
            print(f"{path}: {content}")
        for note in notes:
            print(f"muhlab: {note}", file=sys.stderr)
        return 0

    parser = commands.add_parser("export", help="write tunings as headers for muh and for CUB")
    parser.set_defaults(run=run)
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="FILE_OR_FOLDER", help="tunings (default: yours and the shipped ones)"
    )
    parser.add_argument("--card", metavar="TEXT", help="the card's name, or a part of it")
    parser.add_argument("--algorithm", metavar="A", help=f"{', '.join(ALGORITHMS)} (default: all)")
    parser.add_argument("--kernel", choices=KERNELS, help="whose kernel the tunings timed")
    parser.add_argument("--portable", action="store_true", help="take the tunings of the portable build")
    parser.add_argument(
        "--size", type=typed_like(1), metavar="N", help="items that a tuning must cover (default: the largest sizes)"
    )
    parser.add_argument("--into", type=Path, metavar="DIR", help="add the rows to copies of this muh tree's headers")
    parser.add_argument("--profile", help=f"the card that must be able to run each row (default: {REPORTED})")
    parser.add_argument("--out", type=Path, default="exported", metavar="DIR", help="(default: %(default)s)")
