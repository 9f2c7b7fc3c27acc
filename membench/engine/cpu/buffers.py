"""The memory of a point's buffers, shared by points that are laid out alike.

Small buffers are fresh in every round, since the cache sets that their pages fall in affect the result.
A large one has so many pages that every draw is alike, so its mapping is used again, by any run in progress.
"""

import contextlib
import ctypes
import mmap
from collections import deque
from collections.abc import Iterator

from membench.declare import Phase, Point, Step
from membench.engine.cpu.layout import Layout, Region, lay_out
from membench.engine.cpu.memory import Arena, Mapping
from membench.engine.cpu.team import Job, Team
from membench.engine.planned import SMALL_BYTES
from membench.machine import Machine
from membench.schema.units import MiB

_RETIRED_BYTES = 40 * MiB
_SPARE_SHARE = 0.5  # of the usable memory, for the spare mappings and those in use
_spare: dict[object, tuple[Mapping, Layout]] = {}  # one of each kind, with its last user
_open_pools: set["BufferPool"] = set()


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
        except BaseException:
            self._arena = None  # a kernel may still be running in it
            raise
        finally:
            for buffer in point.buffers:
                buffer.mapped_at = None

    def release(self) -> None:
        """Keeps only large mappings of huge pages. Base pages would slow every later reading of smaps."""
        self._retire()
        self._retired.clear()
        for kind in [kind for kind, (_, layout) in _spare.items() if not layout.huge]:
            del _spare[kind]

    def close(self) -> None:
        self.release()
        _open_pools.discard(self)
        if not _open_pools:
            _spare.clear()

    def _retire(self) -> None:
        """Linux hands the pages freed last straight back, so small buffers are kept for a while.

        Reserved pages are not kept, since the pool need hold only one point's.
        """
        arena, self._arena = self._arena, None
        if not arena or arena.layout.reserved:
            return
        for mapping in arena.mappings:
            if mapping.region.size > SMALL_BYTES:
                _spare[self._kind(mapping.region, arena.layout)] = mapping, arena.layout
        if max((m.region.size for m in arena.mappings), default=0) <= min(SMALL_BYTES, self._retired_room):
            self._retired.append(arena)
            while sum(held.layout.memory_bytes for held in self._retired) > self._retired_room:
                self._retired.popleft()

    def _allocate(self, layout: Layout, team: Team) -> Arena:
        _open_pools.add(self)
        reused = [self._take_spare(region, layout) for region in layout.regions]
        spare_bytes = sum(mapping.capacity for mapping, _ in _spare.values())
        if not all(reused) and spare_bytes + layout.memory_bytes > _SPARE_SHARE * self._machine.memory_bytes:
            _spare.clear()
        mappings = [old or Mapping(new, layout) for old, new in zip(reused, layout.regions, strict=True)]
        arena = Arena(layout, self._machine, mappings)
        phases: list[dict[int, Step]] = []
        for mapping in (mapping for mapping in mappings if mapping not in reused):
            thread = team.cpus.index(mapping.region.cpu)
            if not phases or thread in phases[-1]:
                phases.append({})
            pointers = [mapping.address.__int__]
            phases[-1][thread] = Step("touch", pointers, [mapping.region.size, self._machine.page_bytes])
        team.run(Job([Phase(steps) for steps in phases], keep_alive=arena))
        arena.inspect()
        return arena

    def _kind(self, region: Region, layout: Layout) -> object:
        node = region.node if len(self._machine.nodes) > 1 else None
        return layout.pages, region.page_bytes, region.cpu, node

    def _take_spare(self, region: Region, layout: Layout) -> Mapping | None:
        """One that is too small is unmapped, to make room for its successor."""
        if region.size <= SMALL_BYTES or self._kind(region, layout) not in _spare:
            return None
        mapping, last_user = _spare.pop(self._kind(region, layout))
        if mapping.capacity < region.size:
            return None
        if last_user != layout:
            mapping.narrow_to(region)
            ctypes.memset(mapping.address, 0, mmap.PAGESIZE)  # or a chase might take it for still linked
        return mapping
