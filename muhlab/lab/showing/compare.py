"""Two sets of stored rows, side by side. `muhlab manual measuring` states which rows pair."""

import math
from collections.abc import Sequence
from operator import itemgetter

import pandas as pd

from muhlab.lab.measuring import contenders, results
from muhlab.lab.measuring.results import Row
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels, tables
from muhlab.lab.showing.labels import grouped

# The key is the problem, CHOICES and INPUT. Of two sides that each hold one value of a choice, those two are compared.
CHOICES = ("place", "experiment", "run", "swept_policy", "contender")
INPUT = ("seed", "backend")
CAPTION = (
    "The ratio is the time before over the time after, so above 1 it got faster. A verdict of faster or slower needs "
    "the middle halves of the samples to lie apart, and the medians to differ by 1% or more."
)

Rows = list[Row]  # in order of time
Pair = tuple[Row, Row]


def compare(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """What got faster or slower, as a DataFrame with a line for each problem and contender that both sides have.

    The latest row of each side counts. `ratio` is the time before over the time after, and `verdict` is "faster",
    "slower" or "same". muhlab's default policy is compared with the other side's, whatever it was on either. Where
    each side holds one card, or one contender, those two are compared with each other. Several policies or drivers
    side by side under one contender's name are refused.

    >>> rows = lab.benchmark("merge", sizes=2**24).query("build == 'default' and device == device.iloc[0]")
    >>> lab.compare(rows.query("implementation == 'muh'"), rows.query("implementation == 'auto'"))
    """
    return Pairing(before, after).table()


class Pairing:
    """`lost` has the times that only the first side has, and `added` those of the second."""

    def __init__(self, before: pd.DataFrame, after: pd.DataFrame) -> None:
        old = _side(before, [])
        new = _side(after, old)
        choices = [name for name in CHOICES if any(len(grouped(side, [name])) > 1 for side in (old, new))]
        key = [*results.IDENTITY, *choices]
        setting = [name for name in key if name != "contender"]
        defaults = _pairs(_defaults(old), _defaults(new), setting)
        found = {(id(was), id(now)): (was, now) for was, now in (*defaults, *_pairs(old, new, key))}.values()
        renewed = {id(was) for was, now in found if not now["is_copy"]}
        self.pairs = [(was, now) for was, now in found if not (now["is_copy"] and id(was) in renewed)]

        whole, problem = itemgetter(*key, *INPUT), itemgetter(*setting)
        olds, news = grouped(old, [*key, *INPUT]), grouped(new, [*key, *INPUT])
        for was, now in found:
            _refuse_doubt(olds[whole(was)], news[whole(now)])
        # A row stands in for another only if it has no partner of its own. A tuning is judged by the default.
        judged = {whole(was) for was, now in found if whole(now) == whole(was) or whole(now) not in olds}
        with_default, shown = {problem(was) for was, _ in defaults}, {whole(now) for _, now in found}
        tunings = (row for row in old if row["policy_source"] == "tuned" and problem(row) in with_default)
        judged |= set(map(whole, tunings)) - news.keys()
        self.lost = [rows[-1] for values, rows in olds.items() if values not in judged and _is_timed(rows[-1])]
        self.added = [rows[-1] for values, rows in news.items() if values not in shown and _is_timed(rows[-1])]

    def table(self) -> tables.Shown:
        if not self.pairs:
            raise ValueError(
                "the two sets of rows have no problem and contender in common; measure the same ones in both"
            )
        noted = _noted([now for _, now in self.pairs])
        numbers, lines = zip(*(_line(was, now) for (was, _), now in zip(self.pairs, noted, strict=True)), strict=True)
        verdicts = [line["verdict"] for line in lines]
        summary = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("faster", "slower", "same"))
        lonely = len(self.lost) + len(self.added)
        alone = f" {lonely} have no counterpart." * bool(lonely)
        return tables.Shown.of(numbers, lines, f"{summary}.{alone} {CAPTION}")

    def lost_of_ours(self) -> list[dict[str, str]]:
        """The cells that name each such time."""
        ours = [row for row in self.lost if not contenders.is_peer(row["library"])]
        noted = _noted([*ours, *(was for was, _ in self.pairs)])[: len(ours)]
        return [tables.opening(row, row["note"]) | {"contender": row["implementation"]} for row in noted]


