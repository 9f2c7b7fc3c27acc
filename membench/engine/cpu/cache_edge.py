"""Finds where the caches really end. A guest is told of its host's whole L3, and may get little of it."""

import functools
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from membench.declare import Phase, Point, Site, kernels
from membench.declare.chase import Chase, buffer_bytes
from membench.engine.cpu.buffers import BufferPool
from membench.engine.cpu.clock import now_ticks
from membench.engine.cpu.team import Job, Sampling, Team
from membench.lazy import np
from membench.machine import Machine
from membench.schema.isas import VECTOR_ISAS
from membench.schema.units import MiB

# Few sizes are tried, far apart, so that two runs on one machine choose alike and their points pair.
_FIRST_SIZE, _GROWTH = 64 * MiB, 4
_MOSTLY_MISSES = 0.75  # of a flushed line's latency: a third of the loads hit, if a hit takes a quarter
_FILLING_PASSES = 4  # an L3 keeps only lines that it sees reused
_SAMPLES = 3
_found: dict[tuple[int, int], int | None] = {}  # once in a process, so that all its runs agree


def with_cache_edge(machine: Machine) -> Machine:
    """The machine, with `memory_from_bytes` set if its caches hold much less than they report."""
    if not machine.live:
        return machine
    best_off = max(machine.allowed_cpus, key=lambda cpu: machine.cache_in_reach([cpu]))
    site = Site(machine, (best_off,))
    key = (best_off, site.beyond_caches)
    if key not in _found:
        _found[key] = memory_from(site, functools.partial(relative_latency, site))
    return replace(machine, memory_from_bytes=_found[key]) if _found[key] else machine


def memory_from(site: Site, latency_at: Callable[[int], float]) -> int | None:
    """Twice the first size that the caches mostly miss. None unless that at least halves the buffers."""
    size = _FIRST_SIZE
    while 4 * size <= min(site.beyond_caches, site.machine.memory_bytes):
        if latency_at(size) >= _MOSTLY_MISSES:
            return 2 * size
        size *= _GROWTH
    return None


def relative_latency(site: Site, size: int) -> float:
    """Of loads from a buffer that was just read, over that of the same buffer flushed.

    Streaming reads fill the caches, since they keep more of a shared L3 than a slow chase does.
    """
    point = Point(site.machine, site.cpus, {"pages": "huge"})
    chase = Chase(point.buffer(buffer_bytes(size)), size // site.line, site.line)
    fill = Phase([replace(kernels.read(chase.buffer), calls=_FILLING_PASSES)])
    flush = Phase([kernels.flush(chase.buffer, site.line)])
    cached, flushed = (Phase([chase.follow], timed=True) for _ in range(2))
    isas = [name for name, needs in VECTOR_ISAS.items() if site.machine.features.issuperset(needs)]
    with (
        closing(Team(site.cpus, now_ticks())) as team,
        closing(BufferPool(site.machine)) as pool,
        pool.lent_to(point, team, 0) as arena,
    ):
        team.run(Job([chase.link], keep_alive=arena))
        job = Job([fill, cached, flush, flushed], isas, Sampling(_SAMPLES, _SAMPLES), keep_alive=arena)
        timings = team.run(job).timings
    return float(np.min(timings[cached, 0].time_ns) / np.min(timings[flushed, 0].time_ns))
