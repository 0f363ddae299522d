"""Benchmark inputs of any size, grown from GPT-2's output. data/workloads/README.md says what is real."""

import numbers
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from muhlab.checks import whole_number
from muhlab.files import DATA
from muhlab.runtime.elements import FLOATS, NUMBERS, WIDE_KEY

MASK_WIDTH = 100_000
_BLOCK = 2**17  # items made at a time, so that temporaries stay in cache
_NOISE = 0.25  # standard deviation added to drawn logits; a real row's own is 2.5 to 5
_KNOT_STEP = 64  # beam scores between interpolation knots
_NUMBERS = list(NUMBERS)
_KEYS = [*NUMBERS, WIDE_KEY]
SYNTHETIC: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "uniform": lambda rng, n: rng.random(n, np.float32),
    "narrow_range": lambda rng, n: 1 + rng.random(n, np.float32) / 1000,
    "many_ties": lambda rng, n: (16 * rng.random(n, np.float32) // 1) / 16,
    "normal": lambda rng, n: rng.standard_normal(n, np.float32),
    "zipf": lambda rng, n: 2.2 * rng.standard_normal(n, np.float32),  # the noise on a slope that falls with the id
    "ascending": lambda rng, n: rng.random(n, np.float32),  # each row is then sorted
    "all_equal": lambda rng, n: np.ones(n, np.float32),
    "mostly_masked": lambda rng, n: np.where((u := rng.random(n, np.float32)) < 0.999, np.float32(-np.inf), u),
}


