"""Whether one point changed between two runs, or only the host beneath it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from membench.analysis.intervals import LEAST_CLEAN_ROUNDS
from membench.analysis.ratios import Estimate
from membench.analysis.selection import PLACEMENTS_APART
from membench.lazy import np
from membench.schema.units import higher_is_better
from membench.schema.warnings import SETTING_ASIDE, warning_names

_FALSE_ALARMS = 0.05  # the chance that a whole comparison of unchanged runs has a `better` or a `worse`
_GROSS_CHANGE = math.log(1.45)  # beyond the threshold
_SIGMAS_FROM_20_TO_80 = 1.683
_ERROR_OF_A_MEDIAN = 1.253  # over that of a mean
_MOST_SCATTER_IN_CORE = 0.03
_MOST_SCATTER_ON_SHARED_HOST = 0.25  # as at the edge of L3, where other guests can slow a point tenfold
_ALIKE_WIDTH = 0.9
# How far a shared host moves a point from one run to the next, as standard deviations on a log scale.
# Chosen with experiments/reruns.py.
_DRIFT_IN_CORE, _DRIFT_BEYOND_CORE, _DRIFT_ON_SHARED_CORE = 0.025, 0.08, 0.15
_DRIFT_BY_SCATTER = 0.7
_WARM = {"state": ("warm", "l2"), "cold": ("none",)}


@dataclass(frozen=True)
class Reading:
    """One point of one run. Its scatters are standard deviations of its rounds, on a log scale."""

    rounds: int
    scatter: float
    scatter_in_cycles: float
    ghz: float  # NaN, as is the scatter in cycles, where the clock was not measured
    core_width: float
    has_interval: bool
    has_clean_samples: bool
    disturbances: list[str]
    crossing_ns: float
    fits_own_caches: bool

    @classmethod
    def of(cls, point: Mapping[Any, Any], l2_bytes: int) -> Reading:
        values = np.array(list(point["by_round"].counted.values()))
        clocks = np.array([_positive(ghz) for ghz in point["by_round"].ghz.values()])
        in_cycles = values / clocks if higher_is_better(point["unit"]) else values * clocks
        is_small = point.get("threads") == 1 and _positive(point.get("size_bytes")) <= l2_bytes / 2
        return cls(
            len(values),
            _scatter(values),
            _scatter(in_cycles),
            _positive(point.get("measured_ghz")),
            _positive(point.get("core_width")),
            has_interval=not math.isnan(point["low"]),
            has_clean_samples=point["clean_share"] > 0,
            disturbances=[name for name in warning_names([point["warnings"]]) if name in SETTING_ASIDE],
            crossing_ns=_positive(point.get("crossing_ns")),
            fits_own_caches=is_small and not _passes_the_caches_by(point),
        )


@dataclass(frozen=True)
class Judgement:
    verdict: str
    reason: str | None
    ratio_per_cycle: float


@dataclass(frozen=True)
class _Change:
    gain: float  # the logarithm of the part of the ratio that the clock does not explain
    scatters: list[float]  # before and after
    in_core: bool


@dataclass(frozen=True)
class Judge:
    """Of all the points of one comparison."""

    threshold: float
    points: int
    same_cpu_model: bool
    shared_host: bool

    def judge(self, before: Reading, after: Reading, ratio: Estimate) -> Judgement:
        if not 0 < ratio.value < math.inf:
            return Judgement("inconclusive", "no value", math.nan)
        per_cycle = ratio.value * before.ghz / after.ghz if self.same_cpu_model else math.nan
        change = _change(before, after, ratio.value, per_cycle)
        if reason := self._doubt(before, after, ratio, change):
            return Judgement("inconclusive", reason, per_cycle)
        if abs(change.gain) <= math.log1p(self.threshold):
            return Judgement("same", None, per_cycle)
        return Judgement("better" if change.gain > 0 else "worse", None, per_cycle)

    def _doubt(self, before: Reading, after: Reading, ratio: Estimate, change: _Change) -> str | None:
        excess = abs(change.gain) - math.log1p(self.threshold)
        has_intervals = before.has_interval and after.has_interval
        if not has_intervals and (excess < _GROSS_CHANGE or min(before.rounds, after.rounds) < 2):
            return "too few rounds"
        for side, when in ((after, "after"), (before, "before")):
            if excess <= 0 and "preempted" in side.disturbances:
                return f"preempted {when}"
        if excess <= 0:
            return self._may_hide_gross_change(ratio, change)

        if abs(math.log(after.crossing_ns / before.crossing_ns)) > math.log(PLACEMENTS_APART):
            return "the CPUs were placed differently"
        # A disturbance only slows, so only the slower side's can explain a change.
        slower, faster, when = (before, after, "before") if change.gain > 0 else (after, before, "after")
        if slower.disturbances and not _disturbed_alike(slower, faster):
            return f"{slower.disturbances[0]} {when}"
        # A run whose sibling never rested may have taken the shared width for the core's own.
        is_narrower = self.same_cpu_model and slower.core_width < _ALIKE_WIDTH * faster.core_width
        if is_narrower and not slower.disturbances:
            return f"core-shared {when}"

        level = 1 - _FALSE_ALARMS / 2 / self.points
        errors = np.divide(change.scatters, np.sqrt([before.rounds, after.rounds]))
        if excess <= _quantile(level, math.inf) * _ERROR_OF_A_MEDIAN * math.hypot(*errors):
            return "the rounds scatter"
        if self.shared_host and max(change.scatters) > _MOST_SCATTER_ON_SHARED_HOST:
            return "the rounds scatter"
        # Beyond the core a host now and then does something drastic, which few rounds cannot rule out.
        freedom = math.inf if change.in_core else 2 * min(before.rounds, after.rounds)
        if self.shared_host and excess <= _quantile(level, freedom) * _drift(slower, change):
            return "within a shared host's drift"
        return None

    def _may_hide_gross_change(self, ratio: Estimate, change: _Change) -> str | None:
        gross = math.log1p(self.threshold) + _GROSS_CHANGE
        if not change.in_core and abs(math.log(ratio.value)) >= gross:
            return "the clocks differ"
        ends = [change.gain + math.log(end / ratio.value) for end in (ratio.low, ratio.high) if end > 0]
        return None if len(ends) == 2 and max(map(abs, ends)) < gross else "the rounds scatter"


def _change(before: Reading, after: Reading, ratio: float, per_cycle: float) -> _Change:
    # A side with hardly any rounds shows nothing of its scatter, so the other's stands for it.
    most_rounds = max(before, after, key=lambda side: side.rounds)
    sides = [side if side.rounds >= LEAST_CLEAN_ROUNDS else most_rounds for side in (before, after)]
    in_time = [side.scatter for side in sides]
    if math.isnan(per_cycle):
        return _Change(math.log(ratio), in_time, in_core=False)
    in_cycles = [side.scatter_in_cycles for side in sides]
    may_be_in_core = after.fits_own_caches and min(before.rounds, after.rounds) >= LEAST_CLEAN_ROUNDS
    if may_be_in_core and min(in_cycles) <= _MOST_SCATTER_IN_CORE and sum(in_cycles) <= sum(in_time):
        return _Change(math.log(per_cycle), in_cycles, in_core=True)
    # It may follow the clock wholly, in part or not at all, so only the least of these changes is sure.
    return _Change(math.log(sorted([ratio, 1, per_cycle])[1]), in_time, in_core=False)


def _disturbed_alike(first: Reading, second: Reading) -> bool:
    """A preemption costs whatever the other task takes, so no two are alike."""
    throughout = not (first.has_clean_samples or second.has_clean_samples)
    return throughout and first.disturbances == second.disturbances and "preempted" not in first.disturbances


def _drift(slower: Reading, change: _Change) -> float:
    """A point that the host moves from round to round is moved further from run to run."""
    least = _DRIFT_IN_CORE if change.in_core else _DRIFT_BEYOND_CORE
    if "core-shared" in slower.disturbances:
        least = _DRIFT_ON_SHARED_CORE
    return math.hypot(least, _DRIFT_BY_SCATTER * math.hypot(*change.scatters))


def _passes_the_caches_by(point: Mapping[Any, Any]) -> bool:
    """Whether its lines come from memory or go there, however few they are."""
    is_cold = any(
        isinstance(point.get(axis), str) and point[axis] not in warm for axis, warm in _WARM.items()
    )
    return is_cold or point.get("source") == "memory" or str(point.get("case")).endswith("-stream")


def _positive(cell: Any) -> float:
    return float(cell) if isinstance(cell, int | float) and cell > 0 else math.nan


def _quantile(level: float, degrees_of_freedom: float) -> float:
    """Of Student's distribution."""
    from scipy.special import stdtrit  # here, since most commands that import this module never need it

    return float(stdtrit(degrees_of_freedom, level))


def _scatter(values: Any) -> float:
    """One stalled round does not move it."""
    if not len(values) or not np.all(values > 0):
        return math.inf
    low, high = np.percentile(np.log(values), [20, 80])
    return float(high - low) / _SIGMAS_FROM_20_TO_80
