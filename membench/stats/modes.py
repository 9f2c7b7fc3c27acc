"""Whether positive values fall into two modes, and where they lie densest."""

from __future__ import annotations

from membench.lazy import Array, np
from membench.stats.groups import SortedGroups

MODES_APART = 1.5  # the least quotient of two modes' medians
# A cut through one normal population explains 64% of its variance, and through a uniform one 75%.
_LEAST_EXPLAINED = 0.8


def cut_between_modes(values: Array, group: Array, groups: int, least_share: float = 0) -> Array:
    """Each group's cut between its two modes; NaN if it has only one mode.

    The cut is Otsu's (1979), on a log scale. A mode has at least two values, and `least_share` of them all.
    """
    logs = SortedGroups(np.log(values), group, groups)
    count, below = logs.counts[logs.group], logs.ranks
    with np.errstate(divide="ignore", invalid="ignore"):
        centred = logs.values - (logs.sum(logs.values) / logs.counts)[logs.group]
        sum_below = np.cumsum(centred) - centred  # every earlier group sums to 0
        between = np.where(below > 0, sum_below**2 * count / (below * (count - below)), 0)
        lower = logs.best_rank(between)
        explained = logs.sum(between * (below == lower[logs.group])) / logs.sum(centred**2)
    upper = logs.counts - lower
    apart = logs.median(lower, upper) - logs.median(np.zeros_like(lower), lower) >= np.log(MODES_APART)
    are_large = np.minimum(lower, upper) >= np.maximum(2, least_share * logs.counts)
    cut = np.exp((logs.at(lower - 1) + logs.at(lower)) / 2)
    return np.where(apart & are_large & (explained >= _LEAST_EXPLAINED), cut, np.nan)


def densest(values: Array, group: Array, groups: int, within: float) -> Array:
    """Each group's value that has the most others at most `within`, a share of it, above it."""
    ordered = SortedGroups(values, group, groups)
    logs = np.log(ordered.values)
    line = logs + ordered.group * (np.ptp(np.append(logs, 0)) + 1)  # the groups, end to end
    neighbours = np.searchsorted(line, line + within, "right") - np.arange(len(line))
    return ordered.at(ordered.best_rank(neighbours))
