"""Pictures of how the algorithms work, drawn from the arrays that a notebook passes in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from muhlab.checks import one_of, whole_number
from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import run_starts
from muhlab.lab.showing.plots import BLUE, GREY, ORANGE, SKY, Described, tidy

RUN_COLORS = ("#cfe3f5", "#fde3c2")
MOST_DRAWN = 32  # items, where each has a cell
MOST_PASSES = 4


def diagram(algorithm: str, *arrays: Any, **options: int) -> Figure:
    """A picture of how an algorithm works on these arrays, as a matplotlib figure.

    Top-k takes one row of any length, with `k` and `bits`. The others take the arrays of their call, of up to 32
    items: merge two descending lists of keys, and the sort whole numbers from 0 to 99. All of those but the sort also
    take `tile`, the number of items in a tile.

    >>> lab.diagram("scan_by_key", [1, 1, 1, 1, 1, 2, 2, 2], [3, 1, 4, 1, 5, 9, 2, 6], tile=4)
    """
    draw, given = DRAWINGS[one_of("algorithm", algorithm, DRAWINGS)], list(map(np.asarray, arrays))
    for array in given:
        if array.ndim != 1:
            raise ValueError(f"an array has shape {array.shape}; a diagram takes arrays with one axis")
        if not np.can_cast(array.dtype, float):
            raise TypeError(f"an array has type {array.dtype}; a diagram takes numbers")
        if draw is not _topk:
            whole_number("the length of an array", len(array), most=MOST_DRAWN)
    if draw is not _merge and len(lengths := sorted(set(map(len, given)))) > 1:
        raise ValueError(f"the arrays have the lengths {lengths}; give one value for each key")
    return draw(*given, **{name: whole_number(name, value) for name, value in options.items()})


def _figure(width: float, height: float, description: str) -> Described:
    figure = Described.new(figsize=(width, height))
    figure.description = description
    return figure


def _strips(
    keys: np.ndarray, strips: Mapping[str, Sequence[Any]], tile: int, notes: Sequence[str], title: str
) -> Figure:
    """Rows of cells coloured by run and cut into tiles, with a note under each tile."""
    said = [f"Tile {number}: {' '.join(note.split())}." for number, note in enumerate(notes)]
    figure = _figure(9, 1.7 + 0.45 * len(strips), " ".join([f"{title}.", *said]))
    axes = figure.subplots()
    run = np.searchsorted(run_starts(keys), np.arange(len(keys)), "right")
    left = np.arange(len(keys)) + 0.5 * (np.arange(len(keys)) // tile)
    for line, (name, cells) in enumerate(strips.items()):
        axes.text(-0.2, line + 0.45, name, ha="right", va="center")
        for x, cell, number in zip(left, cells, run, strict=True):
            axes.add_patch(Rectangle((x, line), 1, 0.9, facecolor=RUN_COLORS[number % 2], edgecolor="white"))
            axes.text(x + 0.5, line + 0.45, str(cell), ha="center", va="center")
    for number, (x, note) in enumerate(zip(left[::tile], notes, strict=True)):
        axes.text(x + tile / 2, -0.15, f"tile {number}", ha="center", color=GREY)
        axes.text(x + tile / 2, len(strips) + 0.1, note, ha="center", va="top", fontsize=9)
        if "looks back" in note:
            y = len(strips) + 0.6
            axes.annotate("", (x - 0.7, y), (x + 0.2, y), arrowprops={"arrowstyle": "->", "color": ORANGE, "lw": 2})
    axes.set(xlim=(-1.8, left[-1] + 1.1), ylim=(len(strips) + 1.7, -0.7), title=title)
    axes.axis("off")
    return figure


def _scan_by_key(keys: np.ndarray, values: np.ndarray, tile: int) -> Figure:
    sums, starts = case_of("scan_by_key").reference(keys, values), run_starts(keys)
    notes = []
    for first in range(0, len(keys), tile):
        own = case_of("scan_by_key").reference(keys[first : first + tile], values[first : first + tile])[-1]
        final = ((first <= starts) & (starts < first + tile)).any()
        carried = "needs no prefix" if first in starts else f"looks back, finds {sums[first - 1]}"
        notes.append(f"publishes {own}\nas {'final' if final else 'its own part'},\n{carried}")
    return _strips(
        keys,
        {"keys": keys.tolist(), "values": values.tolist(), "result": sums.tolist()},
        tile,
        notes,
        "Scan-by-key: what each tile publishes and looks up",
    )


def _rle_encode(keys: np.ndarray, tile: int) -> Figure:
    counts = case_of("rle_encode").reference(keys)[1]
    ends = counts.cumsum()
    slots, lengths = [""] * len(keys), [""] * len(keys)
    for slot, (end, count) in enumerate(zip(ends, counts, strict=True)):
        slots[end - 1], lengths[end - 1] = str(slot), str(count)
    notes = []
    for first in range(0, len(keys), tile):
        before = ends[ends <= first]
        latest = f",\nthe last at item {before.max() - 1}" if len(before) else ""
        found = f"looks back, finds {len(before)}{latest}" if first else "none before it"
        notes.append(f"runs ending here: {((first < ends) & (ends <= first + tile)).sum()};\n{found}")
    return _strips(
        keys,
        {"keys": keys.tolist(), "slot": slots, "count": lengths},
        tile,
        notes,
        "Run-length encode: a run's last item writes it",
    )


def _reduce_by_key(keys: np.ndarray, values: np.ndarray, tile: int) -> Figure:
    sums, ends = case_of("scan_by_key").reference(keys, values), case_of("rle_encode").reference(keys)[1].cumsum()
    totals = [str(total) if at + 1 in ends else "" for at, total in enumerate(sums)]
    notes = []
    for first in range(0, len(keys), tile):
        ending = ((first < ends) & (ends <= first + tile)).sum()
        found = (
            f"looks back, finds {(ends <= first).sum()}\nand an open sum of {0 if first in ends else sums[first - 1]}"
        )
        notes.append(f"runs ending here: {ending};\n{found if first else 'none before it'}")
    strips = {"keys": keys.tolist(), "values": values.tolist(), "total": totals}
    return _strips(keys, strips, tile, notes, "Reduce-by-key: a run's last item writes it")


def _radix_sort(keys: np.ndarray) -> Figure:
    """Numbers below 100, a decimal digit to a pass. A line follows each item."""
    if keys.dtype.kind not in "iu" or keys.min() < 0 or keys.max() > 99:
        raise ValueError("the sort's diagram has two decimal digits; give whole numbers from 0 to 99")
    orders = [np.arange(len(keys)), np.argsort(keys % 10, kind="stable"), np.argsort(keys, kind="stable")]
    stages = [" ".join(map(str, keys[order])) for order in orders]
    figure = _figure(9, 3.2, "Radix sort of {}. By the last digit: {}. Then by the first: {}.".format(*stages))
    axes = figure.subplots()
    for line, (name, order) in enumerate(
        zip(("input", "by the last digit", "by the first digit"), orders, strict=True)
    ):
        axes.text(-0.7, line, name, ha="right", va="center")
        for x, item in enumerate(order):
            axes.add_patch(Rectangle((x - 0.42, line - 0.2), 0.84, 0.4, facecolor=RUN_COLORS[0]))
            axes.text(x, line, f"{keys[item]:02}", ha="center", va="center")
            if line:
                axes.plot([orders[line - 1].tolist().index(item), x], [line - 0.8, line - 0.2], color=SKY, linewidth=1)
    axes.set(
        xlim=(-3, len(keys) - 0.5), ylim=(2.3, -0.3), title="Radix sort: lines of items with equal digits never cross"
    )
    axes.axis("off")
    return figure


def _merge(a: np.ndarray, b: np.ndarray, tile: int) -> Figure:
    _, from_a = case_of("merge").reference(a, b, np.ones(len(a), int), np.zeros(len(b), int), descending=True)
    x = np.concatenate([[0], from_a.cumsum()])
    y = np.arange(len(x)) - x
    cuts = ", ".join(map(str, x[tile:-1:tile])) or "none"
    figure = _figure(6.4, 5, f"A merge as a path through a grid. Items of a before each tile boundary: {cuts}.")
    axes = figure.subplots()
    axes.pcolormesh(a[None, :] >= b[:, None], cmap="Blues", vmax=5, edgecolors="#dddddd", linewidth=0.5)
    axes.plot(x, y, color=BLUE, linewidth=3, label="the merge: right takes from a, down from b", clip_on=False)
    for cut in range(tile, len(x) - 1, tile):
        axes.plot([0, cut], [cut, 0], "--", color=ORANGE, label="a tile boundary" if cut == tile else None)
        axes.plot(x[cut], y[cut], "o", color=ORANGE, markersize=9)
    axes.set_xticks(np.arange(len(a)) + 0.5, map(str, a))
    axes.set_yticks(np.arange(len(b)) + 0.5, map(str, b))
    axes.set(xlim=(0, len(a)), ylim=(len(b), 0), xlabel="a", ylabel="b", aspect="equal")
    axes.set_title("Merge path: shaded where a's item goes first")
    axes.tick_params(length=0)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), frameon=False, ncols=2, fontsize=9)
    return figure


def _ordered_bits(row: np.ndarray) -> np.ndarray:
    """Unsigned integers in the order of the items, with NaN highest."""
    raw = np.ascontiguousarray(row).view(f"u{row.itemsize}")
    sign = raw.dtype.type(1 << (8 * row.itemsize - 1))
    if row.dtype.kind in "biu":
        return raw ^ sign if row.dtype.kind == "i" else raw
    return np.where(row < 0, ~raw, raw | sign)


def _topk(row: np.ndarray, k: int, bits: int) -> Figure:
    """A panel for each of the first passes, up to the one that leaves no choice."""
    keys, wanted, passes = _ordered_bits(row).astype(np.uint64), whole_number("k", k, most=len(row)), []
    for top in range(8 * row.itemsize, 0, -whole_number("bits", bits, most=16))[:MOST_PASSES]:
        shift = max(top - bits, 0)
        digits = (keys >> np.uint64(shift)).astype(np.int64) % (1 << (top - shift))
        chosen, counts = int(np.sort(digits)[-wanted]), np.bincount(digits, minlength=1 << (top - shift))
        passes.append((f"{len(keys):,} items, {wanted} wanted", f"bits {top - 1} to {shift}", counts, chosen))
        keys, wanted = keys[digits == chosen], wanted - int((digits > chosen).sum())
        if len(keys) == wanted:
            break
    title = f"Radix select of the best {k} in a row of {len(row):,} items of {row.dtype}"
    figure = _figure(9, 3.4, " ".join([f"{title}.", *(f"Pass {at}: {one[0]}." for at, one in enumerate(passes, 1))]))
    panels = figure.subplots(1, len(passes), sharey=True, squeeze=False)[0]
    for number, (axes, (state, place, counts, chosen)) in enumerate(zip(panels, passes, strict=True), 1):
        bins = np.arange(len(counts))
        for shown, color, name in ((bins < chosen, "#bbbbbb", "dropped"), (bins > chosen, SKY, "in the top k")):
            axes.stairs(counts * shown, np.r_[bins, len(bins)] - 0.5, fill=True, color=color, label=name)
        axes.vlines(chosen, 0.5, counts[chosen], ORANGE, linewidth=3, zorder=0.9, label="holds the k-th, and goes on")
        axes.set_title(f"pass {number}\n{state}", fontsize=10)
        axes.set(xlabel=f"digit in {place}", yscale="log", ylim=(0.5, 2 * len(row)))
        tidy(axes)
    panels[0].set_ylabel("items")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    return figure


DRAWINGS: dict[str, Callable[..., Figure]] = {
    draw.__name__[1:]: draw for draw in (_scan_by_key, _rle_encode, _reduce_by_key, _radix_sort, _merge, _topk)
}
