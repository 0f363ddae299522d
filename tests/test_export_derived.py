"""A row must not leave behind a field that the tree computed from those that the row sets."""

import re

import pytest
from test_export import BY_RULES, save, tuning
from trees import edit, later_tree

from muhlab.lab.export import export
from muhlab.lab.tree.dataflow import origins
from muhlab.lab.tree.parsing import parse
from muhlab.policy import RadixSortPolicy

HEADER = """
struct Card { int warp; };
struct Pair { int a, b; };
struct P { int threads, items, other; };
struct Q { int threads, items, other = DEFAULT; };
BEFORE
struct S {
  int key;
  constexpr int count() const { return 32 / key; }
  constexpr auto operator()(const Card& card) const { BODY }
};
"""
MAKE = "constexpr P make(int t, int i, int o) { return {t, i, o}; }"
SHAPE = "constexpr P shape(int k) { int i = 32 / k; return {192, i, i + 1}; }"
SCALE = "constexpr Pair scale(int t, int i, int k) { int n = i * 4 / k; return {t < 9000 / n ? t : 64, n}; }"
TABLE = "constexpr struct { int k; P p; } all[] = {{1, {192, 5, 1}}, {2, 64, 3, 2}};"
MADE = "struct R { int threads, items, other; constexpr R(int t, int i) : threads(t), items(i)%s };"


def sources(tmp_path, body, before="", default="7"):
    text = HEADER.replace("BODY", body).replace("BEFORE", before).replace("DEFAULT", default)
    (path := tmp_path / "header.cuh").write_text(text)
    outline = parse(path, ["-std=c++20"])
    assert not outline.unread
    found = origins(outline.selectors[-1].operator)
    return " ".join(name for name in ("threads", "items") if found["other"]().parts & found[name]().whole)


@pytest.mark.parametrize(
    ("body", "before", "expected"),
    [
        ("int t = 192, i = 32 / key; return P{t, i, t * i + 16};", "", "threads items"),
        ("constexpr int t = 192; const int w = t / 32; return P{t, 5, w};", "", "threads"),
        ("const int t = card.warp; return P{t, 5, t};", "", "threads"),
        ("return P{T, 5, T / 32};", "constexpr int T = 192;", "threads"),
        ("return P{192, I, I + 1};", "#define I (32 / key)", "items"),
        ("return ROW(192, 5);", "#define ROW(t, i) P{t, i, i + 1}", "items"),
        ("return P{192, count(), 2 * count()};", "", "items"),
        ("return P{192, f(key), g(key)};", "int f(int k) { return 9 / k; } int g(int k) { return f(k) + 1; }", "items"),
        ("return shape(key);", SHAPE, "items"),
        ("auto [t, i, o] = shape(key); return P{t, i, o};", SHAPE, "items"),
        ("int i = 5; return make(192, i, i * key);", MAKE, "items"),
        ("return of(192);", "template <class T> constexpr P of(T t) { return {t, 5, t / 32}; }", "threads"),
        ("auto of = [&](int i) { return P{192, i, i * key}; }; return of(5);", "", "items"),
        ("int i = 5; auto twice = [&] { return 2 * i; }; return P{192, i, twice()};", "", "items"),
        ("int t = 192; return P{.threads = t, .items = 5, .other = t / 32};", "", "threads"),
        ("P p{192, 5, 0}; p.other = p.items * key; return p;", "", "items"),
        ("P p{192, 5, 1}; p.other *= p.items; return p;", "", "items"),
        ("P p{}; p.threads = 192; p.other = p.threads; return p;", "", "threads"),
        ("P p{}; p = shape(key); return p;", SHAPE, "items"),
        ("P p{192, 5, 0}; auto& q = p; q.other = p.items; return p;", "", "items"),
        ("P p{192, 5, 0}; end(p); return p;", "constexpr void end(P& p) { p.other = p.items + 1; }", "items"),
        ("P p{192, 5, 0}; end(&p); return p;", "constexpr void end(P* p) { p->other = (*p).items; }", "items"),
        ("return end({192, 5, 0});", "constexpr P end(P p) { p.other = p.threads; return p; }", "threads"),
        ("P p{192, 5, 0}; if (p.threads > 512) p.other = 1; return p;", "", "threads"),
        ("int t = 192; if (t > 512) return P{t, 5, 1}; return P{t, 5, 0};", "", "threads"),
        ("int t = 192; return P{t, 5, t > 512 ? 1 : 0};", "", "threads"),
        ("int t = 192, o = 0; switch (t) { case 64: o = 2; } return P{t, 5, o};", "", "threads"),
        ("int t = 192, o = 0; while (1 << o < t) ++o; return P{t, 5, o};", "", "threads"),
        ("int i = 1; return P{192, i, by[i]};", "constexpr int by[] = {4, 9};", "items"),
        ("for (auto& r : all) if (key) return r; return P{};", f"{SHAPE} constexpr P all[] = {{shape(4)}};", "items"),
        ("return R(192, 5);", MADE % ", other(t / 32) {}", "threads"),
        ("return R{192, 5};", MADE % ", other(0) { other = items; }", "items"),
        ("R r(192, 5); r.end(); return r;", MADE % " {} constexpr void end() { this->other = items; }", "items"),
        (
            "int t = 192; return D{t, 5, t};",
            "struct B { int threads, items; }; struct D : B { int other; };",
            "threads",
        ),
        ("return of<192>();", "template <int T> constexpr P of() { return {T, 5, T / 32}; }", "threads"),
        ("constexpr int t = 192; return P{t, 5, W<t>};", "template <int T> constexpr int W = T / 32;", "threads"),
        ("return P{T, 5, W};", "enum { T = 192, W = T / 32 };", "threads"),
        ("int t = 192, o = 0; for (;; o++) if (32 * o >= t) break; return P{t, 5, o};", "", "threads"),
        ("R r(192, 5); r.at() = r.items; return r;", MADE % " {} constexpr int& at() { return other; }", "items"),
        # Where the parts of a value cannot be told apart, each counts as all.
        ("auto [t, i] = two; return P{t, i, 2 * i};", "constexpr int two[] = {192, 5};", "threads items"),
        # Neither an input, nor a helper, nor an equal number makes one field follow from another.
        ("return P{192, 5, 5};", "", ""),
        ("int size = key < 4 ? 4 : key; return P{192, 32 / size, 8 / size};", "", ""),
        ("int o = 2; return P{192, 8 / o, o};", "", ""),
        ("int t = 192, i = 5; return make(t, i, 2);", MAKE, ""),
        ("return ROW(192, 5, 2);", "#define ROW(t, i, o) P{t, i, o}", ""),
        ("auto [t, i] = scale(256, 9, key); auto [u, j] = scale(256, 9, key); return P{t, i, u * j};", SCALE, ""),
        ("int t = 192; if (t > 512) return P{t, 3, 1}; return P{t, 5, 1};", "", ""),
        ("int t = 192; if (key > 4) return P{t, 3, 0}; return P{t, 5, 1};", "", ""),
        ("P p{192, 9, 2}; while (p.threads * p.items > 999) p.items--; return p;", "", ""),
        ("P p{192, 9, 2}; cap(p); return p;", "constexpr void cap(P& p) { p.items = 999 / p.threads; }", ""),
        ("int t = 192; auto of = [&](int i) { return P{t, i, key}; }; return of(5);", "", ""),
        ("return all[key];", "constexpr P all[] = {{192, 5, 1}, {64, 3, 2}};", ""),
        ("return R(192, 5);", MADE % ", other(2) {}", ""),
        ("for (auto& r : all) if (r.k == key) return r.p; return P{};", TABLE, ""),
        ("return Q{192, 5};", "", ""),
        ("return P{192, f(key), 2};", "int f(int k) { return k ? f(k - 1) : 1; }", ""),
    ],
)
def test_a_field_is_traced_to_those_it_is_computed_from(tmp_path, body, before, expected):
    assert sources(tmp_path, body, before) == expected


