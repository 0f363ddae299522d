"""Every kernel against its reference on the live card, then a short benchmark, all kept in one archive."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import muhlab
from muhlab import files
from muhlab.algorithm import ALGORITHMS
from muhlab.hardware import Profile
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.lab.firstrun import archive
from muhlab.lab.firstrun.probe import Findings, probe
from muhlab.lab.measuring import child, results
from muhlab.lab.measuring.bench import bench
from muhlab.lab.measuring.timing import Benchmark

REPEATS = 3
CONVINCING_SIZE = 2**24  # a small input may never make one tile wait for another
FORMS = [(name, str(strategy)) for name, record in ALGORITHMS.items() for strategy in record.strategies or [""]]
NEVER_WAITING = tuple(form for form in FORMS if form[1] != "lookback")
WAITING = tuple(form for form in FORMS if form[1] == "lookback")


def cases(algorithm: str, most_items: int) -> list[Problem]:
    """The usual types from small to large, and narrow and wide ones at a middle size."""
    found = list(case_of(algorithm).self_test())
    middle = next(problem for problem in found if problem.size > 2**16)
    found += [middle.with_types(*names) for names in middle.other_types]
    return sorted((problem for problem in found if problem.items <= most_items), key=lambda problem: problem.items)


def run_kernel(algorithm: str, strategy: str, most_items: int) -> Iterator[dict]:
    device = muhlab.gpu()
    changes: dict = {"strategy": strategy} if strategy else {}
    for problem in cases(algorithm, most_items):
        yield {"case": str(problem)}
        policy = muhlab.fit(
            replace(problem.policy("fitted", device.profile), **changes), device.profile, *problem.sizes
        )
        benchmark, auto = Benchmark(problem, device), problem.auto(device.profile, waits=strategy == "lookback")
        for _ in range(REPEATS):
            benchmark.ours("fitted", policy)
            if getattr(auto, "strategy", "") == strategy:
                benchmark.ours("auto", auto)


def run_bench(out: str, most_items: int) -> Iterator[dict]:
    chosen = [problem for case in map(case_of, ALGORITHMS) for problem in case.listed(case.axis.short)]
    yield {"rows": len(bench([p for p in chosen if p.items <= most_items], muhlab.gpu(), Path(out), cub=False))}


def _test(findings: Findings, kernels: Sequence[tuple[str, str]], seconds: int, most_items: int) -> set[str]:
    """Returns the algorithms that did not pass."""
    failed = set()
    for algorithm, strategy in kernels:
        name = f"{algorithm} {strategy}".strip()
        if findings.stopped:
            findings.note(name, "not run")
            failed.add(algorithm)
            continue
        outcome = child.run(run_kernel, seconds, algorithm, strategy, most_items)
        last = outcome.found[-1]["case"] if outcome.found else "the start"
        if outcome.error:
            findings.note(name, f"FAILED at {last}", outcome.error)
            failed.add(algorithm)
        else:
            findings.note(name, f"passed {len(outcome.found)} cases, up to {last.partition(', ')[2]}")
        findings.stopped = outcome.hung
    return failed


def selftest(out: Path, seconds: int, most_items: int) -> bool:
    """Writes the archive whatever fails, once the card has answered at all. True if every kernel passed."""
    archive.check_target(out)
    findings = probe(seconds)
    findings.lookback_pass_file.unlink(missing_ok=True)
    print("Kernels against NumPy", flush=True)
    failed = _test(findings, NEVER_WAITING, seconds, most_items)
    tried = [form for form in WAITING if form[0] not in failed and findings.profile.probed.get("publication")]
    for algorithm, strategy in (form for form in WAITING if form not in tried):
        findings.note(f"{algorithm} {strategy}", "not run: it needs cross-block publication and its form without waits")
    failed |= _test(findings, tried, seconds, most_items)
    passed = not failed
    trusted = [algorithm for algorithm, _ in tried if algorithm not in failed and most_items >= CONVINCING_SIZE]
    if trusted:
        files.write_text(findings.lookback_pass_file, "\n".join(trusted))

    rows = []
    if not findings.stopped:
        with tempfile.TemporaryDirectory() as folder:
            stored = Path(folder, "rows.csv")
            outcome = child.run(run_bench, 2 * seconds, str(stored), most_items)
            rows = results.read(stored) if stored.exists() else []
        findings.note("benchmark", f"{'FAILED after ' * bool(outcome.error)}{len(rows)} rows", outcome.error)
        passed = passed and not outcome.error
    archive.write(out, findings, rows)
    print(f"The default strategy on this card is {_default_strategy(findings, trusted)}. Wrote {out}")
    return passed


def _default_strategy(findings: Findings, trusted: Sequence[str]) -> str:
    if findings.profile.vendor == "nvidia" or len(trusted) == len(WAITING):
        return "look-back"
    return f"look-back for {', '.join(trusted)}, and multi-pass for the others" if trusted else "multi-pass"


def read_selftest(file: str | os.PathLike[str]) -> tuple[Profile, list[dict[str, str]]]:
    """The probed profile and the log in an archive of `muhlab selftest`. `load` gives the archive's measurements.

    The log has a dict for each check, with its name in `check` and its outcome in `result`.

    >>> hw, log = lab.read_selftest("selftest.zip")
    """
    found = archive.read(file)
    return found.profile, found.log
