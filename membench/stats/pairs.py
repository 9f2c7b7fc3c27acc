"""The one estimator of a ratio: the median over rounds of pairs that met the same conditions."""

from __future__ import annotations

from membench.lazy import Array, np
from membench.stats.groups import least_in_group
from membench.stats.medians import LEAST_ROUNDS, Medians, medians

_LEAST_CLEAN_SHARE = 0.25  # of the rounds; with fewer, the others halve the interval


def paired_medians(
    ratios: Array, group: Array, round_: Array, condition: Array, rounds_taken: Array
) -> tuple[Medians, Array]:
    """Each group's ratio, and whether it rests on disturbed pairs.

    There is one of the `ratios` for each round and `condition` that both sides met, where 0 is clean. No two
    groups share a number in `round_`. Too few pairs give no value, unless too few rounds were taken
    for an interval anyway.
    """
    groups = len(rounds_taken)
    is_best, is_clean = condition == least_in_group(condition, round_), condition == 0
    paired, clean = np.bincount(group, is_best, groups), np.bincount(group, is_clean, groups)
    needed = np.where(rounds_taken < LEAST_ROUNDS, 1, LEAST_ROUNDS)
    disturbed = clean < np.maximum(needed, _LEAST_CLEAN_SHARE * paired)
    used = np.where(disturbed[group], is_best, is_clean) & (paired >= needed)[group]
    every = medians(ratios[is_best], group[is_best], groups)
    return medians(ratios[used], group[used], groups).at_most_scattered_as(every).within(every), disturbed
