"""Writes the manual's figures from the shipped rows, tunings and notebooks: `python docs/generate.py`.

A page asks for a passage with the lines `<!-- generated: NAME -->` and `<!-- end -->`. What lies between them is
replaced by the result of the function NAME below. tests/test_manual.py fails while a passage or the picture is stale.
"""

import hashlib
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

import muhlab
from muhlab import lab
from muhlab.algorithm import ALGORITHMS
from muhlab.devices.cuda import OPTIONAL_FEATURES
from muhlab.kernels.rle_encode.record import RULES, rule_for
from muhlab.lab.cases import case_of
from muhlab.lab.measuring import contenders, results
from muhlab.lab.measuring.results import Row
from muhlab.lab.showing import labels
from muhlab.lab.showing.ratios import Ratio, mean_and_worst, summary
from muhlab.lab.showing.ratios import ratios as suite_ratios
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
# The sampler's uses, by their top_k and top_p in stored rows.
USES = {"Top-k and top-p": ("50", "0.9"), "Top-p alone": ("0", "0.9"), "Temperature alone": ("0", "1.0")}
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
    ours = (name for name, role in contenders.ROLES.items() if contenders.may_be_default(role._asdict()))
    return next(contest[name] for name in ours if name in contest)


def as_muh(contest: Contest) -> Row:
    """Where muh has no policy, the default stands in."""
    return contest.get("muh") or contest.get("fitted") or default(contest)


def against_torch(contest: Contest) -> Row | None:
    """Our row that is fair to set against PyTorch's: if that one waits for a count, so must ours."""
    if "torch" not in contest:
        return None
    peer = case_of(contest["torch"]["algorithm"]).torch
    return contest.get("waiting") if peer and peer.waits else default(contest)


def other_cards() -> list[str]:
    return sorted({results.whole_card(row["device"]) for row in results.shipped()} - {CARD})


def short(card: str) -> str:
    """Such as "H100"."""
    return card.removeprefix("NVIDIA ").split()[0]


def against(rival: str, card: str = CARD) -> list[Ratio]:
    return [one for one in suite_ratios(results.recorded(["auto"], card)) if one.rival == rival]


def sampled(build: str, workload: str = "logits", use: str = "") -> list[Contest]:
    """The sampler's grid of problems beside FlashInfer, for one of USES or for all."""
    found = [one for one in contests(CARD, build, "peers") if "flashinfer" in one]
    found = [one for one in found if one["copy"]["workload"] == workload]
    return [one for one in found if not use or (one["copy"]["top_k"], one["copy"]["top_p"]) == USES[use]]


def table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *lines))


def summary_table(card: str) -> str:
    shown = summary(results.recorded(["auto"], card))
    headings = [f"Work on an {short(card)}", *(name[0].upper() + name[1:] for name in shown.columns[1:])]
    return table(headings, ([f"`{name}`", *cells] for name, *cells in shown.cells))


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
        for one in against(rival, card):
            place = one.ours["build"] == "portable", results.is_slice(one.ours["device"])
            if place == (portable, sliced) and (rival != "cub" or one.is_large):
                found.setdefault(heading, {}).setdefault(one.ours["algorithm"], []).append(one.value)
    lines = [
        [f"`{name}`", *(mean_and_worst(column.get(name, [])) for column in found.values())]
        for name in ALGORITHMS
        if any(name in column for column in found.values())
    ]
    return table([f"{'Portable' if portable else 'Default'} build", *found], lines)


@passage
def headline() -> str:
    return f"{build_table(True, [CARD])}\n\n{build_table(False, [CARD, *other_cards()])}"


@passage
def beside_the_headline() -> str:
    large_k = [one.value for one in against("torch") if one.ours["algorithm"] == "topk"]
    unseen = [1 / one.value for one in against("wall")]
    sampling = [one.value for one in against("flashinfer") if one.ours["build"] == "portable"]
    sentences = (
        f"With a k from 2049 to the whole row, top-k is {span(large_k)} times as fast as `torch.topk` on the H100.",
        f"On the H100, a call with a shape that has not been seen before takes {span(unseen)} times as long as a "
        "repeated one.",
        f"On the H100, the portable sampler is {span(sampling)} times as fast as FlashInfer's, and "
        f"{geometric_mean(sampling):.2f} times in the mean. It [can lose](docs/sampling.md#speed) with a k of over "
        "10,000 on a few rows.",
    )
    return "\n".join(prose(sentence, bullet=True) for sentence in sentences)


@passage
def auto_table() -> str:
    seeds = " or ".join(map(str, sorted({one.ours["seed"] for one in against("cub")})))
    opening = prose(
        f'These problems were drawn with seed {seeds}, and timed before any rule of "auto" had been adjusted on that '
        "seed."
    )
    return f"{opening}\n\n{summary_table(CARD)}"


