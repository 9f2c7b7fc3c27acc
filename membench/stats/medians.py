"""The one estimator: the median of independent positive values, with Student's interval on a log scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from membench.lazy import Array, np
from membench.stats.groups import SortedGroups

ALPHA = 0.05  # the chance that an interval misses
LEAST_ROUNDS = 3  # for an interval: two values may agree by chance
ENOUGH_ROUNDS = 6  # the extremes of so many hold their median 97 times in 100, whatever their distribution
_BEYOND_EXTREMES = 1.1  # the fastest may be the only clean one, and the next clean one a little faster
_WINSORIZED_SHARE = 0.2  # at each end, so that a stalled round does not set the scatter
_MEDIAN_OVER_MEAN = math.sqrt(math.pi / 2)  # the quotient of their standard errors, for normal values


@dataclass(frozen=True)
class Medians:
    """An element for each group."""

    value: Array
    count: Array
    scatter: Array  # the standard deviation of the logarithms; NaN for too few values
    freedom: Array  # the scatter's degrees of freedom
    least: Array  # no interval reaches beyond these two
    most: Array

    def __getitem__(self, index: Any) -> Medians:
        return Medians(*(column[index] for column in vars(self).values()))

    @property
    def error(self) -> Array:
        """The standard error of the value's logarithm."""
        return _MEDIAN_OVER_MEAN * self.scatter / np.sqrt(np.maximum(self.count, 1))

    def at_most_scattered_as(self, noisier: Medians) -> Medians:
        """Takes the scatter of values that were no less disturbed, where a few of its own tell less."""
        own, other = (student_quantile(each.freedom) * each.scatter for each in (self, noisier))
        takes = (self.count < noisier.count) & (np.isnan(own) | (other < own))
        scatter = np.where(takes, noisier.scatter, self.scatter)
        return replace(self, scatter=scatter, freedom=np.where(takes, noisier.freedom, self.freedom))

    def within(self, every: Medians) -> Medians:
        """Takes the bounds of `every` value, disturbed or not."""
        return replace(
            self, least=np.minimum(every.least, self.value), most=np.maximum(every.most, self.value)
        )

    def interval(self) -> tuple[Array, Array]:
        """The low and the high end, at 95%."""
        with np.errstate(over="ignore"):
            factor = np.exp(student_quantile(self.freedom) * self.error)
        return np.maximum(self.value / factor, self.least), np.minimum(self.value * factor, self.most)


def medians(values: Array, group: Array, groups: int) -> Medians:
    """The scatter is Tukey and McLaughlin's (1963), from the winsorized values."""
    ordered = SortedGroups(values, group, groups)
    count = ordered.counts
    clipped = (_WINSORIZED_SHARE * count).astype(int)
    kept = count - 2 * clipped
    least, most = ordered.at(clipped), ordered.at(count - 1 - clipped)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(np.clip(ordered.values, least[ordered.group], most[ordered.group]))
        squares = ordered.sum((logs - (ordered.sum(logs) / count)[ordered.group]) ** 2)
        scatter = np.where(count >= LEAST_ROUNDS, np.sqrt(squares / (count - 1)) * count / kept, np.nan)
    lowest = np.where(count >= ENOUGH_ROUNDS, ordered.at(0 * count) / _BEYOND_EXTREMES, 0)
    highest = np.where(count >= ENOUGH_ROUNDS, ordered.at(count - 1) * _BEYOND_EXTREMES, np.inf)
    return Medians(ordered.median(clipped, kept), count, scatter, kept - 1, lowest, highest)


def student_quantile(freedom: Any, intervals: int = 1) -> Array:
    """How many standard errors an interval reaches, if all of that many `intervals` are to hold at once."""
    from scipy.special import stdtrit

    distinct, which = np.unique(freedom, return_inverse=True)  # each costs some microseconds
    return stdtrit(distinct, 1 - ALPHA / 2 / intervals)[which].reshape(np.shape(freedom))
