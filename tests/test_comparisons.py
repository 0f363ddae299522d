"""Tables and plots of stored rows: only the times of one problem on one card are ever joined."""

import json
import os
import subprocess
import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from muhlab.lab.measuring import results
from muhlab.lab.showing import labels, plots
from muhlab.lab.showing.tables import comparison

BASE = results.recorded()[0] | {"algorithm": "topk", "size": 4096, "rows": 8, "k": 5, "bytes": 120_000, "policy": ""}
# Each of these alone makes a row part of another measurement.
APART = [*results.PROBLEM, *results.CARD, "experiment", "run"]


def row(name, us, **changes):
    return BASE | {"implementation": name, "median_us": us, "low_us": us, "high_us": us} | changes


def frame(*rows):
    """Not `results.frame`, whose sorting would hide a dependence on the order."""
    table = pd.DataFrame(rows)
    return table.assign(gb_s=table["bytes"] / table["median_us"] / 1000, origin="made up")


def other(column):
    return {column: BASE[column] + (1 if isinstance(BASE[column], int) else "2")}


def lines(rows):
    table = comparison(rows)
    return [{name: cell for name, cell in zip(table.columns, cells, strict=True) if cell} for cells in table.cells]


def ratios(line):
    return {name: cell for name, cell in line.items() if name.startswith("vs ")}


@pytest.fixture
def drawn(monkeypatch):
    """Calls a plot, and returns the panels of all its figures."""

    def panels(plot, rows):
        plt.close("all")
        plot(rows)
        return [axes for number in plt.get_fignums() for axes in plt.figure(number).axes]

    monkeypatch.setattr(plt, "show", lambda: None)
    yield panels
    plt.close("all")


def curves(axes):
    return {curve.get_label(): list(curve[0].get_ydata()) for curve in axes.containers}


def heights(panels):
    return [bar.get_height() for axes in panels for bar in axes.patches]


@pytest.fixture(scope="module")
def every_k():
    rows = results.frame(results.recorded(["peers"]), "recorded")
    return rows.query("size == 151936 and key_type == 'float32' and workload == 'logits' and build == 'default'")


def test_each_k_is_compared_with_cub_at_that_k(every_k):
    rows = every_k.query("rows == 1024")
    us = rows.set_index(["k", "implementation"])["median_us"]
    expected = {f"1024 x 151936, k={k}": f"{us[k, 'cub'] / us[k, 'muhlab']:.2f}x" for k in set(rows["k"])}
    assert len(expected) > 2
    for order in (rows, rows[::-1], rows.sample(frac=1, random_state=0)):
        assert {line["size"]: line["vs CUB"] for line in lines(order)} == expected


def test_a_peer_s_time_never_stands_under_our_name(every_k, drawn):
    assert lines(every_k.query("implementation != 'muhlab'")) == []
    assert heights(drawn(plots.overview, frame(row("cub", 20), row("copy", 5)))) == [0.25]


@pytest.mark.parametrize("column", APART)
def test_rows_that_differ_in_any_column_are_kept_apart(column, drawn):
    apart = other(column)
    rows = [row("muh", 10), row("cub", 120, **apart), row("cub", 20), row("muh", 40, **apart)]
    for order in (rows, rows[::-1]):
        found = lines(frame(*order))
        assert {line["muhlab, µs"]: line["vs CUB"] for line in found} == {"10.0 ± 0.0": "2.00x", "40.0 ± 0.0": "3.00x"}
        assert len({(line.get("device"), line["input"], line["size"]) for line in found}) == 2
    assert ratios(lines(frame(*rows[:2]))[0]) == {}
    copies = [row("copy", 5), row("copy", 30, **apart)]
    assert sorted(heights(drawn(plots.overview, frame(*rows, *copies)))) == [0.25, 0.25, 0.5, 0.75]


