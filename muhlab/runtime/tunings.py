"""Tunings: measured policies and where they hold. `muhlab manual tuning` has the format."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import tomli
import tomli_w

from muhlab.algorithm import Algorithm, named
from muhlab.checks import brief, flag, moment, one_of, whole_number
from muhlab.devices.base import Device
from muhlab.files import DATA, path_setting, write_text
from muhlab.policy import Policy, derived
from muhlab.runtime.elements import item_sizes
from muhlab.runtime.fitting import fit

FORMAT = 2
POSSIBLE_US = (0.001, 1e12)
SHIPPED = DATA / "tunings"
KERNELS = ("muhlab", "cub")  # whose kernel a tuning may have timed

Ranges = dict[str, list[int]]  # the least and most of each figure in the algorithm's shape

_outdated_by_a_tuning: list[Any] = []


def remembered(most: int) -> Callable[[Callable[..., Any]], Any]:
    """A cache of so many results, for a function that depends on the stored tunings."""

    def decorate(function: Callable[..., Any]) -> Any:
        _outdated_by_a_tuning.append(cached := lru_cache(most)(function))
        return cached

    return decorate


def forget() -> None:
    for cached in _outdated_by_a_tuning:
        cached.cache_clear()


class Scope(NamedTuple):
    """A tuning's first fields, all of which must match for it to apply."""

    algorithm: str
    card: str
    build: str
    kernel: str
    kernel_version: str
    types: tuple[str, ...]


@dataclass(frozen=True)
class Tuning:
    """`measured` has an entry for each problem: its name, and the median `baseline_us` and `tuned_us`."""

    algorithm: str
    card: str
    build: str  # "default" or "portable"
    kernel: str  # whose kernel was timed: "muhlab" or "cub"
    kernel_version: str
    types: tuple[str, ...]  # the keys', then the values' if there are any
    exportable_only: bool  # the search kept to what muh and CUB can express
    baseline: str
    time: str
    driver: str
    commit: str
    holds: Ranges
    policy: Policy
    measured: list[dict[str, Any]]
    calls_only_in: list[Ranges] | None = None  # where it is given, the rest of `holds` is for the export alone
    beats_auto: bool = True  # if not, it serves only policy="tuned" and the export
    file: Path = field(default=Path(), compare=False)  # that it was read from

    @property
    def scope(self) -> Scope:
        return Scope(*(getattr(self, name) for name in Scope._fields))

    @property
    def moment(self) -> datetime:
        return moment("time", self.time)

    @property
    def speedups(self) -> list[float]:
        return [entry["baseline_us"] / entry["tuned_us"] for entry in self.measured]

    def covers(self, shape: Mapping[str, int]) -> bool:
        return _inside(self.holds, shape)

    def serves(self, shape: Mapping[str, int]) -> bool:
        """Whether a call of this shape may use it."""
        parts = self.calls_only_in
        return self.covers(shape) and (parts is None or any(_inside(part, shape) for part in parts))


def _inside(ranges: Ranges, shape: Mapping[str, int]) -> bool:
    return all(least <= shape[name] <= most for name, (least, most) in ranges.items())


def folder() -> Path:
    """Where the user's tunings are."""
    return path_setting("MUHLAB_TUNINGS") or platformdirs.user_data_path("muhlab").absolute() / "tunings"


def files_in(place: Path) -> list[Path]:
    return sorted(place.glob("[!.]*.toml"))


def write(path: Path, *tunings: Tuning) -> None:
    sections = [f"format = {FORMAT}\n"]
    for tuning in tunings:
        table = asdict(tuning) | {"policy": None, "file": None}
        sections += [f"[[tuning]]\n{_lines(table)}", f"[tuning.policy]\n{_lines(tuning.policy.as_dict())}"]
    write_text(path, "\n".join(sections))
    forget()


def _lines(table: Mapping[str, Any]) -> str:
    return "".join(f"{name} = {_toml(value)}\n" for name, value in table.items() if value is not None)


