"""`muhlab compare`."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from muhlab.display import Table


def _run(args: argparse.Namespace) -> int:
    from muhlab import lab
    from muhlab.lab.measuring import results

    limit = args.fail_if_slower
    if limit is not None and not 0 <= limit < math.inf:
        raise ValueError(f"--fail-if-slower is {limit}; it must be a percentage, from 0")
    changes = lab.compare(lab.load(args.before), lab.load(args.after))
    lines = [line for line in changes.lines if args.all or line["verdict"] != "same"]
    print(Table(lines, changes.caption))
    # A peer's or a copy's time says how the machine did, and not how muhlab did.
    ours = changes[~changes["implementation"].isin(results.PEERS)]
    if limit is not None and ours.empty:
        raise ValueError("the files share no times of muhlab's, so a slowdown cannot be ruled out")
    slower = ours[(ours["verdict"] == "slower") & (ours["after_us"] > ours["before_us"] * (1 + (limit or 0) / 100))]
    if limit is not None and len(slower):
        raise RuntimeError(f"{len(slower)} of muhlab's times got slower by more than {limit:g}%")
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
        help="exit with status 1 if one of muhlab's times is really slower, and by more than this (default: 0)",
    )
