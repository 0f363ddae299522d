"""Policies as CUB's benchmarks name them, such as ipt_14.tpb_256.trp_0.ld_1.ns_468.dcid_7.l2w_300.

docs/export.md lists the tokens. Merge and top-k count `ipt` in 4-byte items, so they need the size of a key.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from muhlab.checks import one_of, whole_number
from muhlab.policy import BatchedTopkPolicy, LookbackDelayAlgorithm, P, Policy, RunPolicy, TopkPolicy, derived

Fields = dict[str, Any]


class _Number(NamedTuple):
    """A token that sets one numeric field. Where `spell` does not undo `value`, the token cannot say that value."""

    field: str
    value: Callable[[int], int] = int
    spell: Callable[[int], int] = int
    least: int = 1


# A list holds what the token sets at 0, at 1 and so on.
Meaning = _Number | list[Fields]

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
    "batches": "max_batches_per_block",
    "strategy": "strategy",
}
LARGEST_EXPONENT = 10  # of merge's threads. A larger number can only be the count itself


def is_annotation(text: str) -> bool:
    """Whether `text` was meant as one, well formed or not."""
    return bool(re.search(r"(^|[./\s])(ipt|tpb|items|threads)_", text))


def write(policy: Policy, key_size: int = 4) -> str:
    wanted, said, tokens = policy.as_dict(), _implied(type(policy), key_size), []
    for name, meaning in _cub_tokens(type(policy), key_size).items():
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
    """The tokens may come in any order, with `//` before them and scores after. `batches` makes top-k batched."""
    annotation, *rest = text.strip().removeprefix("//").split() or [""]
    if stray := [word for word in rest if not re.fullmatch(r"\d+(\.\d*)?", word)]:
        raise ValueError(f"{stray[0]!r} follows the annotation and is no score; join tokens with dots")
    theirs, values, seen = _cub_tokens(kind, key_size), _implied(kind, key_size), set()
    widest: Any = BatchedTopkPolicy if issubclass(kind, TopkPolicy) else kind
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
    if not theirs:
        missing = [name for name in ("items", "threads") if name not in seen]
    if missing := missing + ["batches"] * (kind is BatchedTopkPolicy and "batches" not in seen):
        raise ValueError(f"the {kind.algorithm} annotation {annotation} lacks {', '.join(missing)}; add each as name_N")
    policy = (widest if "batches" in seen else kind)(**values)
    return derived(policy, [f"Read from the annotation {annotation}, for {key_size}-byte keys."])


def scores(speedups: Sequence[float]) -> str:
    """CUB's four columns: score, least, mean and most. Its score weights problems by size; ours weights all alike."""
    columns = (geometric_mean(speedups), min(speedups), fmean(speedups), max(speedups))
    return " ".join(f"{column:.6f}" for column in columns)


def _set_by(name: str, meaning: Meaning, number: Any) -> Fields:
    if isinstance(meaning, list):
        return meaning[whole_number(name, number, 0, len(meaning) - 1)]
    return {meaning.field: meaning.value(whole_number(name, number, meaning.least))}


def _cub_tokens(kind: type[Policy], key_size: int) -> dict[str, Meaning]:
    """What each token means to the algorithm's benchmark in CCCL's cub/benchmarks/bench, in that one's order."""
    whole_number("key_size", key_size)
    tile: dict[str, Meaning] = {"ipt": _Number("items_per_thread"), "tpb": _Number("threads_per_block")}
    movements = ("direct", "warp_transpose")
    if issubclass(kind, TopkPolicy):
        return tile | {"ipt": _nominal(key_size), "ld": [{"load_algorithm": way} for way in (*movements, "vectorize")]}
    if kind.algorithm == "radix_sort":
        return {}
    if kind.algorithm == "merge":
        loads = (("default", False), ("ldg", False), ("ca", False), ("default", True))
        return {
            "trp": [{"store_algorithm": way} for way in movements],
            "ld": [{"load_modifier": modifier, "use_bulk_copy": bulk} for modifier, bulk in loads],
            "ipt": _nominal(max(4, key_size)),
            "tpb": _Number(
                "threads_per_block",
                lambda number: number if number > LARGEST_EXPONENT else 2**number,
                lambda threads: min(threads.bit_length() - 1, LARGEST_EXPONENT),
            ),
        }
    waits: dict[str, Meaning] = {
        "ns": _Number("delay_ns", least=0),
        "dcid": [{"delay_kind": str(delay)} for delay in LookbackDelayAlgorithm],
        "l2w": _Number("l2_write_latency", least=0),
    }
    hints = [{"load_modifier": modifier} for modifier in ("default", "ca")]
    if issubclass(kind, RunPolicy):
        return {**tile, "trp": [{"load_algorithm": way} for way in movements], "ld": hints, **waits}
    both = [{"load_algorithm": way, "store_algorithm": way} for way in movements]
    return {**tile, **waits, "trp": both, "ld": [*hints, hints[1]]}  # CUB's rows marked ld_2 have LOAD_CA too


def _nominal(size: int) -> _Number:
    """Items a thread, counted as if each had 4 bytes."""
    return _Number("items_per_thread", lambda number: max(1, 4 * number // size), lambda items: -(-items * size // 4))


def _implied(kind: type[Policy], key_size: int) -> Fields:
    """What CUB's benchmarks hold fixed."""
    if issubclass(kind, TopkPolicy):
        return {"scan_algorithm": "warp_scans", "bits_per_pass": 11 if key_size in (2, 4, 8) else 8}
    if kind.algorithm == "radix_sort":
        return {"scan_algorithm": "warp_scans", "bits_per_pass": 8}
    return {} if kind.algorithm == "merge" else {"scan_algorithm": "warp_scans"}