def logits(rows: int, length: int, dtype: DTypeLike = "float32", seed: int = 0) -> np.ndarray:
    """A (rows, length) batch of logits: GPT-2's own rows first, then rows drawn from them with noise."""
    rows, length, dtype = _size(rows, "rows"), _size(length, "length"), _type(dtype, _NUMBERS)
    size = _size(rows * length, "rows * length")
    real = np.random.default_rng(seed).permutation(_load("logits", "logits"))
    if dtype not in FLOATS:
        real -= real.max(axis=1, keepdims=True)  # softmax ignores the shift, and one scale then fits all rows
    low, high = float(real.min()) - 6 * _NOISE, float(real.max()) + 6 * _NOISE
    real = np.ascontiguousarray(real[:, :length])
    count, width = real.shape

    def draw(start: int, stop: int, rng: np.random.Generator) -> np.ndarray:
        row = np.arange(start, stop, dtype=np.int32) // length
        picks = (row - row // count * count) * width + rng.integers(width, size=len(row), dtype=np.int32)
        return _cast(real.take(picks) + _NOISE * rng.standard_normal(len(row), np.float32), dtype, low, high)

    out = _generate(size, dtype, seed, draw).reshape(rows, length)
    if length == width:
        out[:count] = _cast(real[:rows], dtype, low, high)
    return out


def beam_candidates(
    size: int, dtype: DTypeLike = "float32", seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """(a, b, a_tokens, b_tokens): two beams' scores, `size` in all and each descending, and token ids."""
    size, dtype = _size(size), _type(dtype, _NUMBERS)
    scores, tokens = _load("beams", "scores"), _load("beams", "tokens").astype(np.int32)
    low, high, vocabulary = float(scores.min()), float(scores.max()), scores.shape[1]
    # Interpolating between all the scores would magnify chance gaps into long runs from one beam.
    knots = np.r_[0:_KNOT_STEP, _KNOT_STEP : vocabulary - 1 : _KNOT_STEP, vocabulary - 1]

    def beam(which: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([seed, which])
        if count <= vocabulary:
            ranks = np.sort(rng.choice(vocabulary, count, replace=False))
            return _cast(scores[which, ranks], dtype, low, high), tokens[which, ranks]
        places, levels = knots * (count / knots[-1]), scores[which, knots]
        # Summed exponential gaps are a uniform sample that needs no sort. Each block fits it to its ranks.
        points = rng.standard_exponential(_BLOCK + 1).cumsum()

        def draw(start: int, stop: int, _: np.random.Generator) -> np.ndarray:
            n = stop - start
            return _cast(np.interp(start + points[:n] * (n / points[n]), places, levels), dtype, low, high)

        return _generate(count, dtype, seed, draw), np.resize(tokens[which], count)

    (a, a_tokens), (b, b_tokens) = beam(0, size - size // 2), beam(1, size // 2)
    return a, b, a_tokens, b_tokens


def packed_batch(
    size: int, key_dtype: DTypeLike = "int32", value_dtype: DTypeLike = "float32", seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """(sequence_ids, values) of packed paragraphs. Values are log-probabilities, or token ids if integer."""
    size, key_dtype, value_dtype = _size(size), _type(key_dtype, _KEYS), _type(value_dtype, _NUMBERS)
    ids = _load("batch", "sequence_ids")
    shuffled = np.random.default_rng(seed).permutation(ids[-1] + 1)[ids]
    order = np.argsort(shuffled, kind="stable")
    if value_dtype in FLOATS:
        values = _load("batch", "log_probs").astype(value_dtype)
    else:
        values = _wrap(_load("batch", "tokens"), value_dtype)
    lengths = np.tile(np.bincount(shuffled), size // len(ids) + 1)
    return _runs(_wrap(np.arange(len(lengths)), key_dtype), lengths, size), np.resize(values[order], size)


def causal_mask(size: int, dtype: DTypeLike = "uint8", seed: int = 0) -> np.ndarray:
    """`size` items of causal mask rows, each MASK_WIDTH wide, laid end to end; 1 means attend."""
    size, dtype = _size(size), _type(dtype, _KEYS)
    rng = np.random.default_rng(seed)
    stored = rng.permutation(np.unpackbits(_load("mask", "bits"), axis=1).sum(axis=1, dtype=np.int64))
    ones = np.r_[stored, rng.integers(1, MASK_WIDTH, size // MASK_WIDTH, endpoint=True)]
    return _runs(_wrap(np.tile([1, 0], len(ones)), dtype), np.c_[ones, MASK_WIDTH - ones].ravel(), size)


def recorded_beams() -> tuple[np.ndarray, np.ndarray, list[str]]:
    """A beam search by GPT-2: its log-probabilities, the beams that it found, and the prompt and each beam as text.

    The log-probabilities have the shape (steps, beams, vocabulary), and the beams are rows of token ids.

    >>> log_probs, beams, (prompt, *texts) = lab.recorded_beams()
    """
    log_probs, beams, texts = (_load("search", name) for name in ("log_probs", "beams", "texts"))
    return log_probs.astype(np.float32), beams, texts.tolist()


beam_search = recorded_beams


def random_runs(size: int, mean_run: float, dtype: DTypeLike = "int32", seed: int = 0) -> np.ndarray:
    """Synthetic keys whose run lengths are geometric with mean `mean_run`."""
    size, dtype = _size(size), _type(dtype, _KEYS)
    if not isinstance(mean_run, numbers.Real):
        raise TypeError(f"mean_run is {mean_run!r}; it must be a number, at least 1")
    if not mean_run >= 1:
        raise ValueError(f"mean_run is {mean_run}; it must be at least 1")
    heads = _generate(size, bool, seed, lambda start, stop, rng: rng.random(stop - start) < 1 / mean_run)
    before = np.cumsum([0] + [np.count_nonzero(heads[i : i + _BLOCK]) for i in range(0, size, _BLOCK)])

    def number(start: int, stop: int, _: np.random.Generator) -> np.ndarray:
        return _wrap(heads[start:stop].cumsum(dtype=np.int32) + int(before[start // _BLOCK]), dtype)

    return _generate(size, dtype, seed, number)


def random_bits(size: int, dtype: DTypeLike = "uint32", seed: int = 0) -> np.ndarray:
    """Uniform bit patterns, on which every digit of a radix sort matters. Floats are kept finite."""
    size, dtype = _size(size), _type(dtype, _NUMBERS)

    def draw(start: int, stop: int, rng: np.random.Generator) -> np.ndarray:
        bits = np.frombuffer(rng.bytes((stop - start) * dtype.itemsize), f"u{dtype.itemsize}")
        if dtype in FLOATS:  # a clear lowest bit of the exponent rules out infinity and NaN
            bits = bits & ~bits.dtype.type(1 << ml_dtypes.finfo(dtype).nmant)
        return bits % 2 if dtype.kind == "b" else bits.view(dtype)

    return _generate(size, dtype, seed, draw)


def random_ids(size: int, count: int, dtype: DTypeLike = "int64", seed: int = 0) -> np.ndarray:
    """Uniform ids under `count`, as of experts or tokens, wrapped to the type."""
    size, dtype = _size(size), _type(dtype, _NUMBERS)
    return _generate(size, dtype, seed, lambda start, stop, rng: _wrap(rng.integers(count, size=stop - start), dtype))


def positions(size: int, dtype: DTypeLike = "uint32") -> np.ndarray:
    """0, 1, 2 and so on, wrapped to the type: the values that show a sort to be stable."""
    return _wrap(np.arange(_size(size), dtype=np.int32), _type(dtype, _NUMBERS))


def synthetic_rows(kind: str, rows: int, length: int, dtype: DTypeLike = "float32", seed: int = 0) -> np.ndarray:
    """Top-k input of a kind in SYNTHETIC."""
    size, dtype = _size(_size(rows, "rows") * _size(length, "length"), "rows * length"), _type(dtype, _NUMBERS)

    def draw(start: int, stop: int, rng: np.random.Generator) -> np.ndarray:
        slope = 1.1 * np.log(np.arange(start, stop) % length + 30, dtype=np.float32) - 8 if kind == "zipf" else 0
        return _cast(SYNTHETIC[kind](rng, stop - start) - slope, dtype, 0, 2)

    drawn = _generate(size, dtype, seed, draw).reshape(rows, length)
    return np.sort(drawn) if kind == "ascending" else drawn


def _generate(
    size: int, dtype: DTypeLike, seed: int, make: Callable[[int, int, np.random.Generator], np.ndarray]
) -> np.ndarray:
    """Fill an array block by block. Each block has its own stream, so the thread count changes nothing."""
    out = np.empty(size, dtype)

    def fill(start: int) -> None:
        stop = min(start + _BLOCK, size)
        out[start:stop] = make(start, stop, np.random.default_rng([seed, start, 1]))

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, size, _BLOCK)))
    return out


def _runs(keys: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """Repeat each key by its length, and stop after `size` items."""
    return np.repeat(keys, np.diff(np.minimum(lengths.cumsum(), size), prepend=0))


def _wrap(ids: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Wrap whole numbers into the range that `dtype` holds exactly, so that n and n + 1 stay distinct."""
    if dtype in FLOATS:
        return (ids & (2 ** min(ml_dtypes.finfo(dtype).nmant + 1, 31) - 1)).astype(dtype)
    if dtype.itemsize == 16:
        halves = np.zeros((len(ids), 2), "<u8")
        halves[:, 0] = ids
        return halves.view(dtype).ravel()
    return (ids & 1 if dtype.kind == "b" else ids).astype(dtype)


def _cast(scores: np.ndarray, dtype: np.dtype, low: float, high: float) -> np.ndarray:
    """Round scores to `dtype`, keeping their order. An integer type spreads low..high over its range."""
    if dtype in FLOATS:
        return scores.astype(np.float32, copy=False).astype(dtype, copy=False)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fraction = ((scores.astype(np.float64) - low) / (high - low)).clip(0, 1 - 2**-52)
    return (np.floor(fraction * float(most - least + 1)) + least).astype(dtype)


def _load(file: str, name: str) -> np.ndarray:
    with np.load(DATA / "workloads" / f"{file}.npz") as arrays:
        return arrays[name]


def _size(value: int, name: str = "size") -> int:
    return whole_number(name, value, least=0)


def _type(dtype: DTypeLike, allowed: list[np.dtype]) -> np.dtype:
    if np.dtype(dtype) not in allowed:
        raise TypeError(f"dtype is {np.dtype(dtype)}; it must be one of {', '.join(map(str, allowed))}")
    return np.dtype(dtype)
