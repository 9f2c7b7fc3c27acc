"""Findings on each level of a CPU's or a GPU's hierarchy: size, latency and read bandwidth."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from membench.analysis.finding import CACHES, Chart, Finding
from membench.analysis.levels import Hierarchy, Level, levels_of_points
from membench.analysis.ratios import Estimate, estimate
from membench.analysis.reported_caches import reported_caches
from membench.analysis.results import WIDEST_INTERVAL, Results, Unresolved, require_narrow, require_trusted
from membench.lazy import np, pd
from membench.schema.units import MiB, exact_size, format_size, rounded

WIDEST_RANGE = 6.0  # high over low, of a level's size
MOST_OF_A_PLATEAU = 0.5


@dataclass(frozen=True, eq=False)
class Curve:
    points: pd.DataFrame
    hierarchy: Hierarchy
    reported: dict[int, int]
    memory_from_bytes: float = math.inf  # where the run found that the reported L3 was not all there

    @property
    def experiment(self) -> str:
        return str(self.points["experiment"].iloc[0])

    @property
    def past_caches_bytes(self) -> float:
        """For a curve that reaches memory: the size from which few loads hit a cache."""
        measured = 3 * max((cache.size_bytes or 0 for cache in self.hierarchy.caches), default=0)
        # A fast stream keeps more of a shared cache than a slow chase does.
        return max(measured, min(2 * max(self.reported.values(), default=0), self.memory_from_bytes))

    def plateau(self, level: Level) -> pd.DataFrame:
        return self.points[self.points["size_bytes"].between(level.first_bytes, level.last_bytes)]

    def inside(self, level: Level, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows whose size is clear of the level before, and short of this one's end."""
        if level.size_bytes is None:
            return rows[rows["size_bytes"] >= self.past_caches_bytes]
        index = self.hierarchy.levels.index(level)
        before = (self.hierarchy.levels[index - 1].size_bytes or 0) if index else 0
        return rows[rows["size_bytes"].between(max(level.first_bytes, 2 * before), level.last_bytes)]

    def latency(self, level: Level) -> Estimate:
        """The level's latency, with the interval that is typical of its points."""
        points = self.plateau(level).dropna(subset="low")
        low, high = (level.latency_ns * (points[end] / points["value"]).median() for end in ("low", "high"))
        return Estimate(level.latency_ns, float(low), float(high))


@dataclass(frozen=True)
class Device:
    """Whose levels they are."""

    prefix: str  # of its experiments' names and its findings' ids
    section: str
    reporter: str  # of the caches' sizes
    reader: str
    reads_inside: Callable[[Results, Curve, Level], pd.DataFrame]
    is_gpu: bool = False


def _one_thread_reads_inside(results: Results, curve: Curve, level: Level) -> pd.DataFrame:
    return curve.inside(level, results.sweep("bandwidth", ["size_bytes"], case="read", threads=1))


CPU_LEVELS = Device("", CACHES, "The OS", "One thread", _one_thread_reads_inside)


def latency_curve(results: Results, device: Device = CPU_LEVELS) -> Curve:
    experiment = f"{device.prefix}latency"
    points = results.sweep(experiment, ["size_bytes"], case="random")
    reported = reported_caches(results.samples[experiment], results.sidecar(experiment))
    memory_from = math.inf
    with suppress(KeyError, TypeError, ValueError):  # people edit sidecars
        memory_from = float(results.sidecar(experiment)["machine"]["memory_from_bytes"])
    return Curve(points, levels_of_points(points, reported, device.is_gpu), reported, memory_from)


def level_findings(results: Results, device: Device = CPU_LEVELS) -> list[Finding]:
    """One for every level that was found or that is reported."""
    names = {"L1", "L2"}
    with suppress(Unresolved):
        curve = latency_curve(results, device)
        names |= {level.name for level in curve.hierarchy.caches} | {f"L{n}" for n in curve.reported}
    findings = []
    for name in (*sorted(names), "memory"):
        title = f"GPU {name}" if device.is_gpu else name[0].upper() + name[1:]
        finding = Finding(device.prefix + name.lower(), device.section, title, f"{device.prefix}latency")
        findings.append(finding.judged_by(_level, results, name, device))
    return findings


