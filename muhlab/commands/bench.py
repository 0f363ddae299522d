"""`muhlab bench`."""

from __future__ import annotations

import argparse
from pathlib import Path

import muhlab
from muhlab.commands import add_problem_options


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.bench import bench, chosen_problems
        from muhlab.lab.cub import include_folder

        names = ("sizes", "key_type", "value_type", "workload", "rows", "length", "k", "seed")
        problems = chosen_problems(args.algorithms, {name: getattr(args, name) for name in names if name in args})
        cub = include_folder(args.cub_include.expanduser()) if args.cub_include else True
        selector = args.cub_selector and args.cub_selector.expanduser().resolve(strict=True)
        device = muhlab.gpu(portable=args.portable or None, sms=args.sms)
        bench(problems, device, args.out.expanduser(), cub=cub, selector=selector)
        return 0

    parser = commands.add_parser("bench", help="time the kernels beside CUB, PyTorch and a copy, and store the rows")
    parser.set_defaults(run=run)
    parser.add_argument(
        "algorithms", nargs="*", metavar="ALGORITHM", help="scan_by_key, rle_encode, merge or topk (default: all)"
    )
    parser.add_argument("--out", type=Path, default="measurements.csv", help="to append to (default: %(default)s)")
    parser.add_argument("--portable", action="store_true", help="use no feature that only some cards have")
    parser.add_argument("--sms", type=int, metavar="N", help="confine the kernels to a slice of this many SMs")
    parser.add_argument("--cub-include", type=Path, metavar="DIR", help="time this CUB, built by the card's compiler")
    parser.add_argument("--cub-selector", type=Path, metavar="FILE", help="also time CUB under this exported header")
    add_problem_options(parser, "the problems, by default the notebooks'")
