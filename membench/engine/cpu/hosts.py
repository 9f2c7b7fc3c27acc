"""The hosts of one run, and the buffers that they share."""

import contextlib
import copy
import functools
import mmap
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from membench.declare import Point, symbols
from membench.declare.steps import Phase, Plan, Process, Step, Timings
from membench.engine.cpu.host import Host
from membench.engine.cpu.layout import Layout, lay_out
from membench.engine.cpu.memory import Arena, huge_bytes
from membench.engine.cpu.shared_memory import CONTROL_ADDRESS, CONTROL_BYTES, SharedArena, map_file, new_file
from membench.engine.cpu.team import Job, Team
from membench.errors import BadInput
from membench.machine import Machine
from membench.native_library import call_here
from membench.schema.units import MiB

_MOST_HOSTS = 128
_SMALL_BYTES, _RETIRED_ARENAS = 40 * MiB, 4
_LEAST_LIMIT_SECONDS, _SLOWEST_BYTES_PER_SECOND = 10, 4 * MiB


def hang_seconds(point: Point, plan: Plan) -> float | None:
    """How long a phase may last."""
    if plan.hang_seconds or not plan.is_hosted:
        return plan.hang_seconds
    touched = sum(buffer.size for buffer in point.buffers if buffer.pages != "sparse")
    return _LEAST_LIMIT_SECONDS + touched // _SLOWEST_BYTES_PER_SECOND


def libraries_of(plans: Sequence[Plan]) -> tuple[Path, ...]:
    """Those that the plans' steps call, which share one process."""
    functions = (function for plan in plans if not plan.turns for function in plan.functions)
    return tuple(dict.fromkeys(_library_with(each.name, each.library.binary()) for each in functions))


@functools.cache
def _library_with(function: str, path: Path) -> Path:
    # The loader would also search the library's dependencies, and find `read` or `step` there.
    if function not in symbols.exports(path):
        raise BadInput(f"{path} exports no function {function!r}: define it with MB_KERNEL({function})")
    return path


