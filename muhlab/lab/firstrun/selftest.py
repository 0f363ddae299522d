"""Every kernel against its reference on the live card, then a short benchmark, all kept in one archive."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import muhlab
from muhlab import files
from muhlab.lab import child, problems, results
from muhlab.lab.bench import bench
from muhlab.lab.firstrun import archive
from muhlab.lab.firstrun.probe import Findings, probe
from muhlab.lab.measure import Bout
from muhlab.lab.problems import CHAINED, Problem

SIZES = (1, 1000, 2**16 + 1, 2**20 + 3, 2**24)
BENCH_SIZES, BENCH_ROWS = (2**16, 2**20, 2**24, 2**26), (1, 64, 1024)
# Rows, length and k that reach each form of top-k: one block, packed, split, a full buffer, and a k beyond it.
TOPK_SHAPES = ((1, 100, 5), (4096, 256, 8), (1, 151936, 50), (2, 20_000, 5000), (64, 151936, 2048))
REPEATS = 3
CONVINCING_SIZE = SIZES[-1]  # a small input may never make one tile wait for another
NEVER_WAITING = (
    *(("merge", strategy) for strategy in ("", "fused")),
    *(("topk", strategy) for strategy in ("", "sampled")),
    *((algorithm, "multi_pass") for algorithm in CHAINED),
)
WAITING = tuple((algorithm, "lookback") for algorithm in CHAINED)


def cases(algorithm: str, most_items: int) -> list[Problem]:
    """Four-byte items from small to large, and narrow and wide ones at a middle size."""
    if algorithm == "topk":
        found = [Problem("topk", length, "float32", rows=rows, k=k) for rows, length, k in TOPK_SHAPES]
    else:
        found = getattr(problems, algorithm)(SIZES)
    middle = next(problem for problem in found if problem.size > 2**16)
    found.append(replace(middle, key_type="bfloat16", value_type=middle.value_type and "int8"))
    found.append(replace(middle, key_type="float64", value_type=middle.value_type and "int64"))
    return sorted((p for p in found if p.rows * p.size <= most_items), key=lambda p: p.rows * p.size)


def run_kernel(algorithm: str, strategy: str, most_items: int) -> Iterator[dict]:
    device = muhlab.gpu()
    changes: dict = {"strategy": strategy} if strategy else {}
    for problem in cases(algorithm, most_items):
        yield {"case": str(problem)}
        policy = muhlab.fit(
            replace(problem.policy("fitted", device.profile), **changes), device.profile, *problem.sizes
        )
        bout = Bout(problem, device)
        for _ in range(REPEATS):
            bout.ours("fitted", policy)


def run_bench(out: str, most_items: int) -> Iterator[dict]:
    chosen = [problem for name in (*CHAINED, "merge") for problem in getattr(problems, name)(BENCH_SIZES)]
    chosen += problems.topk(BENCH_ROWS)
    yield {"rows": len(bench([p for p in chosen if p.rows * p.size <= most_items], muhlab.gpu(), Path(out), cub=False))}


def _test(findings: Findings, kernels: tuple, seconds: int, most_items: int) -> bool:
    passed = True
    for algorithm, strategy in kernels:
        name = f"{algorithm} {strategy}".strip()
        if findings.stopped:
            findings.note(name, "not run")
            passed = False
            continue
        outcome = child.run(run_kernel, seconds, algorithm, strategy, most_items)
        last = outcome.found[-1]["case"] if outcome.found else "the start"
        if outcome.error:
            findings.note(name, f"FAILED at {last}", outcome.error)
        else:
            findings.note(name, f"passed {len(outcome.found)} cases, up to {last.partition(', ')[2]}")
        findings.stopped, passed = outcome.hung, passed and not outcome.error
    return passed


def selftest(out: Path, seconds: int, most_items: int) -> bool:
    """Writes the archive whatever fails, once the card has answered at all. True if every kernel passed."""
    archive.check_target(out)
    findings = probe(seconds)
    findings.lookback_pass_file.unlink(missing_ok=True)
    print("Kernels against NumPy", flush=True)
    passed = _test(findings, NEVER_WAITING, seconds, most_items)
    if not (passed and findings.profile.probed.get("publication")):
        findings.note("look-back", "not run: it needs cross-block publication and the kernels above")
    elif not _test(findings, WAITING, seconds, most_items):
        passed = False
    elif most_items >= CONVINCING_SIZE:
        files.write_text(findings.lookback_pass_file, "")

    rows = []
    if not findings.stopped:
        with tempfile.TemporaryDirectory() as folder:
            stored = Path(folder, "rows.csv")
            outcome = child.run(run_bench, 2 * seconds, str(stored), most_items)
            rows = results.read(stored) if stored.exists() else []
        findings.note("benchmark", f"{'FAILED after ' * bool(outcome.error)}{len(rows)} rows", outcome.error)
        passed = passed and not outcome.error
    archive.write(out, findings, rows)
    trusted = findings.profile.vendor == "nvidia" or findings.lookback_pass_file.exists()
    print(f"The default strategy on this card is {'look-back' if trusted else 'multi-pass'}. Wrote {out}")
    return passed
