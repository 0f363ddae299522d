"""Finding questions that reach every row of a selector.

The search starts from a grid of ordinary inputs. Wherever a question takes a new route, each of its inputs is moved
to the values that would turn a comparison the other way. Values that helped then join the grid.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from muhlab.hardware import Profile
from muhlab.lab.tree.compiled_selector import CompiledSelector, Level, Reply
from muhlab.lab.tree.parsing import Member

GRID = 60_000  # questions a round; a larger grid is sampled
ROUNDS = 12
COUNTS = (1, 2, 3, 4)
SWEEP = {*range(65), *(2**power for power in range(41))}
OPEN = range(1, 2**20 + 1)
LARGEST_TYPE = 128  # bytes; an answer for a larger one counts only if the header provides for it


def is_size(member: Member) -> bool:
    """Whether it seems to count a type's bytes. That sets which values are ordinary; all others are still tried."""
    return member.is_number and bool(re.search("size|bytes|align", member.name))


def search(
    program: CompiledSelector,
    hw: Profile,
    sizes: Sequence[int],
    apart: Collection[str] = (),
    unbounded: Collection[str] = (),
) -> list[Reply]:
    """Replies are kept for each ordinary value of the inputs `apart`. For those `unbounded`, any count is ordinary."""
    members, rng = program.selector.inputs, np.random.default_rng(0)
    usual = [_usual(member, initial, sizes) for member, initial in zip(members, program.initial, strict=True)]

    def labelled(inputs: np.ndarray) -> np.ndarray:
        group, level = np.zeros(len(inputs), np.int64), np.full(len(inputs), Level.ORDINARY)
        for member, values, column in zip(members, usual, inputs.T, strict=True):
            known = np.isin(column, values)
            if member.path in unbounded:
                known = (column >= OPEN.start) & (column < OPEN.stop)
            if member.path in apart:
                group = group * 2048 + np.where(known | (column == 0), column + 1, 0)
            level = np.where(known, level, np.minimum(level, Level.ODD if is_size(member) else Level.PLAUSIBLE))
        return np.column_stack([group, level, inputs])

    found: dict[tuple[int, ...], Reply] = {}
    tried, questions = [list(values) for values in usual], _grid(usual, rng)
    for _ in range(ROUNDS):
        # The harness remembers nothing, so what is known goes first.
        replies = program.sift(hw, labelled(np.concatenate([_array(list(found), members), questions])))
        leads = [reply for reply in replies if reply.inputs not in found and reply.leads_on and not reply.ending]
        found = {reply.inputs: reply for reply in replies} | found
        if not leads:
            break
        for at, values in enumerate(tried):
            values += sorted({lead.inputs[at] for lead in leads} - set(values))
        near = _array([one for lead in leads for one in _neighbours(lead, members, usual, unbounded)], members)
        # The smallest first, so that a row is shown with a modest example.
        questions = np.concatenate([near[np.argsort(near.max(1, initial=0), kind="stable")], _grid(tried, rng)])
    return _telling(list(found.values()), members)


def _usual(member: Member, initial: int, sizes: Sequence[int]) -> list[int]:
    """The likeliest first."""
    if not member.is_number:
        return [value for value in member.values.values() if value >= 0] or [1, 0]
    values = sorted(sizes, key=lambda size: size != 4) if is_size(member) else list(COUNTS)
    return [initial] if initial > 0 and initial not in values else [one for one in values if one <= member.most]


def _array(questions: Sequence[Sequence[int]], members: Sequence[object]) -> np.ndarray:
    return np.array(questions, np.int64).reshape(len(questions), len(members))


def _grid(values: Sequence[Sequence[int]], rng: np.random.Generator) -> np.ndarray:
    if prod(map(len, values)) <= GRID:
        return _array(list(product(*values)), values)
    places = np.column_stack([rng.integers(len(choices), size=GRID) for choices in values])
    places = places[np.argsort(np.count_nonzero(places, axis=1), kind="stable")]
    return np.column_stack([np.array(choices)[column] for choices, column in zip(values, places.T, strict=True)])


def _neighbours(
    lead: Reply, members: Sequence[Member], usual: Sequence[Sequence[int]], unbounded: Collection[str]
) -> Iterator[tuple[int, ...]]:
    pairs = list(zip(lead.operands[::2], lead.operands[1::2], strict=True))
    pairs += [(b, a) for a, b in pairs]
    for at, (member, now) in enumerate(zip(members, lead.inputs, strict=True)):
        values = set(usual[at])
        if member.is_number:
            # An operand may be the input itself, a sum that holds it, or a multiple of it.
            aims = {aim for a, b in pairs for aim in (b, now + b - a, now * b // (a or 1))}
            values |= {aim + step for aim in aims for step in (-1, 0, 1)} | SWEEP
            values |= set(range(1, 1025) if member.path in unbounded else ())
        for value in sorted(values):
            if 0 <= value <= member.most:
                yield (*lead.inputs[:at], value, *lead.inputs[at + 1 :])


def _telling(replies: list[Reply], members: Sequence[Member]) -> list[Reply]:
    """Without those that only show what absurd inputs do, such as a division by a size of 0."""

    def is_sensible(reply: Reply) -> bool:
        if reply.level is Level.ORDINARY or reply.ending:
            return reply.level is Level.ORDINARY
        pairs = zip(reply.operands[::2], reply.operands[1::2], strict=True)
        named = {value for a, b in pairs if abs(a - b) <= 1 for value in (a, b)}
        given = (value for member, value in zip(members, reply.inputs, strict=True) if is_size(member))
        return all(value <= LARGEST_TYPE or value in named for value in given)

    kept = [reply for reply in replies if is_sensible(reply)]
    reached = {row for reply in kept for row in reply.rows}
    for reply in sorted(replies, key=lambda reply: bool(reply.ending)):
        if not reached.issuperset(reply.rows):
            kept.append(reply)
            reached.update(reply.rows)
    return kept
