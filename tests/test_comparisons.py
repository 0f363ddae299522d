"""Tables and plots of stored rows: only the times of one problem on one card are ever joined."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import muhlab
from muhlab import lab
from muhlab.cli import main
from muhlab.lab.cases import case_of
from muhlab.lab.measuring import contenders, results

BASE = results.recorded()[0] | {"algorithm": "topk", "size": 4096, "rows": 8, "k": 5, "bytes": 120_000, "policy": ""}
# Each of these alone makes a row part of another measurement.
APART = [*results.PROBLEM, *results.CARD, "experiment", "run"]


def row(name, us, **changes):
    return BASE | {"implementation": name, "median_us": us, "low_us": us, "high_us": us} | changes


def frame(*rows):
    return pd.DataFrame(rows)


def other(column):
    if column in ("build", "sorted"):
        return {column: "portable" if column == "build" else "False"}
    return {column: BASE[column] + (1 if isinstance(BASE[column], int) else "2")}


def lines(rows):
    table = lab.table(rows).as_table()
    return [{name: cell for name, cell in zip(table.columns, cells, strict=True) if cell} for cells in table.cells]


def ratios(line):
    return {name: cell for name, cell in line.items() if name.startswith("vs ")}


def drawn(rows):
    return lab.plot(rows).axes


def curves(axes):
    return {curve.get_label(): list(curve[0].get_ydata()) for curve in axes.containers}


def heights(panels):
    return [bar.get_height() for axes in panels for bar in axes.patches]


@pytest.fixture(scope="module")
def every_k():
    rows = results.frame(results.recorded(), "recorded").query("algorithm == 'topk'")
    rows = rows.query("implementation in ['auto', 'cub', 'copy']").replace({"implementation": {"auto": "muhlab"}})
    return rows.query("size == 151936 and key_type == 'float32' and workload == 'logits' and build == 'default'")


def test_each_k_is_compared_with_cub_at_that_k(every_k):
    rows = every_k.query("rows == 1024")
    us = rows.set_index(["k", "implementation"])["median_us"]
    expected = {f"1024 x 151936, k={k}": f"{us[k, 'cub'] / us[k, 'muhlab']:.2f}x" for k in set(rows["k"])}
    assert len(expected) > 2
    for order in (rows, rows[::-1], rows.sample(frac=1, random_state=0)):
        assert {line["size"]: line["vs CUB"] for line in lines(order)} == expected


def test_a_peer_s_time_never_stands_under_our_name(every_k):
    found = lines(every_k.query("implementation != 'muhlab'"))
    assert {name for line in found for name in line} == {"input", "size", "CUB 3.6.0, µs", "copy of as many bytes, µs"}
    (axes,) = drawn(frame(row("cub", 20, version="3"), row("copy", 5)))
    assert {bars.get_label(): bars[0].get_height() for bars in axes.containers} == {
        "CUB 3": 6,
        "copy of as many bytes": 24,
    }


@pytest.mark.parametrize("column", APART)
def test_rows_that_differ_in_any_column_are_kept_apart(column):
    apart = other(column)
    rows = [row("muh", 10), row("cub", 120, **apart), row("cub", 20), row("muh", 40, **apart)]
    for order in (rows, rows[::-1]):
        found = lines(frame(*order))
        assert {line["muhlab, µs"]: line["vs CUB"] for line in found} == {"10.0 ± 0.0": "2.00x", "40.0 ± 0.0": "3.00x"}
        assert len({(line.get("card"), line.get("algorithm"), line["input"], line["size"]) for line in found}) == 2
    assert [ratios(line) for line in lines(frame(*rows[:2]))] == [{}, {}]
    points = [
        x
        for axes in lab.plot(frame(*rows), "ratios").axes
        for dots in axes.collections[::2]
        for x, _ in dots.get_offsets()
    ]
    assert sorted(points) == [2, 3]


@pytest.mark.parametrize("column", [name for name in APART if name != "rows"])
def test_a_curve_varies_in_one_figure_only(column):
    rows = [row("muh", us, rows=count) for count, us in ((2, 20), (1, 10))]
    rows += [row("muh", us, rows=count, **other(column)) for count, us in ((1, 30), (2, 40))]
    panels = drawn(frame(*rows))
    assert sorted(list(curves(axes).values()) for axes in panels) == [[[4, 3]], [[12, 6]]]
    assert len({(axes.get_title(), axes.get_xlabel()) for axes in panels}) == 2


def test_a_new_column_of_the_problem_counts_at_once(monkeypatch):
    for name in ("PROBLEM", "COLUMNS", "CONTENDER"):
        monkeypatch.setattr(results, name, [*getattr(results, name), "heat"])
    found = lines(frame(row("muh", 10, heat=1), row("muh", 20, heat=2), row("cub", 40, heat=2)))
    assert [(line["input"][-6:], ratios(line)) for line in found] == [("heat=1", {}), ("heat=2", {"vs CUB": "2.00x"})]


def test_our_default_leads_in_any_order():
    rows = [row("cub", 40), row("multi_pass", 30), row("muh", 20), row("tuned", 10)]
    for order in (rows, rows[::-1]):
        assert list(map(ratios, lines(frame(*order)))) == [{"vs CUB": "4.00x", "vs muh's policy": "2.00x"}]


def test_policies_and_versions_under_one_name_are_told_apart():
    few, many = (json.dumps({"threads": 64, "items": items}) for items in (3, 7))
    rows = [row("muhlab", 10, policy=few), row("muhlab", 20, policy=many), row("cub", 50, policy=many)]
    rows += [row("cub", 40, version="2"), row("cub", 60, version="3"), row("cub", 9, version="3", time="2001-01-01")]
    for order in (rows, rows[::-1]):
        assert {line["input"][-7:]: ratios(line) for line in lines(frame(*order))} == {
            "items=3": {"vs CUB, version=2": "4.00x", "vs CUB, version=3": "6.00x"},
            "items=7": {"vs CUB, version=2": "2.00x", "vs CUB, version=3": "3.00x", "vs CUB, same policy": "2.50x"},
        }
    (axes,) = drawn(frame(*rows[:2], *(one | {"rows": 16} for one in rows[:2])))
    assert curves(axes) == {"muhlab, items=3": [12, 12], "muhlab, items=7": [6, 6]}


def test_the_host_s_times_are_not_drawn_as_throughput(every_k):
    ours = every_k.query("implementation == 'muhlab'")
    calls = [ours.assign(implementation=name, policy="") for name in ("host", "wall", "torch_wall")]
    panels = drawn(pd.concat([every_k, *calls]))
    assert len(panels) == every_k["k"].nunique()
    assert {name for axes in panels for name in curves(axes)} == {"muhlab", "CUB 3.6.0", "copy of as many bytes"}
    steps = results.frame(results.recorded(["decode"]), "recorded")
    assert {axes.get_ylabel() for axes in drawn(steps)} == {"wall clock, µs"}
    assert sorted(heights(drawn(steps))) == sorted(steps["median_us"])
    assert not any("GB/s" in line for line in lines(steps))


def test_every_recorded_implementation_is_known_by_its_clock():
    names = {name for path in results.RECORDED.glob("*.csv") for name in pd.read_csv(path)["implementation"]}
    assert names <= contenders.ROLES.keys()


def test_the_bound_counts_the_reported_card_s_bytes_and_launches_and_says_that_it_is_no_measurement():
    rows = lab.benchmark("radix_sort", sizes=[2**16, 2**24], value_type=None, device=muhlab.emulator())
    figure = lab.plot(rows.query("build == 'default'"), bound=True)
    moved = [8 * 2**16, 8 * 2**24]  # in a launch that counts and four that sort
    assert list(figure.axes[0].lines[-1].get_ydata()) == pytest.approx([b / (5 * 6200 + b / 584) for b in moved])
    assert figure.legends[0].get_texts()[-1].get_text().startswith("bound for a BI-V100, not measured")
    assert "BI-V100" not in repr(lab.plot(rows))
    doubles = rows.assign(algorithm="scan_by_key", workload="packed_batch", value_type="float64")
    assert "BI-V100" not in repr(lab.plot(doubles, bound=True))  # which that card cannot add


def test_every_line_of_a_legend_can_be_seen():
    def two(name, us):
        return [row(name, us, rows=count) for count in (1, 2)]

    (axes,) = drawn(frame(*two("auto", 10), *two("muh", 10.01), *two("cub", 20)))
    assert [curve[0].get_markerfacecolor() == "none" for curve in axes.containers] == [False, True, False]
    assert (axes.get_yscale(), drawn(frame(*two("auto", 10), *two("torch", 900)))[0].get_yscale()) == ("linear", "log")


def test_a_curve_has_a_gap_where_it_was_not_timed():
    rows = [row("auto", 10, rows=count) for count in (1, 2, 4)] + [
        row("multi_pass", 20, rows=count) for count in (1, 4)
    ]
    assert pd.isna(curves(*drawn(frame(*rows)))["muhlab, multi-pass"]).tolist() == [False, True, False]


def test_one_problem_is_drawn_as_bars_of_throughput():
    (axes,) = drawn(frame(row("muh", 10), row("cub", 20)))
    assert (heights([axes]), axes.get_ylabel()) == ([12, 6], "throughput, GB/s")


@pytest.mark.parametrize("module", ["showing.plots"])
def test_a_name_in_any_script_is_drawn_without_a_warning(module):
    """In a process of its own, since pytest resets the filters of warnings."""
    code = f"from muhlab.lab.{module} import plt; plt.title({'天垓100 कार्ड'!a}); plt.gcf().canvas.draw()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=os.environ | {"MPLBACKEND": "Agg"})
    assert (done.returncode, done.stderr) == (0, b"")


def test_pytorch_s_encode_is_set_only_against_our_time_with_the_wait():
    encode = {"algorithm": "rle_encode", "rows": 1, "k": 0}
    rows = [row("tuned", 10, **encode), row("torch", 60, **encode)]
    assert ratios(lines(frame(*rows))[0]) == {}
    assert ratios(lines(frame(*rows, row("waiting", 30, **encode)))[0]) == {"vs PyTorch": "2.00x"}


def test_a_table_holds_numbers_and_shows_the_user_s_policy():
    table = lab.table(frame(row("muh", 20), row("<b>$mine", 10, policy="{}"), row("cub", 30)))
    assert table[["muhlab_us", "<b>$mine_us", "vs_<b>$mine", "vs_cub"]].values.tolist() == [[20, 10, 0.5, 1.5]]
    page = table._repr_html_()
    assert "&lt;b&gt;$mine, µs" in page and "<b>" not in page and page.count(BASE["device"]) == 1


def test_all_shipped_rows_make_one_readable_picture_and_table():
    rows = lab.load()
    figure = lab.plot(rows)
    cards = set(rows["device"].map(results.whole_card))
    named = [[card for card in cards if card in axes.get_title()] for axes in figure.axes]
    assert {card for (card,) in named} == cards and all("(recorded)" in axes.get_title() for axes in figure.axes)
    assert max(len(axes.get_yticks()) for axes in figure.axes) <= 12
    peers = {name: "CUB" if case_of(name).cub else case_of(name).libraries[0].label for name in set(rows["algorithm"])}
    assert all(f"{name} vs {peer}" in repr(figure) for name, peer in peers.items())
    table = lab.table(rows)
    assert len(table.as_table().cells) < 100 < len(table) and f"of {len(table)} lines" in repr(table)


def test_rows_from_pandas_and_no_rows_work_and_a_missing_column_is_named():
    path = results.RECORDED / "portable.csv"
    assert lines(pd.read_csv(path)) == lines(lab.load(path)) != []
    nothing = pd.read_csv(path).query("size < 0")
    assert "no measurements" in repr(lab.table(nothing)) and "no measurements" in repr(lab.plot(nothing))
    with pytest.raises(ValueError, match="the rows lack median_us"):
        lab.plot(nothing.drop(columns="median_us"))


def changes(before, after):
    found = lab.compare(frame(*before), frame(*after))
    return [(line.k, line.implementation, line.ratio, line.verdict) for line in found.itertuples()]


def test_compare_joins_a_problem_s_contenders_and_judges_by_the_one_rule():
    before = [row("muh", 20), row("cub", 40), row("muh", 100, k=6), row("muh", 8, k=7), row("muh", 9, k=8)]
    after = [row("cub", 50), row("muh", 10), row("muh", 100.5, k=6), row("muh", 10, k=7, low_us=7)]
    assert set(changes(before, after)) == {
        (5, "muh", 2, "faster"),
        (5, "cub", 0.8, "slower"),
        (6, "muh", 100 / 100.5, "same"),
        (7, "muh", 0.8, "same"),
    }
    assert "1 have no counterpart" in repr(lab.compare(frame(*before), frame(*after)))
    with pytest.raises(ValueError, match="no problem and contender in common"):
        changes(before[:1], after[2:])


def test_compare_notices_a_lost_tuning_and_crosses_cards_seeds_and_policies():
    elsewhere = {"device": "another", "seed": 9, "policy": "{}"}
    before, after = [row("tuned", 10), row("muh", 20)], [row("muh", 20, **elsewhere), row("cub", 5, **elsewhere)]
    assert changes(before, after) == [(5, "muh", 0.5, "slower"), (5, "muh", 1, "same")]
    assert changes([row("muh", 20)], [row("mine", 10)]) == [(5, "mine", 2, "faster")]


@pytest.mark.parametrize("column", ["device", "seed", "experiment", "run", "backend"])
def test_compare_keeps_apart_what_a_side_has_several_of(column):
    before = [row("muh", 10), row("muh", 40, **other(column))]
    assert sorted(changes(before, [row("muh", 20, **other(column)), row("muh", 20)])) == [
        (5, "muh", 0.5, "slower"),
        (5, "muh", 2, "faster"),
    ]


def test_the_compare_command_fails_on_a_slowdown_of_ours_alone(tmp_path, capsys):
    def status(ours, cub, *options):
        results.append(after := tmp_path / f"{ours}-{cub}.csv", [row("muh", ours), row("cub", cub)])
        return main(["compare", str(tmp_path / "100-100.csv"), str(after), *options])

    assert status(100, 100, "--fail-if-slower") == status(100, 200, "--fail-if-slower") == status(104, 100) == 0
    assert "0.96x" in capsys.readouterr().out
    assert (status(104, 100, "--fail-if-slower"), status(104, 100, "--fail-if-slower", "5")) == (1, 0)
    assert "1 of muhlab's times got slower" in capsys.readouterr().err


def test_flashinfer_looks_the_same_in_every_plot_and_unlike_our_line():
    def looks(algorithm, label):
        lines = lab.plot(lab.benchmark(algorithm, device=muhlab.emulator())).axes[0].containers
        return next((one[0].get_color(), one[0].get_marker()) for one in lines if one.get_label().startswith(label))

    assert (theirs := looks("topk", "FlashInfer")) == looks("sample", "FlashInfer")
    assert not set(theirs) & set(looks("topk", "muhlab, auto"))
