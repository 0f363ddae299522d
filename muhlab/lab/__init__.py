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
    "Answer": "muhlab.lab.showing.answer",
    "Table": "muhlab.display",
    "benchmark": "muhlab.lab.frames.benchmark",
    "check": "muhlab.lab.calls.check",
    "check_parameters": "muhlab.lab.reporting.check_parameters",
    "check_port": "muhlab.lab.porting.check_port",
    "compare": "muhlab.lab.showing.compare",
    "device": "muhlab.lab.calls.device",
    "diagram": "muhlab.lab.showing.diagrams",
    "experiment": "muhlab.lab.frames.experiment",
    "load": "muhlab.lab.frames.load",
    "plan": "muhlab.lab.showing.plans",
    "plot": "muhlab.lab.showing.plots",
    "policy": "muhlab.lab.calls.policies",
    "read_selftest": "muhlab.lab.firstrun.selftest",
    "recorded_beams": "muhlab.lab.workloads",
    "selectors_from": "muhlab.lab.tree.selectors_from",
    "source": "muhlab.lab.calls.source",
    "speedups": "muhlab.lab.showing.speedups",
    "table": "muhlab.lab.showing.tables",
    "wall_clock": "muhlab.lab.measuring.wall_clock",
    "workload": "muhlab.lab.calls.workload",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"muhlab.lab has no {name!r}; it has {', '.join(__all__)}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
