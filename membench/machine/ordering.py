"""The order in which threads take CPUs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from membench.machine.model import Machine

COMPACT, SPREAD = "compact", "spread"
Domain = tuple[int, ...]  # package, node, L3


def in_order(machine: Machine, cpus: Iterable[int], placement: str = COMPACT) -> tuple[int, ...]:
    """The better CPUs first. Among equals, compact fills one L3 after another and spread goes round them."""
    cpus = sorted(cpus)
    ranks = _ranks(machine, cpus)
    domains = {cpu: _domain(machine, cpu) for cpu in cpus}
    compact = sorted(cpus, key=lambda cpu: (ranks[cpu], domains[cpu]))
    if placement == COMPACT:
        return tuple(compact)
    equals = (list(group) for _, group in groupby(compact, ranks.__getitem__))
    return tuple(cpu for group in equals for cpu in _going_round(group, domains))


def _ranks(machine: Machine, cpus: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """Lower is better: a core with no thread yet, local memory, a big core, an L2 with no thread yet."""
    on_core: Counter[int] = Counter()
    on_l2: Counter[int] = Counter()
    ranks: dict[int, tuple[int, ...]] = {}
    for cpu in map(machine.cpu, cpus):
        l2 = machine.cache(cpu.cpu, 2)
        l2_id = l2.cpus[0] if l2 else cpu.cpu
        ranks[cpu.cpu] = (
            on_core[cpu.core],
            cpu.node not in machine.allowed_nodes,
            -cpu.capacity,
            on_l2[l2_id],
        )
        on_core[cpu.core] += 1
        on_l2[l2_id] += 1
    return ranks


def _domain(machine: Machine, cpu: int) -> Domain:
    l3 = machine.cache(cpu, 3)
    return machine.cpu(cpu).package, machine.cpu(cpu).node or 0, l3.cpus[0] if l3 else 0


def _going_round(cpus: list[int], domains: Mapping[int, Domain], depth: int = 0) -> list[int]:
    """Packages take turns; within a package its nodes do, and within a node its L3s."""
    if depth == len(domains[cpus[0]]):
        return cpus
    members = defaultdict(list)
    for cpu in cpus:
        members[domains[cpu][depth]].append(cpu)
    turns = zip_longest(*(_going_round(group, domains, depth + 1) for group in members.values()))
    return [cpu for turn in turns for cpu in turn if cpu is not None]
