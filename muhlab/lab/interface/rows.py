"""Rows for a notebook: measured now, or found in files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from muhlab.checks import brief
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.files import user_path
from muhlab.lab.cases.problem import Problem
from muhlab.lab.firstrun import archive
from muhlab.lab.interface import calls
from muhlab.lab.interface.options import problems, several
from muhlab.lab.measuring import own_data, own_policies, results
from muhlab.lab.measuring.bench import bench
from muhlab.lab.measuring.own_kernel import OwnLaunch
from muhlab.runtime.raw_kernel import RawKernel

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
MOST_EMULATED = 100_000  # items on which a policy is checked in place of a larger problem
MOST_EMULATED_OWN = 2**20  # threads and items on which a user's kernel is run in place of being timed
IDENTITY = [name for name in results.PROBLEM if name != "seed"]  # a recording stands for every seed


def load(*files: Paths) -> pd.DataFrame:
    """The rows of CSV files and self-test archives, or with no file every row that muhlab ships for its algorithms.

    Beside the stored columns, `origin` says where each row is from, for the titles of plots.

    >>> lab.load().query("algorithm == 'merge' and implementation == 'cub'")
    """
    if not files:
        return _frame(results.shipped(), "recorded")
    frames = []
    for path in (user_path(Path(file)) for group in files for file in several(group)):
        rows = archive.read(path).rows if path.suffix.lower() == ".zip" else results.read(path)
        frames.append(_frame(rows, f"from {path.name}"))
    return _joined(frames)


def benchmark(
    algorithm: str | RawKernel,
    *launch: Any,
    policies: Any = None,
    device: Device | None = None,
    out: str | os.PathLike[str] | None = None,
    archives: Paths = (),
    **options: Any,
) -> pd.DataFrame:
    """Check and time muhlab's kernel beside CUB, PyTorch and a plain copy, and return a row for each.

    The options choose the problems, as those of `muhlab bench` do: `sizes`, `key_type`, `value_type`, `workload`,
    `seed` and `data`, and for top-k `rows`, `length` and `k`. Each takes one value or a list.

    `policies` maps names to policies of your own, which are timed too. `out` is a CSV file to append the rows to.
    `archives` are files for `load`, whose rows of the same problems are added.

    Without a GPU, or with the emulator as `device`, the rows are those that muhlab ships for these problems. Your
    policies are then checked on the emulator, and not timed.

    `benchmark(kernel, grid, block, args)` times a `muhlab.RawKernel` beside a copy. Its options are `shared_mem`,
    `name` for its row, and `expected`, which maps positions in `args` to what those arrays must hold afterwards.

    >>> lab.benchmark("merge", sizes=[2**20, 2**24], policies={"mine": "threads_per_block=128,items_per_thread=9"})
    """
    if device is None:
        device = (algorithm.device if isinstance(algorithm, RawKernel) else None) or calls.device()
    if not isinstance(device, Device):
        raise TypeError(f"device must be muhlab.gpu() or muhlab.emulator(), not {brief(device)}")
    if isinstance(algorithm, RawKernel):
        if policies is not None or archives:
            raise TypeError("a RawKernel has no policies or archives; vary its defines, and join the rows")
        return _own_kernel(OwnLaunch.of(algorithm, *launch, **options), device, Path(out) if out else None)
    if launch:
        raise TypeError(f"the options of {brief(algorithm)} must be named, as in sizes=[2**20]")
    chosen = problems(algorithm, options)
    if not isinstance(policies, Mapping):
        given = [] if policies is None else several(policies)
        policies = {"mine" if len(given) == 1 else f"mine {at}": policy for at, policy in enumerate(given, 1)}
    frames = [_matching(load(file), chosen) for file in several(archives)]
    if isinstance(device, CudaDevice):
        rows = bench(chosen, device, user_path(Path(out)) if out else None, lambda line: None, policies=policies)
        return _joined([_frame(rows, "measured live"), *frames])
    _check_untimed(chosen, policies, device)
    rows = _joined([*frames, _one_recording_each(_matching(_stand_ins(), chosen))])
    present = set(rows[IDENTITY].itertuples(index=False, name=None))
    if missing := [problem for problem in chosen if _identity(problem) not in present]:
        some = f"{len(missing)} of these {len(chosen)} problems, such as " * (len(missing) > 1)
        print(f"No times are recorded for {some}{missing[0]}.")
        print(f"{_what_is_recorded(missing[0])}To measure what is missing, run this on a GPU.")
    return rows


def _own_kernel(launch: OwnLaunch, device: Device, out: Path | None) -> pd.DataFrame:
    if isinstance(device, CudaDevice):
        return _frame(launch.measured(device, out), "measured live")
    if not (found := launch.recorded()):
        if max(launch.threads, launch.size) <= MOST_EMULATED_OWN:
            launch.checked(device)
            print(f"{launch.name} {'is right' if launch.expected else 'ran'} on the {device.name}.", end=" ")
        print(f"No time is recorded for {launch.name} on {launch.size} items. To measure it, run this on a GPU.")
    return _frame(found, "recorded")


def _frame(rows: list[results.Row], origin: str) -> pd.DataFrame:
    return (pd.DataFrame(rows) if rows else pd.DataFrame(columns=results.COLUMNS)).assign(origin=origin)


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if len(frame)]
    return pd.concat(filled, ignore_index=True) if filled else _frame([], "")


def _identity(problem: Problem) -> tuple:
    return tuple(map(results.columns_of(problem).get, IDENTITY))


def _stand_ins() -> pd.DataFrame:
    """The shipped rows that may stand for a benchmark. Those of whole calls with "auto" have no device time."""
    rows = load()
    whole_calls = (rows["experiment"] == "auto") & rows["implementation"].isin(results.WALL_CLOCK)
    return rows[(rows["device"].map(results.whole_card) == results.MAIN_CARD) & ~whole_calls]


def _matching(rows: pd.DataFrame, chosen: Sequence[Problem]) -> pd.DataFrame:
    wanted = set(map(_identity, chosen))
    return rows.loc[[key in wanted for key in rows[IDENTITY].itertuples(index=False, name=None)]]


def _one_recording_each(rows: pd.DataFrame) -> pd.DataFrame:
    """For each card and problem: the plain benchmark, or else the suite's. An experiment is the last resort."""
    order = rows.assign(rank=rows["experiment"].map({"": 0, "peers": 1}).astype(float).fillna(2))
    order = order[(order["rank"] < 2) | (order.groupby(IDENTITY)["rank"].transform("min") == 2)]
    recording = ["device", "build", *IDENTITY, "experiment", "run"]
    best = order.sort_values(["rank", "experiment", "run"]).drop_duplicates(recording[:-2])
    return rows[pd.MultiIndex.from_frame(rows[recording]).isin(pd.MultiIndex.from_frame(best[recording]))]


