"""Walking every selector, ours or a porter's."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from muhlab.algorithm import ALGORITHMS, by_selector
from muhlab.checks import whole_number
from muhlab.hardware import Profile, profile
from muhlab.lab.cases import case_of
from muhlab.lab.porting.audit.findings import Entry, identity, judge
from muhlab.lab.porting.audit.headers import Survey, survey
from muhlab.lab.porting.audit.questions import SIZES, questions
from muhlab.lab.porting.audit.result import Audit
from muhlab.lab.porting.tree.building import Tree, file_of
from muhlab.lab.porting.tree.program import HeaderError

LARGEST_SIZE = 1024  # beyond it, the headers' products of threads, items and sizes may wrap
ASSUMED, REPORTED = "bi-v100", "bi-v100-reported"


def audit(
    hw: Profile | str | None = None,
    headers: str | os.PathLike[str] | None = None,
    extra_sizes: Iterable[int] = (),
    *,
    also_reported: bool = False,
) -> Audit:
    """Audit muh's selectors for a card: our port of them, or those of the muh tree at `headers`.

    Without `hw` the card is the one that muh assumes. Then, or with `also_reported`, the result's `reported` is the
    same audit on the card as its owners report it.
    """
    cards = [profile(ASSUMED if hw is None else hw), *[profile(REPORTED)] * (hw is None or also_reported)]
    sizes = sorted({*SIZES, *(whole_number("a size", size, most=LARGEST_SIZE) for size in extra_sizes)})
    found = [_of_ours(card, sizes) for card in cards] if headers is None else _of_tree(Tree(headers), cards, sizes)
    return replace(found[0], reported=found[1]) if found[1:] else found[0]


def _of_ours(hw: Profile, sizes: Sequence[int]) -> Audit:
    entries: dict[tuple, Entry] = {}
    for case in questions(sizes):
        if (key := identity(case, policy := case.select(hw), hw)) not in entries:
            entries[key] = judge(case, policy, case.uncut_items(hw), hw)
    rows = [(name, *row) for name in ALGORITHMS if (muh := case_of(name).muh) for row in muh.unreachable_rows(hw)]
    return Audit(hw, [*entries.values()], [dict(zip(("algorithm", "where", "row"), r, strict=True)) for r in rows])


def _of_tree(tree: Tree, cards: Sequence[Profile], sizes: Sequence[int]) -> list[Audit]:
    def surveys(path: Path) -> list[Survey]:
        try:
            header = tree.build(path)
        except HeaderError as error:
            return [Survey(path.name).fail(error) for _ in cards]
        return [survey(header, hw, sizes) for hw in cards]

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        by_card = list(zip(*pool.map(surveys, tree.paths), strict=True))
    return [_joined(tree, hw, list(found)) for hw, found in zip(cards, by_card, strict=True)]


def _joined(tree: Tree, hw: Profile, surveys: list[Survey]) -> Audit:
    named = {one.header: one for one in surveys}
    ours = list(map(file_of, by_selector()))
    entries = [entry for name in ours if name in named for entry in named[name].entries.values()]
    unreachable = [
        {"algorithm": Path(name).stem.removeprefix("tuning_"), "where": f"lines of {name}", "row": str(row)}
        for name, one in named.items()
        for row in one.unreached
    ]
    notes = [*tree.notes, *(note for one in surveys for note in one.notes)]
    notes += [f"The tree has no {name}, so that selector is not audited." for name in ours if name not in named]
    failures = [failure for one in surveys for failure in one.failures]
    try:
        if tree.top.is_file():
            tree.check(tree.top)
    except HeaderError as error:
        # It is a failure of its own only if no tuning header's explains it.
        if causes := [one for one in failures if (one["file"], one["line"]) == (error.file, error.line)]:
            causes[0]["also_breaks"] = tree.top.name
        else:
            failures += Survey(tree.top.name).fail(error).failures
    return Audit(hw, entries, unreachable, tree.folder, failures, notes, surveys)
