"""Walking every selector, ours or a porter's."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from muhlab.algorithm import ALGORITHMS, by_selector
from muhlab.checks import whole_number
from muhlab.hardware import REPORTED, Profile, profile
from muhlab.lab.audit.entries import Entry, identity, judge
from muhlab.lab.audit.questions import SIZES, questions
from muhlab.lab.audit.result import Audit
from muhlab.lab.audit.surveys import Survey, survey
from muhlab.lab.cases import case_of
from muhlab.lab.tree.compiled_selector import HeaderError
from muhlab.lab.tree.tuning_headers import Tree, file_of, selector_of

LARGEST_SIZE = 1024  # beyond it, the headers' products of threads, items and sizes may wrap


def audit(
    hw: Profile | str | None = None,
    headers: str | os.PathLike[str] | None = None,
    extra_sizes: Iterable[int] = (),
) -> Audit:
    """Audit muh's selectors for a card: our port of them, or those of the muh tree at `headers`.

    Without `hw` the card is the BI-V100 as its owners report it.
    """
    card = profile(REPORTED if hw is None else hw)
    sizes = sorted({*SIZES, *(whole_number("a size", size, most=LARGEST_SIZE) for size in extra_sizes)})
    return _of_ours(card, sizes) if headers is None else _of_tree(Tree(headers), card, sizes)


def _of_ours(hw: Profile, sizes: Sequence[int]) -> Audit:
    entries: dict[tuple, Entry] = {}
    for case in questions(sizes):
        if (key := identity(case, policy := case.select(hw), hw)) not in entries:
            entries[key] = judge(case, policy, case.uncut_items(hw), hw)
    rows = [(name, *row) for name in ALGORITHMS if (muh := case_of(name).muh) for row in muh.unreachable_rows(hw)]
    return Audit(hw, [*entries.values()], [dict(zip(("algorithm", "where", "row"), r, strict=True)) for r in rows])


def _of_tree(tree: Tree, hw: Profile, sizes: Sequence[int]) -> Audit:
    def surveyed(path: Path) -> Survey:
        try:
            return survey(tree.build(path, hw), hw, sizes)
        except HeaderError as error:
            return Survey(path.name).fail(error)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        surveys = list(pool.map(surveyed, tree.paths))
    named = {one.header: one for one in surveys}
    ours = list(map(file_of, by_selector()))
    entries = [entry for name in ours if name in named for entry in named[name].entries.values()]
    unreachable = [
        {"algorithm": selector_of(name), "where": f"lines of {name}", "row": str(row)}
        for name, one in named.items()
        for row in one.unreached
    ]
    notes = [*tree.notes, *(note for one in surveys for note in one.notes)]
    notes += [f"The tree has no {name}, so that selector is not audited." for name in ours if name not in named]
    failures = [failure for one in surveys for failure in one.failures]
    try:
        if tree.top.is_file():
            tree.accepted(tree.top, hw)
    except HeaderError as error:
        # It is a failure of its own only if no tuning header's explains it.
        if causes := [one for one in failures if (one["file"], one["line"]) == (error.file, error.line)]:
            causes[0]["also_breaks"] = tree.top.name
        else:
            failures += Survey(tree.top.name).fail(error).failures
    return Audit(hw, entries, unreachable, tree.folder, failures, notes, surveys)
