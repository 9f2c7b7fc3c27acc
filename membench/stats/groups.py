"""Values that belong to numbered groups, so that one call serves any number of points."""

from __future__ import annotations

from membench.lazy import Array, np


class SortedGroups:
    """`values` in order within each of the groups 0 to `groups` - 1, which may be empty."""

    def __init__(self, values: Array, group: Array, groups: int) -> None:
        order = np.lexsort((values, group))
        self.values, self.group = values[order], group[order]
        self.counts = np.bincount(group, minlength=groups)
        self.starts = np.cumsum(self.counts) - self.counts
        self.ranks = np.arange(len(values)) - self.starts[self.group]

    def at(self, ranks: Array) -> Array:
        """Each group's value of that rank, counted from 0; NaN where it has none."""
        exists = (ranks >= 0) & (ranks < self.counts)
        return np.append(self.values, np.nan)[np.where(exists, self.starts + ranks, -1)]

    def median(self, first: Array, count: Array) -> Array:
        """Of each group's `count` values from the rank `first`."""
        middle = (self.at(first + (count - 1) // 2) + self.at(first + count // 2)) / 2
        return np.where(count > 0, middle, np.nan)

    def sum(self, terms: Array) -> Array:
        return np.bincount(self.group, terms, len(self.counts))

    def best_rank(self, scores: Array) -> Array:
        """The rank of each group's value with the highest score; -1 for an empty group."""
        by_score = np.append(self.ranks[np.lexsort((-scores, self.group))], -1)
        return by_score[np.where(self.counts > 0, self.starts, -1)]


def least_in_group(values: Array, group: Array) -> Array:
    """For each of the whole numbers `values`, the least in its group."""
    least = np.full(group.max(initial=0) + 1, values.max(initial=0))
    np.minimum.at(least, group, values)
    return least[group]
