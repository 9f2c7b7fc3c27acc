"""Findings on each level of a CPU's or a GPU's hierarchy: size, latency and read bandwidth."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from membench.analysis.findings.finding import Chart, Finding, Unresolved, rounded
from membench.analysis.findings.results import Estimate, Results, estimate, require_narrow, require_trusted
from membench.analysis.levels import Hierarchy, Level, find_levels
from membench.analysis.sweeps import reported_caches
from membench.units import format_size

WIDEST_SIZE_RANGE = 6.0  # high over low
MOST_OF_A_PLATEAU = 0.5


@dataclass(frozen=True, eq=False)
class Curve:
    points: pd.DataFrame
    hierarchy: Hierarchy
    reported: dict[int, int]

    @property
    def past_caches_bytes(self) -> float:
        """For a curve that reaches memory: the size from which few loads hit a cache."""
        *caches, memory = self.hierarchy.levels
        measured = min(
            [memory.first_bytes, *(3 * cache.size_bytes for cache in caches[-1:] if cache.size_bytes)]
        )
        # A fast stream keeps more of a shared cache than a slow chase does.
        return max(measured, 2 * max(self.reported.values(), default=0))

    def plateau(self, level: Level) -> pd.DataFrame:
        return self.points[self.points["size_bytes"].between(level.first_bytes, level.last_bytes)]

    def latency(self, level: Level) -> Estimate:
        """The level's latency, with the interval that is typical of its points."""
        points = self.plateau(level).dropna(subset="low")
        low, high = (level.latency_ns * (points[end] / points["value"]).median() for end in ("low", "high"))
        return Estimate(level.latency_ns, float(low), float(high))


def latency_curve(results: Results, experiment: str = "latency") -> Curve:
    points = results.sweep(experiment, ["size_bytes"], case="random")
    reported = reported_caches(results.samples[experiment], results.sidecar(experiment))
    gpu = experiment.startswith("gpu-")
    return Curve(
        points, find_levels(points["size_bytes"], points["value"], reported=reported, gpu=gpu), reported
    )


def level_findings(results: Results, section: str, prefix: str = "") -> list[Finding]:
    """One for every level that was found or that the OS reports. `prefix` is "gpu-" or empty."""
    names = {"L1", "L2"}
    with suppress(Unresolved):
        curve = latency_curve(results, f"{prefix}latency")
        names |= {level.name for level in curve.hierarchy.caches} | {f"L{n}" for n in curve.reported}
    findings = []
    for name in (*sorted(names), "memory"):
        title = f"GPU {name}" if prefix else name[0].upper() + name[1:]
        finding = Finding(prefix + name.lower(), section, title, f"{prefix}latency")
        findings.append(finding.judged_by(_level, results, name, prefix))
    return findings


def _level(finding: Finding, results: Results, name: str, prefix: str) -> None:
    curve = latency_curve(results, finding.experiment)
    finding.rests_on(curve.points, chart=Chart(curve.points, "size_bytes"))
    reported = {f"L{number}": size for number, size in curve.reported.items()}.get(name)
    says = f"{'The driver' if prefix else 'The OS'} reports {format_size(reported)}." if reported else ""
    finding.values = {"reported_bytes": reported}
    level = _require_level(curve, name, says)
    plateau, latency = curve.plateau(level), curve.latency(level)
    values = {"latency_ns": latency.value, "latency_low_ns": latency.low, "latency_high_ns": latency.high}
    answer = [f"{rounded(latency.value)} ns"]
    detail = [f"A dependent load takes {latency} ns."]
    marked = (level.size_low_bytes or level.first_bytes, level.size_high_bytes or level.last_bytes)
    finding.rests_on(plateau, chart=Chart(curve.points, "size_bytes", marks=[marked]))

    if level.size_bytes:
        answer.insert(
            0, format_size(level.size_bytes) + (f" (reported {format_size(reported)})" if reported else "")
        )
        detail.insert(
            0, f"Latency leaves its plateau between {' and '.join(map(format_size, marked))}. {says}"
        )
        if reported and 2 * level.size_bytes < reported and not prefix:
            detail.insert(1, "One thread gets much less than that, as happens when others share the cache.")
        sizes = {"size_bytes": level.size_bytes, "size_low_bytes": marked[0], "size_high_bytes": marked[1]}
        values = {**sizes, "reported_bytes": reported, **values}  # type: ignore[dict-item]
    try:
        point = _read_point(results, curve, level, prefix)
        finding.rests_on(plateau, point)
        require_trusted(point)
        rate = estimate(point.iloc[0])
        require_narrow("It", rate, "GB/s")
    except Unresolved as reason:
        detail.append(f"Its bandwidth is not resolved here. {reason}")
    else:
        answer.append(f"{rounded(rate.value)} GB/s")
        reader = "The card" if prefix else "One thread"
        detail.append(f"{reader} reads {format_size(point['size_bytes'].iloc[0])} at {rate} GB/s.")
        values["read_gb_per_s"] = rate.value
    finding.resolve(", ".join(answer), " ".join(part.strip() for part in detail), **values)


