"""`muhlab audit`."""

import argparse
import json
from dataclasses import replace

from muhlab.hardware import AS_ASSUMED, ASSUMED, REPORTED, profile


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        from muhlab.lab.audit import audit, output

        hw = profile(REPORTED if args.profile is None else args.profile)
        if args.smem_per_block is not None:
            hw = replace(hw, smem_per_block=args.smem_per_block)
        found = audit(hw, args.headers, args.extra_size)
        if args.json:
            print(json.dumps(output.as_json(found, by_default=args.profile is None), indent=2))
        else:
            print(output.as_text(found))
        return 0 if found.passed else 1

    parser = commands.add_parser(
        "audit", help="check every selector's policies against a card; fails if one is illegal"
    )
    parser.set_defaults(run=run)
    parser.add_argument(
        "profile",
        nargs="?",
        metavar="PROFILE",
        help=f"a name or a .toml file (default: {REPORTED}; {ASSUMED} is {AS_ASSUMED})",
    )
    parser.add_argument("--headers", metavar="DIR", help="compile and audit every tuning header of this muh tree")
    parser.add_argument("--smem-per-block", type=int, metavar="BYTES", help="in place of the profile's")
    parser.add_argument(
        "--extra-size", type=int, action="append", default=[], metavar="BYTES", help="besides 1 to 16; may be repeated"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
