"""The plateaus of a latency curve, one for each level that shows.

What tells the step to a new cache from a TLB's step is its height: the next cache takes at least twice as
long, while a first-level TLB miss adds 7 to 9 cycles to an L2 hit of 12 or more. Page walks can add more,
but only to last-level caches and to memory.
"""

from collections.abc import Mapping
from itertools import pairwise

from membench.analysis.levels.curve import WIDEST_GAP, Curve, Plateau
from membench.lazy import np
from membench.schema.units import KiB, MiB

# Factors by which latency rises per doubling of the size.
FLAT_RISE = 1.3  # on a plateau
_SHOULDER_RISE = 1.6  # on a short one, where the curve is much steeper on both sides

# Factors between two latencies.
CACHE_STEP = 2.0  # from one cache to the next
LEAST_STEP = 1.25  # the same where no TLB explains a step: after L1, and on a GPU, whose levels lie closer
_EDGE_STEP = 1.6  # from the end of a plateau, TLB misses included, to the next level
_MOST_WITHIN_A_LEVEL = 2.5  # from where the level before still has hits to where every load misses the TLB

# Factors between two sizes.
_SHORTEST_PLATEAU = 1.6
_LONE_POINT_GAP = 3.5

SLOWEST_CACHE_NS = 70.0
USUAL_L1_BYTES = 64 * KiB  # a curve that starts above this may have missed L1
_LARGEST_L1_BYTES = 192 * KiB
_SMALLEST_UNREPORTED_L4_BYTES = 32 * MiB


def find_plateaus(curve: Curve, reported: Mapping[int, int], gpu: bool) -> list[Plateau]:
    """In order of size. The steps of page walks are still among them."""
    runs = _flat_runs(curve)
    if gpu:
        return _merge_tlb_steps(curve, runs, gpu)
    if runs and curve.sizes[runs[0][0]] <= USUAL_L1_BYTES:
        runs[:1] = _part_l1_from_l2(curve, runs[0])
    return _without_ledges(curve, _with_lone_points(curve, _merge_tlb_steps(curve, runs, gpu)), reported)


def _flat_runs(curve: Curve) -> list[Plateau]:
    """Each stretch that stays level over most of a doubling."""
    count = len(curve.sizes)
    ends = np.searchsorted(curve.sizes, _SHORTEST_PLATEAU * curve.sizes).tolist()
    windows = [(first, last) for first, last in enumerate(ends) if last < count]
    joined = np.zeros(count - 1, bool)  # point i and point i + 1 lie on one plateau
    for first, last in windows:
        joined[first:last] |= _is_flat(curve, first, last)
    for first, last in windows:
        if not joined[max(first - 1, 0) : last + 1].any():
            joined[first:last] = _is_shoulder(curve, first, last)
    runs = [run.tolist() for run in np.split(np.arange(count), np.flatnonzero(~joined) + 1)]
    # A sparse curve may have a single size in its first level.
    is_first_a_level = curve.sizes[0] <= USUAL_L1_BYTES or curve.rise(0, 1) >= CACHE_STEP
    return [run for run in runs if len(run) > 1 or (run == [0] and is_first_a_level)]


def _is_flat(curve: Curve, first: int, last: int) -> bool:
    if curve.span(first, last) > WIDEST_GAP:  # so wide a gap spreads even a cache's step into a gentle rise
        return bool(curve.fitted[last] <= _MOST_WITHIN_A_LEVEL * curve.fitted[first])
    return curve.rise(first, last) <= FLAT_RISE


def _is_shoulder(curve: Curve, first: int, last: int) -> bool:
    """A level that spans little more than a doubling shows only as an easing of the climb."""
    rise = curve.rise(first, last)
    before = int(np.searchsorted(curve.sizes, curve.sizes[first] / _SHORTEST_PLATEAU, "right")) - 1
    if before < 0 or rise > _SHOULDER_RISE or curve.span(first, last) >= WIDEST_GAP:
        return False
    sides = [curve.rise(before, first)]
    if last < len(curve.sizes) - 1:
        sides.append(curve.rise(last, curve.first_from(_SHORTEST_PLATEAU * curve.sizes[last])))
    return min(sides) >= 1.35 * rise


