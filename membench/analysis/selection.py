"""Which samples count: a point's least disturbed ones, taken with the CPUs where they mostly were."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from membench.lazy import np, pd
from membench.schema.warnings import DELAYING, SETTING_ASIDE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

PLACEMENTS_APART = 2.0  # a line takes about five times as long to cross between two L3s as within one
ELSEWHERE = 1 << len(SETTING_ASIDE)  # the harm of another placement, above that of any warnings
INVALID = 2 * ELSEWHERE
_LEAST_OVERLAP = 0.1


def harm_of_samples(flags: Mapping[str, Array], valid: Array, elsewhere: Array) -> Array:
    """A number that is 0 for a clean sample, and greater the worse it was disturbed."""
    harm = np.where(elsewhere, ELSEWHERE, 0)
    for rank, name in enumerate(SETTING_ASIDE):
        if name in flags:
            harm += flags[name] * (1 << rank)
    return np.where(valid, harm, INVALID)


def least_by_group(harm: Array, group: Array) -> Array:
    least = np.full(group.max() + 1, INVALID)
    np.minimum.at(least, group, harm)
    return least


def not_together(flags: Mapping[str, Array], overlap: Array) -> Array:
    """Samples whose threads were kept from running side by side. `overlap` is a share of the sample."""
    held_back = np.zeros(len(overlap), bool)
    for name in DELAYING:
        held_back |= flags.get(name, False)
    return held_back & (overlap < _LEAST_OVERLAP)


def placed_elsewhere(crossing_ns: Array, on_one_core: Array, team: Array) -> Array:
    """Samples for which the host had put the CPUs much nearer or further apart than for most of `team`'s."""
    between_cores = pd.Series(np.where(on_one_core, np.nan, crossing_ns))
    usual = between_cores.groupby(team).transform("quantile", 0.5, interpolation="lower")
    return (
        (between_cores / usual > PLACEMENTS_APART) | (usual / between_cores > PLACEMENTS_APART)
    ).to_numpy()
