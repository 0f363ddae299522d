"""`muhlab probe` and `muhlab selftest`."""

import argparse
from pathlib import Path

from muhlab import files, hardware
from muhlab.checks import INT32_MAX, whole_number
from muhlab.commands import typed_like


def _probe(args: argparse.Namespace) -> int:
    from muhlab.lab.firstrun.probe import probe

    out = args.out
    if out.suffix.lower() != ".toml" or (out.exists() and not hardware.profile(out).probed):
        raise ValueError(f"--out is {out}; name a .toml file that is new, or that an earlier probe wrote")
    findings = probe(whole_number("--time-limit", args.time_limit))
    if findings.stopped:
        raise RuntimeError("the probe stopped at the check above, and wrote no profile")
    files.write_text(out, hardware.as_toml(findings.profile))
    print(f"Wrote {out}")
    return 0


def _selftest(args: argparse.Namespace) -> int:
    from muhlab.lab.firstrun.selftest import selftest

    out, seconds = args.out, whole_number("--time-limit", args.time_limit)
    passed = selftest(out, seconds, whole_number("--most-items", args.most_items, least=1000))
    if args.report:
        from muhlab.lab.reporting.report import write_report

        runs = write_report([], args.report, ["mode=recorded"], archives=[out])
        passed = passed and all(run.status == "finished" for run in runs)
    if not passed:
        raise RuntimeError(
            "not everything passed; the lines above say what failed, and `muhlab manual bi-v100` what it means"
        )
    return 0


def add(commands: argparse._SubParsersAction) -> None:
    probe = commands.add_parser("probe", help="write a profile from the live card")
    probe.set_defaults(run=_probe)
    probe.add_argument("--out", type=Path, default="probed.toml", help="default: %(default)s")

    selftest = commands.add_parser("selftest", help="probe the card, check every kernel on it and archive the results")
    selftest.set_defaults(run=_selftest)
    selftest.add_argument("--out", type=Path, default="selftest.zip", help="default: %(default)s")
    selftest.add_argument("--report", type=Path, metavar="DIR", help="then write a report that shows the archive")
    selftest.add_argument(
        "--most-items", type=typed_like(1), default=INT32_MAX, metavar="N", help="leave out larger inputs"
    )
    for parser in (probe, selftest):
        parser.add_argument(
            "--time-limit", type=int, default=300, metavar="SECONDS", help="for each check (default: %(default)s)"
        )
