"""`muhlab bench`."""

from __future__ import annotations

import argparse
from pathlib import Path

import muhlab
from muhlab.commands import typed_like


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
    problem = parser.add_argument_group("the problems, by default the notebooks'", argument_default=argparse.SUPPRESS)
    problem.add_argument("--sizes", type=typed_like([1]), help="numbers of items, such as 2^20,2^24; not for topk")
    problem.add_argument("--key-type", help="a NumPy name, such as int32 or bfloat16")
    problem.add_argument("--value-type", type=typed_like("a"), help="for scan_by_key and merge; none: keys alone")
    problem.add_argument("--workload", help="for rle_encode: causal_mask, sequence_ids or random_runs_4")
    problem.add_argument("--rows", type=typed_like([1]), help="for topk: numbers of rows")
    problem.add_argument("--length", type=typed_like(1), help="for topk: items in a row")
    problem.add_argument("--k", type=typed_like(1), help="for topk")
    problem.add_argument("--seed", type=typed_like(1))
