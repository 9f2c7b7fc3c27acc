"""The order in which threads take CPUs."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby, zip_longest
from typing import NamedTuple

COMPACT, SPREAD = "compact", "spread"
Domain = tuple[int, ...]  # package, node, L3


class Location(NamedTuple):
    """Where a CPU lies. A cache is named by its first CPU."""

    core: int
    l2: int
    domain: Domain
    capacity: int
    has_memory: bool


def in_order(cpus: Mapping[int, Location], placement: str) -> tuple[int, ...]:
    """The better CPUs first. Among equals, compact fills one L3 after another and spread goes round them."""
    ranks = _ranks(cpus)
    domains = {cpu: location.domain for cpu, location in cpus.items()}
    compact = sorted(ranks, key=lambda cpu: (ranks[cpu], domains[cpu]))
    if placement == COMPACT:
        return tuple(compact)
    equals = (list(group) for _, group in groupby(compact, ranks.__getitem__))
    return tuple(cpu for group in equals for cpu in _going_round(group, domains))


def _ranks(cpus: Mapping[int, Location]) -> dict[int, tuple[int, ...]]:
    """Lower is better: a core with no thread yet, local memory, a big core, an L2 with no thread yet."""
    on_core: Counter[int] = Counter()
    on_l2: Counter[int] = Counter()
    ranks: dict[int, tuple[int, ...]] = {}
    for cpu, at in sorted(cpus.items()):
        ranks[cpu] = (on_core[at.core], not at.has_memory, -at.capacity, on_l2[at.l2])
        on_core[at.core] += 1
        on_l2[at.l2] += 1
    return ranks


def _going_round(cpus: list[int], domains: Mapping[int, Domain], depth: int = 0) -> list[int]:
    """Packages take turns; within a package its nodes do, and within a node its L3s."""
    if depth == len(domains[cpus[0]]):
        return cpus
    members = defaultdict(list)
    for cpu in cpus:
        members[domains[cpu][depth]].append(cpu)
    turns = zip_longest(*(_going_round(group, domains, depth + 1) for group in members.values()))
    return [cpu for turn in turns for cpu in turn if cpu is not None]
