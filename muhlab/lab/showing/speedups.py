"""Some rows of an experiment against others, over all its runs."""

from statistics import geometric_mean

import pandas as pd

from muhlab.lab.measuring import results
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels

CASE = ["device", "build", *results.IDENTITY]


def speedups(rows: pd.DataFrame, rivals: pd.DataFrame) -> pd.DataFrame:
    """How some rows of an experiment do against others, with one line for each card, problem and kernel in both.

    `ratio` is the rival's time over that of `rows`, as the geometric mean over the runs. `verdict` is "faster" or
    "slower" only if the samples say so in every run, and otherwise "same". The other columns are those of `rows`,
    and the rival's with the prefix `rival_`.

    Where a side has several policies, the fastest in the first run stands for it. The best of many is also lucky,
    which is why the second run must agree. Where each side has one kernel, those two are compared.

    >>> cap = lab.experiment("cap")
    >>> lab.speedups(cap.query("items_per_thread == 20"), cap.query("items_per_thread == 13")).ratio.max()
    """
    for side in (rows, rivals):
        labels.require_columns(side, [*CASE, "implementation", "policy", "run", *results.DURATIONS])
    key = CASE + ["implementation"] * any(side["implementation"].nunique() > 1 for side in (rows, rivals))
    ours, theirs = (_best(side, key) for side in (rows, rivals))
    lines = []
    for case in filter(theirs.__contains__, ours):
        if not (runs := [(row, theirs[case][run]) for run, row in ours[case].items() if run in theirs[case]]):
            continue
        wins, loses = all(faster(*pair) for pair in runs), all(faster(*pair[::-1]) for pair in runs)
        ratio = geometric_mean(rival["median_us"] / row["median_us"] for row, rival in runs)
        verdict = "faster" if wins else "slower" if loses else "same"
        lines.append([*runs[0][0].values(), *runs[0][1].values(), ratio, verdict])
    return pd.DataFrame(lines, columns=[*rows, *rivals.add_prefix("rival_"), "ratio", "verdict"])


def _best(side: pd.DataFrame, key: list[str]) -> dict[tuple, dict[int, results.Row]]:
    """For each case and by run, the rows of the policy that won the first run."""
    names = list(side)
    rows = (dict(zip(names, values, strict=True)) for values in side.dropna(subset=key).to_numpy(object))
    cases = labels.grouped(rows, key)
    for found in cases.values():
        found.sort(key=lambda row: (row["run"], row["median_us"]))
    return {
        case: {row["run"]: row for row in found if row["policy"] == found[0]["policy"]} for case, found in cases.items()
    }
