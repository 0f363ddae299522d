"""`muhlab bench`."""

import argparse
import re
from pathlib import Path

import muhlab
from muhlab.algorithm import ALGORITHMS, named
from muhlab.checks import whole_number
from muhlab.commands import add_problem_options
from muhlab.files import MEASUREMENTS


def _suite(args: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    from muhlab.lab.measuring import suite
    from muhlab.lab.showing.ratios import summary

    plain = vars(parser.parse_args([])) | {name: getattr(args, name) for name in ("suite", "out", "algorithms")}
    plain["seed"] = getattr(args, "seed", suite.SEED)
    given = [name for name, value in vars(args).items() if name not in plain or value != plain[name]]
    if given:
        raise ValueError(f"--suite has problems and devices of its own; leave out {given[0].replace('_', '-')}")
    algorithms = [named(name.replace("-", "_")).name for name in args.algorithms or ALGORITHMS]
    chosen = suite.contests(algorithms, whole_number("seed", plain["seed"], least=0))
    device = muhlab.gpu(portable=False)
    print(f"Median times on {device}:", flush=True)
    rows = suite.run(chosen, device, args.out)
    print(f"\n{summary(rows)}\nAdded {len(rows)} rows to {args.out}")
    return 0


def _named(texts: list[str]) -> dict[str, str]:
    policies = {}
    for number, text in enumerate(texts, 1):
        given = re.fullmatch(r"([^:={]+):(.*)", text, re.DOTALL)
        name, policy = given.groups() if given else ("mine" if len(texts) == 1 else f"mine {number}", text)
        if name in policies:
            raise ValueError(f"two policies are named {name!r}; rename one")
        policies[name] = policy
    return policies


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab import selectors_from
        from muhlab.lab.cases.listing import chosen_problems
        from muhlab.lab.measuring.bench import bench
        from muhlab.lab.measuring.cub import include_folder

        if args.suite:
            return _suite(args, parser)
        options = {name: getattr(args, name) for name in problem_options if name in args}
        problems = chosen_problems(args.algorithms, options)
        cub = include_folder(args.cub_include) if args.cub_include else True
        selector = args.cub_selector and args.cub_selector.resolve(strict=True)
        policies: dict = _named(args.policy or [])
        if policies and len(args.algorithms) != 1:
            raise ValueError("a --policy is for one algorithm; name that one")
        tree = None if args.headers is None else selectors_from(args.headers)
        device = muhlab.gpu(portable=args.portable or None, sms=args.sms)
        theirs = tree.policies(device) if tree else {}
        if taken := policies.keys() & theirs:
            raise ValueError(f"--headers takes the name {min(taken)!r}; give your --policy another")
        if tree and not any(policy(problem) for policy in theirs.values() for problem in problems):
            raise ValueError("the tree has no policy for these problems; mend it, or leave out --headers")
        bench(problems, device, args.out, cub=cub, selector=selector, policies=policies | theirs)
        return 0

    parser = commands.add_parser("bench", help="time the kernels beside CUB, PyTorch and a copy, and store the rows")
    parser.set_defaults(run=run)
    parser.add_argument("algorithms", nargs="*", metavar="ALGORITHM", help=f"{', '.join(ALGORITHMS)} (default: all)")
    parser.add_argument("--out", type=Path, default=MEASUREMENTS, help="to append to (default: %(default)s)")
    parser.add_argument(
        "--policy",
        action="append",
        metavar="[NAME:]POLICY",
        help="also time this policy: changed fields, as in threads_per_block=128,items_per_thread=9; "
        "the JSON of `muhlab select`; or an annotation. Repeat it for several",
    )
    parser.add_argument("--headers", metavar="DIR", help="also check and time the policies of this muh tree")
    parser.add_argument(
        "--suite",
        choices=["auto"],
        help='time policy="auto" on problems drawn with --seed, and print the mean and worst ratio to each peer',
    )
    parser.add_argument("--portable", action="store_true", help="use no feature that only some cards have")
    parser.add_argument("--sms", type=int, metavar="N", help="confine the kernels to a slice of this many SMs")
    parser.add_argument("--cub-include", type=Path, metavar="DIR", help="time this CUB, built by the card's compiler")
    parser.add_argument("--cub-selector", type=Path, metavar="FILE", help="also time CUB under this exported header")
    problem_options = add_problem_options(parser, "the problems, by default the notebooks'")
