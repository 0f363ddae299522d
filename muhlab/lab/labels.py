"""The words with which plots and tables describe measurements."""

import json

import pandas as pd

from muhlab.lab.problems import OWN
from muhlab.selectors import WITHOUT_HEADER

SERIES = ["algorithm", "workload", "key_type", "value_type"]  # rows that agree in these differ in size alone
PROBLEM = [*SERIES, "rows", "size"]
KERNELS = {"muhlab": "ours", "cub": "CUB"}
IMPLEMENTATIONS = {
    "tuned": "muhlab, tuned",
    "muh": "muhlab, muh's policy",
    "fitted": "muhlab, fitted policy",
    "multi_pass": "muhlab, multi-pass",
    "cub": "CUB {version}",
    "cub_muh": "CUB {version}, muh's policy",
    "cub_exported": "CUB {version}, exported selector",
    "torch": "PyTorch {version}",
    "copy": "copy of as many bytes",
}


def cards(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each card, under a label that names it and says how they came about."""
    return {
        f"{device}{', portable build' * (build == 'portable')}{', toolchain' * (backend != 'cupy')} ({origin})": group
        for (device, build, backend, origin), group in rows.groupby(
            ["device", "build", "backend", "origin"], sort=False
        )
    }


def spelled_out(rows: pd.DataFrame) -> pd.DataFrame:
    """With a column for each field of the policy and of the trace, `card` for the label, and `kernel`."""
    rows = pd.concat([group.assign(card=card) for card, group in cards(rows).items()]).sort_index()
    fields = [json.loads(row.policy) | json.loads(row.trace or "{}") for row in rows.itertuples()]
    return rows.join(pd.DataFrame(fields, index=rows.index)).assign(kernel=rows["implementation"].map(KERNELS))


def series(row: pd.Series) -> str:
    workload = row["workload"] if row["workload"].startswith(OWN) else row["workload"].replace("_", " ")
    return f"{workload}, {'/'.join(filter(None, (row['key_type'], row['value_type'])))}"


def size(row: pd.Series) -> str:
    if row["algorithm"] == "topk":
        return f"{row['rows']} x {row['size']}, k={row['k']}"
    return items(row["size"])


def items(count: int) -> str:
    power = int(count).bit_length() - 1
    return f"2^{power}" if count == 1 << power else str(count)


def implementation(row: pd.Series) -> str:
    if row["implementation"] == "muh" and row["algorithm"] in WITHOUT_HEADER:
        return "muhlab, muh's rules"
    return IMPLEMENTATIONS.get(row["implementation"], "{implementation}").format(**row)
