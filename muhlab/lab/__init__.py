"""The notebook interface: make inputs, check a policy, time it, and plot or compare the rows.

>>> from muhlab import lab
>>> rows = lab.benchmark("topk", rows=[1, 64], k=50)
>>> lab.plot(rows)

Rows are a pandas DataFrame with the stored columns. Wherever a list is accepted, so is one value.
"""

from importlib import import_module
from typing import Any

# Each loads on first use, so that a command does not wait for pandas and matplotlib.
_HOMES = {
    "Answer": "muhlab.lab.interface.answer",
    "Table": "muhlab.display",
    "benchmark": "muhlab.lab.interface.rows",
    "check": "muhlab.lab.interface.calls",
    "check_parameters": "muhlab.lab.interface.parameters",
    "check_port": "muhlab.lab.porting.check_port",
    "compare": "muhlab.lab.showing.changes",
    "device": "muhlab.lab.interface.calls",
    "diagram": "muhlab.lab.studies.diagrams",
    "experiment": "muhlab.lab.interface.experiments",
    "load": "muhlab.lab.interface.rows",
    "plot": "muhlab.lab.showing.plots",
    "policy": "muhlab.lab.interface.calls",
    "read_selftest": "muhlab.lab.interface.selftests",
    "recorded_beams": "muhlab.lab.interface.steps",
    "selectors_from": "muhlab.lab.tree.selectors_from",
    "source": "muhlab.lab.interface.source",
    "speedups": "muhlab.lab.interface.experiments",
    "table": "muhlab.lab.showing.tables",
    "wall_clock": "muhlab.lab.interface.steps",
    "workload": "muhlab.lab.interface.calls",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"muhlab.lab has no {name!r}; it has {', '.join(__all__)}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
