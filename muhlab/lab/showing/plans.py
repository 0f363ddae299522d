"""The launches of a call."""

import os
from typing import Any

import pandas as pd

import muhlab
from muhlab.devices.base import Device
from muhlab.hardware import REPORTED, Profile
from muhlab.lab.cases.listing import one_problem
from muhlab.lab.showing.tables import Shown
from muhlab.policy import Policy

COLUMNS = ("kernel", "blocks", "threads", "shared_bytes")


def plan(
    algorithm: str,
    *,
    profile: Device | Profile | str | os.PathLike[str] = REPORTED,
    policy: Policy | str | None = "auto",
    **options: Any,
) -> pd.DataFrame:
    """What a call would launch, as a DataFrame with each launch's `kernel`, `blocks`, `threads` and `shared_bytes`.

    It needs no card, and builds nothing. The options are those of `workload`, and `policy` is the call's. `profile`
    may also be a device, and only a real device has tunings. A profile is taken to trust look-back.

    >>> lab.plan("scan_by_key", size=2**24, profile="bi-v100-reported", policy="fitted")
    """
    problem = one_problem(algorithm, options)
    device = profile if isinstance(profile, Device) else muhlab.emulator(profile)
    # A rehearsal has no tunings, so the device itself chooses.
    card = problem.rehearsal(device, problem.policy(policy, device))
    launches = [dict(zip(COLUMNS, launch, strict=True)) for launch in card.launches]
    place = {"algorithm": str(problem), "card": device.name if device is profile else device.profile.label}
    return Shown.of(launches, [launch | place for launch in launches], "", COLUMNS)
