"""The contenders, by the names that the column `implementation` stores, and which of ours are timed side by side."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from muhlab.algorithm import ALGORITHMS
from muhlab.checks import brief
from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.policy import Policy
from muhlab.runtime.fitting import looks_back


class Role(NamedTuple):
    library: str  # whose kernel is timed
    policy_source: str
    clock: str  # "device", or with Python's time until the call returns ("host") or until the card is done ("wall")
    label: str = ""  # in a legend, where it is not the name
    heading: str = ""  # of its ratio in a table, if a table shows that


OWN_KERNEL = "RawKernel"  # stands for the algorithm in the rows of a user's kernel
COLUMNS = Role._fields[:3]  # that frames gain
_OF_CASES = {library.name: library.label for name in ALGORITHMS for library in case_of(name).libraries}
# Each of these peers has a contender of its own name, which is its kernel as it comes.
LIBRARIES = {"cub": "CUB", **_OF_CASES, "torch": "PyTorch"}
# In the order of legends and tables.
ROLES = {
    "tuned": Role("muhlab", "tuned", "device", "muhlab, tuned"),
    "muhlab": Role("muhlab", "experiment", "device"),
    "auto": Role("muhlab", "auto", "device", "muhlab, auto", "auto"),
    "muh": Role("muhlab", "muh", "device", "muhlab, muh's policy", "muh's policy"),
    "fitted": Role("muhlab", "muh", "device", "muhlab, fitted policy", "muh's policy"),
    "multi_pass": Role("muhlab", "multi_pass", "device", "muhlab, multi-pass"),
    "tuned_or_fitted": Role("muhlab", "tuned_or_muh", "device", "muhlab, a tuning or muh's policy"),
    "waiting": Role("muhlab", "default", "device", "muhlab, with the wait for its count"),
    "wide_sum": Role("muhlab", "default", "device", "muhlab, with int64 sums"),
    "cub": Role("cub", "library", "device", "CUB {version}", "CUB"),
    "cub_muh": Role("cub", "muh", "device", "CUB {version}, muh's policy"),
    "cub_exported": Role("cub", "exported", "device", "CUB {version}, exported selector", "CUB, exported"),
    "cub_unordered": Role("cub", "library", "device", "CUB {version}, unordered", "unordered CUB"),
    **{name: Role(name, "library", "device", label + " {version}", label) for name, label in _OF_CASES.items()},
    "torch": Role("torch", "library", "device", "PyTorch {version}", "PyTorch"),
    "copy": Role("copy", "library", "device", "copy of as many bytes", "copy"),
    "host": Role("muhlab", "auto", "host"),
    "wall": Role("muhlab", "auto", "wall"),
    "unseen_wall": Role("muhlab", "auto", "wall"),
    "torch_host": Role("torch", "library", "host"),
    "torch_wall": Role("torch", "library", "wall"),
    "before": Role("torch", "library", "wall"),
    "after": Role("muhlab", "default", "wall"),
}
# Of muhlab's device times, the one with the first of these sources stands for what a call runs by default.
DEFAULT_SOURCES = ("tuned", "experiment", "auto", "muh", "multi_pass")


def role(name: str, algorithm: str = "") -> Role:
    """A name that the table lacks is the user's."""
    return ROLES.get(name) or Role("user" if algorithm == OWN_KERNEL else "muhlab", "user", "device")


def is_peer(library: str) -> bool:
    """A peer's or a copy's time says how the machine did, and not how muhlab or the user's kernel did."""
    return library not in ("muhlab", "user")


def may_be_default(row: Mapping[str, Any]) -> bool:
    return (row["library"], row["clock"]) == ("muhlab", "device") and row["policy_source"] in DEFAULT_SOURCES


def users_name(name: object, what: str) -> str:
    """The name under which the user's policy or kernel is stored. One that means something else is set apart."""
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise ValueError(f"{brief(name)} cannot name {what}; use a few words, such as 'mine'")
    return f"your {name.strip()}" if name.strip() in (*ROLES, "default") else name.strip()


def beside_auto(problem: Problem, device: CudaDevice, multi_pass: bool = True) -> dict[str, Policy]:
    """The default comes first. "multi_pass" is what "auto" runs until a card's look-back is trusted."""
    default, auto = problem.policy(None, device), problem.policy("auto", device)
    found = ({"tuned": default} if default != auto else {}) | {"auto": auto}
    if problem.record.selectors:  # or muh has no policy for it
        found["fitted"] = problem.policy("fitted", device)
    if multi_pass and looks_back(auto):
        found["multi_pass"] = problem.auto(device.profile, waits=False)
    return found