def _part_l1_from_l2(curve: Curve, run: Plateau) -> list[Plateau]:
    """Between sparse sizes the step out of L1 can pass for a slope. Where none shows, L1 is left out."""
    if curve.sizes[run[-1]] <= _LARGEST_L1_BYTES:
        return [run]
    off_l1 = [i for i in run if curve.fitted[i] >= LEAST_STEP * curve.start_ns(run)]
    if off_l1 and curve.sizes[off_l1[0]] <= _LARGEST_L1_BYTES:
        return [[i for i in run if i < off_l1[0]], off_l1]
    return [[i for i in run if curve.sizes[i] > USUAL_L1_BYTES]]


def _merge_tlb_steps(curve: Curve, runs: list[Plateau], gpu: bool) -> list[Plateau]:
    """A run that is too little slower than the plateau before it belongs to that plateau."""
    plateaus = runs[:1]
    for run in runs[1:]:
        latency, previous = curve.start_ns(run), plateaus[-1]
        leaves_l1 = (
            len(plateaus) == 1
            and curve.sizes[previous[0]] <= USUAL_L1_BYTES
            and curve.sizes[previous[-1]] <= _LARGEST_L1_BYTES < curve.sizes[run[-1]]
        )
        if gpu or leaves_l1:
            step = LEAST_STEP
        elif latency >= SLOWEST_CACHE_NS > curve.start_ns(previous):
            step = _EDGE_STEP  # a slow system-level cache can be that close to memory
        else:
            step = CACHE_STEP
        if latency >= max(step * curve.start_ns(previous), min(step, _EDGE_STEP) * curve.end_ns(previous)):
            plateaus.append(run)
        else:
            plateaus[-1] = previous + run
    return plateaus


def _with_lone_points(curve: Curve, plateaus: list[Plateau]) -> list[Plateau]:
    """A size before a wide gap, far in latency from both plateaus around it, is all that shows of a level."""
    found = plateaus[:1]
    for before, after in pairwise(plateaus):
        least, most = _EDGE_STEP * curve.end_ns(before), curve.start_ns(after) / CACHE_STEP
        for point in range(before[-1] + 1, after[0]):
            if curve.span(point, point + 1) > _LONE_POINT_GAP and least <= curve.fitted[point] <= most:
                found.append([point])
                break
        found.append(after)
    return found


def _without_ledges(curve: Curve, plateaus: list[Plateau], reported: Mapping[int, int]) -> list[Plateau]:
    """A cache that others share at times is followed by a short ledge, which is no level."""
    kept = plateaus[:1]
    for points in plateaus[1:]:
        same_cache = reported.get(len(kept), 0) if len(kept) <= 2 else 0
        before, first, last = curve.sizes[[kept[-1][-1], points[0], points[-1]]]
        is_short = len(points) > 1 and (last <= 2 * before or (last <= same_cache and last < 3 * first))
        is_false_l4 = len(kept) == 3 and 4 not in reported and _is_end_of_l3(curve, points, reported)
        if points is plateaus[-1] or not (is_short or is_false_l4):
            kept.append(points)
    return kept


def _is_end_of_l3(curve: Curve, points: Plateau, reported: Mapping[int, int]) -> bool:
    """Other cores take and give back parts of L3. A true fourth cache is long, and lies beyond the third."""
    is_long = curve.span(points[0], points[-1]) >= 4
    is_beyond = curve.sizes[points[-1]] > max(reported.get(3, 0), _SMALLEST_UNREPORTED_L4_BYTES)
    return curve.start_ns(points) < SLOWEST_CACHE_NS and not (is_long and is_beyond)
