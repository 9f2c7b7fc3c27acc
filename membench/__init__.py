"""Cache and memory-bandwidth microbenchmarks.

samples = membench.run("cross-core-write", size="256KiB", cpus=[0, 1])
membench.summarize(samples)
"""

from importlib import import_module

from membench.errors import BadInput, CheckFailed, Interrupted, MembenchError, Unavailable
from membench.version import VERSION

# Not from `typing`: until that had loaded, Ctrl-C would end the program with a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from membench.api import Operand, compare, kernel_experiment, load, plot, run, save, summarize, time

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


def __getattr__(name: str) -> object:
    """The interface is imported on first use, so that the program answers Ctrl-C from its start."""
    if name not in __all__:
        raise AttributeError(f"module 'membench' has no attribute {name!r}")
    return getattr(import_module("membench.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
