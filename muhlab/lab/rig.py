"""Where a notebook's kernels run, and where its measurements come from."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

import muhlab
from muhlab.checks import one_of
from muhlab.devices import wants_gpu
from muhlab.devices.base import Device
from muhlab.lab import results
from muhlab.lab.bench import bench
from muhlab.lab.problems import Problem

LIVE_FILE = Path("measurements.csv")


class Rig:
    """Live: the GPU runs and measures. Recorded: the emulator runs, and measurements are the stored ones."""

    def __init__(self, mode: str, hw: muhlab.Profile, seed: int) -> None:
        mode = one_of("mode", mode, ("auto", "live", "recorded"))
        self.gpu = muhlab.gpu() if mode == "live" or (mode == "auto" and wants_gpu()) else None
        self.device: Device = self.gpu or muhlab.emulator(hw, seed=seed)

    def __repr__(self) -> str:
        return f"Kernels run on the {self.device.name}; measurements are {'live' if self.gpu else 'recorded'}."

    def measurements(self, problems: Sequence[Problem]) -> pd.DataFrame:
        if self.gpu:
            return results.frame(bench(problems, self.gpu, LIVE_FILE, lambda line: None)).assign(origin="measured live")
        # A recording stands for every seed.
        wanted = {_identity(asdict(problem)): problem for problem in problems}
        rows = [row for row in results.recorded() if _identity(row) in wanted]
        if missing := [wanted[key] for key in wanted if key not in set(map(_identity, rows))]:
            print(f"Nothing is recorded for {len(missing)} of these {len(wanted)} problems, such as {missing[0]}.")
            print('To measure them, run this notebook on a GPU with mode="live".')
        return results.frame(rows).assign(origin="recorded")


def _identity(row: results.Row) -> tuple:
    return tuple(row[name] or "" for name in results.PROBLEM if name != "seed")