class Hosts:
    """Is the `Run` that plans are given. A host lasts until the run ends, if there is room."""

    def __init__(self, machine: Machine, origin: int, isa: str) -> None:
        self._machine, self._origin, self._isa = machine, origin, isa
        self._control: int | None = None
        self._point: Point | None = None
        self.is_intact = False
        self._hosts: dict[object, Host] = {}
        self._in_use: set[Host] = set()
        self._latest: Host | None = None
        self._arena: SharedArena | None = None
        self._arena_round: int | None = None  # the one round in which it may be used
        self._kept: dict[Layout, SharedArena] = {}
        # Linux hands the pages that were freed last straight back, and a round is to have others.
        self._retired: deque[SharedArena] = deque(maxlen=_RETIRED_ARENAS)

    @contextlib.contextmanager
    def lent_to(self, point: Point, plan: Plan, team: Team, round_id: int) -> Iterator[SharedArena]:
        if self._control is None:
            control = new_file(CONTROL_BYTES)
            map_file(call_here, control, CONTROL_ADDRESS, CONTROL_BYTES)
            self._control = control
        layout = lay_out(point, team.cpus, shared=True)
        if not (self._arena and self._arena.layout == layout and self._arena_round in (round_id, None)):
            self._retire()
            self.is_intact = False
            self._arena = self._arena_for(layout, team)
            self._arena_round = None if layout in self._kept else round_id
        self._cpus, self._limit = team.cpus, hang_seconds(point, plan) or 0
        self._in_use.clear()
        self.is_intact, self._point = self.is_intact and self._point is point, point
        self._arena.lend(point.buffers)
        try:
            yield self._arena
        finally:
            self.rest()
            self.is_intact = True
            for buffer in point.buffers:
                buffer.mapped_at = None

    def host(self, process: Process) -> Host:
        """Ready to run: started, with the buffers mapped, and the host before it paused."""
        key = (process, self._cpus, *(buffer.address for buffer in process.buffers))
        if self._latest and self._latest is not self._hosts.get(key):
            self._latest.pause()
        if is_new := key not in self._hosts or self._hosts[key].abandoned:
            assert self._control is not None
            self._make_room(key)
            limit = max(self._limit, _LEAST_LIMIT_SECONDS)
            self._hosts[key] = Host(process, self._cpus, self._origin, self._control, limit)
        host = self._latest = self._hosts[key]
        self._in_use.add(host)
        if host.arena is not self._arena:
            host.attach(self._arena)
        if is_new:
            self(process, [Phase([Step("watch_stack")] * process.threads)])
            host.state = process.start(self) if process.start else None
        return host

    def rest(self) -> None:
        for host in self._in_use:
            host.pause()

    def __call__(self, process: Process, phases: Sequence[Phase], seconds: float | None = None) -> Timings:
        return self.host(process).run(Job(phases, [self._isa], hang_seconds=seconds or self._limit)).timings

    def started(self, process: Process) -> Any:
        return self.host(process).state

    def as_seen_by(self, process: Process) -> Arena:
        """The arena, with the share of huge pages that the process has in its own buffers."""
        assert self._arena
        seen, mappings = copy.copy(self._arena), self._arena.mappings
        if process.buffers:
            addresses = [buffer.address for buffer in process.buffers]
            mappings = [m for m in mappings if any(0 <= at - m.address < m.region.size for at in addresses)]
        huge = [mapping for mapping in mappings if mapping.region.pages not in ("base", "sparse")]
        seen.layout = replace(seen.layout, pages=huge[0].region.pages if huge else "base")
        granted = sum(mapping.region.size for mapping in huge)  # reserved pages come, or the mapping fails
        if seen.layout.pages == "huge":
            granted = huge_bytes({m.address for m in huge}, b"ShmemPmdMapped:", self.host(process).pid)
        seen.huge_share = round(granted / sum(m.region.size for m in mappings), 3) if mappings else None
        return seen

    def _make_room(self, for_key: object) -> None:
        """Ends the newest idle hosts: every round visits all points, so the others are then still of use."""
        if dead := self._hosts.pop(for_key, None):
            dead.close()
        room = self._machine.memory_bytes / 4 - sum(map(_own_bytes, self._hosts.values()))
        for key, host in reversed([*self._hosts.items()]):
            if host not in self._in_use and (len(self._hosts) >= _MOST_HOSTS or room < 0):
                room += _own_bytes(host)
                self._hosts.pop(key).close()

    def _arena_for(self, layout: Layout, team: Team) -> SharedArena:
        """Small buffers get other pages in every round. Large ones have so many that every draw is alike."""
        if kept := self._kept.get(layout):
            kept.map_into(call_here, kept.files, populate=True)
            return kept
        room = self._machine.memory_bytes / 4 - layout.memory_bytes
        while self._kept and sum(each.memory_bytes for each in self._kept) > room:
            self._kept.popitem()
        arena = self._arena = SharedArena(layout, self._machine)
        arena.touch(team)
        if layout.memory_bytes > _SMALL_BYTES and not layout.reserved:
            self._kept[layout] = arena
        return arena

    def _retire(self) -> None:
        arena, self._arena = self._arena, None
        if arena:
            arena.unmap_from(call_here)
            if arena.layout.memory_bytes <= _SMALL_BYTES and not arena.layout.reserved:
                self._retired.append(arena)
        for host in self._hosts.values():
            if host.arena:
                host.attach(None)
                host.pause()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            if self._control is not None:
                stack.callback(os.close, self._control)
                stack.callback(call_here, "munmap", CONTROL_ADDRESS, CONTROL_BYTES)
            stack.callback(self._retired.clear)
            stack.callback(self._kept.clear)
            stack.callback(self._retire)
            while self._hosts:
                stack.callback(self._hosts.popitem()[1].close)
            self._control = self._latest = None
            self._in_use.clear()


def _own_bytes(host: Host) -> int:
    _, resident, shared, *_ = map(int, Path(f"/proc/{host.pid}/statm").read_text().split())
    return (resident - shared) * mmap.PAGESIZE
