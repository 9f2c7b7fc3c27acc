"""The conditions that a sample met, from its saved readings. The stopping rule and the summary both ask."""

from __future__ import annotations

from collections.abc import Mapping

from membench.lazy import Array, np, pd
from membench.schema.warnings import CLEAN, DISTURBING, WARNINGS, warning_names
from membench.stats.groups import SortedGroups
from membench.stats.modes import cut_between_modes, densest

_WIDEST_SHARED = 0.8  # of the core's own width: a running sibling takes a fifth to a half
OWN_SHARE_OF_WIDTH = (1 + _WIDEST_SHARED) / 2
MOST_COST_OF_SHARING = 3  # it takes half of the issue slots, and of the caches too
_WIDTHS_AGREE = 0.02  # readings of a core that is not shared
_LEAST_MODE_SHARE = 0.05  # fewer low readings may be interrupts, and fewer high ones faults of the reading


def warning_flags(rows: pd.DataFrame, core: Array, sample: Array) -> dict[str, Array]:
    """For each warning, the rows that have it. `core` numbers the rows' CPUs, apart for each run."""
    codes, texts = pd.factorize(rows["warnings"], use_na_sentinel=False)
    held = [warning_names([text]) for text in texts]
    flags = {name: np.array([name in names for names in held])[codes] for name in warning_names(texts)}
    if "core_width" in rows:
        none = np.zeros(len(rows), bool)
        marked = flags.get("core-shared", none)
        widths = np.where(flags.get("smt-siblings", none), np.nan, rows["core_width"].to_numpy(float))
        # A thread that only sets the state has no row, so its mark is all that is known of its core.
        lacks_rows = (
            np.bincount(sample)[sample] < rows["threads"].to_numpy(float) if "threads" in rows else none
        )
        flags["core-shared"] = _on_shared_core(widths, marked, core) | (marked & lacks_rows)
    return flags


def conditions(flags: Mapping[str, Array], count: int) -> Array:
    """The worst that each of `count` rows or samples met."""
    condition = np.full(count, CLEAN)
    for name in DISTURBING.intersection(flags):
        condition = np.maximum(condition, flags[name] * WARNINGS[name].condition)
    return condition


def _on_shared_core(widths: Array, marked: Array, core: Array) -> Array:
    """A core's own width is the commonest of its upper mode, or with one mode of the unmarked rows.

    The witness knew the least width of that kind of CPU. So a mode far below all that it left unmarked is a
    sibling's lighter work, and if it marked every row, the core was never seen alone.
    """
    read, cores = widths > 0, int(core.max()) + 1
    unmarked = read & ~marked
    least_unmarked = SortedGroups(widths[unmarked], core[unmarked], cores).at(np.zeros(cores, int))
    between_modes = cut_between_modes(widths[read], core[read], cores, _LEAST_MODE_SHARE)
    cut = np.maximum(between_modes, _WIDEST_SHARED * least_unmarked)[core]
    alone = np.where(np.isnan(cut), unmarked, widths > cut)
    own = densest(widths[alone], core[alone], cores, _WIDTHS_AGREE)[core]
    return np.where(read & (own > 0), widths < OWN_SHARE_OF_WIDTH * own, marked)
