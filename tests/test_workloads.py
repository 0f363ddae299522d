"""The workload generators keep their contracts, and stay close to the stored data."""

import numpy as np
import pytest

from muhlab.files import DATA
from muhlab.lab import workloads

FOLDER = DATA / "workloads"
VOCABULARY = 50257
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = ["bool", *INTEGERS, *FLOATS]
KEYS = [*NUMBERS, "V16"]
GENERATORS = {
    "logits": lambda size, **options: (workloads.logits(1, size, **options).ravel(),),
    "beam_candidates": workloads.beam_candidates,
    "packed_batch": workloads.packed_batch,
    "causal_mask": lambda size, **options: (workloads.causal_mask(size, **options),),
    "random_runs": lambda size, **options: (workloads.random_runs(size, 4, **options),),
}

pytestmark = pytest.mark.filterwarnings("error")  # an overflowing cast only warns


def stored(file, name):
    with np.load(FOLDER / f"{file}.npz") as arrays:
        return arrays[name]


def run_starts(keys):
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])


def switch_rate(a, b):
    """How often a merge of the two lists changes from one to the other."""
    from_b = np.argsort(-np.r_[a, b], kind="stable") >= len(a)
    return np.mean(from_b[1:] != from_b[:-1])


def test_stored_files_are_small():
    assert sum(path.stat().st_size for path in FOLDER.iterdir() if path.is_file()) <= 6_000_000


@pytest.mark.parametrize("size", [0, 1, 2, 7, np.int32(300_001)])
@pytest.mark.parametrize("name", GENERATORS)
def test_sizes(name, size):
    arrays = GENERATORS[name](size)
    halves = [size - size // 2, size // 2] * 2
    assert [len(array) for array in arrays] == (halves if name == "beam_candidates" else [size] * len(arrays))
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)


@pytest.mark.parametrize("size", [100_000, 300_000])
@pytest.mark.parametrize("name", GENERATORS)
def test_the_seed_decides(name, size):
    first, again, other = ([a.tobytes() for a in GENERATORS[name](size, seed=seed)] for seed in (1, 1, 2))
    assert first == again
    assert first != other


@pytest.mark.parametrize(
    "size, error",
    [(-1, ValueError), (2**31, ValueError), (2.5, TypeError), ("8", TypeError), (True, TypeError)],
)
@pytest.mark.parametrize("name", GENERATORS)
def test_bad_sizes_name_the_value_and_the_limit(name, size, error):
    with pytest.raises(error, match=f"{size}.*2147483647"):
        GENERATORS[name](size)


def test_other_bad_arguments():
    with pytest.raises(ValueError, match=r"rows \* length is 4294967296"):
        workloads.logits(np.int32(2**16), np.int32(2**16))
    with pytest.raises(TypeError, match=r"V16.*float32"):
        workloads.logits(1, 1, "V16")
    with pytest.raises(TypeError, match="complex64"):
        workloads.causal_mask(1, "complex64")
    for mean_run, error in [(0.5, ValueError), (float("nan"), ValueError), ("2", TypeError)]:
        with pytest.raises(error, match=f"{mean_run}.*at least 1"):
            workloads.random_runs(10, mean_run)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1000, 3)])
def test_logit_shapes(shape):
    assert workloads.logits(*shape).shape == shape


@pytest.mark.parametrize("length", [32000, VOCABULARY])
def test_logits_are_real_where_they_suffice(length):
    real = stored("logits", "logits")[:, :length]
    made = workloads.logits(len(real) + 1, length)
    assert {row.tobytes() for row in made[:-1]} == {row.tobytes() for row in real}
    assert not np.array_equal(made[0], made[-1])


def test_drawn_logits_keep_the_distribution_without_order_or_ties():
    real, made = workloads.logits(20, VOCABULARY), workloads.logits(40, 151936)
    levels = [0.01, 0.25, 0.5, 0.75, 0.99]
    expected = np.tile(np.quantile(real, levels, axis=1), 2)
    np.testing.assert_allclose(np.quantile(made, levels, axis=1), expected, atol=0.3)
    best = np.argsort(made, axis=1)[:, -50:]
    assert np.mean(np.diff(np.take_along_axis(made, best, axis=1)) == 0) < 0.005
    assert best.mean() / 151936 == pytest.approx(0.5, abs=0.03)
    assert abs(np.corrcoef(made[0], made[20])[0, 1]) < 0.02


