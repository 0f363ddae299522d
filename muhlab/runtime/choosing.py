"""Which policy a call's `policy=` stands for."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from muhlab import annotation
from muhlab.algorithm import Algorithm
from muhlab.checks import one_of
from muhlab.devices.base import Device
from muhlab.hardware import ASSUMED, Profile, profile
from muhlab.notices import warn
from muhlab.policy import P, Policy, derived
from muhlab.runtime import tunings
from muhlab.runtime.elements import item_sizes
from muhlab.runtime.fitting import fit, idle_fields, looks_back, obstacles, without_lookback

SURE_SHARED_BYTES = 32768  # a card may claim more shared memory than a launch gets
MOST_CHOOSERS = 1024

Shape = Mapping[str, int]


def choose(record: Algorithm[P], wanted: Any, card: Device | Profile, types: tuple[np.dtype, ...], shape: Shape) -> P:
    """Checked against the card. Only a real card has tunings."""
    # Profiles that compare equal may differ in what a probe found, and a wrong policy may be no key.
    is_key = type(card) is not Profile and (wanted is None or isinstance(wanted, (str, Policy)))
    return (_remembered_chooser if is_key else _chooser)(record, wanted, card, types)(shape)


def _chooser(record: Algorithm[P], wanted: Any, card: Device | Profile, types: tuple) -> Callable[[Shape], Any]:
    """Does all that the shape has no part in, since every new shape asks."""
    key_size, value_size = item_sizes(types)
    hw, real = (card, None) if isinstance(card, Profile) else (card.profile, card.real)
    tunable = isinstance(card, Device) and card.gpu_index is not None and wanted in (None, "tuned")
    tuned = tunings.usable(real, record, types) if tunable else []
    tuned = [(tuning, policy) for tuning, policy in tuned if wanted == "tuned" or tuning.beats_auto]

    @cache
    def checked(place: int | None) -> P:
        return resolve(real or card, record, wanted if place is None else tuned[place][1], key_size, value_size)

    @cache
    def by_rule(regime: str) -> P:
        return automatic(hw, record, regime, key_size, value_size, not real or real.trusts_lookback(record.name))

    def for_shape(shape: Shape) -> P:
        for place, (tuning, _) in enumerate(tuned):
            if tuning.serves(shape):
                return checked(place)
        if wanted is None or wanted == "auto":
            return by_rule(record.regime(hw, key_size, value_size, shape))
        return checked(None)

    return for_shape


_remembered_chooser = tunings.remembered(MOST_CHOOSERS)(_chooser)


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