def _level(finding: Finding, results: Results, name: str, device: Device) -> None:
    curve = latency_curve(results, device)
    finding.rests_on(curve.points, chart=Chart(curve.points, "size_bytes"))
    reported = {f"L{number}": size for number, size in curve.reported.items()}.get(name)
    says = f"{device.reporter} reports {format_size(reported)}." if reported else ""
    values: dict[str, float | None] = {} if name == "memory" else {"reported_bytes": reported}
    finding.values = {"reported_bytes": reported}
    level = _require_level(curve, name, says)
    latency = curve.latency(level)
    values |= {"latency_ns": latency.value, "latency_low_ns": latency.low, "latency_high_ns": latency.high}
    if latency.high > WIDEST_INTERVAL * latency.low:
        answer = [f"{rounded(latency.low)} to {rounded(latency.high)} ns"]
    else:
        answer = [f"{rounded(latency.value)} ns"]
        finding.comparable["ns"] = latency.value
    detail = [f"A dependent load takes {latency} ns."]
    marked = (level.size_low_bytes or level.first_bytes, level.size_high_bytes or level.last_bytes)
    # Its size is read from the points at which latency climbs, and its latency from those before.
    used = curve.points[curve.points["size_bytes"].between(level.first_bytes, marked[1])]
    finding.rests_on(used)
    finding.mark(marked)

    if level.size_bytes:
        answer.insert(0, level.size_text + (f" (reported {format_size(reported)})" if reported else ""))
        detail.insert(0, f"It ends between {' and '.join(map(format_size, marked))}. {says}")
        values |= {"size_bytes": level.size_bytes, "size_low_bytes": marked[0], "size_high_bytes": marked[1]}
        if level.disturbed:
            detail.insert(1, "Other work was using the core and its caches then, so it may be larger.")
            values |= {"size_bytes": None, "size_high_bytes": None}
        elif reported and 2 * level.size_bytes < reported and marked[1] < reported and not device.is_gpu:
            detail.insert(1, "One thread gets much less than that, as happens when others share the cache.")
    try:
        point = _best_inside(device.reads_inside(results, curve, level), level)
        require_trusted(point)
        rate = estimate(point.iloc[0])
        require_narrow("It", rate, "GB/s")
    except Unresolved as reason:
        detail.append(f"Its bandwidth is not resolved here. {reason}")
    else:
        finding.rests_on(used, point)
        answer.append(f"{rounded(rate.value)} GB/s")
        detail.append(f"{device.reader} reads {format_size(point['size_bytes'].iloc[0])} at {rate} GB/s.")
        values["read_gb_per_s"] = finding.comparable["GB/s"] = rate.value
    finding.resolve(", ".join(answer), " ".join(part.strip() for part in detail), **values)


def _require_level(curve: Curve, name: str, says: str) -> Level:
    levels = curve.hierarchy.levels
    level = next((level for level in levels if level.name == name), None)
    require_trusted(curve.points, share=MOST_OF_A_PLATEAU)
    if level is None:
        if name == "memory" or not curve.hierarchy.memory:
            raise _curve_too_short(f"{' '.join(curve.hierarchy.notes)} {says}", curve)
        raise _no_clear_plateau(f"The latency curve shows no plateau for it. {says}", curve)
    if level.inferred:
        cause = f"It has no plateau of its own, only a slow approach to the next level's. {says}"
        raise _no_clear_plateau(cause, curve)
    require_trusted(curve.plateau(level), share=MOST_OF_A_PLATEAU)
    latency = curve.latency(level)
    # Only the low end counts: a disturbed round adds time, and says nothing against the plateau.
    if any(latency.low <= other.latency_ns < level.latency_ns for other in levels):
        raise Unresolved(f"Its latency, {latency} ns, cannot be told from the level before. {says}".strip())
    if name != "memory":
        if not (level.size_low_bytes and level.size_high_bytes):
            raise _curve_too_short(f"The curve ends inside it. {says}", curve)
        if not level.size_bytes or level.size_high_bytes > WIDEST_RANGE * level.size_low_bytes:
            span = f"{format_size(level.size_low_bytes)} to {format_size(level.size_high_bytes)}"
            raise _no_clear_plateau(f"Latency climbs from {span}, with no clear end. {says}", curve)
    return level


def _curve_too_short(cause: str, curve: Curve) -> Unresolved:
    last = exact_size(4 << int(curve.points["size_bytes"].max() - 1).bit_length())
    command = f"membench {curve.experiment} --case random --size 4KiB..{last}"
    return Unresolved(cause.strip(), "Measure a longer curve.", command)


def _no_clear_plateau(cause: str, curve: Curve) -> Unresolved:
    advice = "Other cores or guests may be using the cache. Measure a denser curve while the machine is idle."
    return Unresolved(cause.strip(), advice, f"membench {curve.experiment} --case random")


def _best_inside(reads: pd.DataFrame, level: Level) -> pd.DataFrame:
    """The read nearest to half a cache's size, or the largest from memory; a steady one if there is any."""
    if reads.empty:
        raise Unresolved("No measured size lies well inside it.")
    steady = reads[reads["high"] <= WIDEST_INTERVAL * reads["low"]]
    reads = steady if len(steady) else reads
    target = level.size_bytes / 2 if level.size_bytes else reads["size_bytes"].max()
    return reads.iloc[[np.abs(np.log(reads["size_bytes"].to_numpy(float) / target)).argmin()]]


def require_in_memory(results: Results, points: pd.DataFrame) -> None:
    curve = latency_curve(results)
    if curve.hierarchy.memory is None:
        raise _curve_too_short("The latency curve does not show where memory begins.", curve)
    smallest = (points["size_bytes"] * points["threads"]).min()
    if not smallest >= curve.past_caches_bytes:
        raise Unresolved(
            f"A working set of {format_size(smallest)} may still lie partly in a cache.",
            f"It needs {format_size(curve.past_caches_bytes)} or more.",
            f"membench {points['experiment'].iloc[0]} --size {math.ceil(curve.past_caches_bytes / MiB)}MiB",
        )