def _require_level(curve: Curve, name: str, says: str) -> Level:
    levels = curve.hierarchy.levels
    level = next((level for level in levels if level.name == name), None)
    require_trusted(curve.points, share=MOST_OF_A_PLATEAU)
    if level is None:
        if name == "memory" or not curve.hierarchy.memory:
            raise Unresolved(f"{' '.join(curve.hierarchy.notes)} {says}".strip())
        raise Unresolved(
            f"The latency curve shows no plateau for it. {says} Other cores or guests may be using it."
        )
    if level.inferred:
        raise Unresolved(f"It has no plateau of its own, only a slow approach to the next level's. {says}")
    require_trusted(curve.plateau(level), share=MOST_OF_A_PLATEAU)
    latency = curve.latency(level)
    for neighbour in levels[max(levels.index(level) - 1, 0) : levels.index(level) + 2]:
        other = curve.latency(neighbour)
        if neighbour is not level and other.low <= latency.high and latency.low <= other.high:
            raise Unresolved(f"Its latency, {latency} ns, overlaps that of {neighbour.name}. {says}".strip())
    if name != "memory":
        if not (level.size_low_bytes and level.size_high_bytes):
            raise Unresolved(f"The curve ends inside it, at {format_size(level.last_bytes)}. {says}".strip())
        if level.size_high_bytes > WIDEST_SIZE_RANGE * level.size_low_bytes:
            span = f"{format_size(level.size_low_bytes)} to {format_size(level.size_high_bytes)}"
            raise Unresolved(f"Latency climbs gradually from {span}, with no clear end. {says}".strip())
    return level


def _read_point(results: Results, curve: Curve, level: Level, prefix: str) -> pd.DataFrame:
    """The read that lies best inside the level: clear of the one before, and short of its own end."""
    if prefix and level.name not in ("L2", "memory"):
        raise Unresolved("The card's bandwidth is measured over all multiprocessors, and latency on one.")
    reads = results.sweep(
        f"{prefix}bandwidth", ["size_bytes"], case="read", **({} if prefix else {"threads": 1})
    )
    index = curve.hierarchy.levels.index(level)
    before = (curve.hierarchy.levels[index - 1].size_bytes or 0) if index else 0
    if level.size_bytes is None:
        inside, target = reads[reads["size_bytes"] >= curve.past_caches_bytes], reads["size_bytes"].max()
    else:
        inside = reads[reads["size_bytes"].between(max(level.first_bytes, 2 * before), level.last_bytes)]
        target = level.size_bytes / 2
    if prefix and level.name == "L2":
        # Over all multiprocessors, L1 holds about as much as L2 does; this case goes around L1.
        reads = results.sweep("gpu-bandwidth", ["size_bytes"], case="read-l2")
        inside = reads[reads["size_bytes"].between(level.first_bytes, level.last_bytes)]
    if inside.empty:
        raise Unresolved("No measured size lies well inside it.")
    return inside.iloc[[np.log(inside["size_bytes"].astype(float) / target).abs().argmin()]]
