"""Two sets of stored rows, side by side. docs/measuring.md states which rows pair."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import pandas as pd

from muhlab.lab.measuring import results
from muhlab.lab.measuring.results import Row
from muhlab.lab.measuring.significance import faster
from muhlab.lab.showing import labels, tables

# Two rows pair only if they agree in the problem, and in each of CHOICES unless each side holds just one of it.
PROBLEM = [name for name in results.PROBLEM if name != "seed"]
CHOICES = (["device", "build"], ["experiment"], ["run"], ["contender"])
# Among such rows a side may hold several of each of these. True if a later one replaces an earlier one.
VARIANTS = {("backend", "seed"): False, ("driver",): True, ("implementation", "policy"): True}
CAPTION = (
    "The ratio is the time before over the time after, so above 1 it got faster. A verdict of faster or slower needs "
    "the middle halves of the samples to lie apart, and the medians to differ by 1% or more."
)

Rows = list[Row]  # in order of time


def compare(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """What got faster or slower, as a DataFrame with a line for each problem and contender that both sides have.

    The latest row of each side counts. `ratio` is the time before over the time after, and `verdict` is "faster",
    "slower" or "same". muhlab's default policy is compared with the other side's, whatever it was on either. Where
    each side holds one card, or one contender, those two are compared with each other.

    >>> rows = lab.benchmark("merge", sizes=2**24).query("build == 'default' and device == device.iloc[0]")
    >>> lab.compare(rows.query("implementation == 'muh'"), rows.query("implementation == 'auto'"))
    """
    return Pairing.of(before, after).table()


@dataclass(frozen=True)
class Pairing:
    pairs: list[tuple[Row, Row]]
    lost: list[Row]  # the times that only the first side has
    added: list[Row]

    @classmethod
    def of(cls, before: pd.DataFrame, after: pd.DataFrame) -> "Pairing":
        old, new = _history(before), _history(after)
        _mark_copies(old, new)
        several = [names for names in CHOICES if any(len(_grouped(side, names)) > 1 for side in (old, new))]
        key = [*PROBLEM, *(name for names in several for name in names)]
        named, defaults = list(_matches(old, new, key)), []
        if "contender" in key:
            setting = [name for name in key if name != "contender"]
            defaults = [pair for pair in _matches(_defaults(old), _defaults(new), setting) if all(pair)]
        pairs = list({(id(was), id(now)): (was, now) for was, now in (*defaults, *named) if was and now}.values())
        # A tuning comes and goes, and a default may take a new name. The pair of defaults stands for both.
        timed, paired = _grouped(old, key), {id(now) for _, now in pairs}
        covered = {_values(was | {"contender": "tuned"}, key) for was, _ in defaults}
        covered |= {_values(was, key) for was, now in defaults if _values(now, key) not in timed}
        covered -= _grouped(new, key).keys()
        lost = [was for was, now in named if was and not now and _values(was, key) not in covered]
        return cls(pairs, lost, [now for _, now in named if now and id(now) not in paired])

    def table(self) -> tables.Shown:
        if not self.pairs:
            raise ValueError(
                "the two sets of rows have no problem and contender in common; measure the same ones in both"
            )
        notes = _notes([new for _, new in self.pairs])
        numbers, lines = zip(*(_line(*pair, note) for pair, note in zip(self.pairs, notes, strict=True)), strict=True)
        verdicts = [line["verdict"] for line in lines]
        summary = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("faster", "slower", "same"))
        lonely = len(self.lost) + len(self.added)
        alone = f" {lonely} have no counterpart." * bool(lonely)
        return tables.Shown.of(numbers, lines, f"{summary}.{alone} {CAPTION}")

    def lost_of_ours(self) -> list[dict[str, str]]:
        """The cells that name each such time."""
        ours = [row for row in self.lost if row["implementation"] not in results.PEERS]
        notes = _notes([*ours, *(old for old, _ in self.pairs)])[: len(ours)]
        return [
            tables.opening(row, note) | {"contender": row["implementation"]}
            for row, note in zip(ours, notes, strict=True)
        ]


def _history(rows: pd.DataFrame) -> Rows:
    """Every row of a side, with its `card`, its `contender` and its time in `seconds`."""
    rows = results.typed(rows)
    if rows.empty:
        raise ValueError("one side has no rows; choose some that were measured")
    rows["contender"] = rows["implementation"].replace("fitted", "muh")  # the name only says if it needed a change
    key = [*PROBLEM, *(name for names in CHOICES for name in names)]
    for names in ((), *VARIANTS):  # the latest of each may count, so none may be in doubt
        key += names
        rows["seconds"] = results.seconds(rows, key)
    cards = labels.cards(results.in_order(rows, rows["seconds"]))
    return [row | {"card": card, "is_new": True} for card, some in cards.items() for row in some.to_dict("records")]


def _mark_copies(old: Rows, new: Rows) -> None:
    """A file that grew still holds the first side's rows. A spreadsheet may have cut their times to the minute."""
    measurement = itemgetter(*results.CONTENDER, *results.DURATIONS)
    times = {measurement(row): row["seconds"] for row in old}
    for row in new:
        row["is_new"] = measurement(row) not in times or row["seconds"] >= times[measurement(row)] + 60


