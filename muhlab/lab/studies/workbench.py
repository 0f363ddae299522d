"""Where a notebook's kernels run, and where its measurements come from."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

import muhlab
from muhlab.algorithm import ALGORITHMS
from muhlab.checks import one_of
from muhlab.devices import wants_gpu
from muhlab.devices.base import Device
from muhlab.devices.cuda import CudaDevice
from muhlab.files import MEASUREMENTS
from muhlab.lab import trials
from muhlab.lab.cases import case_of
from muhlab.lab.cases.problem import Problem
from muhlab.lab.firstrun import archive
from muhlab.lab.measuring import own_data, results, suite, targets
from muhlab.lab.measuring.bench import bench
from muhlab.lab.studies import recordings


class Workbench:
    """Live: the GPU runs and measures. Recorded: the emulator runs, and measurements are the stored ones.

    `archives` are files from `muhlab selftest`; their cards are shown beside the others.
    """

    def __init__(self, mode: str, hw: muhlab.Profile, seed: int, archives: Sequence[str] = ()) -> None:
        one_of("mode", mode, ("auto", "live", "recorded"))
        self.archives = [archive.read(name) for name in archives]
        self.gpu = muhlab.gpu() if mode == "live" or (mode == "auto" and wants_gpu()) else None
        self.device: Device = self.gpu or muhlab.emulator(hw, seed=seed)

    def __repr__(self) -> str:
        return f"Kernels run on the {self.device}; measurements are {'live' if self.gpu else 'recorded'}."

    def own_problem(self, algorithm: str, data: own_data.Data | None, k: int = 50) -> Problem | None:
        """A notebook's `data`, if it has any, once it is known to fit the device."""
        if not data:
            return None
        options = {"k": k} if "k" in case_of(algorithm).option_fields() else {}
        own_data.require_room(problem := own_data.problem(algorithm, data, **options), self.device)
        return problem

    def measurements(self, problems: Sequence[Problem], with_slice: bool = False) -> pd.DataFrame:
        stored = [(f"from {card.name}", recordings.of_benchmarks(card.rows)) for card in self.archives]
        if self.archives or not self.gpu:
            recorded = [row for row in results.recorded() if with_slice or not results.is_slice(row["device"])]
            stored.append(("recorded", recorded))
        found = [(origin, recordings.matching(rows, problems)) for origin, rows in stored]
        if self.gpu:
            places = trials.places(self.gpu, sliced=with_slice)
            live = [row for place in places for row in bench(problems, place, MEASUREMENTS, lambda line: None)]
            found.insert(0, ("measured live", live))
        if missing := recordings.lacking((row for _, rows in found for row in rows), problems):
            print(f"Nothing is recorded for {len(missing)} of these {len(problems)} problems, such as {missing[0]}.")
            alike = [problem for problem in problems if problem.algorithm == missing[0].algorithm]
            print(
                recordings.nearest_choice(alike, ("key_type", "value_type", "length", "k"), results.recorded()), end=""
            )
            print('To measure them, run this notebook on a GPU with mode="live".')
        frames = [results.frame(rows, origin) for origin, rows in found if rows]
        return pd.concat(frames, ignore_index=True) if frames else results.frame([], "")

    def experiments(self, chosen: Sequence[trials.Trial]) -> pd.DataFrame:
        """Recorded experiments come whole, whatever sizes and delays `chosen` asks for."""
        return results.frame(*trial_rows(chosen, self.gpu, MEASUREMENTS))

    def suite(self) -> tuple[list[results.Row], str]:
        """The rows of the speed targets, and a label that names their card."""
        rows, origin = suite_rows(self.gpu, MEASUREMENTS)
        return rows, f"{min((row['device'] for row in rows), key=results.is_slice)} ({origin})"


def trial_rows(chosen: Sequence[trials.Trial], gpu: CudaDevice | None, out: Path) -> tuple[list[results.Row], str]:
    """The rows, and how they came about."""
    if gpu and not (obstacle := trials.obstacle(chosen, gpu)):
        return trials.run(chosen, gpu, out), "measured live"
    if gpu:
        print(f"The recorded rows stand in for {gpu.name}: {obstacle}.")
    return results.recorded({trial.experiment for trial in chosen}), "recorded"


def suite_rows(
    gpu: CudaDevice | None, out: Path, algorithms: Collection[str] = ALGORITHMS, name: str = suite.EXPERIMENT
) -> tuple[list[results.Row], str]:
    if gpu and gpu.profile.vendor == "nvidia":
        wanted = targets.for_auto(algorithms) if name == suite.AUTO else targets.parts_of(algorithms)
        return suite.run(gpu, out, lambda line: None, wanted), "measured live"
    if gpu:
        print(f"The recorded rows stand in for {gpu.name}: CUB 3.6 does not build for it.")
    return [row for row in results.recorded([name]) if row["algorithm"] in algorithms], "recorded"