@pytest.mark.parametrize(
    "body", ["return Q{192, 5};", "return Q{.items = 5};", "Q q; q.items = 5; return q;", "return Q{192, 5, 20};"]
)
def test_a_default_initializer_counts_however_the_struct_is_made(tmp_path, body):
    assert sources(tmp_path, body, default="4 * items") == "items"


@pytest.mark.parametrize(
    ("member", "value", "words"),
    [
        ("int tile_size = items_per_thread * threads_per_block;", "", "tile_size follows from"),
        ("float share = threads_per_block / 1024.f;", "", "share follows from threads_per_block"),
        ("bool hinted = load_modifier != LOAD_DEFAULT;", "", "hinted follows from load_modifier"),
        ("struct { int of[2]; } grid;", "{{1, threads / 32}}", "grid.of follows from threads_per_block"),
        ("int num_warps;", "offset_size == 8 ? 4 : 6", "num_warps follows from threads_per_block"),
        ("int room;", "key_size * (offset_size == 8 ? 128 : 192) * (1 + 32 / pair_size())", "room follows from"),
    ],
)
def test_a_row_that_would_leave_a_field_stale_is_refused_by_its_name(tmp_path, member, value, words):
    header = later_tree(tmp_path, "merge") / "tuning_merge.cuh"
    edit(header, "use_bulk_copy_for_values;", f"use_bulk_copy_for_values; {member}")
    edit(header, "false, false}", f"false, false, {value}}}")
    with pytest.raises(ValueError, match=f"Refused merge of float32.*{words}.* member function"):
        export([save(tmp_path / "in", tuning())], tmp_path / "out", into=header.parent)
    assert not (tmp_path / "out").exists()


def test_another_pass_stands_in_the_way_only_where_the_row_changes_what_it_shares(tmp_path):
    header = later_tree(tmp_path, "radix_sort") / "tuning_radix_sort.cuh"
    edit(header, "return {kind, {64, 8},", "const int bits = 7;\nreturn {kind, {64, bits},")
    edit(header, "WARP_SCANS, 7}", "WARP_SCANS, bits}")
    written, _ = export([save(tmp_path / "in", BY_RULES[1])], tmp_path / "out", into=header.parent)
    assert re.findall(r"muhlab_policy\.(\S*bits) = (\d)", next(iter(written)).read_text()) == [
        ("onesweep.radix_bits", "7")
    ]
    wider = tuning(RadixSortPolicy(256, 9, "raking", 8), "uint32", "uint32")
    with pytest.raises(ValueError, match=r"cuh, histogram\.radix_bits follows from onesweep\.radix_bits, which"):
        export([save(tmp_path / "in", wider)], tmp_path / "out", into=header.parent)
