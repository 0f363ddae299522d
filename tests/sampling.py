"""What the sampler promises, by a full sort in float64. It shares nothing with the lab's reference."""

import math

import numpy as np

import muhlab
from muhlab.kernels.rules import wide_loads_pay
from muhlab.policy import SamplePolicy

EITHER_WAY = 1e-5
UNLIKELY = 1e-6  # a fair sampler fails a seeded test with this chance


def numbers(row):
    values = row.astype(np.float32)
    return np.where(np.isnan(values), -np.inf, values).astype(np.float64)


def chances(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """Each token's probability, and whether it is kept. A kept token's probability may round to 0."""
    values = numbers(row)
    order = np.argsort(-values, kind="stable")
    ranked, kept, weights = values[order], np.zeros(len(row), bool), np.zeros(len(row))
    if ranked[0] == -np.inf:
        return weights, kept
    if temperature == 0 or top_k == 1:
        kept[0] = weights[0] = 1
    else:
        kept = ranked == np.inf if ranked[0] == np.inf else ranked > -np.inf
        kept &= ranked >= ranked[top_k - 1 if 0 < top_k < len(row) else -1]
        weights = kept * (1.0 if ranked[0] == np.inf else np.exp((ranked - ranked[0]) / temperature))
        if top_p < 1:
            kept[1:] &= weights.cumsum()[:-1] < top_p * weights.sum()
        kept &= weights >= min_p
    back = order.argsort()
    return (weights * kept / weights[kept].sum())[back], kept[back]


def assert_truncated(got, row, top_p=1.0, min_p=0.0, **options):
    """`got` has the row's bits for a prefix of its order, of a length that rounding allows, and -inf elsewhere."""
    top_p, min_p = float(np.float32(top_p)), float(np.float32(min_p))
    fewest, most = (
        chances(row, top_p=top_p + slack * (top_p < 1), min_p=min(1, min_p * (1 - slack)), **options)[1].sum()
        for slack in (-EITHER_WAY, EITHER_WAY)
    )
    count = np.count_nonzero(got.astype(np.float32) != -np.inf)
    assert fewest <= count <= most, (top_p, min_p, options)
    best = np.argsort(-numbers(row), kind="stable")[:count]
    expected = np.full(len(row), -np.inf, row.dtype)
    expected[best] = row[best]
    assert got.dtype == row.dtype and got.tobytes() == expected.tobytes()


def fits(tokens, expected, bins=8):
    """Pearson's test over runs of the tokens in order of probability, each of about an equal share."""
    if not (expected[tokens] > 0).all():
        return False
    order = np.argsort(-expected, kind="stable")[: np.count_nonzero(expected)]
    ahead = expected[order].cumsum() - expected[order]
    bin_of = np.zeros(len(expected), int)
    bin_of[order] = np.unique(np.minimum(ahead * bins, bins - 1).astype(int), return_inverse=True)[1]
    wanted = len(tokens) * np.bincount(bin_of, expected)
    statistic = ((np.bincount(bin_of[tokens], minlength=len(wanted)) - wanted) ** 2 / wanted).sum()
    # Laurent and Massart's bound on the tail of chi-squared.
    freedom, depth = len(wanted) - 1, -math.log(UNLIKELY)
    return statistic <= freedom + 2 * math.sqrt(freedom * depth) + 2 * depth


def copies(row, count):
    return np.broadcast_to(row, (count, len(row)))


def other_policy(device):
    """It differs from the default in every field, and its block is no power of two."""
    return muhlab.fit(SamplePolicy(192, 3, wide_loads=not wide_loads_pay(device.profile)), device)


def columns(options):
    """A dict of options for each row, as one array for each option."""
    defaults = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
    return {name: np.array([one.get(name, usual) for one in options]) for name, usual in defaults.items()}