def _what_is_recorded(problem: Problem) -> str:
    """The recorded values of the first column in which the problem leaves them, among rows like it so far."""
    if problem.is_own:
        return ""
    rows, wanted = _stand_ins(), results.columns_of(problem)
    for name in sorted(IDENTITY, key=lambda name: name in problem.shape):
        if (alike := rows[rows[name] == wanted[name]]).empty:
            values = ", ".join(str(value or None) for value in sorted(set(rows[name])))
            option = "length" if name == "size" and problem.axis.field != "size" else name
            return f"For such problems, {option} is recorded as {values}. " if name != "algorithm" else ""
        rows = alike
    return ""


def _check_untimed(chosen: Sequence[Problem], policies: own_policies.Policies, device: Device) -> None:
    """Once for each set of types and options, on its smallest problem."""
    smallest: dict[tuple, Problem] = {}
    for problem in sorted(chosen, key=lambda problem: problem.items):
        own_data.require_room(problem, device)
        smallest.setdefault((problem.types, *problem.options.values()), problem)
    names: dict[str, None] = {}
    for problem in smallest.values():
        for name, policy in own_policies.resolved(policies, problem, device).items():
            small = _cut_down(problem)
            calls.check(small.algorithm, *small.inputs(), **small.options, policy=policy, device=device)
            names[name] = None
    for name in names:
        print(f"The policy {name!r} agrees with NumPy on the {device.name}. It is not timed, since that needs a GPU.")


def _cut_down(problem: Problem) -> Problem:
    if problem.is_own:
        return problem
    field = problem.axis.field
    most = max(1, getattr(problem, field) * MOST_EMULATED // problem.items)
    changes: dict = {field: min(getattr(problem, field), most)}
    return replace(problem, **changes)
