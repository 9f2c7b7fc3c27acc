"""The engine's clock: its rate against the system's, and the smallest step that it shows."""

import ctypes
import functools
import os
import time
from dataclasses import dataclass

from membench.errors import Unavailable
from membench.machine.limits import pinned_to
from membench.native_library import call_here

_CALIBRATION_SECONDS = 0.01


@dataclass(frozen=True)
class Clock:
    """Ticks are no measure of core cycles: they run at one rate whatever the core does."""

    ticks_per_ns: float
    step_ns: float


def now_ticks() -> int:
    return _pair()[0]


@functools.cache
def clock() -> Clock:
    with pinned_to(min(os.sched_getaffinity(0))):  # another CPU's clock may be out of step
        first_ticks, first_ns = _pair()
        step_ticks = call_here("mb_clock_step")
        time.sleep(_CALIBRATION_SECONDS)
        last_ticks, last_ns = _pair()
    if not step_ticks or last_ticks <= first_ticks or last_ns <= first_ns:
        raise Unavailable(
            "the CPU's clock does not advance, so nothing can be timed: "
            "check how the hypervisor or emulator presents the time-stamp counter"
        )
    ticks_per_ns = (last_ticks - first_ticks) / (last_ns - first_ns)
    return Clock(ticks_per_ns, step_ticks / ticks_per_ns)


def _pair() -> tuple[int, int]:
    pair = (ctypes.c_uint64 * 2)()
    call_here("mb_clock_pair", ctypes.addressof(pair))
    return pair[0], pair[1]
