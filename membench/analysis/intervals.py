"""The 95% interval of a median of rounds."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from membench.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

LEAST_ROUNDS = 6  # with fewer, not even the extremes hold the median 95% of the time
LEAST_CLEAN_ROUNDS = 3  # with fewer, their agreement may be chance
# Student's t at 97.5%, by the number of rounds. Importing scipy for three numbers would add 0.2 s to a run.
_STUDENT = {3: 4.303, 4: 3.182, 5: 2.776}
_BEYOND_ANY_ROUND = 1.05  # one slow round among three would put the low end at speeds that no machine has


@cache
def interval_rank(count: int) -> int:
    """The largest k for which the kth least and kth greatest of `count` values hold their median 95% of
    the time, whatever their distribution; 0 if there is none."""
    rank, ways, tail = 0, 1, 1  # `tail` of the 2**count outcomes have at most `rank` values below the median
    while tail * 40 <= 1 << count:
        rank += 1
        ways = ways * (count - rank + 1) // rank
        tail += ways
    return rank


def rank_intervals(values: Array, group: Array, groups: int) -> tuple[Array, Array]:
    """Of each group's median; NaN for a group of under six values."""
    ordered = np.append(values[np.lexsort((values, group))], np.nan)
    counts = np.bincount(group, minlength=groups)
    ends = np.cumsum(counts)
    rank = np.array([interval_rank(count) for count in counts.tolist()])
    return ordered[np.where(rank, ends - counts + rank - 1, -1)], ordered[np.where(rank, ends - rank, -1)]


def median_interval(counted: Array, every: Array) -> tuple[float, float]:
    """`counted` are the values of the least disturbed rounds, and `every` those of all rounds.

    Six counted rounds need no assumption. Three to five are taken to be log-normal. Fewer say nothing of
    their own spread, so the interval also takes in that of the disturbed rounds.
    """
    if len(every) < LEAST_ROUNDS or not len(counted):
        return np.nan, np.nan
    ordered = np.sort(counted if len(counted) >= LEAST_ROUNDS else every)
    rank = interval_rank(len(ordered))
    low, high = ordered[rank - 1], ordered[-rank]
    if len(counted) >= LEAST_ROUNDS:
        return float(low), float(high)
    if len(counted) >= LEAST_CLEAN_ROUNDS and counted.min() > 0:
        margin = np.exp(_STUDENT[len(counted)] * np.log(counted).std(ddof=1) / np.sqrt(len(counted)))
        low = max(np.median(counted) / margin, every.min() / _BEYOND_ANY_ROUND)
        high = min(np.median(counted) * margin, every.max() * _BEYOND_ANY_ROUND)
    return float(min(low, counted.min())), float(max(high, counted.max()))
