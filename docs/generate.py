"""Writes the manual's figures from the shipped rows, tunings and notebooks: `python docs/generate.py`.

A page asks for a passage with the lines `<!-- generated: NAME -->` and `<!-- end -->`. What lies between them is
replaced by the result of the function NAME below. tests/test_manual.py fails while a passage or the picture is stale.
"""

import hashlib
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import HOST_US
from muhlab.lab.measuring import results
from muhlab.lab.measuring.results import Row
from muhlab.lab.measuring.significance import faster
from muhlab.lab.measuring.targets import (
    LARGE_FROM,
    Standing,
    against_tunings,
    auto_standings,
    default_on_whole_card,
    standings,
)
from muhlab.lab.showing import labels, target_plots
from muhlab.lab.showing.tables import speedup, with_spread
from muhlab.runtime import tunings

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
PICTURE = ROOT / "docs/speed.png"
PASSAGE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
QUESTIONS = {
    "06_delay": "Is it right to poll without sleeping while a block waits for earlier blocks (*delay v2*)?",
    "07_bits": "Is it right that top-k looks at 8 bits of a key in each pass (*bits=8*)?",
    "08_shared_memory": "Are the *caps* right, which shrink a block's tile of items to fit shared memory?",
}
CARD = results.MAIN_CARD
SLICE = f"16-SM slice of {CARD}"
BUILDS = ("portable", "default")
TABULATED = (2**20, 2**24, 2**28)  # and every shape of an algorithm that takes rows
OPTIONS = [name for name in results.PROBLEM if name not in results.FIXED]
JOBS = {
    "sample": "top-k then top-p sampling, against a full sort",
    "merge": "a step of beam search, against one `torch.topk`",
    "rle_encode": "encoding a chunk of a causal mask",
    "reduce_by_key": "positions and sums of a packed batch",
}

Contest = dict[str, Row]  # one problem's rows, by implementation
WRITERS: dict[str, Callable[[], str]] = {}


def passage(writer: Callable[[], str]) -> Callable[[], str]:
    WRITERS[writer.__name__] = writer
    return writer


def contests(device: str = CARD, build: str = "default", experiment: str = "") -> list[Contest]:
    """The latest row of each implementation, for each recorded problem."""
    found: dict[tuple, Contest] = {}
    for row in sorted(results.recorded([experiment], results.whole_card(device)), key=lambda row: row["time"]):
        if (row["device"], row["build"]) == (device, build):
            problem = [row[name] for name in (*labels.SERIES, "k", "size", "rows", *OPTIONS)]
            found.setdefault((list(ALGORITHMS).index(row["algorithm"]), *problem), {})[row["implementation"]] = row
    return [found[problem] for problem in sorted(found)]


def default(contest: Contest) -> Row:
    return next(contest[name] for name in results.OURS if name in contest)


def as_muh(contest: Contest) -> Row:
    """Where muh has no policy, the default stands in."""
    return contest.get("muh") or contest.get("fitted") or default(contest)


def against_torch(contest: Contest) -> Row | None:
    """Our row that is fair to set against PyTorch's: if that one waits for a count, so must ours."""
    if "torch" not in contest:
        return None
    peer = case_of(contest["torch"]["algorithm"]).torch
    return contest.get("waiting") if peer and peer.waits else default(contest)


@cache
def targets() -> list[Standing]:
    return list(standings(results.recorded(["", "peers"])))


def other_cards() -> list[str]:
    return sorted({results.whole_card(row["device"]) for row in results.shipped()} - {CARD})


def short(card: str) -> str:
    """Such as "H100"."""
    return card.removeprefix("NVIDIA ").split()[0]


@cache
def auto_targets(card: str = CARD) -> list[Standing]:
    found = auto_standings(results.recorded(["auto"], card))
    return [one for one in found if card == CARD or default_on_whole_card([one.target])]


def against(*rivals: str, card: str = CARD) -> list[Standing]:
    return [one for one in auto_targets(card) if one.target.rival in rivals]


