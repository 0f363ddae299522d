"""The reasoning that several algorithms' rules for policy="auto" share. notebooks/16_auto.ipynb walks through it."""

from typing import Any

from muhlab.hardware import Profile

# Before a look-back's first poll, so that its neighbours' totals have reached L2; by whether the look-back is long.
SETTLING_NS = {True: 800, False: 400}
WIDE_LOAD_SHARE = 0.9  # of the best read speed, below which 16-byte loads do not pay
UNTRUSTED = "No block may wait for another until `muhlab selftest` has passed, so there are several passes."


def has_long_lookback(hw: Profile) -> bool:
    """A look-back reads one tile for each lane in a step. With more SMs than that, the running tiles take several."""
    return hw.sm_count > hw.warp_size


def is_fenced(hw: Profile) -> bool:
    """Whether a look-back has memory fences. Only NVIDIA's cards go without, and not in the portable build."""
    return hw.vendor != "nvidia" or not hw.has_indivisible_64bit


def wide_loads_pay(hw: Profile) -> bool:
    """Without a probe, only NVIDIA's cards are known to read 16 bytes a thread at full speed."""
    speeds = {name: speed for name, speed in hw.probed.items() if name.startswith("read_gb_s_")}
    if (wide := speeds.get("read_gb_s_16_byte_loads")) is None:
        return hw.vendor == "nvidia"
    return wide >= WIDE_LOAD_SHARE * max(speeds.values())


def load(hw: Profile, otherwise: str) -> tuple[str, str]:
    """The load algorithm for a kernel that can take vectors, and why."""
    if wide_loads_pay(hw):
        return "vectorize", "Threads load their own items in vectors, since this card reads those at full speed."
    return otherwise, "Neighbouring threads load neighbouring items, since wide loads are slow or unprobed here."


def odd_items(most: int, most_bytes: int, item_bytes: int) -> int:
    """An odd count spreads a transposed tile over the banks of shared memory."""
    return max(1, (min(most, most_bytes // item_bytes) - 1) | 1)


def chain(hw: Profile, waits: bool) -> dict[str, Any]:
    """The fields of a kernel whose tiles need the total of those before them."""
    return {
        "load_modifier": "default",
        "scan_algorithm": "warp_scans",
        "delay_kind": "no_delay",
        "delay_ns": 0,
        "l2_write_latency": SETTLING_NS[has_long_lookback(hw)] if waits and hw.has_sleep else 0,
        "strategy": "lookback" if waits else "multi_pass",
    }
