"""A fitted policy always fits, for any profile in which any tile does."""

import random
from dataclasses import fields, replace
from itertools import product

import pytest

import muhlab
from muhlab.lab.audit.questions import SIZES, questions
from muhlab.policy import Choice, TopkPolicy
from muhlab.runtime.fitting import shared_bytes

CASES = [case for case in questions(SIZES) if case.has_kernel]


def random_profile(rng):
    hw = muhlab.profile()
    return replace(
        hw,
        vendor=rng.choice(["iluvatar", "nvidia", "unknown"]),
        warp_size=rng.choice([32, 64]),
        max_threads_per_block=round(2 ** rng.uniform(4.5, 12.5)),
        smem_per_block=round(2 ** rng.uniform(6, 19)),
        **{figure.name: rng.random() < 0.5 for figure in fields(hw) if figure.name.startswith("has_")},
    )


def set_by_hand(policy, rng):
    anything = {
        "threads_per_block": rng.choice([1, 32, 64]) * round(2 ** rng.uniform(0, 8)),
        "items_per_thread": round(2 ** rng.uniform(0, 7)),
        "bits_per_pass": rng.randint(1, 16),
        "max_batches_per_block": round(2 ** rng.uniform(0, 7)),
        "use_bulk_copy": rng.random() < 0.5,
    }
    for name, value in vars(policy).items():
        if isinstance(value, Choice):
            anything[name] = rng.choice(list(type(value)))
    return replace(policy, **{name: value for name, value in anything.items() if hasattr(policy, name)})


def runs(policy, hw, sizes):
    """The rules of a launch, written apart from the ones that `fit` consults."""
    load = getattr(policy, "load_algorithm", "direct")
    return (
        policy.threads_per_block in range(hw.warp_size, hw.max_threads_per_block + 1, hw.warp_size)
        and policy.items_per_thread <= 64
        and policy.tile_items <= 2**16
        and ("transpose" not in load if isinstance(policy, TopkPolicy) else load != "striped")
        and (hw.has_bulk_copy or not getattr(policy, "use_bulk_copy", False))
        and shared_bytes(policy, hw, *sizes) <= hw.smem_per_block
    )


def any_tile_runs(policy, hw, sizes):
    """A search that keeps the policy's algorithms, and does not assume that the least tile is the smallest."""
    space = {
        "threads_per_block": (32, 64, 128, 1024),
        "items_per_thread": (1, 2, 8, 9),
        "bits_per_pass": (1, 2, 8),
        "max_batches_per_block": (1, 2),
        "use_bulk_copy": (False,),
    }
    space = {name: values for name, values in space.items() if hasattr(policy, name)}
    tiles = (replace(policy, **dict(zip(space, values, strict=True))) for values in product(*space.values()))
    return any(runs(tile, hw, sizes) for tile in tiles)


@pytest.mark.parametrize("by_hand", [False, True], ids=["selected", "set by hand"])
@pytest.mark.parametrize("algorithm", sorted({case.algorithm for case in CASES}))
def test_a_fitted_policy_fits_wherever_any_tile_does(algorithm, by_hand):
    rng, outcomes = random.Random(0), set()
    for case in rng.choices([case for case in CASES if case.algorithm == algorithm], k=300):
        hw = random_profile(rng)
        policy = set_by_hand(case.select(hw), rng) if by_hand else case.select(hw)
        if not any_tile_runs(policy, hw, case.sizes):
            with pytest.raises(ValueError, match="cannot be fitted"):
                muhlab.fit(policy, hw, *case.sizes)
            outcomes.add("refused")
            continue
        fitted = muhlab.fit(policy, hw, *case.sizes)
        assert runs(fitted, hw, case.sizes), (policy, hw)
        assert muhlab.fit(fitted, hw, *case.sizes) == fitted
        if runs(policy, hw, case.sizes):
            assert shared_bytes(fitted, hw, *case.sizes) == shared_bytes(policy, hw, *case.sizes)
            assert fitted.tile_items == policy.tile_items
        outcomes.add("kept" if runs(policy, hw, case.sizes) else "changed")
    assert outcomes == {"refused", "kept", "changed"}