def _side(table: pd.DataFrame, first: Rows) -> Rows:
    """With the columns of CHOICES. A file that grew still holds the `first` side's rows, and those are copies."""
    if (table := results.typed(table)).empty:
        raise ValueError("one side has no rows; choose some that were measured")
    table["place"] = table["device"] + ", " + table["build"]
    table["swept_policy"] = table["policy"].where(~table["experiment"].isin(results.BENCHMARKS), "")
    table["contender"] = table["implementation"].replace("fitted", "muh")  # the name only says if it needed a change
    for inputs in ((), INPUT):  # the latest of each counts, so none may be in doubt
        table["seconds"] = results.seconds(table, [*results.IDENTITY, *CHOICES, *inputs])
    cards = labels.cards(results.in_order(table, table["seconds"]))
    rows = [row | {"card": card} for card, some in cards.items() for row in some.to_dict("records")]
    measurement = itemgetter(*results.CONTENDER, *results.DURATIONS)
    times = {measurement(row): row["seconds"] for row in first}
    for row in rows:  # a spreadsheet may have cut a copy's time to the minute
        row["is_copy"] = row["seconds"] <= times.get(measurement(row), -math.inf)
    return sorted(rows, key=_age)


def _age(row: Row) -> tuple[float, bool]:
    return row["seconds"], not row["is_copy"]


def _is_timed(row: Row) -> bool:
    return all(row[name] for name in results.DURATIONS)


def _refuse_doubt(old: Rows, new: Rows) -> None:
    """Under one key only the latest rows count, which would hide the others of several that stand side by side."""
    for name in ("policy", "driver"):
        at_once = [{row[name] for row in side if _age(row) == _age(side[-1])} for side in (old, new)]
        again = {row[name] for row in old} & {row[name] for row in new if not row["is_copy"]}
        if (count := max(map(len, [*at_once, again]))) > 1:
            subject = "{contender} for {algorithm} of {input}, {size}".format(**new[-1] | tables.opening(new[-1]))
            raise ValueError(
                f"cannot tell which rows to pair, since {subject} has {count} values of {name} side by side; "
                f"keep the rows of one {name} on each side, or give each its own name in the column implementation"
            )


def _pairs(old: Rows, new: Rows, key: Sequence[str]) -> list[Pair]:
    """The latest rows of each input, and the latest of any input unless both of those were measured on both sides."""

    def latest(names: Sequence[str]) -> list[Pair]:
        olds = grouped(old, names)
        return [(olds[values][-1], rows[-1]) for values, rows in grouped(new, names).items() if values in olds]

    alike = latest([*key, *INPUT])
    settled = {id(row) for pair in alike if not pair[1]["is_copy"] for row in pair}
    across = [pair for pair in latest(key) if not settled.issuperset(map(id, pair))]
    return [pair for pair in (*alike, *across) if all(map(_is_timed, pair))]


def _defaults(side: Rows) -> Rows:
    """The rows of what a call runs by default, or of a user's kernel that has only the copy beside it."""
    found = []
    for rows in grouped(side, ["place", "backend", "swept_policy", *labels.setting()]).values():
        if len(kernels := grouped((row for row in rows if row["library"] == "user"), ["contender"])) == 1:
            found.append(kernels.popitem()[1][-1])
        elif ours := list(filter(contenders.may_be_default, rows[::-1])):
            # One run's rows lie within a second, so a later run without the tuning has lost it.
            ours = [row for row in ours if row["policy_source"] != "tuned" or row["seconds"] + 1 >= ours[0]["seconds"]]
            found.append(min(ours, key=lambda row: contenders.DEFAULT_SOURCES.index(row["policy_source"])))
    return sorted(found, key=_age)


def _noted(rows: Sequence[Row]) -> Rows:
    """Each with a `note` of what tells it from others whose cells are the same."""
    shown = ["place", "implementation", *(name for name in results.FIXED if name != "seed")]
    noted = [dict(row) for row in rows]
    labels.add_notes(noted, shown, [name for name in (*labels.setting(), "policy") if name not in shown])
    return noted


def _line(old: Row, new: Row) -> tuple[dict, dict]:
    verdict = "faster" if faster(new, old) else "slower" if faster(old, new) else "same"
    contender = " to ".join(dict.fromkeys(row["implementation"] for row in (old, new)))
    kept = ("device", "build", *labels.setting(), "implementation", *contenders.COLUMNS, "policy")
    figures = {name: new[name] for name in kept}
    ratio = old["median_us"] / new["median_us"]
    figures |= {"before_us": old["median_us"], "after_us": new["median_us"], "ratio": ratio, "verdict": verdict}
    cells = tables.opening(new | {"card": " to ".join(dict.fromkeys((old["card"], new["card"])))}, new["note"])
    cells |= {"contender": contender, "before, µs": tables.with_spread(old), "after, µs": tables.with_spread(new)}
    return figures, cells | {"ratio": f"{ratio:.2f}x", "verdict": verdict}
