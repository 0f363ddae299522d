"""`muhlab select`."""

import argparse
import inspect
import json
from dataclasses import replace
from typing import Any

import muhlab
from muhlab.algorithm import by_selector
from muhlab.hardware import AS_ASSUMED, ASSUMED


def add(commands: argparse._SubParsersAction) -> None:
    def run(args: argparse.Namespace) -> int:
        hw = muhlab.profile(args.profile)
        if args.smem_per_block is not None:
            hw = replace(hw, smem_per_block=args.smem_per_block)
        arguments = {name: getattr(args, name) for name in args.names}
        selector = args.selector
        if args.headers is not None:
            from muhlab.lab.tree.selectors_from import selectors_from

            selector = getattr(selectors_from(args.headers), selector.__name__)
        policy = selector(hw, **arguments)
        if args.fitted:
            policy = muhlab.fit(policy, hw, args.key_size, arguments.get("value_size", 0))
        print(json.dumps(policy.as_dict(), indent=2) if args.json else f"{policy}\n\n{policy.explain()}")
        return 0

    select = commands.add_parser("select", help="print muh's policy for an algorithm, and how it was derived")
    algorithms = select.add_subparsers(title="algorithms", metavar="ALGORITHM", required=True)
    for name, (selector, _) in by_selector().items():
        aliases = [name.replace("_", "-")] * ("_" in name)
        parser = algorithms.add_parser(name, aliases=aliases, help=selector.__doc__)
        _, *arguments = inspect.signature(selector).parameters.values()
        parser.set_defaults(run=run, selector=selector, names=[argument.name for argument in arguments])
        for argument in arguments:
            option, default = f"--{argument.name.replace('_', '-')}", argument.default
            how: Any = {"action": argparse.BooleanOptionalAction} if isinstance(default, bool) else {"type": int}
            parser.add_argument(option, default=default, help="default: %(default)s", **how)
        parser.add_argument(
            "--profile", default=ASSUMED, help=f"a name or a .toml file (default: {ASSUMED}, {AS_ASSUMED})"
        )
        parser.add_argument("--headers", metavar="DIR", help="ask the selector of this muh tree")
        parser.add_argument("--smem-per-block", type=int, metavar="BYTES", help="in place of the profile's")
        parser.add_argument("--fitted", action="store_true", help="make the answer legal for the profile's card")
        parser.add_argument("--json", action="store_true", help="print the fields alone, as JSON")
