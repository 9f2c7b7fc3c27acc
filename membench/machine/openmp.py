"""GNU OpenMP, if asked to bind threads, pins the thread that loads it. PyTorch and scikit-learn load it."""

import contextlib
import ctypes
import os
import re
from pathlib import Path

from membench.machine.sysfs import read_text
from membench.schema.units import format_cpus

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


def binding_notice() -> str | None:
    """The cause and the cure, if OpenMP has taken CPUs from the calling thread."""
    allowed, had = sorted(os.sched_getaffinity(0)), 0
    for path in set(re.findall(r" (/.*/libgomp[^/\s]*)$", read_text(Path("/proc/self/maps")), re.MULTILINE)):
        with contextlib.suppress(OSError):  # mapped, yet not loaded
            # A runtime that binds threads remembers how many CPUs there were before it did.
            had = max(had, ctypes.CDLL(path, os.RTLD_NOLOAD).omp_get_num_procs())
    if had <= len(allowed):
        return None
    variables = " and ".join(name for name in _BINDING_VARIABLES if name in os.environ) or "OMP_PROC_BIND"
    return (
        f"{variables} made libgomp (which PyTorch and scikit-learn load) pin this process to CPU "
        f"{format_cpus(allowed)} of its {had} CPUs: unset {variables} before Python starts, or call "
        "os.sched_setaffinity(0, range(os.cpu_count())) after the imports"
    )
