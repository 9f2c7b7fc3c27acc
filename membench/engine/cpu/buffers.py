"""The memory of a point's buffers: fresh in every round, and shared by points that are laid out alike."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator

from membench.declare.site import Point
from membench.declare.steps import Phase, Step
from membench.engine.cpu.layout import Layout, lay_out
from membench.engine.cpu.memory import Arena
from membench.engine.cpu.team import Job, Team
from membench.machine import Machine
from membench.schema.units import MiB

_RETIRED_BYTES = 40 * MiB


class BufferPool:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._arena: Arena | None = None
        self._arena_round = -1
        self._retired: deque[Arena] = deque()
        self._retired_room = min(_RETIRED_BYTES, machine.memory_bytes // 20)

    @contextlib.contextmanager
    def lent_to(self, point: Point, team: Team, round_id: int) -> Iterator[Arena]:
        layout = lay_out(point, team.cpus)
        if not (self._arena and self._arena.layout == layout and self._arena_round == round_id):
            self._retire()
            self._arena, self._arena_round = self._allocate(layout, team), round_id
        self._arena.lend(point.buffers)
        try:
            yield self._arena
        finally:
            for buffer in point.buffers:
                buffer.mapped_at = None

    def release(self) -> None:
        self._arena = None
        self._retired.clear()

    def _retire(self) -> None:
        """Linux hands the pages freed last straight back, so small buffers are kept for a while.

        Reserved pages are not kept, since the pool need hold only one point's.
        """
        arena, self._arena = self._arena, None
        if arena and not arena.layout.reserved and arena.layout.memory_bytes <= self._retired_room:
            self._retired.append(arena)
            while sum(held.layout.memory_bytes for held in self._retired) > self._retired_room:
                self._retired.popleft()

    def _allocate(self, layout: Layout, team: Team) -> Arena:
        arena = Arena(layout, self._machine)
        phases: list[dict[int, Step]] = []
        for mapping in arena.mappings:
            thread = team.cpus.index(mapping.region.cpu)
            if not phases or thread in phases[-1]:
                phases.append({})
            pointers = [mapping.address.__int__]
            phases[-1][thread] = Step("touch", pointers, [mapping.region.size, self._machine.page_bytes])
        team.run(Job([Phase(steps) for steps in phases], keep_alive=arena))
        arena.inspect()
        return arena
