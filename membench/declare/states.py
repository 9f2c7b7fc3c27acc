"""Phases that put buffers in a known cache state before every sample, leaving their contents alone."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from membench.declare import kernels
from membench.declare.site import MEMORY_TO_CACHE_RATIO, Point
from membench.declare.steps import Memory, Phase, Step
from membench.errors import BadInput, Unavailable
from membench.schema.units import format_size

STATES = {
    "warm": "just read by the thread that uses it",
    "l2": "prefetched: clean in that thread's L2, and not in its L1",
    "remote-dirty": "modified in another core's cache",
    "flushed": "in no cache",
    "evicted": "flushed, and all else pushed out of the caches too: code, stack and page tables",
    "untouched": "left as the previous call left it",
}
# No cache holds a buffer of its own full size, since pages do not fill its sets evenly.
_USABLE_SHARE_OF_L2 = 0.75
_L1_DISPLACEMENTS = 2


class Placed(NamedTuple):
    """The state in which `thread` is to find `memory`. Memory that threads share is placed once for each."""

    memory: Memory
    state: str
    thread: int = 0


def state_phases(point: Point, placements: Iterable[Placed]) -> list[Phase]:
    """The phases to put before a timed one. Raises Unavailable where a state cannot hold.

    With `remote-dirty`, give the plan `cpus=state_cpus(point, placements)`.
    """
    placed = [placement for placement in placements if placement.memory.size]
    for placement in placed:
        if placement.state not in STATES:
            raise BadInput(f"{placement.state!r} is not a cache state: choose from {', '.join(STATES)}")

    def having(*states: str) -> list[Placed]:
        return [placement for placement in placed if placement.state in states]

    remote = [each._replace(thread=_other_thread(point, each.thread)) for each in having("remote-dirty")]
    if len(_once(remote)) < len(remote):
        raise Unavailable("a buffer that threads share cannot be remote-dirty for each: use one thread")
    _require_room(point, having("l2") + remote)
    # Warm buffers come last, unless they are so large that they would push the others out.
    fit_l1 = all(size <= point.l1 for size in _bytes_by_thread(having("warm")))
    warm = _phases(having("warm"), kernels.read)

    phases = _evict_everything(point) if having("evicted") else []
    flushed = _once(having("flushed", "evicted", "l2"))
    phases += _phases(flushed, lambda memory: kernels.flush(memory, point.line))
    phases += [] if fit_l1 else warm
    phases += _phases(remote, lambda memory: kernels.dirty(memory, point.line))
    phases += _into_l2(point, having("l2"))
    return phases + (warm if fit_l1 else [])


def state_warnings(point: Point, placements: Iterable[Placed]) -> list[str]:
    """For a plan's `warnings`."""
    warm = [placement for placement in placements if placement.state == "warm"]
    # The caches in reach are each thread's share, and memory that threads share needs room only once.
    average = sum(placement.memory.size for placement in _once(warm)) / point.threads
    return ["exceeds-caches"] if average > point.beyond_caches / MEMORY_TO_CACHE_RATIO else []


def state_cpus(point: Point, placements: Iterable[Placed]) -> Sequence[int] | None:
    """The point's CPUs and a helper on another core, if a lone thread needs one; else None."""
    if all(placement.state != "remote-dirty" for placement in placements):
        return None
    machine = point.machine
    if point.threads > 1:
        pairs = [(cpu, point.cpus[_other_thread(point, thread)]) for thread, cpu in enumerate(point.cpus)]
        if any(machine.shares_core(pair) for pair in pairs):
            raise Unavailable("remote-dirty needs neighbouring threads on distinct cores: change --cpus")
        return None
    own = point.cpus[0]
    others = [cpu for cpu in machine.allowed_cpus if cpu != own and not machine.shares_core((own, cpu))]
    if not others or machine.usable_cpu_count < 2:
        raise Unavailable("remote-dirty needs a CPU on a second core: allow one, or choose other states")
    l2, package = machine.cache(own, 2), machine.cpu(own).package
    on_own_l2 = l2.cpus if l2 else ()
    return own, min(others, key=lambda cpu: (cpu in on_own_l2, machine.cpu(cpu).package != package, cpu))


def _other_thread(point: Point, thread: int) -> int:
    return (thread + 1) % max(point.threads, 2)


def _once(placed: Sequence[Placed]) -> list[Placed]:
    """Shared memory is placed by each of its threads."""
    return list({placement.memory: placement for placement in placed}.values())


def _by_thread(placed: Sequence[Placed]) -> dict[int, list[Memory]]:
    memories: dict[int, list[Memory]] = {}
    for placement in placed:
        memories.setdefault(placement.thread, []).append(placement.memory)
    return memories


def _bytes_by_thread(placed: Sequence[Placed]) -> list[int]:
    return [sum(memory.size for memory in memories) for memories in _by_thread(placed).values()]


def _require_room(point: Point, held_in_l2: Sequence[Placed]) -> None:
    room = int(_USABLE_SHARE_OF_L2 * point.l2)
    if (needed := max(_bytes_by_thread(held_in_l2), default=0)) > room:
        states = " and ".join(sorted({placement.state for placement in held_in_l2}))
        raise Unavailable(
            f"{format_size(needed)} cannot stay in one core's L2, as {states} needs: "
            f"use at most {format_size(room)}"
        )


def _phases(placed: Sequence[Placed], step: Callable[[Memory], Step]) -> list[Phase]:
    """Each thread takes its memories in turn."""
    memories = _by_thread(placed)
    return [
        Phase({thread: step(memory) for thread, memory in zip(memories, turn, strict=True) if memory})
        for turn in zip_longest(*memories.values())
    ]


def _evict_everything(point: Point) -> list[Phase]:
    scratch = (
        point.named_buffer("for evicting", point.beyond_caches, t, pages="huge") for t in range(point.threads)
    )
    return [Phase(list(map(kernels.read, scratch)))]


def _into_l2(point: Point, placed: Sequence[Placed]) -> list[Phase]:
    """Loads, then other lines to displace these from L1: CPUs may drop a software prefetch, but no load."""
    size = _L1_DISPLACEMENTS * point.l1
    scratch = [Placed(point.named_buffer("for L1", size, t), "warm", t) for t in _by_thread(placed)]
    return _phases([*placed, *scratch, *scratch], kernels.read)
