"""Tunings: files that each name a measured policy and where it holds. docs/tuning.md has the format."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import tomli
import tomli_w

from muhlab.checks import one_of, whole_number
from muhlab.devices.base import Device
from muhlab.files import DATA, write_text
from muhlab.kernels.fitting import fit
from muhlab.policy import (
    BatchedTopkPolicy,
    MergePolicy,
    Policy,
    RadixSortPolicy,
    ReduceByKeyPolicy,
    RleEncodePolicy,
    ScanByKeyPolicy,
    derived,
)

FORMAT = 1
SHIPPED = DATA / "tunings"
KERNELS = ("muhlab", "cub")  # whose kernel a tuning may have timed
# Raise one when a change to its kernel makes earlier winners slow; a new strategy does not. Older tunings then lapse.
KERNEL_VERSIONS = {
    "scan_by_key": "1",
    "rle_encode": "1",
    "merge": "1",
    "topk": "1",
    "reduce_by_key": "1",
    "radix_sort": "1",
}
KINDS: dict[str, type[Policy]] = {
    "scan_by_key": ScanByKeyPolicy,
    "rle_encode": RleEncodePolicy,
    "merge": MergePolicy,
    "topk": BatchedTopkPolicy,
    "reduce_by_key": ReduceByKeyPolicy,
    "radix_sort": RadixSortPolicy,
}


plans: dict[tuple, Any] = {}  # of replay.py's warm calls, which a new tuning outdates


class Scope(NamedTuple):
    """A tuning's first fields, all of which must match for it to apply."""

    algorithm: str
    card: str
    build: str
    kernel: str
    kernel_version: str
    key_type: str
    value_type: str


@dataclass(frozen=True)
class Tuning:
    """`holds` has the least and most of "size", and for top-k also of "rows" and "k".

    `measured` has an entry for each problem: its name, and the median `baseline_us` and `tuned_us`.
    """

    algorithm: str
    card: str
    build: str  # "default" or "portable"
    kernel: str  # whose kernel was timed: "muhlab" or "cub"
    kernel_version: str
    key_type: str
    value_type: str
    exportable_only: bool  # the search kept to what muh and CUB can express
    baseline: str
    time: str
    driver: str
    commit: str
    holds: dict[str, list[int]]
    policy: Policy
    measured: list[dict[str, Any]]

    @property
    def speedups(self) -> list[float]:
        return [entry["baseline_us"] / entry["tuned_us"] for entry in self.measured]

    def covers(self, shape: Mapping[str, int]) -> bool:
        return all(least <= shape[name] <= most for name, (least, most) in self.holds.items())


def folder() -> Path:
    """Where the user's tunings are."""
    return Path(os.environ.get("MUHLAB_TUNINGS") or Path(platformdirs.user_data_dir("muhlab"), "tunings")).absolute()


def slug(*words: object) -> str:
    return "_".join(re.sub(r"[^a-z0-9]+", "-", str(word).lower()).strip("-") for word in words if word)


def write(path: Path, tuning: Tuning) -> None:
    write_text(path, tomli_w.dumps({"format": FORMAT} | asdict(tuning) | {"policy": tuning.policy.as_dict()}))
    _usable.cache_clear()
    plans.clear()


def read(path: Path) -> Tuning:
    try:
        table = tomli.loads(path.read_text(encoding="utf-8-sig"))
        if (version := table.pop("format")) != FORMAT:
            raise ValueError(f"it has format {version!r}, and this muhlab reads {FORMAT}; upgrade muhlab")
        algorithm = one_of("algorithm", table["algorithm"], KINDS)
        table["policy"] = KINDS[algorithm](**table["policy"])
        tuning = Tuning(**table)
        one_of("build", tuning.build, ("default", "portable"))
        one_of("kernel", tuning.kernel, KERNELS)
        if wrong := [name for name in (*Scope._fields, "time") if not isinstance(table[name], str)]:
            raise ValueError(f"{wrong[0]} must be text in quotes")
        for name, (least, most) in tuning.holds.items():
            one_of("range", name, ("size", "rows", "k") if algorithm == "topk" else ("size",))
            whole_number(f"the most of {name}", most, least=whole_number(f"the least of {name}", least))
        if not min(tuning.speedups, default=0) > 0:
            raise ValueError("it has no measured times")
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a tuning that can be read ({cause}); mend it, or move it away") from None
    return tuning


def stored() -> dict[Path, Tuning]:
    """In order of precedence: the user's before the shipped, a full search's before a narrowed one's, newest first."""
    found: dict[Path, Tuning] = {}
    for place in (folder(), SHIPPED):
        files = {path: read(path) for path in sorted(place.glob("[!.]*.toml"))}
        found |= sorted(files.items(), key=lambda pair: (not pair[1].exportable_only, pair[1].time), reverse=True)
    return found


def within(scope: Scope) -> dict[Path, Tuning]:
    wanted = scope._asdict().items()
    return {path: tuning for path, tuning in stored().items() if wanted <= vars(tuning).items()}


@cache
def _usable(device: Device, algorithm: str, key_type: Any, value_type: Any) -> list[tuple[Tuning, Policy]]:
    types = (str(key_type).lstrip("|"), "" if value_type is None else str(value_type))
    scope = Scope(algorithm, device.name, device.build, "muhlab", KERNEL_VERSIONS[algorithm], *types)
    sizes, found = (key_type.itemsize, 0 if value_type is None else value_type.itemsize), []
    for path, t in within(scope).items():
        # A probe or a new driver may since have ruled it out.
        if fit(t.policy, device, *sizes) == t.policy:
            gains = f"{min(t.speedups):.2f} to {max(t.speedups):.2f} times as fast as {t.baseline}"
            found.append((t, derived(t.policy, [f"From the tuning {path.name}: on {t.card} it was {gains}."])))
    return found


def choose(device: Device, wanted: Any, algorithm: str, key_type: Any, value_type: Any, **shape: int) -> Any:
    """The tuned policy, if `wanted` is None or "tuned" and a tuning covers the call. Otherwise `wanted`."""
    if device.gpu_index is not None and (wanted is None or (isinstance(wanted, str) and wanted == "tuned")):
        for tuning, policy in _usable(device.real, algorithm, key_type, value_type):
            if tuning.covers(shape):
                return policy
    return wanted
