"""Records the shipped measurements on this machine's card: `python data/record.py [PART ...]`, by default all.

Each part replaces its own file in `measurements/`, so the parts may run on different days. A row's commit ends in a
digest of the kernels' sources, which must be the same in all of them.
"""

import argparse
import ast
import hashlib
import inspect
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import nbformat

import muhlab
from muhlab import files
from muhlab.algorithm import ALGORITHMS
from muhlab.checks import one_of
from muhlab.lab import trials
from muhlab.lab.cases import case_of
from muhlab.lab.cases.listing import problems
from muhlab.lab.cases.problem import Problem
from muhlab.lab.measuring import contenders, own_kernel, results, suite
from muhlab.lab.measuring.bench import bench
from muhlab.lab.reporting.parameters import declared
from muhlab.lab.reporting.report import write_report
from muhlab.runtime.program import KERNELS

SUGGESTION = re.compile(r"^(\w+) = .*also recorded: (.*)$", re.MULTILINE)


def kernels_digest() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(KERNELS.rglob("*.cu*")))).hexdigest()[:8]


def parameter_sets(algorithm: str) -> Iterator[dict]:
    """The defaults of the algorithm's notebook, and then each value that its parameters cell suggests."""
    (path,) = files.NOTEBOOKS.glob(f"[0-9][0-9]_{case_of(algorithm).notebook or algorithm}.ipynb")
    source = next(cell.source for cell in nbformat.read(path, 4).cells if "parameters" in cell.metadata.get("tags", []))
    known = inspect.signature(case_of(algorithm).listed).parameters
    yield (defaults := {name: value for name, value in declared(source).items() if name in known})
    for name, values in SUGGESTION.findall(source):
        yield from (defaults | {name: value} for value in ast.literal_eval(f"[{values}]"))


def notebook_problems() -> list[Problem]:
    return [problem for name in ALGORITHMS for problem in problems(name, next(parameter_sets(name)))]


def run_notebooks(folder: Path) -> list[results.Row]:
    """A live report without the suite's notebook, which is another part. Examples of a user's policy are dropped."""
    names = [path.stem for path in sorted(files.NOTEBOOKS.glob("[0-9]*.ipynb")) if path.stem[3:] != suite.EXPERIMENT]
    if failed := [run.name for run in write_report(names, folder, ["mode=live"]) if run.status != "finished"]:
        raise SystemExit(f"Nothing is stored, since these notebooks failed: {', '.join(failed)}.")
    return kept_of(results.read(folder / "measurements.csv"))


def kept_of(rows: list[results.Row]) -> list[results.Row]:
    """Stores the rows of the user's kernel apart. Of a problem that several notebooks time, the last rows stay."""
    own = [row for row in rows if row["algorithm"] == contenders.OWN_KERNEL]
    files.write_text(own_kernel.RECORDED / "notebooks.csv", results.as_csv(own))
    ours = [row for row in rows if row["algorithm"] in ALGORITHMS and row["implementation"] in contenders.ROLES]
    return list({tuple(row[name] for name in results.CONTENDER): row for row in ours}.values())


def run_choices(_: Path) -> list[results.Row]:
    """The notebooks' suggestions, and what `muhlab bench` times beyond the notebooks' own problems."""
    asked = [(name, options) for name in ALGORITHMS for options in (*parameter_sets(name), {})]
    done = set(notebook_problems())
    return bench([problem for one in asked for problem in problems(*one) if problem not in done], muhlab.gpu(), None)


PARTS: dict[str, Callable[[Path], list[results.Row]]] = {
    "notebooks": run_notebooks,
    "choices": run_choices,
    "portable": lambda _: bench(notebook_problems(), muhlab.gpu(portable=True), None),
    "suite": lambda _: suite.run(suite.contests(), muhlab.gpu(), None),
    "sweep": lambda _: trials.run(trials.sweep(2**26), muhlab.gpu(), None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--report", type=Path, metavar="DIR", help="keep the notebooks' report in this new folder")
    args = parser.parse_args()
    if args.report and args.report.exists():
        parser.error(f"{args.report} exists, and its rows would join the recording; name a new folder")
    # The machine's own tunings and choice of build must not steer a recording.
    os.environ.update(MUHLAB_TUNINGS=os.devnull, MUHLAB_PORTABLE="0", MUHLAB_DEVICE="cupy")
    os.environ["MUHLAB_COMMIT"] = f"{results.commit().removesuffix('-dirty')}+{kernels_digest()}"
    results.commit.cache_clear()
    for part in [one_of("part", name, PARTS) for name in args.parts] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            rows = PARTS[part](args.report or Path(scratch))
        files.write_text(results.RECORDED / f"{part}.csv", results.as_csv(rows))
        print(f"{part}: {len(rows)} rows from {muhlab.gpu().name}", flush=True)


if __name__ == "__main__":
    main()