@pytest.mark.parametrize("column", [name for name in APART if name != "rows"])
def test_a_curve_varies_in_one_figure_only(column, drawn):
    rows = [row("muh", us, rows=count) for count, us in ((2, 20), (1, 10))]
    rows += [row("muh", us, rows=count, **other(column)) for count, us in ((1, 30), (2, 40))]
    panels = drawn(plots.throughput, frame(*rows))
    assert [list(curves(axes).values()) for axes in panels] == [[[12, 6]], [[4, 3]]]
    assert len({(axes.figure.texts[0].get_text(), axes.get_title(), axes.get_xlabel()) for axes in panels}) == 2


def test_a_new_column_of_the_problem_counts_at_once(monkeypatch):
    monkeypatch.setattr(results, "PROBLEM", [*results.PROBLEM, "heat"])
    found = lines(frame(row("muh", 10, heat=1), row("muh", 20, heat=2), row("cub", 40, heat=2)))
    assert [(line["input"][-6:], ratios(line)) for line in found] == [("heat=1", {}), ("heat=2", {"vs CUB": "2.00x"})]


def test_our_default_leads_in_any_order():
    rows = [row("cub", 40), row("multi_pass", 30), row("muh", 20), row("tuned", 10)]
    for order in (rows, rows[::-1]):
        assert list(map(ratios, lines(frame(*order)))) == [{"vs CUB": "4.00x", "vs untuned": "2.00x"}]


def test_policies_and_versions_under_one_name_are_told_apart(drawn):
    few, many = (json.dumps({"threads": 64, "items": items}) for items in (3, 7))
    rows = [row("muhlab", 10, policy=few), row("muhlab", 20, policy=many), row("cub", 50, policy=many)]
    rows += [row("cub", 40, version="2"), row("cub", 60, version="3"), row("cub", 9, version="3", time="2001-01-01")]
    for order in (rows, rows[::-1]):
        assert {line["input"][-7:]: ratios(line) for line in lines(frame(*order))} == {
            "items=3": {"vs CUB, version=2": "4.00x", "vs CUB, version=3": "6.00x"},
            "items=7": {"vs CUB, version=2": "2.00x", "vs CUB, version=3": "3.00x", "vs CUB, same policy": "2.50x"},
        }
    (axes,) = drawn(plots.throughput, frame(*rows[:2], *(one | {"rows": 16} for one in rows[:2])))
    assert curves(axes) == {"muhlab, items=3": [12, 12], "muhlab, items=7": [6, 6]}


def test_the_host_s_times_are_not_drawn_as_throughput(every_k, drawn):
    assert {"host", "wall", "torch_wall"} <= set(every_k["implementation"])
    panels = drawn(plots.throughput, every_k)
    assert len(panels) == every_k["k"].nunique()
    assert {name for axes in panels for name in curves(axes)} == {"muhlab", "CUB 3.6.0", "copy of as many bytes"}
    steps = results.frame(results.recorded(["decode"]), "recorded")
    assert drawn(plots.throughput, steps) == drawn(plots.overview, steps) == lines(steps) == []


def test_every_recorded_implementation_is_known_by_its_clock():
    names = {name for path in results.RECORDED.glob("*.csv") for name in pd.read_csv(path)["implementation"]}
    assert names <= {*labels.IMPLEMENTATIONS, *labels.WALL_CLOCK}


def test_bars_with_no_copy_beside_them_show_throughput(drawn):
    (axes,) = drawn(plots.overview, frame(row("muh", 10), row("cub", 20)))
    assert (heights([axes]), axes.get_ylabel()) == ([12, 6], "throughput, GB/s")


@pytest.mark.parametrize("module", ["plots", "audit.maps"])
def test_a_name_in_any_script_is_drawn_without_a_warning(module):
    """In a process of its own, since pytest resets the filters of warnings."""
    code = f"from muhlab.lab.{module} import plt; plt.title({'天垓100 कार्ड'!a}); plt.gcf().canvas.draw()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=os.environ | {"MPLBACKEND": "Agg"})
    assert (done.returncode, done.stderr) == (0, b"")