def _values(row: Row, names: Sequence[str]) -> tuple:
    return tuple(row[name] for name in names)


def _moment(row: Row) -> tuple[float, bool]:
    return row["seconds"], row["is_new"]


def _grouped(rows: Iterable[Row], names: Sequence[str]) -> dict[tuple, Rows]:
    found: dict[tuple, Rows] = {}
    for row in rows:
        found.setdefault(_values(row, names), []).append(row)
    return {values: sorted(group, key=_moment) for values, group in found.items()}


def _defaults(side: Rows) -> list[Row]:
    """The rows of what a call runs by default, or of a user's kernel that has only the copy beside it."""
    found = []
    for rows in _grouped(side, ["device", "build", "backend", *labels.setting()]).values():
        ours = _grouped((row for row in rows if row["contender"] not in results.PEERS), ["contender"])
        if rows[0]["algorithm"] == results.OWN_KERNEL and len(ours) == 1:
            found += ours.popitem()[1]
        elif ranked := [ours[name,] for name in results.OURS if (name,) in ours]:
            first, second, *_ = *ranked, ranked[0]
            # One run's rows lie within a second, so a later run without the tuning has lost it.
            has_lapsed = first[-1]["contender"] == "tuned" and second[-1]["seconds"] > first[-1]["seconds"] + 1
            found += second if has_lapsed else first
    return found


def _matches(old: Rows, new: Rows, key: Sequence[str]) -> Iterator[tuple[Row, Row]]:
    """The rows that count, each with its counterpart. One that is absent or has a time of 0 is empty."""
    olds, news = _grouped(old, key), _grouped(new, key)
    groups = [(olds.get(values, []), news.get(values, [])) for values in news | olds]
    for names, later_replaces in VARIANTS.items():
        groups = [part for sides in groups for part in _like_with_like(*sides, names, later_replaces)]
    for sides in groups:
        was, now = (side[-1] if side and all(_values(side[-1], results.DURATIONS)) else {} for side in sides)
        yield was, now


def _like_with_like(old: Rows, new: Rows, names: Sequence[str], later_replaces: bool) -> Iterator[tuple[Rows, Rows]]:
    """Splits both sides by `names`. Equal values pair, and so do the latest of each side where the value changed."""
    olds, news = _grouped(old, names), _grouped(new, names)
    last_old, last_new = (
        dict.fromkeys(_values(row, names) for row in side if _moment(row) == _moment(side[-1])) for side in (old, new)
    )
    repeated = {values for values in olds.keys() & news.keys() if news[values][-1]["is_new"]}
    # Values stand side by side if they were measured at once, or if the second side measured several again.
    if later_replaces and len(last_old) == 1 and new and len(repeated) < 2:
        yield from ((old, news[values]) for values in last_new)
        return
    if old and new and last_old.keys().isdisjoint(last_new):
        latest = _values(old[-1], names)
        changed = olds.keys().isdisjoint(last_new)
        if changed or (latest in news and (later_replaces or latest not in repeated)):
            yield from ((olds[latest], news[values]) for values in last_new)
            if latest not in repeated:  # then the second side has at most its copy
                del olds[latest]
                news.pop(latest, None)
        if changed:  # which also replaces what came before
            olds = {values: rows for values, rows in olds.items() if values in news or values in last_old}
    yield from ((olds.get(values, []), news.get(values, [])) for values in news | olds)


def _notes(rows: Sequence[Row]) -> list[str]:
    """For each row, what tells it from others whose cells are the same."""
    shown = ["device", "build", "implementation", *(name for name in results.FIXED if name != "seed")]
    hidden = [name for name in (*labels.setting(), "policy") if name not in shown]
    notes: dict[int, str] = {}
    for alike in _grouped(rows, shown).values():
        differences = labels.differences([{name: row[name] for name in hidden} for row in alike])
        notes |= dict(zip(map(id, alike), differences, strict=True))
    return [notes[id(row)] for row in rows]


def _line(old: Row, new: Row, note: str) -> tuple[dict, dict]:
    verdict = "faster" if faster(new, old) else "slower" if faster(old, new) else "same"
    contender = " to ".join(dict.fromkeys(row["implementation"] for row in (old, new)))
    figures = {name: new[name] for name in ("device", "build", *labels.setting(), "implementation", "policy")}
    ratio = old["median_us"] / new["median_us"]
    figures |= {"before_us": old["median_us"], "after_us": new["median_us"], "ratio": ratio, "verdict": verdict}
    cells = tables.opening(new | {"card": " to ".join(dict.fromkeys((old["card"], new["card"])))}, note)
    cells |= {"contender": contender, "before, µs": tables.with_spread(old), "after, µs": tables.with_spread(new)}
    return figures, cells | {"ratio": f"{ratio:.2f}x", "verdict": verdict}
