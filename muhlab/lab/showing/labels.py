"""Which measurements belong together, and the words with which plots and tables describe them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import pandas as pd

from muhlab.algorithm import ALGORITHMS
from muhlab.checks import brief
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import OWN
from muhlab.lab.measuring import contenders, results

SERIES = ["algorithm", "workload", "key_type", "value_type"]
MOST_POLICIES = 4  # under one name, before only the fastest is shown
LONGEST_VARIANT = 50

Lineup = list[results.Row]  # not a DataFrame, since there may be a thousand of these


def differences(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each record, the fields in which they are not all alike, such as "seed=1, run=2"."""
    first = records[0] if records else {}
    varying = {name for one in records for name in {*one, *first} if str(one.get(name)) != str(first.get(name))}
    return [", ".join(f"{name}={one[name]}" for name in one if name in varying and one[name] != "") for one in records]


def joined(*parts: str, by: str = ", ") -> str:
    return by.join(filter(None, parts))


def cards(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each card, under a label that names it and says how they came about."""
    found = {}
    for (device, build, backend, origin), alike in rows.groupby(["device", "build", "backend", "origin"], sort=False):
        name = joined(device, "portable build" * (build == "portable"), backend * (backend != "cupy"))
        groups = [group for _, group in alike.groupby(results.CARD, sort=False, dropna=False)]
        for group, note in zip(groups, differences([dict(g.iloc[0][results.CARD]) for g in groups]), strict=True):
            found[f"{joined(name, note)} ({origin})"] = group
    return found


def source(device: str, origin: str) -> str:
    """The whole card and how a row came about, such as "NVIDIA H100 80GB HBM3 (recorded)"."""
    return f"{results.whole_card(device)} ({origin})"


def require_columns(rows: pd.DataFrame, names: Sequence[str]) -> None:
    if not isinstance(rows, pd.DataFrame):
        raise TypeError(f"the rows must be a DataFrame, such as lab.experiment returns, not {brief(rows)}")
    if missing := [name for name in names if name not in rows]:
        raise ValueError(f"the rows lack {', '.join(missing[:3])}; choose among rows, but keep all their columns")


def sources(rows: pd.DataFrame) -> list[str]:
    require_columns(rows, ["device"])
    origins = rows["origin"] if "origin" in rows else ["recorded"] * len(rows)
    return list(map(source, rows["device"], origins))


def setting(but: Sequence[str] = ()) -> list[str]:
    """The columns in which two rows of a card must agree before their times may be compared."""
    return [name for name in (*results.PROBLEM, "experiment", "run") if name not in but]


def benchmarks(rows: pd.DataFrame) -> list[Lineup]:
    """The rows for each card and setting, with the latest row of each contender and our default first.

    Wall-clock times are left out, unless there are no others. The new columns are `card`, `label`, `variant`, and
    `note`, which holds what `series` and `size` do not say, where it tells benchmarks apart.
    """
    rows = results.frame(rows)
    if not (wall := rows["clock"] != "device").all():
        rows = rows[~wall]
    if rows.empty:
        return []
    rows = pd.concat([on_card.assign(card=card) for card, on_card in cards(rows).items()], ignore_index=True)
    records = [row | {"rank": _rank(row)} for row in rows.reset_index().to_dict("records")]
    records.sort(key=itemgetter("rank", "implementation", "version", "policy"))
    groups = list(grouped(records, ["card", *setting()]).values())
    card_order = list(rows["card"].unique())
    groups.sort(key=lambda group: (_place(group[0], card_order), min(row["index"] for row in group)))
    firsts = [group[0] for group in groups]
    add_notes(firsts, ["card", "algorithm"], [name for name in results.PROBLEM if name not in results.FIXED])
    add_notes(firsts, ["card", *results.IDENTITY], ["seed", "experiment", "run"])
    return [[row | {"note": group[0]["note"]} for row in _labelled(group)] for group in groups]


def _rank(row: results.Row) -> tuple[int, int]:
    """What may be the default comes first, and the user's policies follow it."""
    if row["policy_source"] == "user":
        return 1, 0
    return 0 if contenders.may_be_default(row) else 2, list(contenders.ROLES).index(row["implementation"])


def grouped(rows: Iterable[results.Row], names: Sequence[str]) -> dict[tuple, list[results.Row]]:
    found: dict[tuple, list[results.Row]] = {}
    for row in rows:
        found.setdefault(tuple(row[name] for name in names), []).append(row)
    return found


def _place(row: Mapping[str, Any], card_order: list[str]) -> tuple:
    return card_order.index(row["card"]), *(row[name] for name in (*SERIES, "k", "size", "rows"))


def add_notes(rows: Sequence[results.Row], alike: Sequence[str], told: Sequence[str]) -> None:
    """Among the rows that agree in the columns `alike`, each one's `note` gains those of `told` that differ."""
    for group in grouped(rows, alike).values():
        for row, note in zip(group, differences([{name: row[name] for name in told} for row in group]), strict=True):
            row["note"] = joined(row.get("note", ""), note)


def _labelled(group: Sequence[dict]) -> list[dict]:
    found: list[dict] = []
    for alike in grouped(group, ["implementation"]).values():
        variants = differences([{"version": row["version"], **json.loads(row["policy"] or "{}")} for row in alike])
        if len(alike) > MOST_POLICIES:
            variants, alike = [f"best of {len(alike)} policies"], [min(alike, key=lambda row: row["median_us"])]
        elif max(map(len, variants)) > LONGEST_VARIANT:
            variants = [f"policy {number}" for number in range(1, len(alike) + 1)]
        for row, variant in zip(alike, variants, strict=True):
            found.append(row | {"variant": variant, "label": joined(implementation(row), variant)})
    return found


def default(benchmark: Lineup) -> Lineup:
    """The rows of what a call runs by default, or else of the user's first policy; none if there are only peers."""
    ours = [row for row in benchmark if contenders.may_be_default(row) or row["policy_source"] == "user"]
    return [row for row in ours if row["implementation"] == ours[0]["implementation"]]


def against(benchmark: Lineup, ours: results.Row, other: results.Row) -> results.Row | None:
    """Our row that is fair to set against `other`: if that one waits for a count, so must ours."""
    if not _waits(other):
        return ours
    return next(
        (row for row in benchmark if (row["implementation"], row["policy"]) == ("waiting", ours["policy"])), None
    )


def case(row: Any) -> Any:
    """None for a row that a later muhlab wrote, of an algorithm that this one lacks."""
    return case_of(row["algorithm"]) if row["algorithm"] in ALGORITHMS else None


def work(row: Any) -> str:
    with suppress(TypeError, ValueError):  # a later muhlab may have stored a problem that this one lacks
        return results.problem_of(row).work
    return row["algorithm"]


def _waits(row: Any) -> bool:
    is_torch = (row["library"], row["clock"]) == ("torch", "device")
    return is_torch and bool((known := case(row)) and known.torch and known.torch.waits)


def series(row: pd.Series) -> str:
    workload = row["workload"] if row["workload"].startswith(OWN) else row["workload"].replace("_", " ")
    return f"{workload}, {joined(row['key_type'], row['value_type'], by='/')}"


def size(row: pd.Series) -> str:
    if row["k"] or ((known := case(row)) and known.axis.field == "rows"):
        return f"{row['rows']} x {row['size']}" + f", k={row['k']}" * bool(row["k"])
    return items(row["size"])


def items(count: int) -> str:
    power = int(count).bit_length() - 1
    return f"2^{power}" if count == 1 << power else str(count)


def implementation(row: Any) -> str:
    if row["implementation"] == "muh" and (known := case(row)) and not known.muh.has_header:
        return "muhlab, muh's rules"
    name = contenders.role(row["implementation"]).label.format(**row) or row["implementation"]
    return joined(name, "with the wait for its count" * _waits(row))
