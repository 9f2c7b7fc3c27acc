"""The names with which a Python file declares an experiment of its own, as the built-in ones do."""

from membench.declare.axes import Axis, Bytes, Count, size_axis
from membench.declare.experiment import Effort, Experiment, Threads
from membench.declare.kernels import dirty, flush, prefetch, read, write
from membench.declare.libraries import SharedLibrary, Source
from membench.declare.site import Point, Site
from membench.declare.states import Placed, state_cpus, state_phases
from membench.declare.steps import Phase, Plan, Step, Timings
from membench.errors import BadInput, CheckFailed, Unavailable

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
    "Site",
    "Source",
    "Step",
    "Threads",
    "Timings",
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
