"""Pictures of how the algorithms work, drawn from the arrays that a notebook passes in."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

from muhlab.lab.cases import case_of
from muhlab.lab.cases.checking import run_starts
from muhlab.lab.showing.plots import BLUE, GREY, ORANGE, SKY, tidy

RUN_COLORS = ("#cfe3f5", "#fde3c2")


def _strips(keys: np.ndarray, strips: Mapping[str, Sequence[Any]], tile: int, notes: Sequence[str], title: str) -> None:
    """Rows of cells coloured by run and cut into tiles, with a note under each tile."""
    _, axes = plt.subplots(figsize=(9, 1.7 + 0.45 * len(strips)), layout="constrained")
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
    plt.show()


def scan_by_key(keys: np.ndarray, values: np.ndarray, tile: int) -> None:
    sums, starts = case_of("scan_by_key").reference(keys, values), run_starts(keys)
    notes = []
    for first in range(0, len(keys), tile):
        own = case_of("scan_by_key").reference(keys[first : first + tile], values[first : first + tile])[-1]
        final = ((first <= starts) & (starts < first + tile)).any()
        carried = "needs no prefix" if first in starts else f"looks back, finds {sums[first - 1]}"
        notes.append(f"publishes {own}\nas {'final' if final else 'its own part'}\n{carried}")
    _strips(
        keys,
        {"keys": keys.tolist(), "values": values.tolist(), "result": sums.tolist()},
        tile,
        notes,
        "Scan-by-key: what each tile publishes and looks up",
    )


def rle_encode(keys: np.ndarray, tile: int) -> None:
    counts = case_of("rle_encode").reference(keys)[1]
    ends = counts.cumsum()
    slots, lengths = [""] * len(keys), [""] * len(keys)
    for slot, (end, count) in enumerate(zip(ends, counts, strict=True)):
        slots[end - 1], lengths[end - 1] = str(slot), str(count)
    notes = []
    for first in range(0, len(keys), tile):
        before = ends[ends <= first]
        found = (
            f"looks back, finds {len(before)},\nlast at item {before.max() - 1}" if len(before) else "none before it"
        )
        notes.append(f"runs ending here: {((first < ends) & (ends <= first + tile)).sum()}\n{found}")
    _strips(
        keys,
        {"keys": keys.tolist(), "slot": slots, "count": lengths},
        tile,
        notes,
        "Run-length encode: a run's last item writes it",
    )


def reduce_by_key(keys: np.ndarray, values: np.ndarray, tile: int) -> None:
    sums, ends = case_of("scan_by_key").reference(keys, values), case_of("rle_encode").reference(keys)[1].cumsum()
    totals = [str(total) if at + 1 in ends else "" for at, total in enumerate(sums)]
    notes = []
    for first in range(0, len(keys), tile):
        ending = ((first < ends) & (ends <= first + tile)).sum()
        found = (
            f"looks back, finds {(ends <= first).sum()}\nand an open sum of {0 if first in ends else sums[first - 1]}"
        )
        notes.append(f"runs ending here: {ending}\n{found if first else 'none before it'}")
    strips = {"keys": keys.tolist(), "values": values.tolist(), "total": totals}
    _strips(keys, strips, tile, notes, "Reduce-by-key: a run's last item writes it")


def radix_sort(keys: np.ndarray) -> None:
    """Numbers below 100, a decimal digit to a pass. A line follows each item."""
    orders = [np.arange(len(keys)), np.argsort(keys % 10, kind="stable"), np.argsort(keys, kind="stable")]
    _, axes = plt.subplots(figsize=(9, 3.2), layout="constrained")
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
    plt.show()


def merge_path(a: np.ndarray, b: np.ndarray, tile: int) -> None:
    _, from_a = case_of("merge").reference(a, b, np.ones(len(a), int), np.zeros(len(b), int), descending=True)
    x = np.concatenate([[0], from_a.cumsum()])
    y = np.arange(len(x)) - x
    _, axes = plt.subplots(figsize=(6.4, 5), layout="constrained")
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
    plt.show()


def radix_select(row: np.ndarray, k: int, bits: int) -> None:
    """The first three passes over a row of float32."""
    raw = row.view(np.uint32)
    keys, shift, wanted = np.where(raw >> 31, ~raw, raw | np.uint32(1 << 31)), 32, k
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.3), sharey=True, layout="constrained")
    for number, axes in enumerate(panels, 1):
        shift -= bits
        digits = (keys >> shift) % (1 << bits)
        counts = np.bincount(digits, minlength=1 << bits)
        chosen = int(np.sort(digits)[-wanted])
        bins = np.arange(len(counts))
        for shown, color, width, name in (
            (bins < chosen, "#bbbbbb", 1, "dropped"),
            (bins > chosen, SKY, 1, "in the top k"),
            (bins == chosen, ORANGE, 3, "holds the k-th: examined next"),
        ):
            axes.bar(bins[shown], counts[shown], width, color=color, label=name if number == 1 else None)
        axes.set_title(f"pass {number}: {len(keys):,} items, {wanted} wanted", fontsize=10)
        axes.set(xlabel=f"digit in bits {shift + bits - 1} to {shift}", yscale="log", ylim=(0.5, 2 * len(row)))
        tidy(axes)
        keys, wanted = keys[digits == chosen], wanted - int((digits > chosen).sum())
    panels[0].set_ylabel("items")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    figure.suptitle(f"Radix select of the best {k} of one row of GPT-2's logits")
    plt.show()
