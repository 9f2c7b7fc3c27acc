"""The counters of one thread in one pass."""

import mmap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import Structure, c_int, c_int32, c_long, c_size_t, c_ssize_t, c_void_p
from dataclasses import dataclass, field

from membench.counters import syscall
from membench.counters.pmu import Counter
from membench.counters.reasons import NEVER_RAN, SILENT
from membench.counters.syscall import libc
from membench.lazy import Array, np

MAX_EVENTS = 16  # MB_MAX_EVENTS in counters.h
libc.mmap.restype = c_ssize_t
libc.mmap.argtypes = (c_void_p, c_size_t, *[c_int] * 3, c_long)
libc.munmap.argtypes = (c_void_p, c_size_t)


@dataclass
class Columns:
    """What a run has learnt about its counters' columns. All its groups share one."""

    names: Sequence[str]
    missing: dict[str, str] = field(default_factory=dict)  # why a column is empty on some or all CPUs
    # A hypervisor may let an event open and never count. Its zeros are believed once it has counted.
    unproven: set[str] = field(default_factory=set)


class NativeCounters(Structure):
    """mb_counters in counters.h."""

    _fields_ = (("leader", c_int32), ("events", c_int32), ("pages", c_void_p * MAX_EVENTS))


class Group(ExitStack):
    """Counts from its creation until it is closed."""

    def __init__(self, columns: Columns, counters: Mapping[str, Counter], tid: int) -> None:
        super().__init__()
        self._columns, self._counters = columns, counters
        events = [event for counter in counters.values() for event in counter.events]
        self.descriptors = self.enter_context(syscall.counting(events, tid)) if events else []
        self.native = NativeCounters(self.descriptors[0] if events else -1, len(events))
        if all(event.on_pmu for event in events):
            for index, descriptor in enumerate(self.descriptors):
                # For rdpmc. Past the limit on locked memory this fails, and the group is read by system call.
                page = libc.mmap(None, mmap.PAGESIZE, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
                if page != -1:
                    self.native.pages[index] = page
                    self.callback(libc.munmap, page, mmap.PAGESIZE)
        self.callback(self._detach)

    def _detach(self) -> None:
        """So that a thread that is still running reads no page or descriptor after it has gone."""
        self.native.pages[:] = [None] * MAX_EVENTS
        self.native.leader = -1

    def decode(self, deltas: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """Every column of the plan, and the warnings, from differences of readings (one row a sample).

        A sample that was counted for only part of its time is left empty: scaling it would be a guess.
        """
        counts = {name: np.full(len(deltas), np.nan) for name in self._columns.names}
        if not self._counters:
            return counts, {}
        enabled, running = deltas[:, 0], deltas[:, 1]
        whole = (running == enabled) & (running > 0)
        owners = np.array([name for name, counter in self._counters.items() for _ in counter.events])
        missing, unproven = self._columns.missing, self._columns.unproven
        if unproven:  # the totals include the untimed phases and the barriers, where most events occur
            unproven -= set(owners[np.array(syscall.read_group(self.descriptors)[1]) > 0])
        for name in self._counters:
            if len(deltas) and not running.any():
                missing.setdefault(name, NEVER_RAN)
            elif name in unproven:
                missing.setdefault(name, SILENT)
            else:
                counts[name][whole] = deltas[whole, 2:][:, owners == name].sum(axis=1)
                if missing.get(name) == SILENT:
                    del missing[name]
        approximate = any(counter.approximate for counter in self._counters.values())
        return counts, {"counters-multiplexed": ~whole, "counter-approximate": whole & approximate}
