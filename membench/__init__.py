"""Cache and memory-bandwidth microbenchmarks.

samples = membench.run("cross-core-write", size="256KiB", cpus=[0, 1])
membench.summarize(samples)
"""

from __future__ import annotations

from importlib import import_module

from membench.errors import BadInput, CheckFailed, Interrupted, MembenchError, Unavailable
from membench.version import VERSION

# Not from `typing`: until that had loaded, Ctrl-C would end the program with a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from membench.analysis.compare import compare
    from membench.analysis.summary import summarize
    from membench.api import plot, run, time
    from membench.kernel.operands import Operand
    from membench.kernel.own_kernel import kernel_experiment
    from membench.storage.files import load, save

__version__ = VERSION
__all__ = [
    "BadInput",
    "CheckFailed",
    "Interrupted",
    "MembenchError",
    "Operand",
    "Unavailable",
    "compare",
    "kernel_experiment",
    "load",
    "plot",
    "run",
    "save",
    "summarize",
    "time",
]

# Imported on first use, so that `membench --help` does not wait for pandas.
_HOMES = {
    "run": "api",
    "plot": "api",
    "time": "api",
    "save": "storage.files",
    "load": "storage.files",
    "summarize": "analysis.summary",
    "compare": "analysis.compare",
    "kernel_experiment": "kernel.own_kernel",
    "Operand": "kernel.own_kernel",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'membench' has no attribute {name!r}")
    return getattr(import_module(f"membench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
