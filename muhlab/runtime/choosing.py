"""Which policy a call's `policy=` stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from muhlab import annotation
from muhlab.algorithm import Algorithm
from muhlab.checks import one_of
from muhlab.devices.base import Device
from muhlab.hardware import ASSUMED, Profile, profile
from muhlab.notices import warn
from muhlab.policy import P, derived
from muhlab.runtime import tunings
from muhlab.runtime.elements import item_sizes
from muhlab.runtime.fitting import fit, idle_fields, looks_back, obstacles, without_lookback

SURE_SHARED_BYTES = 32768  # a card may claim more shared memory than a launch gets

T = TypeVar("T")


def chooser(
    record: Algorithm[P], wanted: Any, card: Device | Profile, types: Sequence[np.dtype], prepare: Callable[[P], T]
) -> Callable[[Mapping[str, int]], T]:
    """For a call's shape, what `prepare` has made of its policy, which is checked against the card.

    Each policy is prepared once. Only a real card has tunings.
    """
    key_size, value_size = item_sizes(types)
    hw, real = (card, None) if isinstance(card, Profile) else (card.profile, card.real)
    source = wanted if wanted is None or isinstance(wanted, str) else ""
    tunable = isinstance(card, Device) and card.gpu_index is not None and source in (None, "tuned")
    tuned = tunings.usable(real, record, tuple(types)) if tunable else []
    tuned = [(tuning, policy) for tuning, policy in tuned if source == "tuned" or tuning.beats_auto]
    by_rules = source in (None, "auto")

    @cache
    def checked(place: int | None) -> T:
        return prepare(
            resolve(real or card, record, wanted if place is None else tuned[place][1], key_size, value_size)
        )

    @cache
    def by_rule(regime: str) -> T:
        waits = not real or real.trusts_lookback(record.name)
        return prepare(automatic(hw, record, regime, key_size, value_size, waits))

    def for_shape(shape: Mapping[str, int]) -> T:
        if tuned:
            for place, (tuning, _) in enumerate(tuned):
                if tuning.serves(shape):
                    return checked(place)
        return by_rule(record.regime(hw, key_size, value_size, shape)) if by_rules else checked(None)

    return for_shape


def sure_shared_bytes(hw: Profile) -> int:
    """What a block may count on. Only NVIDIA's cards and probed ones are taken at their word."""
    return hw.smem_per_block if hw.vendor == "nvidia" or hw.probed else min(hw.smem_per_block, SURE_SHARED_BYTES)


def automatic(hw: Profile, record: Algorithm[P], regime: str, key_size: int, value_size: int, waits: bool = True) -> P:
    policy = record.auto(hw, key_size, value_size, regime, waits)
    if not waits and looks_back(policy):  # a record with no rule of its own does not know whether it may wait
        policy = without_lookback(policy, hw.label)
    if (sure := sure_shared_bytes(hw)) < hw.smem_per_block:
        step = f"Until `muhlab probe` has tried this card's shared memory, only {sure} B are counted on."
        policy, hw = derived(policy, [step]), replace(hw, smem_per_block=sure)
    return fit(policy, hw, key_size, value_size)


def resolve(card: Device | Profile, record: Algorithm[P], wanted: Any, key_size: int, value_size: int) -> P:
    hw, name = card.profile if isinstance(card, Device) else card, record.name
    if isinstance(wanted, str) and annotation.is_annotation(wanted):
        wanted = annotation.read(wanted, record.policy, key_size)
    if isinstance(wanted, str):
        source = one_of("policy", wanted, ("auto", "muh", "fitted", "tuned"))
        if source == "tuned":
            raise ValueError(
                f"no tuning covers {name} of these types and this size on {hw.label} with this version "
                'of its kernel; run `muhlab tune`, or use policy="auto"'
            )
        policy, fix = record.default(profile(ASSUMED), key_size, value_size), 'use policy="fitted"'
        if source == "fitted":
            return fit(policy, card, key_size, value_size)
        if not record.selectors:
            raise ValueError(f"muh has no policy for {name}; {fix}")
    elif isinstance(wanted, record.policy):
        fitting = f"muhlab.fit with key_size={key_size} and value_size={value_size}"
        policy, fix = wanted, f'change it, pass it through {fitting}, or use policy="fitted"'
    else:
        kinds = record.policy.__name__, type(wanted).__name__
        raise TypeError(f'policy must be a {kinds[0]}, "auto", "muh", "fitted" or "tuned", not {kinds[1]}')
    if found := obstacles(policy, hw, key_size, value_size):
        raise ValueError(f"{hw.label} cannot run this {name} policy: {'; '.join(found)}. To run, {fix}")
    if idle := idle_fields(policy, hw):
        warn(f"{hw.label} ignores the policy's {', '.join(idle)}")
    return policy