def pooled(found: Iterable[Standing]) -> list[float]:
    return [ratio for one in found for ratio in one.ratios.values()]


def score(found: Sequence[Standing]) -> str:
    return f"{sum(one.outcome == 'met' for one in found)} of its {len(found)}"


def table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *lines))


def standing_table(found: Sequence[Standing], card: str = CARD) -> str:
    if not pooled(found):
        return f"No run of these targets is recorded on an {card}."
    shown = target_plots.table(found, card)
    return table([f"Work on an {short(card)}", *(name.capitalize() for name in shown.columns[1:])], shown.cells)


def prose(text: str, bullet: bool = False) -> str:
    first, later = ("- ", "  ") if bullet else ("", "")
    return textwrap.fill(text, 120, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def span(values: Iterable[float], decimals: int = 2) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{value:.{decimals}f}" for value in ordered[:1] + ordered[-1:]))


def ratios(found: Iterable[Contest], ours: Callable[[Contest], Row | None], rival: str) -> list[float]:
    return [one[rival]["median_us"] / row["median_us"] for one in found if rival in one and (row := ours(one))]


def versus(ours: Row | None, rival: Row | None) -> str:
    return speedup(ours, rival).removesuffix("x").replace("~", r"\~") if ours and rival else ""


def problem(row: Row) -> list[str]:
    return [f"`{row['algorithm']}`, {labels.series(row)}", labels.size(row)]


def takes_rows(row: Row) -> bool:
    return case_of(row["algorithm"]).axis.field == "rows"


def tabulated(found: list[Contest]) -> list[Contest]:
    return [one for one in found if takes_rows(default(one)) or default(one)["size"] in TABULATED]


@passage
def answers() -> str:
    found = []
    for name, question in QUESTIONS.items():
        cells = json.loads((ROOT / f"notebooks/{name}.ipynb").read_bytes())["cells"]
        notes = (output.get("metadata", {}).get("muhlab", {}) for cell in cells for output in cell.get("outputs", ()))
        answer = next(note["answer"] for note in notes if "answer" in note)
        found.append(prose(f"**{question}** {answer} ([Notebook](notebooks/{name}.ipynb))", bullet=True))
    return "\n".join(found)


@passage
def cards() -> str:
    others = "".join(f" Only the figures that name the {short(card)} come from an {card}." for card in other_cards())
    return prose(
        f"**Nothing has yet run on a BI-V100.** The times in this project come from an {CARD}, either the whole card "
        f"or a *slice* of 16 of its SMs, which is as many as a BI-V100 has.{others} A *case* below is one input in one "
        "kernel."
    )


def build_table(portable: bool, cards: Sequence[str]) -> str:
    """A column without any recorded figure is left out."""
    columns = {f"Device time, 16 SMs of an {short(CARD)}": (CARD, "cub", True)}
    for card in cards:
        columns[f"Device time, whole {short(card)}"] = card, "cub", False
        columns[f"Wall clock, whole {short(card)}"] = card, "torch_wall", False
    found: dict[str, dict[str, list[float]]] = {}
    for heading, (card, rival, sliced) in columns.items():
        for target, measured, _ in against(rival, card=card):
            for one, ratio in measured.items() if (target.portable, target.sliced) == (portable, sliced) else ():
                if rival != "cub" or one.items >= LARGE_FROM:
                    found.setdefault(heading, {}).setdefault(one.algorithm, []).append(ratio)
    lines = [
        [
            f"`{name}`",
            *(f"{geometric_mean(r):.2f} ({min(r):.2f})" if (r := c.get(name)) else "" for c in found.values()),
        ]
        for name in ALGORITHMS
        if case_of(name).drawn
    ]
    return table([f"{'Portable' if portable else 'Default'} build", *found], lines)


@passage
def headline() -> str:
    return f"{build_table(True, [CARD])}\n\n{build_table(False, [CARD, *other_cards()])}"


@passage
def beside_the_headline() -> str:
    sentences = []
    for card in (CARD, *other_cards()):
        groups = {"against CUB": ("cub",), "against PyTorch": ("torch", "torch_wall"), "for unseen shapes": ("wall",)}
        scores = [
            f"{score(found)} targets {words}"
            for words, rivals in groups.items()
            if pooled(found := against(*rivals, card=card))
        ]
        if scores:
            listed = " and ".join(filter(None, (", ".join(scores[:-1]), scores[-1])))
            sentences.append(f"Without tuning on the {short(card)}, muhlab meets {listed}.")
    if large_k := pooled(against("torch")):
        sentences.append(
            f"With a k from 2049 to the whole row, top-k is {span(large_k)} times as fast as `torch.topk` on the H100."
        )
    if unseen := pooled(against("wall")):
        sentences.append(
            f"On the H100, a call with a shape that has not been seen before takes {span(1 / r for r in unseen)} times "
            "as long as a repeated one."
        )
    sampling = pooled(one for one in targets() if one.target.name.startswith("portable sampling, t"))
    sentences.append(
        f"On the H100, the portable sampler is {span(sampling)} times as fast as FlashInfer's, and "
        f"{geometric_mean(sampling):.2f} times in the mean."
    )
    return "\n".join(prose(sentence, bullet=True) for sentence in sentences)


@passage
def auto_summary() -> str:
    seeds = " or ".join(map(str, sorted({one.target.problems[0].seed for one in against("cub")})))
    return prose(
        f"On the H100, muhlab meets {score(against('cub'))} targets against CUB. Each target's problems were drawn "
        f'with seed {seeds}, and timed before any rule of "auto" had been adjusted on that seed.'
    )


@passage
def auto_table() -> str:
    return standing_table(against("cub"))


@passage
def pytorch_table() -> str:
    return standing_table(against("torch", "torch_wall", "wall"))


def in_both_builds(rival: str, headings: Sequence[str], cells: Callable[[Contest], Sequence[str]]) -> str:
    """A line for each problem of "auto" that has this rival on the whole H100."""
    lines: dict[tuple[str, ...], dict[str, Sequence[str]]] = {}
    for build in BUILDS:
        for one in (one for one in contests(CARD, build, "auto") if rival in one):
            lines.setdefault(tuple(problem(one[rival])), {})[build] = cells(one)
    if not lines:
        return f"No such times are recorded on an {CARD}."
    blank = [""] * len(headings)
    return table(
        ["Work on an H100", "Items", *(f"{build.capitalize()}, {name}" for build in BUILDS for name in headings)],
        ([*work, *(cell for build in BUILDS for cell in found.get(build, blank))] for work, found in lines.items()),
    )


@passage
def large_k() -> str:
    def cells(one: Contest) -> list[str]:
        return [with_spread(one["auto"]), versus(one["auto"], one["torch"])]

    return in_both_builds("torch", ["µs", "vs PyTorch"], cells)


@passage
def whole_calls() -> str:
    def cells(one: Contest) -> list[str]:
        return [with_spread(one["wall"], 0), versus(one["wall"], one["torch_wall"]), with_spread(one["unseen_wall"], 0)]

    return in_both_builds("torch_wall", ["µs", "vs PyTorch", "unseen, µs"], cells)


@passage
def other_card_tables() -> str:
    parts = []
    for card in other_cards():
        parts.append(prose(f"On a whole {card}, the default build meets {score(auto_targets(card))} targets."))
        parts.append(standing_table(auto_targets(card), card))
    return "\n\n".join(parts) or "No other card's run is recorded."


@passage
def auto_against_others() -> str:
    places = {"whole card": CARD, "16 SMs": SLICE}
    lines = []
    for build, part in product(BUILDS, places):
        found = contests(places[part], build, "auto")
        speeds = (ratios(found, itemgetter("auto"), name) for name in ("cub", "fitted", "multi_pass", "tuned"))
        lines.append([f"{build}, {part}", *(f"{geometric_mean(r):.2f} ({len(r)})" if r else "" for r in speeds)])
    return table(["Build on an H100", "vs CUB", "vs muh's policy", "vs no waiting", "vs a tuning"], lines)


@passage
def targets_summary() -> str:
    others = [f'"{one.target.name}" ({one.outcome})' for one in targets() if one.outcome != "met"]
    rest = f" These are not met: {'; '.join(others)}." * bool(others)
    return prose(f"On the H100, muhlab meets {len(targets()) - len(others)} of these {len(targets())} targets.{rest}")


@passage
def host_time() -> str:
    found = [one for one in contests(experiment="peers") if "host" in one]
    ours, trivial = ([one[name]["median_us"] for one in found] for name in ("host", "torch_host"))
    return prose(
        f"On the H100's host, a repeated call on GPU arrays takes {span(ours, 0)} µs to return. Of the {len(ours)} "
        f"problems timed in this way, {sum(us > HOST_US for us in ours)} take over {HOST_US} µs. One trivial PyTorch "
        f"operation takes {span(trivial, 0)} µs there."
    )


@passage
def versions() -> str:
    rows = results.shipped()
    drivers = " and ".join(sorted({row["driver"] for row in rows}))
    cub, torch = (
        " and ".join(sorted({row["version"] for row in rows if row["implementation"] == name}))
        for name in ("cub", "torch")
    )
    others = "".join(f" Only those that name the {short(card)} are from an {card}." for card in other_cards())
    return prose(
        f"The times on this page are from an {CARD} or a slice of 16 of its SMs.{others} They were taken with "
        f"{drivers}, CUB {cub} and PyTorch {torch}."
    )


@passage
def default_build() -> str:
    lines = [
        [
            *problem(ours := default(one)),
            with_spread(ours),
            versus(ours, one["copy"]),
            versus(ours, one.get("cub")),
            versus(against_torch(one), one.get("torch")),
            versus(as_muh(one), one.get("cub")),
        ]
        for one in tabulated(contests())
    ]
    return table(["Work", "Items", "H100, µs", "vs copy", "vs CUB", "vs PyTorch", "muh's policy, vs CUB"], lines)


@passage
def portable_build() -> str:
    lines = [
        [
            *problem(ours := default(one)),
            with_spread(ours),
            *(versus(row, one["cub"]) for row in (ours, one.get("multi_pass"), as_muh(one))),
        ]
        for one in tabulated(contests(build="portable"))
        if "cub" in one
    ]
    return table(["Work", "Items", "H100, µs", "vs CUB", "No waiting, vs CUB", "muh's policy, vs CUB"], lines)


@passage
def slice_scan() -> str:
    names = {
        "auto": 'muhlab, "auto"',
        "muh": "muhlab, muh's policy",
        "cub_muh": "CUB, muh's policy",
        "cub_exported": "CUB, exported tuning",
    }
    lines = [
        [*problem(one["cub"]), with_spread(one["cub"]), *(versus(one.get(name), one["cub"]) for name in names)]
        for one in contests(SLICE)
    ]
    return table(["Work", "Items", "CUB's default on 16 SMs of an H100, µs", *names.values()], lines)


@passage
def decode_step() -> str:
    lines = []
    for one in (one for one in contests(experiment="decode") if one["after"]["algorithm"] in JOBS):
        before, after = one["before"], one["after"]
        times = with_spread(before, 0), with_spread(after, 0), versus(after, before)
        lines.append([JOBS[after["algorithm"]], labels.size(after), *times])
    return table(["Job on an H100", "Items", "PyTorch alone, µs", "With muhlab, µs", "Ratio"], lines)


@passage
def sampling() -> str:
    uses = [one.target for one in targets() if one.target.name.startswith("sampling") and one.target.mean]
    found = {results.problem_of(one["copy"]): one for one in contests(experiment="peers")}
    lines = []
    for alike in zip(*(use.problems for use in uses), strict=True):
        pairs = [(default(found[one]), found[one]["flashinfer"]) for one in alike]
        cells = (cell for ours, theirs in pairs for cell in (with_spread(ours), versus(ours, theirs)))
        lines.append([labels.size(pairs[0][0]), *cells])
    names = (use.name.removeprefix("sampling, ").capitalize() for use in uses)
    return table(["Items on an H100", *(text for name in names for text in (f"{name}, µs", "vs FlashInfer"))], lines)


@passage
def targets_table() -> str:
    return standing_table(targets())


@passage
def auto_against_tunings() -> str:
    return standing_table(list(standings(results.recorded(["peers"]), against_tunings())))


@passage
def search() -> str:
    runs: dict[str, list[Row]] = {}
    for row in sorted(results.recorded(["search"]), key=lambda row: row["run"]):
        runs.setdefault(row["policy"], []).append(row)
    # They were stored in this order, and under one name.
    names = ("the search's winner", "the best of the sweep", "muh's policy")
    lines = [
        [name, "{threads_per_block} x {items_per_thread}".format(**json.loads(policy)), *map(with_spread, rows)]
        for name, (policy, rows) in zip(names, runs.items(), strict=True)
    ]
    swept = len({row["policy"] for row in results.recorded(["sweep"])})
    first = next(iter(runs.values()))[0]
    opening = prose(f"The problem is {results.problem_of(first)}, and the sweep has {swept} policies.")
    return f"{opening}\n\n{table(['Policy on an H100', 'Threads x items', 'Run 1, µs', 'Run 2, µs'], lines)}"


@passage
def shipped_tunings() -> str:
    groups: dict[tuple[str, ...], list[tunings.Tuning]] = {}
    for one in (one for path in tunings.files_in(tunings.SHIPPED) for one in tunings.read(path)):
        work = f"`{one.algorithm}`, {'/'.join(one.types)}" + ", CUB's kernel" * (one.kernel == "cub")
        groups.setdefault((work, one.card, one.build, one.baseline), []).append(one)
    lines = []
    for (work, card, build, baseline), alike in groups.items():
        strategies = ", ".join(sorted({f"`{getattr(one.policy, 'strategy', '')}`" for one in alike}))
        gains = span(gain for one in alike for gain in one.speedups)
        ahead = f"{sum(one.beats_auto for one in alike)} of {len(alike)}" * (alike[0].kernel != "cub")
        lines.append([work, card.replace(CARD, "H100"), build, strategies, baseline, gains, ahead])
    headings = ["Work", "Device", "Build", "Strategies", "Baseline", "Times as fast as the baseline", 'Beat "auto"']
    return table(headings, lines)


@passage
def tuning_losses() -> str:
    found = [one for where in ((CARD,), (CARD, "portable"), (SLICE,)) for one in contests(*where) if "tuned" in one]
    losses = [one for one in found if faster(as_muh(one), one["tuned"])]
    opening = prose(
        f"In the benchmarks of this page, a tuning is the default for {len(found)} problems. It is really slower than "
        f"muh's policy on {len(losses)} of them."
    )
    lines = [
        [
            *problem(ours := one["tuned"]),
            ours["device"].replace(CARD, "H100"),
            ours["build"],
            versus(ours, as_muh(one)),
        ]
        for one in losses
    ]
    return opening + f"\n\n{table(['Work', 'Items', 'Device', 'Build', 'Tuned, vs muh'], lines)}" * bool(lines)


def refreshed(page: Path) -> str:
    return PASSAGE.sub(lambda old: f"{old[1]}\n{WRITERS[old[2]]()}\n\n{old[3]}", page.read_text(encoding="utf-8"))


def pictured() -> list[Row]:
    return [row for row in results.recorded(["auto"]) if row["implementation"] in ("auto", "cub")]


def fingerprint() -> str:
    """Of the picture's rows. The picture carries it, since its pixels vary with the version of matplotlib."""
    lines = sorted(" ".join(str(row[name]) for name in (*results.CONTENDER, "median_us")) for row in pictured())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def main() -> None:
    for page in PAGES:
        page.write_text(refreshed(page), encoding="utf-8")
    figure = lab.plot(pd.DataFrame(pictured()), kind="ratios")
    figure.savefig(PICTURE, dpi=100, metadata={"Rows": fingerprint()})


if __name__ == "__main__":
    main()
