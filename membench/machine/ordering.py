"""The order in which threads take CPUs."""

from collections import Counter
from collections.abc import Mapping

COMPACT, SPREAD = "compact", "spread"
Rank = tuple[int, ...]  # lower is better
Domain = tuple[int, ...]  # package, node, L3


def in_order(ranks: Mapping[int, Rank], domains: Mapping[int, Domain], placement: str) -> tuple[int, ...]:
    """The better CPUs first. Among equals, compact fills one L3 after another and spread goes round them."""
    order = sorted(ranks, key=lambda cpu: (ranks[cpu], domains[cpu]))
    # The L3s of a node take turns, then the nodes of a package, then the packages.
    for depth in (3, 2, 1) if placement == SPREAD else ():
        taken: Counter[tuple[Rank, Domain]] = Counter()
        turns = {}
        for cpu in order:
            rank, domain = ranks[cpu], domains[cpu][:depth]
            taken[rank, domain] += 1
            turns[cpu] = (rank, taken[rank, domain], domain)
        order.sort(key=turns.__getitem__)
    return tuple(order)
