"""Two sets of stored rows, side by side."""

import pandas as pd

from muhlab.lab.measuring import results
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels, tables

# Each of these must agree too, but only where a side has several values of it.
LOOSE = (["device", "build"], ["backend"], ["driver"], ["experiment"], ["run"], ["seed"], ["contender"])
CAPTION = (
    "The ratio is the time before over the time after, so above 1 it got faster. A verdict of faster or slower needs "
    "the middle halves of the samples to lie apart, and the medians to differ by 1% or more."
)


def compare(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """What got faster or slower, as a DataFrame with a line for each problem and contender that both sides have.

    `ratio` is the time before over the time after, and `verdict` is "faster", "slower" or "same". muhlab's default
    policy is the contender "default", whatever it was on either side. Where each side holds one card, or one
    contender, those two are compared with each other.

    >>> rows = lab.benchmark("merge", sizes=2**24).query("build == 'default' and device == device.iloc[0]")
    >>> lab.compare(rows.query("implementation == 'muh'"), rows.query("implementation == 'auto'"))
    """
    sides = [_contenders(rows) for rows in (before, after)]
    key = [name for name in results.PROBLEM if name != "seed"]
    for names in LOOSE:
        # Another seed or driver alone must not keep two runs apart, so those count only within one problem.
        within = key if names[0] in ("backend", "driver", "seed") else ["format"]
        if any((side.drop_duplicates([*within, *names]).duplicated(within)).any() for side in sides):
            key += names
    if any(side.drop_duplicates([*key, "policy"]).duplicated(key).any() for side in sides):
        sides = [_with_lone_policies_alike(side, sides, key) for side in sides]
        key.append("own_policy")
    old, new = ({tuple(row[name] for name in key): row for row in side.to_dict("records")} for side in sides)
    pairs = [(old[at], new[at]) for at in new if at in old and _is_news(old[at], new[at], key)]
    if not pairs:
        raise ValueError("the two sets of rows have no problem and contender in common; measure the same ones in both")
    numbers, lines = zip(*(_line(*pair) for pair in pairs), strict=True)
    counts = pd.Series([line["verdict"] for line in lines]).value_counts()
    summary = ", ".join(f"{counts.get(verdict, 0)} {verdict}" for verdict in ("faster", "slower", "same"))
    lonely = sum(not (old.get(at) or new[at])["is_default"] for at in old.keys() ^ new.keys())
    alone = f" {lonely} have no counterpart." * bool(lonely)
    return tables.Shown.of(numbers, lines, f"{summary}.{alone} {CAPTION}")


def _contenders(rows: pd.DataFrame) -> pd.DataFrame:
    """In order of time. Our default's row stands twice: as "default", and under its own name."""
    rows = results.frame(rows)
    if rows.empty:
        raise ValueError("one side has no rows; choose some that were measured")
    rows = pd.concat([on_card.assign(card=card) for card, on_card in labels.cards(rows).items()])
    ranks = rows["implementation"].map({name: rank for rank, name in enumerate(results.OURS)})
    # Of a user's kernels, one that has only the copy beside it is the default.
    is_own = (rows["algorithm"] == results.OWN_KERNEL) & (rows["implementation"] != "copy")
    ranks[is_own & (is_own.groupby([rows[name] for name in ("card", *labels.setting())]).transform("sum") == 1)] = 0
    rows = rows.assign(contender=rows["implementation"], is_default=False)
    if rows["implementation"].nunique() == 1:
        return rows.assign(contender="default") if ranks.notna().all() else rows
    first = ranks == ranks.groupby([rows[name] for name in ("card", *labels.setting())]).transform("min")
    return pd.concat([rows[first].assign(contender="default"), rows.assign(is_default=first)], ignore_index=True)


def _with_lone_policies_alike(side: pd.DataFrame, sides: list[pd.DataFrame], key: list[str]) -> pd.DataFrame:
    """A contender's policy may change between runs. It tells rows apart only where that contender has several."""
    counts = pd.concat([one.groupby(key)["policy"].nunique() for one in sides])
    several = pd.MultiIndex.from_frame(side[key]).isin(counts[counts > 1].index)
    return side.assign(own_policy=side["policy"].where(several, ""))


def _is_news(old: dict, new: dict, key: list[str]) -> bool:
    """False for a pair that the line for "default" already shows."""
    return not (old["is_default"] and new["is_default"] and "contender" in key)


def _line(old: dict, new: dict) -> tuple[dict, dict]:
    verdict = "faster" if faster(new, old) else "slower" if faster(old, new) else "same"
    contender = " to ".join(dict.fromkeys(row["implementation"] for row in (old, new)))
    figures = {name: new[name] for name in ("device", "build", *labels.setting(), "implementation", "policy")}
    ratio = old["median_us"] / new["median_us"]
    figures |= {"before_us": old["median_us"], "after_us": new["median_us"], "ratio": ratio, "verdict": verdict}
    cells = tables.opening(new | {"card": " to ".join(dict.fromkeys((old["card"], new["card"])))})
    cells |= {"contender": contender, "before, µs": tables.with_spread(old), "after, µs": tables.with_spread(new)}
    return figures, cells | {"ratio": f"{ratio:.2f}x", "verdict": verdict}
