"""Run notebooks through papermill, once for each set of parameters, and publish the results."""

import logging
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from muhlab import files
from muhlab.algorithm import ALGORITHMS
from muhlab.checks import TOO_DEEP, brief, shallow, shortened
from muhlab.lab.cases import case_of
from muhlab.lab.firstrun import archive
from muhlab.lab.reporting import pages, parameters
from muhlab.lab.reporting.jupyter import kernel_options
from muhlab.lab.reporting.pages import Run


def write_report(
    names: Sequence[str],
    out: Path,
    options: Sequence[str] = (),
    sets_file: Path | None = None,
    archives: Sequence[Path] = (),
) -> list[Run]:
    """Run the notebooks and write the report in `out`. A notebook's failure is recorded, not raised."""
    out = files.user_path(out)
    runs = plan(names, out, options, sets_file, archives)
    pages.mark_outdated(out)
    pages.write_index(out, runs)
    for number, run in enumerate(runs, 1):
        label = f"[{number}/{len(runs)}] {run.name}" + (f" ({run.set_name})" if run.set_name else "")
        print(label, flush=True)
        _execute(run)
        files.write_text(run.notebook_file, nbformat.writes(run.notebook) + "\n")
        # Earlier pages gain their links to this one only now, so that a stopped run leaves none dead.
        pages.write_pages(out, [other for other in runs[:number] if other.folder == run.folder])
        pages.write_index(out, runs)
        print(f"  {run.status} after {run.seconds:.0f} s" + (f": {shortened(run.error, 1000)}" if run.error else ""))
    print(f"The report is at {out / pages.INDEX}", flush=True)
    return runs


def plan(
    names: Sequence[str], out: Path, options: Sequence[str], sets_file: Path | None, archives: Sequence[Path] = ()
) -> list[Run]:
    """Check all that can be checked without running or writing anything."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file; --out takes a folder")
    notebooks = {path: _read(path) for path in _choose(names)}
    defaults = {path: _defaults(path, notebook) for path, notebook in notebooks.items()}
    overrides = parameters.from_options(options)
    for path in archives:
        archive.read(path)
    if archives:
        overrides["archives"] = parameters.Setting(list(map(str, archives)), "the archives")
    sets = parameters.from_file(sets_file) if sets_file else {"": {}}

    runs = []
    owners: dict[str, str] = {}
    for set_name, own in sets.items():
        folder = out / _folder_name(set_name) if sets_file else out
        # Some file systems ignore case.
        if (owner := owners.setdefault(folder.name.casefold(), set_name)) != set_name:
            raise ValueError(f"the sets {brief(owner)} and {brief(set_name)} would share {folder}; rename one")
        settings = own | overrides
        parameters.check_names(settings, {key for declared in defaults.values() for key in declared})
        for path, notebook in notebooks.items():
            values = parameters.resolve(settings, defaults[path], folder)
            runs.append(Run(path, set_name, folder, notebook, defaults[path], values))

    for target in [out / pages.INDEX, *(path for run in runs for path in (run.page, run.notebook_file))]:
        if target.exists() and not pages.is_generated(target):
            raise ValueError(f"the report would overwrite {target}, which it did not write; change --out")
    return runs


def _choose(names: Sequence[str]) -> list[Path]:
    shipped = {path.stem: path for path in sorted(files.NOTEBOOKS.glob("[!.]*.ipynb"))}
    if not names and not shipped:
        raise ValueError(f"there are no notebooks in {files.NOTEBOOKS}; reinstall muhlab")
    known = shipped | {re.sub(r"^\d+_", "", stem): path for stem, path in shipped.items()}
    known |= {name: known[stem] for name in ALGORITHMS if (stem := case_of(name).notebook) in known}
    chosen: dict[str, Path] = {}
    for name in names or shipped:
        path = files.user_path(name)
        if path.suffix != ".ipynb" or not path.exists():
            short = name.removesuffix(".ipynb").replace("-", "_")
            if short not in known:
                hint = " Each parameter needs its own --set." if "=" in name else ""
                raise ValueError(
                    f"there is no notebook {brief(name)}.{hint or parameters.suggestion(short, known)} "
                    f"Give the path of an .ipynb file, or one of: {', '.join(shipped)}."
                )
            path = known[short]
        if f"{path.stem.lower()}.html" == pages.INDEX:
            raise ValueError(f"the page of {path} would replace the report's index; rename the notebook")
        if not chosen.setdefault(path.stem, path).samefile(path):
            raise ValueError(f"{chosen[path.stem]} and {path} would share one page; rename one")
    return list(chosen.values())


def _read(path: Path) -> NotebookNode:
    notebook = shallow(path, lambda: _parsed(path))
    notebook.metadata.pop("papermill", None)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return notebook


def _parsed(path: Path) -> NotebookNode:
    try:
        notebook = nbformat.reads(path.read_bytes().decode("utf-8-sig"), as_version=4)
        # Values left by an earlier papermill run would silently overrule the defaults.
        notebook.cells = [cell for cell in notebook.cells if not _tagged(cell, "injected-parameters")]
    except (ValueError, TypeError, AttributeError, nbformat.ValidationError) as error:
        cause = shortened(str(error).partition("\n")[0])
        raise ValueError(f"{path} is not a Jupyter notebook: {cause}; save it again from Jupyter") from None
    return notebook


def _tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def _defaults(path: Path, notebook: NotebookNode) -> dict[str, object]:
    source = next((cell.source for cell in notebook.cells if _tagged(cell, "parameters")), "")
    try:
        return parameters.declared(source)
    except SyntaxError as error:
        raise ValueError(f"{path} is not valid Python: {error}") from None
    except (RecursionError, MemoryError):  # Python's parser raises either
        raise ValueError(f"{path}: the parameters cell {TOO_DEEP}") from None


def _folder_name(set_name: str) -> str:
    return re.sub(r"[^\w-]+", "-", set_name)[:60].strip("-") or "set"


def _execute(run: Run) -> None:
    """Replace the run's notebook with the executed one, as far as it got, and record how it ended."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # it would repeat what the report says
    with files.writing(run.page):
        run.folder.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        # papermill rewrites its output in place after every cell, so it gets a file of its own.
        draft = Path(scratch, "executed.ipynb")
        try:
            papermill.execute_notebook(
                run.notebook,
                draft,
                run.values,
                progress_bar={"desc": "  running", "leave": False, "disable": None},  # on a terminal only
                stderr_file=sys.stderr if sys.stderr.isatty() else None,  # for the bars of a cell's long steps
                record_timing=False,
                **kernel_options(run.folder, Path(scratch)),
            )
        except papermill.PapermillExecutionError as error:
            run.error = f"{error.ename}: {error.evalue}"
        except DeadKernelError:
            run.error = "The Python process died: native code crashed, or memory ran out."
        except (RuntimeError, TimeoutError) as error:
            run.error = f"The Python process did not answer: {error}"
        notebook = nbformat.read(draft, as_version=4)
    run.seconds = time.monotonic() - started

    # papermill's notes hold this machine's paths, and the page has its own way to show an error.
    notebook.cells = [cell for cell in notebook.cells if not _tagged(cell, "papermill-error-cell-tag")]
    began = [cell.metadata.pop("papermill", {}).get("start_time") for cell in notebook.cells]
    run.cells_reached = sum(map(bool, began))
    del notebook.metadata["papermill"]
    notebook.metadata.generator = pages.GENERATOR
    run.notebook = notebook
