"""Which CPUs of a large machine to pair, and which pairs can run at the same time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import TypeVar

from membench.machine import Machine

T = TypeVar("T")
_LEAST_PER_DOMAIN = 3


def sample_by_topology(machine: Machine, cpus: Sequence[int], about: int) -> list[int]:
    """All of `cpus` if there are at most `about`; else some of each package, node, L3 and kind of core.

    Each domain gives its two closest CPUs (SMT siblings, or sharers of an L2) and others spread over it.
    """
    if len(cpus) <= about:
        return sorted(cpus)

    def first_sharer(cpu: int, level: int) -> int:
        cache = machine.cache(cpu, level)
        return cache.cpus[0] if cache else -1

    domains = defaultdict(list)
    for cpu in sorted(map(machine.cpu, cpus), key=lambda c: (first_sharer(c.cpu, 2), c.core, c.cpu)):
        domains[cpu.package, cpu.node, first_sharer(cpu.cpu, 3), cpu.capacity].append(cpu.cpu)
    share = max(_LEAST_PER_DOMAIN, about // len(domains))
    chosen = {
        cpu
        for members in _spread(list(domains.values()), about)
        for cpu in (*members[:2], *_spread(members, share - 1))
    }
    return sorted(chosen)


def disjoint_pairs(machine: Machine, cpus: Sequence[int]) -> Iterator[list[tuple[int, int]]]:
    """Every ordered pair of indices into `cpus` once, in batches within which no two pairs share a core."""
    by_core = defaultdict(list)
    for index, cpu in enumerate(cpus):
        by_core[machine.cpu(cpu).core].append(index)
    cores = list(by_core.values())
    siblings = range(max(map(len, cores)))
    for i, j in permutations(siblings, 2):
        yield [(core[i], core[j]) for core in cores if max(i, j) < len(core)]
    for matches, i, j in product(_round_robin(cores), siblings, siblings):
        if batch := [(one[i], other[j]) for one, other in matches if i < len(one) and j < len(other)]:
            yield batch
            yield [(second, first) for first, second in batch]


def _round_robin(cores: Sequence[list[int]]) -> Iterator[list[tuple[list[int], list[int]]]]:
    """The circle method: the first seat stays and the others rotate. An odd number gets an empty one."""
    seats = [*cores, []] if len(cores) % 2 else list(cores)
    for _ in range(len(seats) - 1):
        yield list(zip(seats[: len(seats) // 2], reversed(seats), strict=False))
        seats.insert(1, seats.pop())


def _spread(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
