"""`muhlab tune`."""

import argparse
from dataclasses import fields
from functools import partial

import muhlab
from muhlab.algorithm import ALGORITHMS, named
from muhlab.checks import one_of
from muhlab.commands import add_problem_options
from muhlab.lab.reporting.parameters import convert
from muhlab.runtime.tunings import KERNELS


def _narrowed(algorithm: str, options: list[str]) -> dict[str, list]:
    kinds = {field.name: field.type for field in fields(named(algorithm).tuned_policy) if field.init}
    narrowed: dict[str, list] = {}
    for option in options:
        name, _, values = option.partition("=")
        example = {int: 1, bool: True}.get(kinds[one_of("field", name, kinds)], "text")  # type: ignore[arg-type]
        try:
            # Split here, since 128,256 is two numbers of threads and never one.
            narrowed.setdefault(name, []).extend(convert(word.strip(), example) for word in values.split(",") if word)
        except ValueError as error:
            raise ValueError(f"--field {name}: {error}") from None
    return narrowed


def _run(args: argparse.Namespace) -> int:
    options = vars(args)
    del options["run"]
    algorithm = options.pop("algorithm").replace("-", "_")
    narrowed = _narrowed(algorithm, options.pop("field", []))
    muhlab.tune(algorithm, fields=narrowed, progress=partial(print, flush=True), **options)
    return 0


def add(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "tune", help="search for the fastest policy on this card, and store it", argument_default=argparse.SUPPRESS
    )
    parser.set_defaults(run=_run)
    option = parser.add_argument
    option("algorithm", metavar="ALGORITHM", help=", ".join(ALGORITHMS))
    option("--seconds", type=float, help="of search, over all attempts with this store (default: 60)")
    option("--most-trials", type=int, metavar="N", help="also stop after this many")
    option("--field", action="append", metavar="NAME=A,B", help="the choices for one field; repeat it for more")
    option("--exportable", action="store_true", help="keep to what muh and CUB can express")
    option("--target", choices=KERNELS, help="whose kernel to time (default: muhlab)")
    option("--sms", type=int, metavar="N", help="tune for a slice of this many SMs")
    option("--portable", action="store_true", help="tune the portable build")
    option("--store", metavar="FILE", help="the trials' SQLite file (default: one beside your tunings)")
    option("--no-save", dest="save", action="store_false", help="write no tuning, and no store but one that is named")
    option("--scheduler", metavar="ADDRESS", help="spread the trials over this dask.distributed cluster")
    option("--replay", action="store_true", help="search a sweep that was recorded on an H100; needs no GPU")
    option("--time-limit", type=int, metavar="SECONDS", help="before a candidate counts as hung (default: 30)")
    add_problem_options(parser, "the problems, by default 2^24 items or 64 rows")
