"""Cache levels from a curve of load latency against working-set size. docs/levels.md gives the method.

`curve` fits the measurements, `plateaus` finds where the fit is level, `naming` says which level each plateau
is, and `extents` says where each level ends.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from membench.analysis.levels.curve import WIDEST_GAP, fit_curve
from membench.analysis.levels.extents import cache_level, memory_level, split_hidden_l2, with_disturbed_end
from membench.analysis.levels.hierarchy import Hierarchy, Level
from membench.analysis.levels.naming import cache_numbers, memory_index, remarks, why_no_memory
from membench.analysis.levels.plateaus import find_plateaus
from membench.lazy import ArrayLike, np, pd

__all__ = ["Hierarchy", "Level", "find_levels", "levels_of_points"]

_TAKING_THE_CACHES = "core-shared|preempted"


def levels_of_points(points: pd.DataFrame, reported: Mapping[int, int], gpu: bool = False) -> Hierarchy:
    """The levels of one sweep of a summary."""
    sizes = points["size_bytes"]
    disturbed = set(sizes[points["warnings"].str.contains(_TAKING_THE_CACHES)])
    # Of two modes the faster counts, since a disturbance only adds time.
    latencies = points.reindex(columns=["value", "other_value"]).min(axis=1)
    return find_levels(sizes, latencies, reported=reported, gpu=gpu, disturbed_sizes=disturbed)


def find_levels(
    sizes_bytes: ArrayLike,
    latencies_ns: ArrayLike,
    *,
    reported: Mapping[int, int] | None = None,
    gpu: bool = False,
    disturbed_sizes: Collection[float] = (),
) -> Hierarchy:
    """The levels of one curve. `reported` (level: bytes) helps to identify them, and never sets a size."""
    reported = reported or {}
    curve = fit_curve(sizes_bytes, latencies_ns)
    if len(curve.sizes) < 4:
        return Hierarchy((), ("The curve has fewer than 4 distinct sizes, too few to show a level.",))
    if np.median(curve.sizes[1:] / curve.sizes[:-1]) > WIDEST_GAP:
        return Hierarchy((), ("The sizes are more than a factor of 4 apart, so a level could fall between.",))
    plateaus = find_plateaus(curve, reported, gpu)
    if not plateaus:
        return Hierarchy((), ("Latency rises all along the curve, with no plateau.",))

    memory_at = memory_index(curve, plateaus, reported, gpu)
    numbers, notes = cache_numbers(curve, plateaus, memory_at, reported, gpu)
    levels: list[Level] = []
    for number, points, following in zip(numbers, plateaus, [*plateaus[1:], None], strict=False):
        levels.append(cache_level(curve, points, following, levels, number, gpu))
    if not gpu:
        levels = split_hidden_l2(curve, levels, reported)
        levels = [with_disturbed_end(curve, level, disturbed_sizes, reported) for level in levels]
    if memory_at is None:
        notes.append(why_no_memory(curve, plateaus[-1], gpu))
    else:
        levels.append(memory_level(curve, plateaus[memory_at], levels, reported))
    return Hierarchy(tuple(levels), (*notes, *remarks(levels, gpu)))
