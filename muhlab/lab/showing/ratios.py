"""How policy="auto" did against its peers in the suite."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from muhlab.algorithm import ALGORITHMS
from muhlab.display import Table
from muhlab.lab.measuring import contenders, results
from muhlab.lab.showing import labels

LARGE_FROM = 2**22  # device times count apart from here on, so that cheap launches cannot carry a mean
# By the rival's name in stored rows: the name of our row, and the words for the pair.
PAIRS = {
    **{name: ("auto", label) for name, label in contenders.LIBRARIES.items()},
    "torch_wall": ("wall", "PyTorch, by the wall clock"),
    "wall": ("unseen_wall", "a repeated call, for a new shape"),
}
CAPTION = (
    "A cell gives the other's time over muhlab's, as the geometric mean and, in brackets, the worst case. "
    "Above 1, muhlab is faster."
)


class Ratio(NamedTuple):
    ours: results.Row
    rival: str
    value: float  # the rival's time over ours

    @property
    def is_large(self) -> bool:
        return self.ours["size"] * self.ours["rows"] >= LARGE_FROM

    @property
    def place(self) -> str:
        return f"{self.ours['build']} build" + ", 16 SMs" * results.is_slice(self.ours["device"])


def ratios(rows: Iterable[results.Row]) -> Iterator[Ratio]:
    """Only times of one problem, on one device and from one commit, are set against each other."""
    for run in labels.grouped(rows, [*results.CARD, "commit", *results.PROBLEM]).values():
        timed = {row["implementation"]: row for row in run}
        for rival, (ours, _) in PAIRS.items():
            if rival in timed and ours in timed:
                yield Ratio(timed[ours], rival, timed[rival]["median_us"] / timed[ours]["median_us"])


def against_libraries(rows: Iterable[results.Row]) -> list[Ratio]:
    """Without the ratios of a new shape to a repeated call, in which both sides are ours."""
    return [one for one in ratios(rows) if one.rival != "wall"]


def mean_and_worst(values: Sequence[float]) -> str:
    return f"{geometric_mean(values):.2f} ({min(values):.2f})" if values else ""


def summary(rows: Sequence[results.Row]) -> Table:
    """Of one card: a line for each algorithm and rival, and a column for each build and slice."""
    if len(cards := sorted({results.whole_card(row["device"]) for row in rows})) > 1:
        raise ValueError(f"a summary is of one card, and these rows are from {' and '.join(cards)}; choose one")
    lines: dict[tuple[str, str, str], dict[str, list[float]]] = {}
    for one in sorted(ratios(rows), key=_order):
        by_size = contenders.role(one.rival).clock == "device"
        items = ("from 2^22" if one.is_large else "under 2^22") if by_size else "all"
        line = lines.setdefault((labels.work(one.ours), PAIRS[one.rival][1], items), {})
        line.setdefault(one.place, []).append(one.value)
    places = sorted({place for line in lines.values() for place in line})
    cells = (
        {"algorithm": algorithm, "against": rival, "items": items}
        | {place: mean_and_worst(line.get(place, [])) for place in places}
        for (algorithm, rival, items), line in lines.items()
    )
    return Table(cells, f"{cards[0]}. {CAPTION}" if lines else "No peer was timed.")


def in_words(rows: Sequence[results.Row]) -> str:
    """What the summary comes to against the other libraries, with every loss counted."""
    sentences, compared = [], against_libraries(rows)
    for build in ("default", "portable"):
        if found := [one for one in compared if one.ours["build"] == build]:
            worst, losses = min(found, key=lambda one: one.value), sum(one.value < 1 for one in found)
            work = labels.work(worst.ours).partition(",")[0]
            sentences.append(
                f"The {build} build is slower than a rival in {losses} of {len(found)} comparisons. At worst, "
                f"its {work} is {worst.value:.2f} times as fast as {PAIRS[worst.rival][1]}."
            )
    return " ".join(sentences) or "No peer was timed."


def _order(one: Ratio) -> tuple[int, str, int, bool]:
    return (
        list(ALGORITHMS).index(one.ours["algorithm"]),
        labels.work(one.ours),
        list(PAIRS).index(one.rival),
        not one.is_large,
    )
