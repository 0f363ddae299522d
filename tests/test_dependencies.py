"""What the package imports, what pyproject.toml declares and what environment.yml installs agree."""

import ast
import re
import shlex
import sys

import tomli
from packaging.requirements import Requirement
from ruamel.yaml import YAML

from muhlab.files import PACKAGE, ROOT

PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NEEDS = [Requirement(line) for line in (*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["cluster"])]
MODULES = {"beautifulsoup4": "bs4", "libclang": "clang", "python-dateutil": "dateutil", "ruamel.yaml": "ruamel"}
NOT_INSTALLED = {"muhlab", "cupy", "torch"}  # a card's vendor may supply the last two
# conda-forge splits the runtime's wheel into the library and its headers.
IN_CONDA = {"cupy-cuda13x": ["cupy-core"], "cudart": ["cuda-cudart", "cuda-cudart-dev"], "nvrtc": ["cuda-nvrtc"]}


def test_every_dependency_has_a_floor():
    assert [need.name for need in NEEDS if not any(bound.operator == ">=" for bound in need.specifier)] == []


def undeclared(paths, needs):
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    declared = {MODULES.get(need.name, need.name.replace("-", "_")) for need in needs}
    return {module.partition(".")[0] for module in modules} - declared - sys.stdlib_module_names


def test_every_import_is_declared():
    assert undeclared(PACKAGE.rglob("*.py"), NEEDS) == NOT_INSTALLED


def test_a_server_s_install_has_all_that_any_call_imports():
    """`.ci/run` samples in that install, but only on the emulator."""
    manual = (ROOT / "docs/sampling.md").read_text(encoding="utf-8")
    (listed,) = re.findall(r"(?m)^pip install --no-deps wheels/\S+ (.*)", manual)
    paths = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in ("lab", "commands")]
    assert undeclared(paths, map(Requirement, shlex.split(listed))) == NOT_INSTALLED


def test_the_conda_environment_has_all_that_the_cuda_extra_has():
    *conda, rest = YAML(typ="safe").load((ROOT / "environment.yml").read_text(encoding="utf-8"))["dependencies"]
    assert "-e ." in rest["pip"] and "cuda-version=13" in conda
    for line in PROJECT["optional-dependencies"]["cuda13"]:
        need = Requirement(line)
        if need.extras:
            assert {name for part in need.extras for name in IN_CONDA[part]} <= set(conda)
        elif need.name in IN_CONDA:
            assert {f"{name}{need.specifier}" for name in IN_CONDA[need.name]} <= set(conda)
        else:
            assert line in rest["pip"]
