"""The ratio of two points, from the rounds in which both were measured back to back."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from membench.analysis.intervals import LEAST_CLEAN_ROUNDS, LEAST_ROUNDS, median_interval
from membench.lazy import np, pd
from membench.schema.units import rounded

_UNSEEN = 0.01  # a table has three digits


@dataclass(frozen=True, eq=False)
class Rounds:
    """A point's value in each round, by the round's name. It fills a summary's column `by_round`."""

    counted: Mapping[Hashable, float]  # the least disturbed rounds, which set the point's value
    every: Mapping[Hashable, float]  # the disturbed ones too
    taken: int  # with those that gave no value
    elsewhere: Mapping[Hashable, float] = field(default_factory=dict)  # with the CPUs placed otherwise
    crossing_elsewhere_ns: float = math.nan
    ghz: Mapping[Hashable, float] = field(default_factory=dict)  # the core's clock in the counted rounds
    # Every sample in order: its run, round_id, start_s, seconds, value and metrics, and if it was disturbed.
    timeline: Callable[[], pd.DataFrame] | None = None

    def divided_by(self, divisor: float) -> Rounds:
        counted, every = (
            {name: v / divisor for name, v in part.items()} for part in (self.counted, self.every)
        )
        return Rounds(counted, every, self.taken)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{rounded(self.value)} ({rounded(self.low)} to {rounded(self.high)})"


def estimate(point: Any) -> Estimate:
    return Estimate(float(point["value"]), float(point["low"]), float(point["high"]))


def ratio(numerator: Any, denominator: Any) -> Estimate:
    """Of two rows of a summary, with its 95% interval. The machine's drift cancels within each round.

    So that it cannot contradict their table, the interval always holds the ratio of the two values, and that
    ratio stands in for the pairs' where a reader would see the difference.
    """
    of_values = unpaired_ratio(estimate(numerator), estimate(denominator))
    above, below = numerator.get("by_round"), denominator.get("by_round")
    if not (isinstance(above, Rounds) and isinstance(below, Rounds) and math.isfinite(of_values.value)):
        return of_values
    clean, every = _paired(above.counted, below.counted), _paired(above.every, below.every)
    if len(every) < LEAST_ROUNDS:  # as for points of separate runs
        return of_values
    if len(clean) >= LEAST_CLEAN_ROUNDS:
        value = float(np.median(clean)) if len(clean) >= LEAST_ROUNDS else of_values.value
        low, high = median_interval(clean, every)
    elif min(len(above.counted), len(below.counted)) >= LEAST_CLEAN_ROUNDS:  # but in different rounds
        return of_values
    else:  # the two points of a disturbed round were mostly disturbed alike
        value, (low, high) = of_values.value, median_interval(every, every)
    if not math.isclose(value, of_values.value, rel_tol=_UNSEEN) or (value > 1) != (of_values.value > 1):
        value = of_values.value
    return Estimate(value, min(low, of_values.value), max(high, of_values.value))


def unpaired_ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """On a log scale, the margins of independent values add in quadrature. It takes arrays too."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        value = np.divide(top.value, bottom.value)
        below = np.hypot(np.log(np.divide(top.value, top.low)), np.log(np.divide(bottom.high, bottom.value)))
        above = np.hypot(np.log(np.divide(top.high, top.value)), np.log(np.divide(bottom.value, bottom.low)))
        return Estimate(value, value * np.exp(-below), value * np.exp(above))


def _paired(above: Mapping[Hashable, float], below: Mapping[Hashable, float]) -> Any:
    return np.array(
        [above[name] / below[name] if below[name] else math.inf for name in above if name in below]
    )
