"""Policies as CUB's benchmarks name them, such as ipt_14.tpb_256.trp_0.ld_1.ns_468.dcid_7.l2w_300.

`muhlab manual export` lists the tokens. Some algorithms count `ipt` in 4-byte items, so they need the size of a key.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from muhlab.algorithm import taking
from muhlab.checks import one_of, whole_number
from muhlab.policy import LookbackDelayAlgorithm, P, Policy, derived

Fields = dict[str, Any]


class Number(NamedTuple):
    """A token that sets one numeric field. Where `spell` does not undo `value`, the token cannot say that value."""

    field: str
    value: Callable[[int], int] = int
    spell: Callable[[int], int] = int
    least: int = 1


# A list holds what the token sets at 0, at 1 and so on.
Meaning = Number | list[Fields]

# For values that CUB's tokens cannot say. Each sets one field, and overrules them.
OUR_TOKENS = {
    "items": "items_per_thread",
    "threads": "threads_per_block",
    "load": "load_algorithm",
    "cache": "load_modifier",
    "store": "store_algorithm",
    "scan": "scan_algorithm",
    "bulk": "use_bulk_copy",
    "bits": "bits_per_pass",
    "wide": "wide_loads",
    "batches": "max_batches_per_block",
    "strategy": "strategy",
}
MOVEMENTS = ("direct", "warp_transpose")


def each_of(field: str, *values: str) -> Meaning:
    return [{field: value} for value in values]


def nominal_items(size: int) -> Number:
    """Items a thread, counted as if each had 4 bytes."""
    return Number("items_per_thread", lambda number: max(1, 4 * number // size), lambda items: -(-items * size // 4))


TILE: dict[str, Meaning] = {"ipt": Number("items_per_thread"), "tpb": Number("threads_per_block")}
WAITS: dict[str, Meaning] = {
    "ns": Number("delay_ns", least=0),
    "dcid": each_of("delay_kind", *map(str, LookbackDelayAlgorithm)),
    "l2w": Number("l2_write_latency", least=0),
}


def is_annotation(text: str) -> bool:
    """Whether `text` was meant as one, well formed or not."""
    return bool(re.search(r"(^|[./\s])(ipt|tpb|items|threads)_", text))


def write(policy: Policy, key_size: int = 4) -> str:
    record = taking(type(policy))
    wanted, said, tokens = policy.as_dict(), record.implied(whole_number("key_size", key_size)), []
    for name, meaning in record.tokens(key_size).items():
        if isinstance(meaning, list):
            options = dict(enumerate(meaning))
        else:
            number = max(meaning.least, meaning.spell(getattr(policy, meaning.field)))
            options = {number: {meaning.field: meaning.value(number)}}
        hits = {number: len(option.items() & wanted.items()) for number, option in options.items()}
        if hits[best := max(hits, key=hits.__getitem__)]:
            tokens.append(f"{name}_{best}")
            said |= options[best]
    unsaid = {name: field for name, field in OUR_TOKENS.items() if said.get(field) != wanted.get(field)}
    return ".".join([*tokens, *(f"{name}_{wanted[field]}" for name, field in unsaid.items())])


def read(text: str, kind: type[P], key_size: int = 4) -> P:
    """The tokens may come in any order, with `//` before them and scores after. They may name a subclass's fields."""
    annotation, *rest = text.strip().removeprefix("//").split() or [""]
    if stray := [word for word in rest if not re.fullmatch(r"\d+(\.\d*)?", word)]:
        raise ValueError(f"{stray[0]!r} follows the annotation and is no score; join tokens with dots")
    record, seen = taking(kind), set()
    theirs, values = record.tokens(whole_number("key_size", key_size)), record.implied(key_size)
    widest = record.tuned_policy
    ours = [name for name, field in OUR_TOKENS.items() if field in {entry.name for entry in fields(widest)}]
    for token in sorted(annotation.split("."), key=lambda token: token.partition("_")[0] in ours):
        name, _, word = token.partition("_")
        try:
            if one_of("name", name, [*theirs, *ours]) in seen:
                raise ValueError(f"{name} is given twice; keep one")
            seen.add(name)
            value = int(word) if re.fullmatch("[0-9]+", word) else word
            change = _set_by(name, theirs[name], value) if name in theirs else {OUR_TOKENS[name]: value}
            values |= {field: widest.checked(field, new) for field, new in change.items()}
        except (TypeError, ValueError) as error:
            raise ValueError(f"bad token {token!r} in this {kind.algorithm} annotation: {error}") from None

    missing = [name for name, meaning in theirs.items() if _set_by(name, meaning, 1).keys() - values.keys()]
    needed = {entry.name for entry in fields(kind) if entry.default is MISSING} - values.keys()
    if missing := missing or [name for name in ours if OUR_TOKENS[name] in needed]:
        raise ValueError(f"the {kind.algorithm} annotation {annotation} lacks {', '.join(missing)}; add each as name_N")
    policy = (kind if values.keys() <= {entry.name for entry in fields(kind)} else widest)(**values)
    return derived(policy, [f"Read from the annotation {annotation}, for {key_size}-byte keys."])


def scores(speedups: Sequence[float]) -> str:
    """CUB's four columns: score, least, mean and most. Its score weights problems by size; ours weights all alike."""
    columns = (geometric_mean(speedups), min(speedups), fmean(speedups), max(speedups))
    return " ".join(f"{column:.6f}" for column in columns)


def _set_by(name: str, meaning: Meaning, number: Any) -> Fields:
    if isinstance(meaning, list):
        return meaning[whole_number(name, number, 0, len(meaning) - 1)]
    return {meaning.field: meaning.value(whole_number(name, number, meaning.least))}
