"""The `muhlab` command."""

import argparse
import sys
from collections.abc import Sequence

from muhlab import __version__
from muhlab.commands import audit, bench, export, firstrun, lab, report, select, tune

COMMANDS = (select, audit, report, bench, tune, export, firstrun, lab)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="muhlab", description="A Jupyter lab for GPU tuning policies.")
    parser.add_argument("--version", action="version", version=f"muhlab {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add(commands)
    args, unknown = parser.parse_known_args(argv)
    if "passed_on" in args:
        args.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")

    try:
        return args.run(args)
    except KeyboardInterrupt:
        print("muhlab: interrupted", file=sys.stderr)
        return 130
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"muhlab: {message}", file=sys.stderr)
        return 1