@pytest.mark.parametrize("dtype", NUMBERS)
def test_logits_keep_their_order_in_every_type(dtype):
    made = workloads.logits(1, 60_000, dtype)[0]
    assert made.dtype == dtype
    real, cast = workloads.logits(1, VOCABULARY)[0], workloads.logits(1, VOCABULARY, dtype)[0]
    ranked = cast[np.argsort(real)]
    assert np.all(ranked[1:] >= ranked[:-1])
    assert len(np.unique(ranked.astype(float))) >= (2 if dtype == "bool" else 25)


@pytest.mark.parametrize("size", [1001, 2 * VOCABULARY, 600_001])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_beams_descend_and_overlap(dtype, size):
    a, b, a_tokens, b_tokens = workloads.beam_candidates(size, dtype)
    for scores, tokens in [(a, a_tokens), (b, b_tokens)]:
        assert scores.dtype == dtype and tokens.dtype == np.int32
        assert np.all(scores[:-1] >= scores[1:])
        assert tokens.min() >= 0 and tokens.max() < VOCABULARY
    assert a[0] > b[-1] and b[0] > a[-1]


def test_beams_are_real_where_they_suffice():
    a, b, a_tokens, b_tokens = workloads.beam_candidates(2 * VOCABULARY)
    np.testing.assert_array_equal([a, b], stored("beams", "scores"))
    np.testing.assert_array_equal([a_tokens, b_tokens], stored("beams", "tokens"))


@pytest.mark.parametrize("size", [10_000, 1_000_000])
def test_beams_interleave_like_the_real_ones(size):
    real = switch_rate(*stored("beams", "scores"))
    assert switch_rate(*workloads.beam_candidates(size)[:2]) == pytest.approx(real, rel=0.05)


def test_a_packed_batch_holds_the_real_paragraphs():
    ids, log_probs = stored("batch", "sequence_ids"), stored("batch", "log_probs")
    assert len(ids) >= 100_000
    assert -5 < log_probs.mean() < -3 and log_probs.max() <= 0
    keys, values = workloads.packed_batch(2 * len(ids))
    real = [part.tobytes() for part in np.split(log_probs, run_starts(ids)[1:])]
    assert sorted(part.tobytes() for part in np.split(values, run_starts(keys)[1:])) == sorted(2 * real)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_integer_values_are_wrapped_token_ids(dtype):
    tokens = stored("batch", "tokens")
    _, values = workloads.packed_batch(len(tokens), value_dtype=dtype)
    assert values.dtype == dtype
    expected = (tokens % 2 if dtype == "bool" else tokens).astype(dtype)
    np.testing.assert_array_equal(np.sort(values), np.sort(expected))


@pytest.mark.parametrize("dtype", KEYS)
@pytest.mark.parametrize(
    "make",
    [
        lambda dtype: workloads.packed_batch(400_000, dtype)[0],
        lambda dtype: workloads.causal_mask(400_000, dtype),
        lambda dtype: workloads.random_runs(400_000, 2, dtype),
    ],
    ids=["packed_batch", "causal_mask", "random_runs"],
)
def test_runs_are_the_same_in_every_key_type(make, dtype):
    keys = make(dtype)
    assert keys.dtype == dtype and keys.shape == (400_000,)
    np.testing.assert_array_equal(run_starts(keys), run_starts(make("int64")))


def test_mask_rows_are_causal_and_start_with_the_stored_ones():
    rows = workloads.causal_mask(80 * 100_000).reshape(80, 100_000)
    ones = rows.sum(axis=1, dtype=int)
    assert ones.min() >= 1
    assert np.array_equal(rows, np.arange(100_000) < ones[:, None])
    np.testing.assert_array_equal(np.sort(ones[:64]), stored("mask", "positions") + 1)


@pytest.mark.parametrize("mean_run", [1, 2.5, 100])
def test_random_runs_are_geometric(mean_run):
    lengths = np.diff(run_starts(workloads.random_runs(1_000_000, mean_run)))
    assert lengths.mean() == pytest.approx(mean_run, rel=0.04)
    assert lengths.var() == pytest.approx(mean_run * (mean_run - 1), rel=0.12)
