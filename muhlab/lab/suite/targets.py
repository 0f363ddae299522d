"""What each kernel is to reach on an H100, and how stored rows stand against that."""

from collections.abc import Iterator, Sequence
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

from muhlab.lab import problems, results
from muhlab.lab.problems import Problem
from muhlab.lab.tables import Table

HOST_US = 25
LARGE = 2**28
RIVALS = {"cub": "CUB", "cub_unordered": "unordered CUB", "copy": "a copy", "torch_wall": "PyTorch"}


class Target(NamedTuple):
    """A ratio is the rival's time over ours. With no rival, `HOST_US` stands in for its time."""

    name: str
    problems: Sequence[Problem]
    least: float  # on every problem
    mean: float = 0  # geometric
    rival: str = "cub"
    ours: str = "muhlab"
    portable: bool = False
    sliced: bool = False

    @property
    def against(self) -> str:
        return RIVALS.get(self.rival, f"{HOST_US} µs")


def _topk(rows: int, length: int = 151936, k: int = 50, key_type: str = "float32", workload: str = "") -> Problem:
    return Problem("topk", length, key_type, workload=workload, rows=rows, k=k)


def _rle(key_type: str, workload: str) -> Problem:
    return Problem("rle_encode", LARGE, key_type, workload=workload)


def _scan(size: int) -> Problem:
    return Problem("scan_by_key", size, "int32", "float32")


def _merges(size: int) -> list[Problem]:
    return [Problem("merge", size, "float32", values) for values in (None, "int32")]


_AXES = (1, 8, 64, 256, 1024), (32000, 151936, 262144), (20, 50, 512, 2048)
_GRID = [_topk(*point) for point in product(*_AXES, ("float32", "bfloat16"), ("logits", "normal"))]
# Between the grid's shapes, and at odd lengths: a tuning must be no table of the grid.
_BETWEEN = [
    _topk(rows, length, k, key_type)
    for length, k in ((50257, 100), (128256, 1000), (200019, 30))
    for rows, key_type in product((3, 40, 150, 600), ("float32", "float16"))
]
_HARD = ("ascending", "all_equal", "narrow_range", "mostly_masked")
_MASK, _RUNS_OF_4 = _rle("uint8", "causal_mask"), _rle("int32", "random_runs_4")
_BYTE_RUNS, _INT_RUNS = (_rle(key_type, "random_runs_256") for key_type in ("uint8", "int32"))
_REDUCES = [
    p for name in problems.WORKLOADS["reduce_by_key"] for p in problems.reduce_by_key((2**24, LARGE), workload=name)
]

TARGETS = [
    Target("top-k, all shapes", _GRID, 1, mean=2),
    Target("top-k, shapes in between", _BETWEEN, 1, mean=2),
    Target("top-k, 1024 x 151936", [_topk(1024)], 0.85, rival="copy"),
    Target("top-k, hard rows", [_topk(rows, workload=name) for name in _HARD for rows in (1, 64, 1024)], 0.8),
    Target("top-k, 16384 x 256", [_topk(16384, 256, 8)], 1.5, rival="cub_unordered"),
    Target("encode, uint8 mask and runs of 256", [_MASK, _BYTE_RUNS], 4),
    Target("encode, int32 runs of 256", [_INT_RUNS], 1.5),
    Target("encode, int32 runs of 4", [_RUNS_OF_4], 1.2),
    *(Target(f"scan, 2^{power}", [_scan(2**power)], least) for power, least in ((20, 1), (24, 1.05), (28, 1))),
    Target("scan, 2^26 on a 16-SM slice", [_scan(2**26)], 1.6, sliced=True),
    *(Target(f"merge, 2^{power}", _merges(2**power), least) for power, least in ((20, 1.3), (24, 1.1), (28, 1))),
    Target("reduce-by-key, 2^24 and 2^28", _REDUCES, 1),
    Target("sort, keys and pairs, 2^24 and 2^28", problems.radix_sort((2**24, LARGE)), 0.9),
    Target(
        "top-k, one row of 2^28",
        [_topk(1, LARGE, 2048, workload=w) for w in ("logits", "normal")],
        1,
        rival="cub_unordered",
    ),
    Target("portable top-k, 256 rows and more", [p for p in _GRID if p.rows >= 256], 2, portable=True),
    Target("portable encode, runs of 256", [_BYTE_RUNS, _INT_RUNS], 1.25, portable=True),
    Target("portable, the rest at 2^28", [_MASK, _RUNS_OF_4, _scan(LARGE), *_merges(LARGE)], 0.8, portable=True),
    Target("a call's host time", [_topk(1), _topk(1024), _scan(2**20), *_merges(2**20)], 1, rival="", ours="host"),
    Target("top-k, wall clock", _GRID, 1, rival="torch_wall", ours="wall"),
]


class Standing(NamedTuple):
    target: Target
    ratios: dict[Problem, float]  # of those that were measured
    shares: list[float]  # of the copy's speed

    @property
    def outcome(self) -> str:
        ratios, target = self.ratios.values(), self.target
        if len(ratios) < len(target.problems):
            return f"{len(ratios)} of {len(target.problems)} measured"
        if short := sum(ratio < target.least for ratio in ratios):
            return f"missed on {short} of {len(ratios)}"
        return "met" if geometric_mean(ratios) >= target.mean else "mean missed"


def standings(rows: Sequence[results.Row], targets: Sequence[Target] = TARGETS) -> Iterator[Standing]:
    """`rows` come from one run of the suite."""
    times: dict[tuple, dict[str, float]] = {}
    for row in rows:
        case = (results.problem_of(row), row["build"] == "portable", results.is_slice(row["device"]))
        times.setdefault(case, {"": HOST_US})[row["implementation"]] = row["median_us"]
    for target in targets:
        found = {problem: times.get((problem, target.portable, target.sliced), {}) for problem in target.problems}
        found = {problem: us for problem, us in found.items() if {target.ours, target.rival} <= us.keys()}
        ratios = {problem: us[target.rival] / us[target.ours] for problem, us in found.items()}
        yield Standing(target, ratios, [us["copy"] / us["muhlab"] for us in found.values() if target.ours == "muhlab"])


def table(found: Sequence[Standing], card: str) -> Table:
    def line(standing: Standing) -> dict[str, str]:
        target, ratios = standing.target, standing.ratios.values()
        return {
            "work": target.name,
            "against": target.against,
            "target": f"{target.least:g}x" + f", mean {target.mean:g}x" * bool(target.mean),
            "least": f"{min(ratios):.2f}x" if ratios else "",
            "mean": f"{geometric_mean(ratios):.2f}x" if ratios else "",
            "of the roof": f"{geometric_mean(standing.shares):.0%}" if standing.shares else "",
            "outcome": standing.outcome,
        }

    return Table(map(line, found), f"{card}. Above 1x, muhlab is faster; means are geometric.")
