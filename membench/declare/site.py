"""Where a point runs, and the point itself as an experiment's plan function sees it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from membench.declare.steps import Buffer
from membench.machine import Machine
from membench.schema.units import KiB, MiB

# Only for choosing default sizes where the OS reports none; never shown as this machine's.
_ASSUMED_L1_BYTES, _ASSUMED_L2_BYTES = 32 * KiB, 512 * KiB
_ASSUMED_REACH_BYTES = 32 * MiB
MEMORY_TO_CACHE_RATIO = 4


@dataclass(frozen=True, eq=False)
class Site:
    """The machine and the CPUs chosen on it. Thread t runs on cpus[t]."""

    machine: Machine
    cpus: tuple[int, ...]
    # Of the axes that chose these CPUs, such as `placement`.
    axis_values: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def threads(self) -> int:
        return len(self.cpus)

    @property
    def line(self) -> int:
        """The smallest line size of these CPUs."""
        return min(self.machine.line_bytes(cpu) or 64 for cpu in self.cpus)

    @property
    def l1(self) -> int:
        return min(self.machine.cache_bytes(cpu, 1) or _ASSUMED_L1_BYTES for cpu in self.cpus)

    @property
    def l2(self) -> int:
        """Each thread's share, where several of these CPUs use one L2."""
        return min(share or _ASSUMED_L2_BYTES for share in self._shares_of_l2)

    @cached_property
    def beyond_caches(self) -> int:
        """Bytes per thread from which a working set counts as being in memory."""
        levels = sorted({cache.level for cache in self.machine.caches})
        caches = [[c for level in levels if (c := self.machine.cache(cpu, level))] for cpu in self.cpus]
        users = Counter(id(cache) for of_cpu in caches for cache in of_cpu)
        # By the best-off thread: one alone on its L3 must not find its buffer there.
        reach = max(sum((cache.size_bytes or 0) / users[id(cache)] for cache in of_cpu) for of_cpu in caches)
        if any(self.machine.cache_bytes(cpu, 3) is None for cpu in self.cpus):
            # Arm's system-level cache, and a guest's L3, often go unreported.
            reach += _ASSUMED_REACH_BYTES / self.threads
        by_report = math.ceil(MEMORY_TO_CACHE_RATIO * reach / MiB) * MiB
        if not (measured := self.machine.memory_from_bytes):
            return by_report
        # One thread mostly missed on half of it. A team gets no less each, since it may reach more cache.
        return min(by_report, measured // min(self.threads, 2))

    def exceeds_l2(self, size: int) -> bool:
        """False where the OS does not say how large L2 is."""
        return any(size > (share or size) for share in self._shares_of_l2)

    @cached_property
    def _shares_of_l2(self) -> list[int | None]:
        caches = [self.machine.cache(cpu, 2) for cpu in self.cpus]
        users = Counter(map(id, caches))
        return [c.size_bytes // users[id(c)] // KiB * KiB if c and c.size_bytes else None for c in caches]


@dataclass(frozen=True, eq=False)
class Point(Site):
    """One value of every axis, read as attributes: `point.case`, `point.size`, `point.a_layout`."""

    values: Mapping[str, Any]
    smoke: bool = False
    given: frozenset[str] = frozenset()  # the options that the user named
    buffers: list[Buffer] = field(default_factory=list)
    _named: dict[object, Buffer] = field(default_factory=dict, init=False)

    def __getattr__(self, key: str) -> Any:
        try:
            return self.__dict__["values"][key]
        except KeyError:
            raise AttributeError(f"this experiment has no axis {key!r}") from None

    def buffer(self, size: int, owner: int = 0, node: int | None = None) -> Buffer:
        """Declares a buffer; nothing is allocated while planning."""
        self.buffers.append(Buffer(size, owner, node))
        return self.buffers[-1]

    def named_buffer(self, name: str, size: int, owner: int = 0, **more: Any) -> Buffer:
        """Declares a buffer, unless one with the same fields has been declared already."""
        key = (name, size, owner, *more.items())
        if key not in self._named:
            self._named[key] = Buffer(size, owner, name=name, **more)
            self.buffers.append(self._named[key])
        return self._named[key]

    def buffer_per_thread(self, size: int) -> list[Buffer]:
        return [self.buffer(size, thread) for thread in range(self.threads)]
