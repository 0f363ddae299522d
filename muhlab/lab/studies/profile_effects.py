"""What each difference between two profiles does to muh's policies."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import product

from muhlab.algorithm import named
from muhlab.hardware import Profile
from muhlab.runtime.fitting import idle_fields, obstacles

FIGURES = [figure.name for figure in fields(Profile) if figure.compare and figure.name != "name"]
NUMBERS, KEYS = (1, 2, 4, 8), (1, 2, 4, 8, 16)
SIZES = {
    "scan_by_key": list(product(KEYS, NUMBERS)),
    "rle_encode": list(product(KEYS, [0])),
    "merge": list(product(NUMBERS, (0, *NUMBERS))),
    "topk": list(product(NUMBERS, [0])),
}


def side_by_side(cards: Mapping[str, Profile]) -> list[dict[str, object]]:
    """A row for each figure, then one for each thing that only a probe measures."""
    probed = dict.fromkeys(name for card in cards.values() for name in card.probed)
    values = {label: vars(card) | card.probed for label, card in cards.items()}
    return [{"figure": name} | {label: values[label].get(name, "") for label in cards} for name in (*FIGURES, *probed)]


def effects(assumed: Profile, cards: Mapping[str, Profile]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for (label, card), figure in product(cards.items(), FIGURES):
        if (value := getattr(card, figure)) != getattr(assumed, figure):
            counts = {name: _effect(name, assumed, replace(assumed, **{figure: value})) for name in SIZES}
            rows.append({"card": label, "difference": f"{figure} = {value}", **counts})
    return rows


def _effect(algorithm: str, assumed: Profile, changed: Profile) -> str:
    select, found = named(algorithm).default, Counter[str]()
    for sizes in SIZES[algorithm]:
        policy = select(assumed, *sizes)
        found["change"] += select(changed, *sizes) != policy
        found["illegal"] += bool(obstacles(policy, changed, *sizes)) and not obstacles(policy, assumed, *sizes)
        found["ignored in part"] += bool(idle_fields(policy, changed).keys() - idle_fields(policy, assumed).keys())
    return ", ".join(f"{count}/{len(SIZES[algorithm])} {what}" for what, count in found.items() if count) or "-"
