"""Which measurements belong together, and the words with which plots and tables describe them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import OWN
from muhlab.lab.measuring import results

SERIES = ["algorithm", "workload", "key_type", "value_type"]
KERNELS = {"muhlab": "ours", "cub": "CUB"}
# The first of these that was measured is what a call runs by default.
OURS = {
    "tuned": "muhlab, tuned",
    "muhlab": "muhlab",
    "muh": "muhlab, muh's policy",
    "fitted": "muhlab, fitted policy",
    "multi_pass": "muhlab, multi-pass",
}
IMPLEMENTATIONS = OURS | {
    "cub": "CUB {version}",
    "cub_muh": "CUB {version}, muh's policy",
    "cub_exported": "CUB {version}, exported selector",
    "cub_unordered": "CUB {version}, unordered",
    "torch": "PyTorch {version}",
    "copy": "copy of as many bytes",
}
WALL_CLOCK = ["host", "wall", "torch_host", "torch_wall", "before", "after"]  # these include Python's time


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


def setting(but: Sequence[str] = ()) -> list[str]:
    """The columns in which two rows of a card must agree before their times may be compared."""
    return [name for name in (*results.PROBLEM, "experiment", "run") if name not in but]


def benchmarks(on_card: pd.DataFrame) -> list[pd.DataFrame]:
    """The kernels' times, a frame for each setting with the latest row of each contender, our default first.

    The column `note` holds what `series` and `size` do not say, where an algorithm's benchmarks differ in it.
    """
    rows = on_card[~on_card["implementation"].isin(WALL_CLOCK)].reset_index(drop=True).assign(note="")
    for _, group in rows.groupby("algorithm"):
        rows.loc[group.index, "note"] = differences(
            group[setting(but=[*SERIES, "size", "rows", "k"])].to_dict("records")
        )
    contender = ["implementation", "version", "policy"]
    ranks = {name: rank for rank, name in enumerate(IMPLEMENTATIONS)}
    rows = rows.assign(benchmark=rows.groupby(setting(), sort=False, dropna=False).ngroup())
    rows = rows.sort_values(["time", "median_us"]).drop_duplicates(["benchmark", *contender], keep="last")
    rows = rows.assign(rank=rows["implementation"].map(ranks)).sort_values(["rank", *contender])
    return [benchmark for _, benchmark in rows.groupby("benchmark")]


def variants(rows: pd.DataFrame) -> list[tuple[pd.Series, str]]:
    """Each row, with what sets its contender apart from the others."""
    found = [row for _, row in rows.iterrows()]
    fields = [{**row[["implementation", "version"]], **json.loads(row["policy"] or "{}")} for row in found]
    return list(zip(found, differences(fields), strict=True))


def default(benchmark: pd.DataFrame) -> pd.DataFrame:
    """The rows of the implementation that a call runs by default; none if only peers were measured."""
    names = benchmark["implementation"]
    return benchmark[names.isin(OURS) & (names == names.iloc[0])]


def spelled_out(rows: pd.DataFrame) -> pd.DataFrame:
    """With a column for each field of the policy and of the trace, `card` for the label, and `kernel`."""
    rows = pd.concat([group.assign(card=card) for card, group in cards(rows).items()]).sort_index()
    fields = [json.loads(row.policy) | json.loads(row.trace or "{}") for row in rows.itertuples()]
    return rows.join(pd.DataFrame(fields, index=rows.index)).assign(kernel=rows["implementation"].map(KERNELS))


def series(row: pd.Series) -> str:
    workload = row["workload"] if row["workload"].startswith(OWN) else row["workload"].replace("_", " ")
    return f"{workload}, {joined(row['key_type'], row['value_type'], by='/')}"


def size(row: pd.Series) -> str:
    if row["k"]:
        return f"{row['rows']} x {row['size']}, k={row['k']}"
    return items(row["size"])


def items(count: int) -> str:
    power = int(count).bit_length() - 1
    return f"2^{power}" if count == 1 << power else str(count)


def implementation(row: pd.Series) -> str:
    if row["implementation"] == "muh" and not case_of(row["algorithm"]).muh.has_header:
        return "muhlab, muh's rules"
    return IMPLEMENTATIONS.get(row["implementation"], "{implementation}").format(**row)
