"""The plateaus of a curve of load latency against working-set size.

What tells the step to a new cache from a TLB's step is its height: the next cache takes at least twice as
long, while a first-level TLB miss adds 7 to 9 cycles to an L2 hit of 12 or more. Page walks can add more,
but only to last-level caches and to memory.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from membench.errors import BadInput
from membench.lazy import np
from membench.schema.units import KiB, MiB

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Floats = NDArray[np.float64]

POINTS_PER_DOUBLING = 8  # a denser curve is thinned to this
WIDEST_GAP = 4.1  # between two sizes that still place a step between them to a factor of 2
FLAT_RISE = 1.3  # a plateau rises by at most this factor per doubling
SHOULDER_RISE = 1.6  # or by this, where the curve is much steeper on both sides
RISE_WITHIN_A_LEVEL = 2.5  # from where the level before still has hits to where every load misses the TLB
CACHE_STEP = 2.0  # from one cache's latency to the next one's
FOURTH_CACHE_STEP = 3.0  # page walks alone can more than double an L3 hit in a guest
EDGE_STEP = 1.6  # from the end of a plateau, TLB misses included, to the next level
LEAST_STEP = 1.25  # where no TLB explains one: after L1, and on a GPU, whose outer levels are 1.4 apart
SLOWEST_CACHE_NS = 70.0
USUAL_L1_BYTES = 64 * KiB  # a curve that starts above this may have missed L1
LARGEST_L1_BYTES = 192 * KiB
SMALLEST_UNREPORTED_L4_BYTES = 32 * MiB


@dataclass(frozen=True)
class Curve:
    """A plateau is a list of indices into these arrays."""

    sizes: Floats
    measured: Floats
    fitted: Floats  # never falls

    def typical(self, points: list[int]) -> float:
        """The median, kept near the fit so that a burst of odd points cannot carry it away."""
        fitted = self.fitted[points]
        return float(np.median(np.clip(self.measured[points], fitted / 1.1, 1.1 * fitted)))

    def head(self, points: list[int]) -> float:
        return self.typical([i for i in points if self.sizes[i] <= 3 * self.sizes[points[0]]])

    def tail(self, points: list[int]) -> float:
        return self.typical([i for i in points if 3 * self.sizes[i] >= self.sizes[points[-1]]])

    def span(self, first: int, last: int) -> float:
        return float(self.sizes[last] / self.sizes[first])

    def is_flat(self, first: int, last: int) -> bool:
        if self.span(first, last) > WIDEST_GAP:
            return bool(self.fitted[last] <= RISE_WITHIN_A_LEVEL * self.fitted[first])
        return self.rise(first, last) <= FLAT_RISE

    def rise(self, first: int, last: int) -> float:
        """The factor by which latency grows per doubling of the size."""
        doublings = np.log2(self.span(first, last))
        return float((self.fitted[last] / self.fitted[first]) ** (1 / doublings))

    def index_from(self, size: float) -> int:
        return min(int(np.searchsorted(self.sizes, size)), len(self.sizes) - 1)


def fit_curve(sizes_bytes: ArrayLike, latencies_ns: ArrayLike) -> Curve:
    sizes, latencies = np.asarray(sizes_bytes, float), np.asarray(latencies_ns, float)
    if sizes.ndim != 1 or sizes.shape != latencies.shape:
        raise BadInput("sizes and latencies differ in shape: give one latency for each size")
    usable = np.isfinite(sizes) & np.isfinite(latencies) & (sizes > 0) & (latencies > 0)
    order = np.argsort(sizes[usable])
    sizes, latencies = sizes[usable][order], latencies[usable][order]
    if not len(sizes):
        return Curve(sizes, latencies, latencies)
    starts = np.flatnonzero(np.diff(np.round(np.log2(sizes) * POINTS_PER_DOUBLING))) + 1
    sizes = np.array([part[len(part) // 2] for part in np.split(sizes, starts)])
    latencies = np.array([np.median(part) for part in np.split(latencies, starts)])
    return Curve(sizes, latencies, _rising_fit(latencies))


def _rising_fit(values: Floats, quantile: float = 0.3) -> Floats:
    """Isotonic quantile regression, by pooling. The quantile is low because disturbances only add time."""
    pools: list[tuple[int, float]] = []
    for end in range(len(values)):
        start, level = end, values[end]
        while pools and pools[-1][1] > level:
            start = pools.pop()[0]
            level = np.quantile(values[start : end + 1], quantile, method="inverted_cdf")
        pools.append((start, level))
    starts, levels = zip(*pools, strict=True)
    return np.repeat(np.array(levels, float), np.diff([*starts, len(values)]))


def find_plateaus(curve: Curve, gpu: bool) -> list[list[int]]:
    """One for each level that shows, in order, and any ledges and page-walk steps among them."""
    if gpu:
        return _merge_tlb_steps(curve, _flat_runs(curve), gpu)
    runs = _flat_runs(curve)
    if runs and curve.sizes[runs[0][0]] <= USUAL_L1_BYTES:
        runs[:1] = _part_l1_from_l2(curve, runs[0])
    return _with_lone_points(curve, _merge_tlb_steps(curve, runs, gpu))


def _flat_runs(curve: Curve) -> list[list[int]]:
    """The indices of each stretch that stays level over most of a doubling."""
    last = len(curve.sizes) - 1
    joined = np.zeros(last, bool)  # point i and point i + 1 lie on one plateau
    windows = [(i, curve.index_from(1.6 * curve.sizes[i])) for i in range(last)]
    windows = [(i, j) for i, j in windows if curve.sizes[j] >= 1.6 * curve.sizes[i]]
    for first, end in windows:
        joined[first:end] |= curve.is_flat(first, end)
    for first, end in windows:
        # A level that spans little more than a doubling shows only as an easing of the climb.
        before = int(np.searchsorted(curve.sizes, curve.sizes[first] / 1.6, "right")) - 1
        rise = curve.rise(first, end)
        is_alone = not joined[max(first - 1, 0) : end + 1].any()
        if before >= 0 and rise <= SHOULDER_RISE and is_alone and curve.span(first, end) < WIDEST_GAP:
            sides = [(before, first)] + (
                [(end, curve.index_from(1.6 * curve.sizes[end]))] if end < last else []
            )
            joined[first:end] = all(curve.rise(*side) >= 1.35 * rise for side in sides)
    runs = [run.tolist() for run in np.split(np.arange(last + 1), np.flatnonzero(~joined) + 1)]
    # A sparse curve may have a single size in its first level.
    is_first_a_level = curve.sizes[0] <= USUAL_L1_BYTES or curve.rise(0, 1) >= CACHE_STEP
    return [run for run in runs if len(run) > 1 or (run == [0] and is_first_a_level)]


def _part_l1_from_l2(curve: Curve, run: list[int]) -> list[list[int]]:
    """Between sparse sizes the step out of L1 can pass for a slope. Where none shows, L1 is left out."""
    if curve.sizes[run[-1]] <= LARGEST_L1_BYTES:
        return [run]
    off_l1 = [i for i in run if curve.fitted[i] >= LEAST_STEP * curve.head(run)]
    if off_l1 and curve.sizes[off_l1[0]] <= LARGEST_L1_BYTES:
        return [[i for i in run if i < off_l1[0]], off_l1]
    return [[i for i in run if curve.sizes[i] > USUAL_L1_BYTES]]


def _merge_tlb_steps(curve: Curve, runs: list[list[int]], gpu: bool) -> list[list[int]]:
    plateaus = runs[:1]
    for run in runs[1:]:
        latency, previous = curve.head(run), plateaus[-1]
        leaves_l1 = (
            curve.sizes[previous[0]] <= USUAL_L1_BYTES
            and curve.sizes[previous[-1]] <= LARGEST_L1_BYTES < curve.sizes[run[-1]]
            and len(plateaus) == 1
        )
        if gpu or leaves_l1:
            step = LEAST_STEP
        elif latency >= SLOWEST_CACHE_NS > curve.head(previous):
            step = EDGE_STEP  # a slow system-level cache can be that close to memory
        elif len(plateaus) >= 3 and latency < SLOWEST_CACHE_NS and run is not runs[-1]:
            step = FOURTH_CACHE_STEP
        else:
            step = CACHE_STEP
        edge = min(step, EDGE_STEP)
        if latency >= step * curve.head(previous) and latency >= edge * curve.tail(previous):
            plateaus.append(run)
        else:
            plateaus[-1] = previous + run
    return plateaus


def _with_lone_points(curve: Curve, plateaus: list[list[int]]) -> list[list[int]]:
    """A size before a wide gap, far in latency from both plateaus around it, is all that shows of a level."""
    found = plateaus[:1]
    for before, after in pairwise(plateaus):
        least, most = EDGE_STEP * curve.tail(before), curve.head(after) / CACHE_STEP
        between = range(before[-1] + 1, after[0])
        lone = [i for i in between if curve.span(i, i + 1) > 3.5 and least <= curve.fitted[i] <= most]
        found += [lone[:1], after] if lone else [after]
    return found


def split_off_ledges(
    curve: Curve, plateaus: list[list[int]], reported: Mapping[int, int]
) -> tuple[list[list[int]], dict[int, list[int]]]:
    """The plateaus that are levels, and by a level's index the ledge in which it ends.

    A cache that another hardware thread shares at times ends in a short ledge, which is no new level.
    """
    kept, ledges = plateaus[:1], {}
    for points in plateaus[1:]:
        same_cache = reported.get(len(kept), 0) if len(kept) <= 2 else 0
        before, first, last = curve.sizes[[kept[-1][-1], points[0], points[-1]]]
        is_short = len(points) > 1 and (last <= 2 * before or (last <= same_cache and last < 3 * first))
        is_false_l4 = len(kept) == 3 and 4 not in reported and _is_end_of_l3(curve, points, reported)
        if points is not plateaus[-1] and (is_short or is_false_l4):
            ledges[len(kept) - 1] = points
        else:
            kept.append(points)
    return kept, ledges


def _is_end_of_l3(curve: Curve, points: list[int], reported: Mapping[int, int]) -> bool:
    """Other cores take and give back parts of L3. A true fourth cache is long, and lies beyond the third."""
    is_long = curve.span(points[0], points[-1]) >= 4
    is_beyond = curve.sizes[points[-1]] > max(reported.get(3, 0), SMALLEST_UNREPORTED_L4_BYTES)
    return curve.head(points) < SLOWEST_CACHE_NS and not (is_long and is_beyond)
