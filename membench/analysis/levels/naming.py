"""Which plateau is which level, and the notes that stand in for a level that cannot be named."""

from collections.abc import Mapping

from membench.analysis.levels.curve import Curve, Plateau
from membench.analysis.levels.hierarchy import Level
from membench.analysis.levels.plateaus import FLAT_RISE, SLOWEST_CACHE_NS, USUAL_L1_BYTES
from membench.schema.units import GiB, KiB, MiB, format_size

_FASTEST_MEMORY_NS = 45.0
_LEAST_MEMORY_TO_L1 = 15.0  # keeps the L2 of a slowly clocked core from passing for memory
_MOST_MEMORY_TO_LAST_CACHE = 10.0  # a higher step suggests a cache in between
_LARGEST_GPU_L1_BYTES = 256 * KiB
_LATEST_L2_START_BYTES = MiB  # a second plateau that starts later may be L3
_PAST_USUAL_CACHES_BYTES = 64 * MiB
_DENSER = "Measure more sizes there."


def memory_index(curve: Curve, plateaus: list[Plateau], reported: Mapping[int, int], gpu: bool) -> int | None:
    """Which plateau is memory. Any that follow it are page walks."""
    largest = max(reported.values(), default=0)
    if gpu:
        past = 2 * (largest or _PAST_USUAL_CACHES_BYTES)
        return next((i for i, points in enumerate(plateaus) if curve.sizes[points[-1]] >= past), None)
    l1_ns = curve.start_ns(plateaus[0]) if curve.sizes[0] <= USUAL_L1_BYTES else 0
    for index, points in enumerate(plateaus):
        latency = curve.start_ns(points)
        if latency < max(_FASTEST_MEMORY_NS, _LEAST_MEMORY_TO_L1 * l1_ns):
            continue
        past_caches = curve.sizes[points[-1]] >= (2 * largest or _PAST_USUAL_CACHES_BYTES)
        nothing_else_fits = index >= 3 or index == len(plateaus) - 1
        if latency >= SLOWEST_CACHE_NS or (past_caches and nothing_else_fits):
            return index
    return None


def cache_numbers(
    curve: Curve, plateaus: list[Plateau], memory_at: int | None, reported: Mapping[int, int], gpu: bool
) -> tuple[list[int], list[str]]:
    """The level of each plateau, as far as it is certain, and notes on those that cannot be named."""
    if (first := _first_number(curve, plateaus[0], reported, gpu)) is None:
        start = format_size(curve.sizes[plateaus[0][0]])
        return [], [f"The first plateau starts at {start}, perhaps past L1, so no cache can be named."]
    caches = plateaus[:memory_at]
    numbers = list(range(first, first + len(caches)))
    if gpu:
        return numbers, []
    second_start = curve.sizes[caches[1][0]] if first == 1 and len(caches) > 1 else 0
    if second_start >= max(_LATEST_L2_START_BYTES, reported.get(2, 0)):
        gap = f"No plateau shows between L1 and {format_size(second_start)}"
        return [1], [f"{gap}, so L2 may have been missed and no later cache is named. {_DENSER}"]
    if _is_prefetched(curve):
        numbers = [number for number in numbers if number <= 2]
    elif (memory_at is None or first > 1) and 4 not in reported:
        # Only a whole curve tells a fourth cache from memory, and from the end of the third.
        numbers = [number for number in numbers if number <= 3]
    if first == 2 and curve.sizes[0] <= reported.get(1, USUAL_L1_BYTES):
        return numbers, [f"No L1: the curve shows no step under 128 KiB, where it would end. {_DENSER}"]
    return numbers, []


def _first_number(curve: Curve, points: Plateau, reported: Mapping[int, int], gpu: bool) -> int | None:
    """The level of the first plateau, if that can be told."""
    start_bytes, end_bytes = curve.sizes[[points[0], points[-1]]]
    if 1 in reported:
        # By its middle: a buffer as large as a cache is already served by the next one.
        return 1 + sum(size < (start_bytes * end_bytes) ** 0.5 for size in reported.values())
    if start_bytes <= (_LARGEST_GPU_L1_BYTES if gpu else USUAL_L1_BYTES):
        return 1
    if curve.sizes[0] <= USUAL_L1_BYTES and start_bytes < _LATEST_L2_START_BYTES:
        return 2
    return None


def _is_prefetched(curve: Curve) -> bool:
    """No cache of 128 MiB answers in half the time of the fastest DRAM, and none is larger than 1 GiB."""
    too_fast = _FASTEST_MEMORY_NS if curve.sizes[-1] >= GiB else _FASTEST_MEMORY_NS / 2
    return bool(curve.sizes[-1] >= 2 * _PAST_USUAL_CACHES_BYTES and curve.fitted[-1] < too_fast)


def why_no_memory(curve: Curve, last_plateau: Plateau, gpu: bool) -> str:
    end = f"{curve.fitted[-1]:.3g} ns at {format_size(curve.sizes[-1])}"
    if not gpu and _is_prefetched(curve):
        return (
            f"No memory level: the curve ends at {end}, and DRAM takes {_FASTEST_MEMORY_NS:.0f} ns or more. "
            "A prefetcher probably follows the pattern, so L2 is doubtful and no later level is named."
        )
    if curve.fitted[-1] > FLAT_RISE * curve.end_ns(last_plateau):
        return f"No memory level: the curve is still rising where it ends, at {end}. Measure larger sizes."
    return f"No memory level: the curve ends at {end}, which may still be a cache. Measure larger sizes."


def remarks(levels: list[Level], gpu: bool) -> list[str]:
    """What is doubtful about the levels that were named."""
    notes = []
    for level in levels:
        if level.inferred:
            notes.append(f"{level.name} is inferred from a slow rise with no plateau, and may not exist.")
        if level.size_high_bytes and not level.size_bytes:
            notes.append(f"{level.name} has no size: it ends somewhere from {level.size_text}. {_DENSER}")
    if disturbed := [level.name for level in levels if level.disturbed]:
        notes.append(
            f"Other work was using the core and its caches, so {' and '.join(disturbed)} may be larger than "
            "this curve shows. Measure again later."
        )
    if not gpu and [level.name for level in levels] == ["L1", "L2", "memory"]:
        l2, memory = levels[1:]
        if memory.latency_ns > _MOST_MEMORY_TO_LAST_CACHE * l2.latency_ns:
            notes.append("No plateau shows between L2 and memory: any L3 is too small or too busy to show.")
    return notes
