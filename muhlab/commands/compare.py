"""`muhlab compare`."""

import argparse
import math
from pathlib import Path

from muhlab.display import Table


def _run(args: argparse.Namespace) -> int:
    from muhlab import lab
    from muhlab.lab.measuring.contenders import is_peer
    from muhlab.lab.showing.compare import Pairing

    limit = args.fail_if_slower
    if limit is not None and not 0 <= limit < math.inf:
        raise ValueError(f"--fail-if-slower is {limit}; it must be a percentage, from 0")
    pairing = Pairing(lab.load(args.before), lab.load(args.after))
    changes = pairing.table()
    lines = [line for line in changes.lines if args.all or line["verdict"] != "same"]
    print(Table(lines, changes.caption))
    if limit is None:
        return 0
    ours = changes[~changes["library"].map(is_peer)]
    if ours.empty:
        raise ValueError("the files share no times of muhlab's, so a slowdown cannot be ruled out")
    slower = ours[(ours["verdict"] == "slower") & (ours["after_us"] > ours["before_us"] * (1 + limit / 100))]
    faults = [f"{len(slower)} of muhlab's times got slower by more than {limit:g}%"] if len(slower) else []
    if lost := pairing.lost_of_ours():
        print(f"\n{Table(lost, f'{args.after} has no time for these:')}")
        example = "{contender} for {algorithm} of {input}, {size}".format(**lost[0])
        faults.append(
            f"{len(lost)} of muhlab's times in {args.before} are missing from {args.after}, such as {example}; "
            "measure them again, or remove them from the first file"
        )
    if faults:
        raise RuntimeError(", and ".join(faults))
    return 0


def add(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("compare", help="name what got faster or slower between two sets of measurements")
    parser.set_defaults(run=_run)
    for side in ("before", "after"):
        parser.add_argument(side, type=Path, metavar=side.upper(), help="a CSV of measurements, or a self-test's .zip")
    parser.add_argument("--all", action="store_true", help="also list what stayed the same")
    parser.add_argument(
        "--fail-if-slower",
        nargs="?",
        const=0,
        type=float,
        metavar="PERCENT",
        help="exit with status 1 if one of muhlab's times is missing from AFTER, or really slower by more than this "
        "(default: 0)",
    )
