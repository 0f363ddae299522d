"""Which measurements belong together, and the words with which plots and tables describe them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from muhlab.algorithm import ALGORITHMS
from muhlab.checks import brief
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import OWN
from muhlab.lab.measuring import results
from muhlab.lab.measuring.results import IMPLEMENTATIONS, OURS, WALL_CLOCK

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
    if not (wall := rows["implementation"].isin(WALL_CLOCK)).all():
        rows = rows[~wall]
    if rows.empty:
        return []
    rows = pd.concat([on_card.assign(card=card) for card, on_card in cards(rows).items()], ignore_index=True)
    ranks = {name: rank for rank, name in enumerate([*IMPLEMENTATIONS, *WALL_CLOCK])}
    rows["rank"] = rows["implementation"].map(ranks).fillna(len(OURS) - 0.5)  # the user's policies follow ours
    records = rows.sort_values(["rank", "implementation", "version", "policy"]).reset_index().to_dict("records")
    groups = _grouped(records, ["card", *setting()])
    card_order = list(rows["card"].unique())
    groups.sort(key=lambda group: (_place(group[0], card_order), min(row["index"] for row in group)))
    _add_notes([group[0] for group in groups])
    return [[row | {"note": group[0]["note"]} for row in _labelled(group)] for group in groups]


def _grouped(records: Sequence[dict], names: Sequence[str]) -> list[list[dict]]:
    found: dict[tuple, list[dict]] = {}
    for record in records:
        found.setdefault(tuple(record[name] for name in names), []).append(record)
    return list(found.values())


def _place(row: Mapping[str, Any], card_order: list[str]) -> tuple:
    return card_order.index(row["card"]), *(row[name] for name in (*SERIES, "k", "size", "rows"))


def _add_notes(firsts: Sequence[dict]) -> None:
    options = [name for name in results.PROBLEM if name not in {*results.FIXED}]
    for alike in _grouped(firsts, ["card", "algorithm"]):
        for row, note in zip(alike, differences([{name: row[name] for name in options} for row in alike]), strict=True):
            row["note"] = note
    for alike in _grouped(firsts, ["card", *(name for name in results.PROBLEM if name != "seed")]):
        repeats = [{name: row[name] for name in ("seed", "experiment", "run")} for row in alike]
        for row, note in zip(alike, differences(repeats), strict=True):
            row["note"] = joined(row["note"], note)


def _labelled(group: Sequence[dict]) -> list[dict]:
    found: list[dict] = []
    for alike in _grouped(group, ["implementation"]):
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
    first = benchmark[0]["implementation"]
    return [row for row in benchmark if row["rank"] < len(OURS) and row["implementation"] == first]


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


def _waits(row: Any) -> bool:
    return row["implementation"] == "torch" and bool((known := case(row)) and known.torch and known.torch.waits)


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
    name = IMPLEMENTATIONS.get(row["implementation"], "{implementation}").format(**row)
    return joined(name, "with the wait for its count" * _waits(row))
