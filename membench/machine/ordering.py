"""The order in which threads take CPUs."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby, zip_longest

COMPACT, SPREAD = "compact", "spread"
Rank = tuple[int, ...]  # lower is better
Domain = tuple[int, ...]  # package, node, L3


def in_order(ranks: Mapping[int, Rank], domains: Mapping[int, Domain], placement: str) -> tuple[int, ...]:
    """The better CPUs first. Among equals, compact fills one L3 after another and spread goes round them."""
    compact = sorted(ranks, key=lambda cpu: (ranks[cpu], domains[cpu]))
    if placement == COMPACT:
        return tuple(compact)
    equals = (list(group) for _, group in groupby(compact, ranks.__getitem__))
    return tuple(cpu for group in equals for cpu in _going_round(group, domains))


def _going_round(cpus: list[int], domains: Mapping[int, Domain], depth: int = 0) -> list[int]:
    """Packages take turns; within a package its nodes do, and within a node its L3s."""
    if depth == len(domains[cpus[0]]):
        return cpus
    members = defaultdict(list)
    for cpu in cpus:
        members[domains[cpu][depth]].append(cpu)
    turns = zip_longest(*(_going_round(group, domains, depth + 1) for group in members.values()))
    return [cpu for turn in turns for cpu in turn if cpu is not None]
