"""Auditing one header of a user's tree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from muhlab.algorithm import by_selector
from muhlab.checks import INT32_MAX
from muhlab.hardware import Profile
from muhlab.lab.audit.answers import SHARED_MEMORY, JudgedAnswer, field_faults, unjudged_threads
from muhlab.lab.audit.entries import ILLEGAL, Entry, Flag, by_flag, identity, judge
from muhlab.lab.audit.questions import Question, questions
from muhlab.lab.cases.counterparts import AMPLE_BYTES
from muhlab.lab.tree.compiled_selector import CompiledSelector, HeaderError, Reply, shown, spelled
from muhlab.lab.tree.naming import SIZE_ARGUMENTS, Match, Unmatched
from muhlab.lab.tree.row_search import search
from muhlab.lab.tree.tuning_headers import Header, selector_of

NO_KERNEL = "has no kernel in muhlab for these sizes"


@dataclass
class Survey:
    """All that was found in one header, on one card."""

    header: str
    rows: list[int] = field(default_factory=list)  # the lines of its return statements
    unreached: list[int] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)  # those of the unreached that the preprocessor drops
    answers: list[JudgedAnswer] = field(default_factory=list)
    entries: dict[tuple, Entry] = field(default_factory=dict)
    unasked: list[str] = field(default_factory=list)
    failures: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def fail(self, error: HeaderError) -> "Survey":
        self.failures.append({"header": self.header, "reason": str(error), "file": error.file, "line": error.line})
        return self


def survey(header: Header, hw: Profile, sizes: Sequence[int]) -> Survey:
    rows = sorted({*header.outline.rows, *header.dropped})
    found = Survey(header.path.name, rows, list(rows), header.dropped, unasked=[*header.unasked], notes=[*header.notes])
    match, why = None, "has no kernel in muhlab"
    try:
        if (name := selector_of(found.header)) in by_selector():
            match = Match(name, header)
    except Unmatched as error:
        why = str(error)
    for program in header.programs:
        try:
            _survey(found, header, program, match if match and match.program is program else why, hw, sizes)
        except HeaderError as error:
            found.fail(error)
    return found


def _survey(
    found: Survey, header: Header, program: CompiledSelector, match: Match | str, hw: Profile, sizes: Sequence[int]
) -> None:
    """`match` is the reason, if there is none."""
    selector = program.selector
    replies, cases = (search(program, hw, sizes), []) if isinstance(match, str) else _replies(match, hw, sizes)
    ample = program.ask(replace(hw, smem_per_block=AMPLE_BYTES), [reply.inputs for reply in replies[: len(cases)]])
    counts, added = Counter(row for reply in replies for row in reply.rows), header.added
    found.unreached = [row for row in found.unreached if row not in counts]

    passing_on = max(added & header.outline.rows.keys(), default=None)  # an export's return of the tree's own answer
    answers: dict[tuple, JudgedAnswer] = {}
    broken: list[tuple[str, int | None]] = []
    for at, reply in enumerate(replies):
        # Helpers serve many answers, so the row is the rarest statement that returned a policy.
        ranks = {row: (row not in added, not header.outline.rows.get(row), counts[row]) for row in reply.rows}
        line = min((row for row in ranks if row != passing_on), key=ranks.__getitem__, default=None)
        inputs, fields = shown(selector.inputs, reply.inputs), shown(selector.fields, reply.fields)
        asked = f"{selector_of(found.header)}({spelled(inputs)})"
        if reply.ending:
            broken.append((f"{reply.ending} on {asked}", reply.rows[-1] if reply.rows else None))
            continue
        answer = JudgedAnswer(
            found.header, line, inputs, fields, by_flag(field_faults(selector.fields, fields, hw)), {}
        )
        try:
            if isinstance(match, str):
                raise Unmatched(match)
            if not (case := cases[at]):
                raise Unmatched(NO_KERNEL)
            answer = _in_our_kernel(found, answer, match, case, ample[at], hw)
        except Unmatched as error:
            answer.unjudged[SHARED_MEMORY] = f"the selector {error}"
        except ValueError as error:
            broken.append((f"gives no valid policy on {asked}: {error}", line))
            continue
        answer.unjudged.update(unjudged_threads(selector.fields))
        answers.setdefault((line, reply.fields, id(answer.entry)), answer)
    found.answers += answers.values()
    if broken:
        (reason, line), more = broken[0], f", and fails in {len(broken) - 1} more cases" * (len(broken) > 1)
        found.fail(HeaderError(reason + more, str(header.path), line))


def _replies(match: Match, hw: Profile, sizes: Sequence[int]) -> tuple[list[Reply], list[Question | None]]:
    """To the questions that our own selector gets, and then to the search's. Each has its case, if we have one."""

    def is_heard(case: Question) -> bool:
        told = (*SIZE_ARGUMENTS, *match.theirs)
        return all(name in told or value == match.defaults[name] for name, value in case.arguments.items())

    ours = [case for case in questions(sizes) if case.algorithm == match.name and is_heard(case)]
    replies = match.program.ask(hw, [match.inputs(case.arguments) for case in ours])
    apart, unbounded = (
        [member.path for name, member in match.theirs.items() if name in names]
        for names in (SIZE_ARGUMENTS, match.muh.seen_shape.values())
    )
    cases: list[Question | None] = [*ours]
    known = {case.sizes for case in ours}
    for reply in search(match.program, hw, sizes, apart, unbounded):
        case = Question(match.name, match.arguments(shown(match.selector.inputs, reply.inputs)))
        usual = all(case.arguments[name] in values for name, values in match.muh.questions.items())
        replies.append(reply)
        cases.append(case if case.sizes in known and usual and max(case.arguments.values()) <= INT32_MAX else None)
    return replies, cases


def _in_our_kernel(
    found: Survey, answer: JudgedAnswer, match: Match, case: Question, ample: Reply, hw: Profile
) -> JudgedAnswer:
    fields = answer.fields
    policy, ours = match.policy(fields, hw, case.arguments), case.select(hw)
    if (key := identity(case, policy, hw)) not in found.entries:
        roomy = shown(match.selector.fields, ample.fields)
        items = int(roomy[match.places(fields)[0]["items_per_thread"][0].path])
        # A cap that ignores the card hides the uncut tile. Where the answer is ours, our table knows it.
        hidden = case.uncut_items(hw) if (policy.tile_items, roomy) == (ours.tile_items, fields) else 0
        uncut = max(policy.items_per_thread, items, hidden if case.muh.has_header else 0)
        found.entries[key] = replace(judge(case, policy, uncut, hw, any_kernel=True), where=answer.where)
    entry, unjudged = found.entries[key], {}
    if not case.has_kernel:
        unjudged[SHARED_MEMORY] = f"the selector {NO_KERNEL}"
    elif Flag.MUHLAB_LIMIT in entry.flags:
        unjudged[SHARED_MEMORY] = "muhlab's kernel could not run the policy, and the tree's own may need less"
    elif lacking := match.lacking(fields):
        unjudged[SHARED_MEMORY] = f"its policy has no {', '.join(lacking)}, so muhlab's own stood in"
    # The entry knows the tile that our kernel takes. Other tiles of the policy keep their own findings.
    others = {flag: why for flag, why in answer.flags.items() if flag not in entry.flags or "; " in why}
    flags = entry.flags | {flag: why for flag, why in others.items() if flag in ILLEGAL or flag not in entry.flags}
    return replace(answer, flags={f: flags[f] for f in Flag if f in flags}, unjudged=unjudged, entry=entry)
