"""Cache levels from a curve of load latency against working-set size.

A level is a plateau. What tells the step to a new cache from a TLB's step is its height: the next cache takes
at least twice as long, while a first-level TLB miss adds 7 to 9 cycles to an L2 hit of 12 or more. Page walks
can add more, but only to last-level caches and to memory.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from membench.errors import BadInput
from membench.lazy import np
from membench.schema.units import GiB, KiB, MiB, format_size

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Floats = NDArray[np.float64]


POINTS_PER_DOUBLING = 8  # a denser curve is thinned to this
FLAT_RISE = 1.3  # a plateau rises by at most this factor per doubling
SHOULDER_RISE = 1.6  # or by this, where the curve is much steeper on both sides
CACHE_STEP = 2.0  # from one cache's latency to the next one's
FOURTH_CACHE_STEP = 3.0  # page walks alone can more than double an L3 hit in a guest
EDGE_STEP = 1.6  # from the end of a plateau, TLB misses included, to the next level
GPU_STEP = 1.25  # a GPU's far L2 partition and its memory are each only about 1.4 times slower
FASTEST_MEMORY_NS = 45.0
SLOWEST_CACHE_NS = 70.0
LEAST_MEMORY_TO_L1 = 15.0  # keeps the L2 of a slowly clocked core from passing for memory
MOST_PRIVATE_L2_TO_L1 = 10.0
LARGEST_L1_BYTES = 64 * KiB  # a curve that starts above this may have missed L1
LARGEST_GPU_L1_BYTES = 256 * KiB
PAST_USUAL_CACHES_BYTES = 64 * MiB


@dataclass(frozen=True)
class Level:
    """`first_bytes` and `last_bytes` span the plateau. Memory, and a cache that never ends, have no size."""

    name: str
    latency_ns: float
    first_bytes: int
    last_bytes: int
    size_bytes: int | None = None
    size_low_bytes: int | None = None
    size_high_bytes: int | None = None
    inferred: bool = False  # from the shape of a rise, with no plateau of its own


@dataclass(frozen=True)
class Hierarchy:
    levels: tuple[Level, ...]
    notes: tuple[str, ...]

    @property
    def caches(self) -> tuple[Level, ...]:
        return tuple(level for level in self.levels if level.name != "memory")

    @property
    def memory(self) -> Level | None:
        return next((level for level in self.levels if level.name == "memory"), None)


@dataclass(frozen=True)
class _Curve:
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

    def rise(self, first: int, last: int) -> float:
        """The factor by which latency grows per doubling of the size."""
        doublings = np.log2(self.sizes[last] / self.sizes[first])
        return float((self.fitted[last] / self.fitted[first]) ** (1 / doublings))

    def index_from(self, size: float) -> int:
        return min(int(np.searchsorted(self.sizes, size)), len(self.sizes) - 1)


def find_levels(
    sizes_bytes: ArrayLike,
    latencies_ns: ArrayLike,
    *,
    reported: Mapping[int, int] | None = None,
    gpu: bool = False,
) -> Hierarchy:
    """The levels of one curve. `reported` (level: bytes) helps to identify them, and never sets a size."""
    curve = _prepare(sizes_bytes, latencies_ns)
    if len(curve.sizes) < 4:
        return Hierarchy((), ("The curve has fewer than 4 distinct sizes, too few to show a level.",))
    if np.median(np.diff(np.log2(curve.sizes))) > 2.05:
        return Hierarchy((), ("The sizes are more than a factor of 4 apart, so a level could fall between.",))
    reported = reported or {}
    plateaus = _merge_tlb_steps(curve, _flat_runs(curve), gpu)
    if not plateaus:
        return Hierarchy((), ("Latency rises all along the curve, with no plateau.",))

    plateaus, ledges = (plateaus, {}) if gpu else _split_off_ledges(curve, plateaus, reported)
    memory_at = _memory_index(curve, plateaus, reported, gpu)
    cache_count = len(plateaus) if memory_at is None else memory_at
    if not gpu and _is_prefetched(curve):
        cache_count = min(cache_count, 2)
    first_number = _first_level_number(curve, plateaus[0], reported, gpu)
    levels, notes = [], []
    if first_number is None:
        start = format_size(curve.sizes[plateaus[0][0]])
        notes.append(f"The first plateau starts at {start}, perhaps past L1, so no cache can be named.")
    else:
        for index, points in enumerate(plateaus[:cache_count]):
            following = plateaus[index + 1] if index + 1 < len(plateaus) else None
            levels.append(_cache(curve, points, ledges.get(index), following, first_number + index, gpu))
        if not gpu:
            levels = _split_hidden_l2(curve, levels, reported)
    if memory_at is None:
        notes.append(_why_no_memory(curve, plateaus[-1], gpu))
    else:
        measured = (levels[-1].size_bytes or 0) if levels else 0
        clear_from = max(4 * measured, 1.5 * max(reported.values(), default=0))
        levels.append(_memory(curve, plateaus[memory_at], clear_from))
    return Hierarchy(tuple(levels), (*notes, *_remarks(levels, gpu)))


def _prepare(sizes_bytes: ArrayLike, latencies_ns: ArrayLike) -> _Curve:
    sizes, latencies = np.asarray(sizes_bytes, float), np.asarray(latencies_ns, float)
    if sizes.ndim != 1 or sizes.shape != latencies.shape:
        raise BadInput("sizes and latencies differ in shape: give one latency for each size")
    usable = np.isfinite(sizes) & np.isfinite(latencies) & (sizes > 0) & (latencies > 0)
    order = np.argsort(sizes[usable])
    sizes, latencies = sizes[usable][order], latencies[usable][order]
    if not len(sizes):
        return _Curve(sizes, latencies, latencies)
    starts = np.flatnonzero(np.diff(np.round(np.log2(sizes) * POINTS_PER_DOUBLING))) + 1
    sizes = np.array([part[len(part) // 2] for part in np.split(sizes, starts)])
    latencies = np.array([np.median(part) for part in np.split(latencies, starts)])
    return _Curve(sizes, latencies, _rising_fit(latencies))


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


def _flat_runs(curve: _Curve) -> list[list[int]]:
    """The indices of each stretch that stays level over most of a doubling."""
    last = len(curve.sizes) - 1
    joined = np.zeros(last, bool)  # point i and point i + 1 lie on one plateau
    windows = [(i, curve.index_from(1.6 * curve.sizes[i])) for i in range(last)]
    windows = [(i, j) for i, j in windows if curve.sizes[j] >= 1.6 * curve.sizes[i]]
    for first, end in windows:
        joined[first:end] |= curve.rise(first, end) <= FLAT_RISE
    for first, end in windows:
        # A level that spans little more than a doubling shows only as an easing of the climb.
        before = int(np.searchsorted(curve.sizes, curve.sizes[first] / 1.6, "right")) - 1
        rise = curve.rise(first, end)
        if before >= 0 and rise <= SHOULDER_RISE and not joined[max(first - 1, 0) : end + 1].any():
            sides = [(before, first)] + (
                [(end, curve.index_from(1.6 * curve.sizes[end]))] if end < last else []
            )
            joined[first:end] = all(curve.rise(*side) >= 1.35 * rise for side in sides)
    runs = [run.tolist() for run in np.split(np.arange(last + 1), np.flatnonzero(~joined) + 1)]
    # The smallest size lies on a plateau even when it is the only one to.
    return [run for run in runs if len(run) > 1 or (run == [0] and curve.rise(0, 1) >= CACHE_STEP)]


def _merge_tlb_steps(curve: _Curve, runs: list[list[int]], gpu: bool) -> list[list[int]]:
    plateaus = runs[:1]
    for run in runs[1:]:
        latency, previous = curve.head(run), plateaus[-1]
        fourth_cache = len(plateaus) >= 3 and latency < SLOWEST_CACHE_NS and run is not runs[-1]
        step = GPU_STEP if gpu else FOURTH_CACHE_STEP if fourth_cache else CACHE_STEP
        if latency >= SLOWEST_CACHE_NS > curve.head(previous):
            step = min(step, EDGE_STEP)  # a slow system-level cache can be that close to memory
        edge = min(step, EDGE_STEP)
        if latency >= step * curve.head(previous) and latency >= edge * curve.tail(previous):
            plateaus.append(run)
        else:
            plateaus[-1] = previous + run
    return plateaus


def _split_off_ledges(
    curve: _Curve, plateaus: list[list[int]], reported: Mapping[int, int]
) -> tuple[list[list[int]], dict[int, list[int]]]:
    """A cache that another hardware thread shares at times ends in a short ledge, which is no new level."""
    kept, ledges = plateaus[:1], {}
    for points in plateaus[1:]:
        same_cache = reported.get(len(kept), 0) if len(kept) <= 2 else 0
        before, first, last = curve.sizes[[kept[-1][-1], points[0], points[-1]]]
        is_short = last <= 2 * before or (last <= same_cache and last < 3 * first)
        # Other cores take and give back parts of L3, and no fourth cache lies inside the third.
        in_l3 = len(kept) == 3 and last <= reported.get(3, 0) and curve.head(points) < SLOWEST_CACHE_NS
        if points is not plateaus[-1] and (is_short or (in_l3 and 4 not in reported)):
            ledges[len(kept) - 1] = points
        else:
            kept.append(points)
    return kept, ledges


def _memory_index(
    curve: _Curve, plateaus: list[list[int]], reported: Mapping[int, int], gpu: bool
) -> int | None:
    """Which plateau is memory. Any that follow it are page walks."""
    largest = max(reported.values(), default=0)
    if gpu:
        past = 2 * largest or 2 * PAST_USUAL_CACHES_BYTES
        return next((i for i, points in enumerate(plateaus) if curve.sizes[points[-1]] >= past), None)
    l1_ns = curve.head(plateaus[0]) if curve.sizes[0] <= LARGEST_L1_BYTES else 0
    for index, points in enumerate(plateaus):
        latency = curve.head(points)
        if latency < max(FASTEST_MEMORY_NS, LEAST_MEMORY_TO_L1 * l1_ns):
            continue
        past_caches = curve.sizes[points[-1]] >= (2 * largest or PAST_USUAL_CACHES_BYTES)
        nothing_else_fits = index >= 3 or index == len(plateaus) - 1
        if latency >= SLOWEST_CACHE_NS or (past_caches and nothing_else_fits):
            return index
    return None


def _first_level_number(
    curve: _Curve, points: list[int], reported: Mapping[int, int], gpu: bool
) -> int | None:
    start = curve.sizes[points[0]]
    if 1 in reported:
        return 1 + sum(size < start for size in reported.values())
    return 1 if start <= (LARGEST_GPU_L1_BYTES if gpu else LARGEST_L1_BYTES) else None


def _cache(
    curve: _Curve,
    points: list[int],
    ledge: list[int] | None,
    following: list[int] | None,
    number: int,
    gpu: bool,
) -> Level:
    name = "L2-far" + "-farther" * (number - 3) if gpu and number > 2 else f"L{number}"
    latency, tail = curve.head(points), curve.tail(points)
    # The size is where latency is half-way, by ratio, to the next level. L1 and L2 end sooner, at twice
    # their latency, which no TLB explains: the next plateau may lie beyond a level too short to show.
    limit = np.sqrt(tail * curve.head(following)) if following else CACHE_STEP * tail
    if number <= 2 and not gpu:
        limit = min(limit, CACHE_STEP * latency)
    if ledge:
        limit = max(limit, curve.fitted[ledge[-1]])
    level = Level(name, latency, int(curve.sizes[points[0]]), int(curve.sizes[points[-1]]))
    above = max(int(np.searchsorted(curve.fitted, limit, "right")), points[0] + 1)
    if above == len(curve.sizes):
        return replace(level, size_low_bytes=level.last_bytes)
    pair = [above - 1, above]
    size = np.exp(np.interp(np.log(limit), np.log(curve.fitted[pair]), np.log(curve.sizes[pair])))
    inside = [i for i in points if i < above]
    level_end = int(np.searchsorted(curve.fitted, 1.08 * curve.tail(inside), "right"))
    low = max(min(level_end, above) - 1, points[0])
    # The range runs on to where the rise is beyond doubt, which on a gradual curve is far.
    beyond = min(1.25 * limit, curve.head(following)) if following else 1.25 * limit
    high = min(max(int(np.searchsorted(curve.fitted, beyond)), above), len(curve.sizes) - 1)
    return replace(
        level,
        last_bytes=int(curve.sizes[inside[-1]]),
        size_bytes=_rounded(size, curve.sizes[low], curve.sizes[high]),
        size_low_bytes=int(curve.sizes[low]),
        size_high_bytes=int(curve.sizes[high]),
    )


def _rounded(size: float, low: float, high: float) -> int:
    """To five binary digits: no curve supports more."""
    grain = 2 ** max(int(np.log2(size)) - 4, 0)
    return int(np.clip(round(size / grain) * grain, low, high))


def _split_hidden_l2(curve: _Curve, levels: list[Level], reported: Mapping[int, int]) -> list[Level]:
    """A small L2 nearly as slow as L3 leaves no plateau, only a drawn-out approach to L3's.

    The signs are a second plateau too slow for a private cache, and a climb that goes on at four times L1's
    size, where even random replacement leaves a cyclic chase only 2% of its L1 hits.
    """
    if len(levels) != 2 or levels[0].name != "L1" or not (levels[0].size_bytes and levels[1].size_bytes):
        return levels
    l1, second = levels
    assert l1.size_low_bytes and l1.size_high_bytes and second.size_bytes
    plateau = np.flatnonzero((curve.sizes >= 8 * l1.size_low_bytes) & (curve.sizes <= second.last_bytes))
    if len(plateau) < 3 or second.size_bytes < 32 * l1.size_low_bytes:
        return levels
    latency = curve.typical(plateau.tolist())
    reached = int(np.searchsorted(curve.fitted, 0.9 * latency))
    if (
        latency < MOST_PRIVATE_L2_TO_L1 * l1.latency_ns
        or not 4 * l1.size_low_bytes < curve.sizes[reached] <= 16 * l1.size_low_bytes
        or reported.get(2, 0) > curve.sizes[reached]
    ):
        return levels
    first, high = curve.index_from(2 * l1.size_low_bytes), int(curve.sizes[reached])
    low = int(curve.sizes[first])
    l2 = Level("L2", float(curve.fitted[first]), low, low, inferred=True)
    l2 = replace(l2, size_bytes=_rounded(np.sqrt(low * high), low, high), size_low_bytes=low)
    l3 = replace(second, name="L3", latency_ns=latency, first_bytes=high)
    return [l1, replace(l2, size_high_bytes=high), l3]


def _memory(curve: _Curve, points: list[int], clear_from: float) -> Level:
    """Taken where few loads still hit a cache, and before page walks take over."""
    clear = [i for i in points if curve.sizes[i] >= clear_from] or points[-1:]
    return Level("memory", curve.head(clear), int(curve.sizes[clear[0]]), int(curve.sizes[points[-1]]))


def _is_prefetched(curve: _Curve) -> bool:
    """No cache of 128 MiB answers in half the time of the fastest DRAM, and none is larger than 1 GiB."""
    too_fast = FASTEST_MEMORY_NS / (1 if curve.sizes[-1] >= GiB else 2)
    return bool(curve.sizes[-1] >= 2 * PAST_USUAL_CACHES_BYTES and curve.fitted[-1] < too_fast)


def _why_no_memory(curve: _Curve, last_plateau: list[int], gpu: bool) -> str:
    end = f"{curve.fitted[-1]:.3g} ns at {format_size(curve.sizes[-1])}"
    if not gpu and _is_prefetched(curve):
        return (
            f"No memory level: the curve ends at {end}, and DRAM takes {FASTEST_MEMORY_NS:.0f} ns or more. "
            "A prefetcher probably follows the pattern, so L2 is doubtful and no later level is named."
        )
    if curve.fitted[-1] > FLAT_RISE * curve.tail(last_plateau):
        return f"No memory level: the curve is still rising where it ends, at {end}. Measure larger sizes."
    return f"No memory level: the curve ends at {end}, which may still be a cache. Measure larger sizes."


def _remarks(levels: list[Level], gpu: bool) -> list[str]:
    remarks = [
        f"{level.name} has no plateau of its own: it is inferred from the slow approach to the next one, "
        "and may not exist."
        for level in levels
        if level.inferred
    ]
    if not gpu and [level.name for level in levels] == ["L1", "L2", "memory"]:
        l2, memory = levels[1:]
        if memory.latency_ns > MOST_PRIVATE_L2_TO_L1 * l2.latency_ns:
            remarks.append("No plateau shows between L2 and memory: any L3 holds little more than L2 does.")
    return remarks