@passage
def encode_rules() -> str:
    h100, scores = muhlab.profile("h100"), dict[int, list[float]]()
    for build, (device, sms) in product(BUILDS, ((CARD, h100.sm_count), (SLICE, 16))):
        lacking: dict = dict.fromkeys(OPTIONAL_FEATURES if build == "portable" else (), False)
        hw = replace(h100, sm_count=sms, **lacking)
        for one, name in product(contests(device, build, "auto"), ("auto", "multi_pass")):
            if "cub" in one and name in one and one[name]["algorithm"] == "rle_encode":
                work, ran = results.problem_of(one[name]), json.loads(one[name]["policy"])
                rule = rule_for(hw, work.sizes[0], work.record.regime(hw, *work.sizes, work.shape), name == "auto")
                tile = ran["threads_per_block"], ran["items_per_thread"], ran.get("strategy", "lookback")
                if tile == (rule.threads, rule.items[work.sizes[0]], rule.strategy):  # unless it had to be fitted
                    scores.setdefault(RULES.index(rule), []).append(one["cub"]["median_us"] / one[name]["median_us"])
    lines = []
    for number, rule in enumerate(RULES):
        words = [", ".join(text.split()) or "any" for text in (rule.card, rule.regimes)]
        keys, score = ", ".join(map(str, rule.items)), scores.get(number, [])
        lines.append([*words, keys, f"`{rule.strategy}`", str(len(score)), mean_and_worst(score)])
    return table(["Card", "Input", "Bytes of a key", "Strategy", "Cases on an H100", "vs CUB"], lines)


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
    return "\n\n".join(map(summary_table, other_cards())) or "No other card's run is recorded."


@passage
def auto_against_others() -> str:
    places = {"whole card": CARD, "16 SMs": SLICE}
    lines = []
    for build, part in product(BUILDS, places):
        found = contests(places[part], build, "auto")
        speeds = (ratios(found, itemgetter("auto"), name) for name in ("cub", "fitted", "multi_pass"))
        lines.append([f"{build}, {part}", *(f"{geometric_mean(r):.2f} ({len(r)})" if r else "" for r in speeds)])
    return table(["Build on an H100", "vs CUB", "vs muh's policy", "vs no waiting"], lines)


@passage
def host_time() -> str:
    cards, found = (CARD, *other_cards()), dict[str, dict[str, list[float]]]()
    for card in cards:
        for row in results.recorded(["auto"], card):
            peer = case_of(row["algorithm"]).torch
            if row["implementation"] in ("host", "torch_host") and not (peer and peer.waits):
                name = f"`{row['algorithm']}`" if row["implementation"] == "host" else "one trivial PyTorch operation"
                found.setdefault(name, {}).setdefault(card, []).append(row["median_us"])
    lines = ([name, *(span(found[name].get(card, []), 0) for card in cards)] for name in sorted(found))
    return table(["Call", *(f"Host of the {short(card)}, µs" for card in cards)], lines)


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
    for one in contests(experiment="decode"):
        before, after = one["before"], one["after"]
        times = with_spread(before, 0), with_spread(after, 0), versus(after, before)
        lines.append([JOBS[after["algorithm"]], labels.size(after), *times])
    return table(["Job on an H100", "Items", "PyTorch alone, µs", "With muhlab, µs", "Ratio"], lines)


@passage
def sampling() -> str:
    lines = []
    for alike in zip(*(sampled("default", use=use) for use in USES), strict=True):
        pairs = [(default(one), one["flashinfer"]) for one in alike]
        cells = (cell for ours, theirs in pairs for cell in (with_spread(ours), versus(ours, theirs)))
        lines.append([labels.size(pairs[0][0]), *cells])
    return table(["Items on an H100", *(text for use in USES for text in (f"{use}, µs", "vs FlashInfer"))], lines)


@passage
def sampling_summary() -> str:
    lines = [
        [use, words, *(mean_and_worst(ratios(sampled(build, name, use), default, "flashinfer")) for build in BUILDS)]
        for (name, words), use in product({"logits": "GPT-2's", "normal": "normal"}.items(), USES)
    ]
    uses = table(["Use on an H100", "Logits", *(f"{build.capitalize()} build" for build in BUILDS)], lines)
    greedy = [one for one in contests(experiment="peers") if one["copy"]["temperature"] == "0.0"]
    score = mean_and_worst(ratios(greedy, default, "torch"))
    return f"{uses}\n\n" + prose(f"On greedy rows, the default build's figure against `torch.argmax` is {score}.")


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
    lines = []
    for one in (one for path in tunings.files_in(tunings.SHIPPED) for one in tunings.read(path)):
        work = f"`{one.algorithm}`, {'/'.join(one.types)}" + ", CUB's kernel" * (one.kernel == "cub")
        lines.append([work, one.card.replace(CARD, "H100"), one.baseline, span(one.speedups)])
    return table(["Work", "Device", "Baseline", "vs the baseline"], lines)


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
