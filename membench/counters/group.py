"""The counters of one thread in one pass."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from membench.counters import syscall
from membench.counters.pmu import MAX_EVENTS, Counter
from membench.counters.reasons import NEVER_RAN
from membench.counters.syscall import libc
from membench.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = (
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_long,
)
libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class NativeCounters(ctypes.Structure):
    """mb_counters in counters.h."""

    _fields_ = (
        ("leader", ctypes.c_int32),
        ("events", ctypes.c_int32),
        ("pages", ctypes.c_void_p * MAX_EVENTS),
    )


class Group:
    """Counts from its creation until it is closed. It can still decode afterwards."""

    def __init__(
        self,
        columns: Sequence[str],
        counters: Mapping[str, Counter],
        tid: int,
        report_missing: Callable[[str, str], None],
    ) -> None:
        self._columns, self._counters, self._report_missing = columns, counters, report_missing
        events = [event for counter in counters.values() for event in counter.events]
        self._descriptors = syscall.open_group(events, tid) if events else []
        self.native = NativeCounters(self._descriptors[0] if events else -1, len(events))
        if all(event.on_pmu for event in events):
            for index, descriptor in enumerate(self._descriptors):
                # For rdpmc. Past the limit on locked memory this fails, and the group is read by system call.
                page = libc.mmap(None, mmap.PAGESIZE, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
                self.native.pages[index] = None if page == -1 else page

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for index, page in enumerate(self.native.pages):
            if page:
                self.native.pages[index] = None
                libc.munmap(page, mmap.PAGESIZE)
        self.native.leader = -1
        syscall.close_group(self._descriptors)
        self._descriptors = []

    def decode(
        self, deltas: NDArray[np.uint64]
    ) -> tuple[dict[str, NDArray[np.float64]], dict[str, NDArray[np.bool_]]]:
        """Every column of the plan, and the warnings, from differences of readings (one row a sample).

        A sample that was counted for only part of its time is left empty: scaling it would be a guess.
        """
        counts = {name: np.full(len(deltas), np.nan) for name in self._columns}
        if not self._counters:
            return counts, {}
        enabled, running = deltas[:, 0], deltas[:, 1]
        whole = (running == enabled) & (running > 0)
        first = 2
        for name, counter in self._counters.items():
            counts[name][whole] = deltas[whole, first : first + len(counter.events)].sum(axis=1)
            first += len(counter.events)
            if len(deltas) and not running.any():
                self._report_missing(name, NEVER_RAN)
        approximate = any(counter.approximate for counter in self._counters.values())
        return counts, {"counters-multiplexed": ~whole, "counter-approximate": whole & approximate}