def _toml(value: Any) -> str:
    """tomli_w alone would give each end of a range a line of its own."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + " }"
    if not isinstance(value, list | tuple):
        return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip()
    if any(isinstance(item, dict) for item in value):
        return "[\n" + "".join(f"  {_toml(item)},\n" for item in value) + "]"
    return f"[{', '.join(map(_toml, value))}]"


def read(path: Path) -> list[Tuning]:
    found, where = [], ""
    try:
        shared = tomli.loads(path.read_text(encoding="utf-8-sig"))
        if (version := shared.pop("format")) == 1:
            shared = _from_format_1(shared)
        elif version != FORMAT:
            raise ValueError(f"it has format {brief(version)}, and this muhlab reads up to {FORMAT}; upgrade muhlab")
        for number, table in enumerate(shared.pop("tuning"), 1):
            where = f"tuning {number}: "
            found.append(_tuning(shared | table, path))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        causes = {KeyError: f"it lacks {error}", RecursionError: "it is nested too deeply"}
        cause = causes.get(type(error), str(error))
        raise ValueError(f"{path} cannot be read as tunings ({where}{cause:.300}); mend it, or move it away") from None
    return found


def _from_format_1(table: dict[str, Any]) -> dict[str, Any]:
    keys, values = table.pop("key_type"), table.pop("value_type")
    return {"tuning": [table | {"types": [keys] if values == "" else [keys, values]}]}


def _tuning(table: dict[str, Any], path: Path) -> Tuning:
    record, types = named(table["algorithm"]), table["types"]
    if not (isinstance(types, list) and types and all(isinstance(name, str) for name in types)):
        raise ValueError(f"types is {brief(types)}; it must be a list of names in quotes")
    table["types"], table["policy"] = tuple(types), record.tuned_policy(**table["policy"])
    tuning = Tuning(**table, file=path)
    one_of("build", tuning.build, ("default", "portable"))
    one_of("kernel", tuning.kernel, KERNELS)
    flag("exportable_only", tuning.exportable_only)
    flag("beats_auto", tuning.beats_auto)
    for name in ("card", "kernel_version", "baseline", "time", "driver", "commit"):
        if not isinstance(table[name], str):
            raise ValueError(f"{name} must be text in quotes")
    moment("time", tuning.time)
    if not isinstance(parts := table.get("calls_only_in", []), list):
        raise ValueError("calls_only_in must be a list of ranges")
    for ranges in (tuning.holds, *parts):
        for name, (least, most) in ranges.items():
            one_of("range", name, record.shape)
            whole_number(f"the most of {name}", most, least=whole_number(f"the least of {name}", least))
    _check_times(tuning.measured)
    return tuning


def _check_times(measured: list[dict[str, Any]]) -> None:
    if not measured:
        raise ValueError("it has no measured times")
    least, most = POSSIBLE_US
    for entry in measured:
        for name in ("baseline_us", "tuned_us"):
            if type(entry[name]) not in (int, float) or not least <= entry[name] <= most:
                raise ValueError(f"{name} is {brief(entry[name])}; it must be a number from {least} to {most:g}")


def stored() -> list[Tuning]:
    """In order of precedence: the user's before the shipped, a full search's before a narrowed one's, newest first."""
    found = []
    for place in (folder(), SHIPPED):
        here = [tuning for path in files_in(place) for tuning in read(path)]
        found += sorted(here, key=lambda tuning: (not tuning.exportable_only, tuning.moment), reverse=True)
    return found


def within(scope: Scope) -> list[Tuning]:
    return [tuning for tuning in stored() if tuning.scope == scope]


@remembered(1024)
def usable(device: Device, record: Algorithm, types: tuple) -> list[tuple[Tuning, Policy]]:
    names, found = tuple(str(dtype).lstrip("|") for dtype in types), []
    for t in within(Scope(record.name, device.name, device.build, "muhlab", record.kernel_version, names)):
        # A probe or a new driver may since have ruled it out.
        if fit(t.policy, device, *item_sizes(types)) == t.policy:
            gains = f"{min(t.speedups):.2f} to {max(t.speedups):.2f} times as fast as {t.baseline}"
            found.append((t, derived(t.policy, [f"From the tuning in {t.file.name}: on {t.card} it was {gains}."])))
    return found
