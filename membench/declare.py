"""The names with which a Python file declares an experiment of its own, as the built-in ones do."""

from membench.engine.axes import Axis, Bytes, Count, size_axis
from membench.engine.cpu.kernels import dirty, flush, prefetch, read, write
from membench.engine.cpu.states import Placed, state_cpus, state_phases
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import Point
from membench.engine.steps import Phase, Plan, Step
from membench.errors import BadInput, CheckFailed, Unavailable
from membench.suite.user.compiling import SharedLibrary, Source

__all__ = [
    "Axis",
    "BadInput",
    "Bytes",
    "CheckFailed",
    "Count",
    "Effort",
    "Experiment",
    "Phase",
    "Placed",
    "Plan",
    "Point",
    "SharedLibrary",
    "Source",
    "Step",
    "Threads",
    "Unavailable",
    "dirty",
    "flush",
    "prefetch",
    "read",
    "size_axis",
    "state_cpus",
    "state_phases",
    "write",
]
