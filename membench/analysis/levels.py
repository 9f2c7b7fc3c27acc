"""Cache levels from a latency curve: which plateau is which level, where it ends, and what is unknown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from membench.analysis.plateaus import (
    CACHE_STEP,
    FLAT_RISE,
    LEAST_STEP,
    SLOWEST_CACHE_NS,
    USUAL_L1_BYTES,
    WIDEST_GAP,
    Curve,
    find_plateaus,
    fit_curve,
    split_off_ledges,
)
from membench.lazy import np
from membench.schema.units import GiB, KiB, MiB, format_size

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


FASTEST_MEMORY_NS = 45.0
LEAST_MEMORY_TO_L1 = 15.0  # keeps the L2 of a slowly clocked core from passing for memory
MOST_PRIVATE_L2_TO_L1 = 10.0
LARGEST_GPU_L1_BYTES = 256 * KiB
LATEST_L2_START_BYTES = MiB  # a second plateau that starts later may be L3
PAST_USUAL_CACHES_BYTES = 64 * MiB


@dataclass(frozen=True)
class Level:
    """`first_bytes` and `last_bytes` span the plateau. Memory has no size, nor a cache with no clear end."""

    name: str
    latency_ns: float
    first_bytes: int
    last_bytes: int
    size_bytes: int | None = None
    size_low_bytes: int | None = None
    size_high_bytes: int | None = None
    inferred: bool = False  # from the shape of a rise, with no plateau of its own

    @property
    def size_text(self) -> str:
        """Past L2 a range, as such a cache is shared and what one thread keeps of it differs between runs."""
        if self.size_bytes and self.name.startswith(("L1", "L2")):
            return format_size(self.size_bytes)
        if self.size_low_bytes and self.size_high_bytes:
            return f"{format_size(self.size_low_bytes)} to {format_size(self.size_high_bytes)}"
        return f"at least {format_size(self.size_low_bytes)}" if self.size_low_bytes else ""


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


def find_levels(
    sizes_bytes: ArrayLike,
    latencies_ns: ArrayLike,
    *,
    reported: Mapping[int, int] | None = None,
    gpu: bool = False,
) -> Hierarchy:
    """The levels of one curve. `reported` (level: bytes) helps to identify them, and never sets a size."""
    curve = fit_curve(sizes_bytes, latencies_ns)
    if len(curve.sizes) < 4:
        return Hierarchy((), ("The curve has fewer than 4 distinct sizes, too few to show a level.",))
    if np.median(curve.sizes[1:] / curve.sizes[:-1]) > WIDEST_GAP:
        return Hierarchy((), ("The sizes are more than a factor of 4 apart, so a level could fall between.",))
    reported = reported or {}
    plateaus = find_plateaus(curve, gpu)
    if not plateaus:
        return Hierarchy((), ("Latency rises all along the curve, with no plateau.",))

    plateaus, ledges = (plateaus, {}) if gpu else split_off_ledges(curve, plateaus, reported)
    memory_at = _memory_index(curve, plateaus, reported, gpu)
    numbers, notes = _cache_numbers(curve, plateaus, memory_at, reported, gpu)
    following = [*plateaus[1:], None]
    levels = [
        _cache(curve, plateaus[index], ledges.get(index), following[index], number, gpu)
        for index, number in enumerate(numbers)
    ]
    if not gpu:
        levels = _split_hidden_l2(curve, levels, reported)
    if memory_at is None:
        notes.append(_why_no_memory(curve, plateaus[-1], gpu))
    else:
        measured = (levels[-1].size_bytes or 0) if levels else 0
        clear_from = max(4 * measured, 1.5 * max(reported.values(), default=0))
        levels.append(_memory(curve, plateaus[memory_at], clear_from))
    return Hierarchy(tuple(levels), (*notes, *_remarks(levels, gpu)))


def _memory_index(
    curve: Curve, plateaus: list[list[int]], reported: Mapping[int, int], gpu: bool
) -> int | None:
    """Which plateau is memory. Any that follow it are page walks."""
    largest = max(reported.values(), default=0)
    if gpu:
        past = 2 * largest or 2 * PAST_USUAL_CACHES_BYTES
        return next((i for i, points in enumerate(plateaus) if curve.sizes[points[-1]] >= past), None)
    l1_ns = curve.head(plateaus[0]) if curve.sizes[0] <= USUAL_L1_BYTES else 0
    for index, points in enumerate(plateaus):
        latency = curve.head(points)
        if latency < max(FASTEST_MEMORY_NS, LEAST_MEMORY_TO_L1 * l1_ns):
            continue
        past_caches = curve.sizes[points[-1]] >= (2 * largest or PAST_USUAL_CACHES_BYTES)
        nothing_else_fits = index >= 3 or index == len(plateaus) - 1
        if latency >= SLOWEST_CACHE_NS or (past_caches and nothing_else_fits):
            return index
    return None


def _cache_numbers(
    curve: Curve, plateaus: list[list[int]], memory_at: int | None, reported: Mapping[int, int], gpu: bool
) -> tuple[list[int], list[str]]:
    """The level of each plateau, as far as it is certain, and notes on those that cannot be named."""
    notes: list[str] = []
    caches = plateaus[:memory_at]
    start = curve.sizes[plateaus[0][0]]
    if 1 in reported:
        first = 1 + sum(size < start for size in reported.values())
    elif start <= (LARGEST_GPU_L1_BYTES if gpu else USUAL_L1_BYTES):
        first = 1
    elif curve.sizes[0] <= USUAL_L1_BYTES and start < LATEST_L2_START_BYTES:
        first = 2
    else:
        return [], [
            f"The first plateau starts at {format_size(start)}, perhaps past L1, so no cache can be named."
        ]
    numbers = list(range(first, first + len(caches)))
    if gpu:
        return numbers, notes
    if first == 2 and curve.sizes[0] <= reported.get(1, USUAL_L1_BYTES):
        notes.append("No L1: the curve shows no step where L1 would end. Measure more sizes under 128 KiB.")
    last = first + len(caches)
    if _is_prefetched(curve):
        last = 2
    elif memory_at is None and 4 not in reported:
        last = 3  # a fourth plateau at the curve's end may as well be memory
    if first == 1 and len(caches) > 1:
        second = curve.sizes[caches[1][0]]
        if second >= max(LATEST_L2_START_BYTES, reported.get(2, 0)):
            last = 1
            notes.append(
                f"No plateau shows between L1 and {format_size(second)}, so L2 may have been missed and no "
                "later cache is named. Measure more sizes there."
            )
    return [number for number in numbers if number <= last], notes


def _cache(
    curve: Curve,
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
        # Before a wide gap in the plateau, the level before still had hits, so `latency` is too low.
        past_gaps = [curve.fitted[i] for i in points[1:] if curve.span(i - 1, i) > WIDEST_GAP]
        limit = min(limit, max(CACHE_STEP * latency, LEAST_STEP * max(past_gaps, default=0)))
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
    is_placed = curve.span(*pair) <= WIDEST_GAP
    return replace(
        level,
        last_bytes=int(curve.sizes[inside[-1]]),
        size_bytes=_rounded(size, curve.sizes[low], curve.sizes[high]) if is_placed else None,
        size_low_bytes=int(curve.sizes[low]),
        size_high_bytes=int(curve.sizes[high]),
    )


def _rounded(size: float, low: float, high: float) -> int:
    """To five binary digits: no curve supports more."""
    grain = 2 ** max(int(np.log2(size)) - 4, 0)
    return int(np.clip(round(size / grain) * grain, low, high))


def _split_hidden_l2(curve: Curve, levels: list[Level], reported: Mapping[int, int]) -> list[Level]:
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


def _memory(curve: Curve, points: list[int], clear_from: float) -> Level:
    """Taken where few loads still hit a cache, and before page walks take over."""
    clear = [i for i in points if curve.sizes[i] >= clear_from] or points[-1:]
    return Level("memory", curve.head(clear), int(curve.sizes[clear[0]]), int(curve.sizes[points[-1]]))


def _is_prefetched(curve: Curve) -> bool:
    """No cache of 128 MiB answers in half the time of the fastest DRAM, and none is larger than 1 GiB."""
    too_fast = FASTEST_MEMORY_NS / (1 if curve.sizes[-1] >= GiB else 2)
    return bool(curve.sizes[-1] >= 2 * PAST_USUAL_CACHES_BYTES and curve.fitted[-1] < too_fast)


def _why_no_memory(curve: Curve, last_plateau: list[int], gpu: bool) -> str:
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
    remarks += [
        f"{level.name} has no size: it ends somewhere from {level.size_text}. Measure more sizes there."
        for level in levels
        if level.size_high_bytes and not level.size_bytes
    ]
    if not gpu and [level.name for level in levels] == ["L1", "L2", "memory"]:
        l2, memory = levels[1:]
        if memory.latency_ns > MOST_PRIVATE_L2_TO_L1 * l2.latency_ns:
            remarks.append("No plateau shows between L2 and memory: any L3 is too small or too busy to show.")
    return remarks
