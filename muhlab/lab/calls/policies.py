"""The policy of a call."""

import os
from typing import Any

import muhlab
from muhlab.devices.base import Device
from muhlab.hardware import Profile
from muhlab.lab.cases.listing import one_problem
from muhlab.policy import Policy


def policy(
    algorithm: str, card: Device | Profile | str | os.PathLike[str], source: str | None = "auto", **options: Any
) -> Policy:
    """The policy that a call with `policy=source` runs on a device, or on the card of a profile.

    The options are those of `workload`. Only a real device has tunings. A profile is taken to trust look-back.

    >>> print(lab.policy("merge", "bi-v100-reported", size=2**24).explain())
    """
    return one_problem(algorithm, options).policy(source, card if isinstance(card, Device) else muhlab.profile(card))
