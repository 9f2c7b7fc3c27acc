"""A named plateau as a level: its latency, and the size at which it ends."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from membench.analysis.levels.curve import WIDEST_GAP, Curve, Plateau
from membench.analysis.levels.hierarchy import Level
from membench.analysis.levels.plateaus import CACHE_STEP, LEAST_STEP
from membench.lazy import np

_PAST_PAGE_WALKS = 3.0  # they alone can more than double an L3 hit in a guest
_MOST_PRIVATE_L2_TO_L1 = 10.0  # in latency
_NEARLY_WHOLE = 0.5**0.5  # of the reported size: nearer to all of it than to the half that a sibling leaves


def cache_level(
    curve: Curve, points: Plateau, following: Plateau | None, before: list[Level], number: int, gpu: bool
) -> Level:
    name = "L2-far" + "-farther" * (number - 3) if gpu and number > 2 else f"L{number}"
    # Up to twice its size, the cache before still has hits, which make this level look faster than it is.
    clear_from = 2 * (before[-1].size_bytes or before[-1].last_bytes) if before and not gpu else 0
    limit_ns = _latency_at_end(curve, points, following, is_private=number <= 2 and not gpu)
    first_outside = max(curve.count_up_to(limit_ns), points[0] + 1)
    inside = [i for i in points if i < first_outside]
    latency_ns = curve.start_ns([i for i in inside if curve.sizes[i] >= clear_from] or points)
    level = Level(name, latency_ns, int(curve.sizes[points[0]]), int(curve.sizes[inside[-1]]))
    if first_outside == len(curve.sizes):
        return replace(level, size_low_bytes=level.last_bytes)

    # The range runs from the last level point to where the rise is beyond doubt, far on a gradual curve.
    first_risen = min(curve.count_up_to(LEAST_STEP * curve.end_ns(inside)), first_outside)
    low = int(curve.sizes[max(first_risen - 1, points[0])])
    undoubted_ns = min(LEAST_STEP * limit_ns, curve.start_ns(following) if following else np.inf)
    first_undoubted = int(np.searchsorted(curve.fitted, undoubted_ns))
    high = int(curve.sizes[np.clip(first_undoubted, first_outside, len(curve.sizes) - 1)])
    level = replace(level, size_low_bytes=low, size_high_bytes=high)

    around = [first_outside - 1, first_outside]
    if curve.span(*around) > WIDEST_GAP:
        return level
    size = np.exp(np.interp(np.log(limit_ns), np.log(curve.fitted[around]), np.log(curve.sizes[around])))
    return replace(level, size_bytes=_rounded(size, low, high))


def _latency_at_end(curve: Curve, points: Plateau, following: Plateau | None, is_private: bool) -> float:
    """A cache ends half-way, by ratio, to the next level, and never where it is several times as slow.

    The next plateau may lie beyond a level that is too short to show. No TLB doubles the latency of L1 or L2,
    and no page walk triples that of a later cache.
    """
    end_ns = curve.end_ns(points)
    limit = np.sqrt(end_ns * curve.start_ns(following)) if following else CACHE_STEP * end_ns
    limit = min(limit, _PAST_PAGE_WALKS * curve.start_ns(points))
    if is_private:
        # Before a wide gap in the plateau, the level before still had hits, so its start is too fast.
        past_gaps = [curve.fitted[i] for i in points[1:] if curve.span(i - 1, i) > WIDEST_GAP]
        limit = min(limit, max(CACHE_STEP * curve.start_ns(points), LEAST_STEP * max(past_gaps, default=0)))
    return float(limit)


def _rounded(size: float, low: float, high: float) -> int:
    """To five binary digits: no curve supports more."""
    grain = 2 ** max(int(np.log2(size)) - 4, 0)
    return int(np.clip(round(size / grain) * grain, low, high))


def split_hidden_l2(curve: Curve, levels: list[Level], reported: Mapping[int, int]) -> list[Level]:
    """A small L2 nearly as slow as L3 leaves no plateau, only a drawn-out approach to L3's.

    The signs are a second plateau too slow for a private cache, and a climb that goes on at four times L1's
    size, where even random replacement leaves a cyclic chase only 2% of its L1 hits.
    """
    if len(levels) != 2 or levels[0].name != "L1":
        return levels
    l1, second = levels
    if not (l1.size_bytes and l1.size_low_bytes and second.size_bytes):
        return levels
    l1_bytes = l1.size_low_bytes
    plateau = np.flatnonzero((curve.sizes >= 8 * l1_bytes) & (curve.sizes <= second.last_bytes))
    if len(plateau) < 3 or second.size_bytes < 32 * l1_bytes:
        return levels
    l3_ns = curve.typical_ns(plateau.tolist())
    climb_end = int(curve.sizes[np.searchsorted(curve.fitted, 0.9 * l3_ns)])
    is_slow = l3_ns >= _MOST_PRIVATE_L2_TO_L1 * l1.latency_ns
    if not is_slow or not 4 * l1_bytes < climb_end <= 16 * l1_bytes or reported.get(2, 0) > climb_end:
        return levels
    point = curve.first_from(2 * l1_bytes)
    start = int(curve.sizes[point])
    size = _rounded(np.sqrt(start * climb_end), start, climb_end)
    l2 = Level("L2", float(curve.fitted[point]), start, start, size, start, climb_end, inferred=True)
    return [l1, l2, replace(second, name="L3", latency_ns=l3_ns, first_bytes=climb_end)]


def with_disturbed_end(
    curve: Curve, level: Level, disturbed_sizes: Collection[float], reported: Mapping[int, int]
) -> Level:
    """Another thread on the core takes part of L1 and L2, so a slow disturbed size may fit in them alone."""
    if level.name not in ("L1", "L2") or not level.size_bytes:
        return level
    if level.size_bytes >= _NEARLY_WHOLE * reported.get(int(level.name[1]), np.inf):
        return level
    first_outside = curve.sizes[curve.first_from(level.size_bytes + 1)]
    return replace(level, disturbed=first_outside in disturbed_sizes)


def memory_level(curve: Curve, points: Plateau, caches: list[Level], reported: Mapping[int, int]) -> Level:
    """Taken where few loads still hit a cache, and before page walks take over."""
    measured = (caches[-1].size_bytes or 0) if caches else 0
    clear_from = max(4 * measured, 1.5 * max(reported.values(), default=0))
    clear = [i for i in points if curve.sizes[i] >= clear_from] or points[-1:]
    return Level("memory", curve.start_ns(clear), int(curve.sizes[clear[0]]), int(curve.sizes[points[-1]]))
