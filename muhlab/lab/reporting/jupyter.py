"""Jupyter in this interpreter: the kernel that reports use, and JupyterLab itself."""

import filecmp
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from muhlab import files


class ThisPythonSpecs(KernelSpecManager):
    """With no folders to search, Jupyter's only kernel is "python3" running in `sys.executable`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(kernel_dirs=[], **kwargs)

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        spec = super().get_kernel_spec(kernel_name)
        # An inherited MPLBACKEND=Agg would leave every plot out.
        wanted = files.child_environment() | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
        # The kernel inherits the rest, which the server must not publish. Jupyter expands $NAME in these values.
        spec.env = {name: value.replace("$", "$$") for name, value in wanted.items() - os.environ.items()}
        return spec


def kernel_options(folder: Path, scratch: Path) -> dict[str, Any]:
    """Options that make papermill run a notebook in this interpreter, with `folder` as its own."""
    settings: dict[str, Any] = {}
    # Sockets in a private folder keep other users of the machine out, but their paths must be short.
    if os.name == "posix" and len(bytes(scratch)) < 80:
        settings = {"transport": "ipc", "ip": str(scratch / "kernel")}

    class Kernel(AsyncKernelManager):
        def __init__(self, **kwargs: Any) -> None:
            super().__init__(kernel_spec_manager=ThisPythonSpecs(), **settings, **kwargs)

    return {
        "kernel_manager_class": Kernel,
        "resources": {"metadata": {"path": str(folder.absolute())}},
        # A kernel that is stopped in the middle of a cell logs a traceback of its own.
        "extra_arguments": ["--log-level=CRITICAL"],
    }


def working_folder(chosen: Path | None) -> Path:
    """A checkout's own notebooks, or else a copy of them in which only missing files are written."""
    if chosen is None and files.ROOT != files.PACKAGE:
        return files.NOTEBOOKS
    folder = files.user_path(chosen or "muhlab-notebooks").absolute()
    for source in sorted(files.NOTEBOOKS.rglob("*")):
        name = source.relative_to(files.NOTEBOOKS)
        if source.is_dir() or any(part.startswith(".") for part in name.parts):
            continue
        target = folder / name
        if not target.exists():
            with files.replacing(target) as draft:
                shutil.copyfile(source, draft)  # without the mode: an installed file may be read-only
        elif not filecmp.cmp(source, target, shallow=False):
            print(f"Keeping your {name}; remove it to get muhlab's version.")
    return folder


def open_lab(chosen: Path | None, options: Sequence[str]) -> None:
    """Serve JupyterLab until the user stops it."""
    import jupyterlab
    from jupyterlab.labapp import LabApp

    # `pip install --target` puts the browser application where JupyterLab does not look.
    application = Path(jupyterlab.__file__).parents[1] / "share" / "jupyter" / "lab"
    if application.is_dir():
        os.environ.setdefault("JUPYTERLAB_DIR", str(application))
    LabApp.launch_instance(
        [
            f"--ServerApp.root_dir={working_folder(chosen)}",
            f"--ServerApp.kernel_spec_manager_class={__name__}.{ThisPythonSpecs.__name__}",
            *options,
        ]
    )
