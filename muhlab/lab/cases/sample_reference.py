"""The sampler's draws in NumPy and float64, by the kernel's method and from the same random numbers."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

GROUP, SHORTLIST, SHORT_K = 128, 512, 128
SLACK = 1e-5  # of a row's mass: what rounding may move a cut or a draw by
PEERS_SLACK = 1e-3  # they add a whole row in float32


def philox(counter: tuple[int, int, int, int], key: int) -> tuple[int, int, int, int]:
    """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    (a, b, c, d), keys = counter, (key % 2**32, key >> 32)
    for _ in range(10):
        first, second = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = second[0] ^ b ^ keys[0], second[1], first[0] ^ d ^ keys[1], first[1]
        keys = (keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32
    return a, b, c, d


def _hits(masses: np.ndarray, fraction: float) -> Iterator[int]:
    """The place at that fraction of the masses, then those that rounding could give instead."""
    through = masses.cumsum()
    darts = (fraction + np.array([0, -SLACK, SLACK])) * through[-1]
    exact, first, last = np.searchsorted(through, darts, "right").tolist()
    return (at for at in (exact, *range(first, exact), *range(exact + 1, last + 1)) if masses[at : at + 1].any())


class LogitRow(NamedTuple):
    logits: np.ndarray
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    step: int
    stream: int

    def fractions(self, attempt: int) -> tuple[float, float]:
        step = int(self.step) % 2**64
        a, b, c, d = philox((step % 2**32, step >> 32, self.stream, attempt), int(self.seed) % 2**64)
        return (a << 32 | b) / 2**64, (c << 32 | d) / 2**64

    def values(self) -> np.ndarray:
        values = self.logits.astype(np.float32)
        values[np.isnan(values)] = -np.inf  # np.fmax may let a signalling NaN through
        return values

    def weights(self, values: np.ndarray) -> np.ndarray:
        if (top := values.max()) == np.inf:
            return (values == top).astype(float)
        weights = np.subtract(values, top, dtype=float)
        return np.exp(np.divide(weights, self.temperature, out=weights), out=weights)

    def tokens(self) -> Iterator[int]:
        """The token, then any that rounding could give instead."""
        values = self.values()
        if values.max(initial=-np.inf) == -np.inf:
            yield -1
        elif self.temperature == 0 or self.top_k == 1:
            yield int(values.argmax())
        else:
            for slack in (0, -SLACK, SLACK):
                top_p = self.top_p + slack if self.top_p < 1 else np.inf
                yield from self._replace(top_p=top_p, min_p=min(1, self.min_p * (1 - slack)))._drawn(values)

    def _kth(self, values: np.ndarray) -> Any:
        kth = np.partition(values, -self.top_k)[-self.top_k] if 0 < self.top_k < len(values) else -np.inf
        return max(kth, np.finfo(np.float32).min)

    def _kept_weights(self, falling: np.ndarray) -> np.ndarray:
        """Of the logits that top-k has left, those that top-p and min-p keep too."""
        weights = self.weights(falling)
        is_kept = (weights.cumsum() - weights < self.top_p * weights.sum()) & (weights >= self.min_p)
        return weights[: max(1, is_kept.sum())]

    def truncated(self, slack: float, by_a_peer: bool) -> np.ndarray:
        """For a row that is not greedy, with top-p moved by `slack`. A peer may keep all ties at the cut, or none."""
        values = self.values()
        is_kept = values >= self._kth(values)
        if len(falling := np.sort(values[is_kept])[::-1]):
            count = len(self._replace(top_p=self.top_p + slack if self.top_p < 1 else np.inf)._kept_weights(falling))
            ties, is_kept = np.flatnonzero(values == falling[count - 1]), values > falling[count - 1]
            is_kept[ties[: len(ties) * (slack > 0) if by_a_peer else count - is_kept.sum()]] = True
        return np.where(is_kept, values, -np.inf).astype(self.logits.dtype)

    def _drawn(self, values: np.ndarray) -> Iterator[int]:
        if not 0 < self.top_k < len(values):
            weights = self.weights(values)
            return self._by_trial(values, weights, self.top_p * weights.sum(), 0)
        ids = np.flatnonzero(values >= self._kth(values))
        ids = ids[np.argsort(-values[ids], kind="stable")]
        kept = self._kept_weights(values[ids])
        is_short = self.top_k <= SHORT_K and len(ids) <= SHORTLIST
        fractions = self.fractions(0)[:1] if is_short else self._darts(len(values) / kept.sum())
        return (int(ids[at]) for fraction in fractions for at in _hits(kept, fraction))

    def _darts(self, dart: float, attempt: int = 0) -> Iterator[float]:
        """Each is a random part of the one before. The first under 1 counts, or by rounding one that is near it."""
        if (dart := dart * self.fractions(attempt)[0]) < 1:
            yield dart
        if dart >= 1 - SLACK:
            yield from self._darts(dart, attempt + 1)
        if 1 <= dart < 1 + SLACK:
            yield dart

    def _by_trial(self, values: np.ndarray, weights: np.ndarray, nucleus: float, attempt: int) -> Iterator[int]:
        among, within = self.fractions(attempt)
        for first in (GROUP * at for at in _hits(np.add.reduceat(weights, range(0, len(weights), GROUP)), among)):
            for token in (first + at for at in _hits(weights[first : first + GROUP], within)):
                if weights[token] < self.min_p:
                    yield from self._by_trial(values, weights * (weights >= self.min_p), nucleus, attempt + 1)
                    continue
                if nucleus < np.inf:
                    ahead = weights * np.r_[values[:token] >= values[token], values[token:] > values[token]]
                    if (mass := ahead.sum()) and mass >= nucleus:
                        yield from self._by_trial(values, ahead, nucleus, attempt + 1)
                        continue
                yield token

    def suits_a_peer(self, token: int) -> bool:
        """Peers cut ties as they like, and may apply top-p to the whole row in spite of top-k."""
        values = self.values()
        if not 0 <= token < len(values) or values[token] == -np.inf:
            return False
        above = values > values[token]
        if most := 1 if self.temperature == 0 else self.top_k:
            return bool(np.count_nonzero(above) < most)
        return (
            self.top_p == 1
            or (weights := self.weights(values))[above].sum() <= (self.top_p + PEERS_SLACK) * weights.sum()
        )


class LogitBatch:
    """Takes the arguments of `muhlab.sample`."""

    def __init__(
        self,
        logits: Any,
        *,
        temperature: Any = 1.0,
        top_k: Any = 0,
        top_p: Any = 1.0,
        min_p: Any = 0.0,
        seed: Any = None,
        step: Any = 0,
    ) -> None:
        if seed is None:
            raise ValueError("seed is None, so NumPy cannot repeat the draw; pass a seed")
        self.shape = (logits := np.asarray(logits)).shape[:-1]
        places = list(np.ndindex(self.shape))
        reals = [np.asarray(option).astype(np.float32) for option in (temperature, top_p, min_p)]
        options = reals[0], top_k, *reals[1:], seed, step
        # As objects, since no integer type holds both -1 and 2^63.
        columns = [np.resize(np.array(option, object), len(places)).tolist() for option in options]
        streams = [0] * len(places) if np.shape(seed) == self.shape else range(len(places))
        self.rows = [LogitRow(logits[at], *options) for at, *options in zip(places, *columns, streams, strict=True)]

    def _each(self, ask: Callable[..., Any], *more: Any) -> np.ndarray:
        with ThreadPoolExecutor() as pool:
            return np.array(list(pool.map(ask, self.rows, *more)), np.int64).reshape(self.shape)

    def tokens(self) -> np.ndarray:
        return self._each(lambda row: next(row.tokens()))

    def truncated(self, by_a_peer: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that `truncate` may give, for logits of two axes."""

        def edge(slack: float) -> np.ndarray:
            with ThreadPoolExecutor() as pool:
                return np.stack(list(pool.map(lambda row: row.truncated(slack, by_a_peer), self.rows)))

        slack = PEERS_SLACK if by_a_peer else SLACK
        return edge(-slack), edge(slack)

    def could_give(self, tokens: np.ndarray, exact: np.ndarray) -> np.ndarray:
        pairs = zip(self.rows, tokens.ravel().tolist(), exact.ravel().tolist(), strict=True)
        return np.reshape([token == usual or token in row.tokens() for row, token, usual in pairs], self.shape)

    def suits_a_peer(self, tokens: np.ndarray) -> np.ndarray:
        return self._each(LogitRow.suits_a_peer, tokens.ravel().tolist()) != 0


def reference(logits: Any, **options: Any) -> np.ndarray:
    return LogitBatch(logits, **options).tokens()
