"""The ratio of two points of a summary, from the rounds in which both met the same conditions."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from membench.analysis.samples import ELSEWHERE, OTHER_MODE
from membench.errors import Unresolved
from membench.lazy import np, pd
from membench.schema.units import higher_is_better, rounded
from membench.schema.warnings import CLEAN
from membench.stats.medians import medians
from membench.stats.pairs import paired_medians

NO_RATIO = "Too few rounds measured both sides under the same conditions, so there is no ratio."


@dataclass(frozen=True, eq=False)
class Rounds:
    """What a summary's column `by_round` holds for each point."""

    values: Mapping[tuple[Hashable, int], float]  # by the round's name and the state
    taken: int  # with the rounds that gave no value
    crossing_elsewhere_ns: float
    # Every sample in order: its run, round_id, start_s, seconds, value and metrics, and if it was disturbed.
    timeline: Callable[[], pd.DataFrame]

    @property
    def elsewhere(self) -> dict[Hashable, float]:
        """The least disturbed value of each round in which the host had moved the CPUs."""
        ordered = sorted(self.values.items(), key=lambda item: -item[0][1])
        return {name: value for (name, state), value in ordered if ELSEWHERE <= state < OTHER_MODE}

    @property
    def clean_value(self) -> float:
        clean = [value for (_, state), value in self.values.items() if state == CLEAN and value > 0]
        return statistics.median(clean) if clean else math.nan

    def divided_by(self, divisor: float) -> Rounds:
        return replace(self, values={key: value / divisor for key, value in self.values.items()})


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
    """Of two rows of a summary, with its 95% interval. Raises Unresolved if they have too few like pairs."""
    found = estimate(ratios([(numerator, denominator)]).iloc[0])
    if math.isnan(found.value):
        raise Unresolved(NO_RATIO)
    return found


def ratios(points: Iterable[tuple[Any, Any]]) -> pd.DataFrame:
    """For each numerator and denominator: `value`, which is NaN with too few like pairs, `low`, `high`, and
    whether the pairs were `disturbed`. These are `unlike_values` if either value is clean, and if both are,
    their interval also holds the quotient of the two."""
    quotients, labels, taken, clean_values = [], [], [], {}
    numbers: dict[Hashable, int] = {}
    for group, sides in enumerate(points):
        above, below = (side.get("by_round") for side in sides)
        if not (isinstance(above, Rounds) and isinstance(below, Rounds)):
            taken.append(0)
            continue
        taken.append(min(above.taken, below.taken))
        clean_values[group] = above.clean_value, below.clean_value
        for (name, state), value in above.values.items():
            if state < ELSEWHERE and value > 0 and (other := below.values.get((name, state), 0)) > 0:
                quotients.append(value / other)
                labels.append((group, numbers.setdefault((group, name), len(numbers)), state))
    groups, rounds, states = np.array(labels, int).reshape(-1, 3).T
    paired, disturbed = paired_medians(np.array(quotients), groups, rounds, states, np.array(taken, int))
    low, high = paired.interval()
    both = pd.DataFrame([*clean_values.values()], [*clean_values], [0, 1], float).reindex(range(len(taken)))
    clean, unlike = (both[0] / both[1]).where(disturbed).to_numpy(), disturbed & both.notna().any(axis=1)
    low, high = np.where(clean < low, clean, low), np.where(clean > high, clean, high)
    columns = {"value": paired.value, "low": low, "high": high}
    return pd.DataFrame(columns).assign(disturbed=disturbed, unlike_values=unlike)


def in_slower_mode(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary as it would be if each point with two modes had only its slower one."""
    if "other_value" not in summary:
        return summary
    is_rate = summary["unit"].map(higher_is_better).astype(bool)
    has_slower = (summary["other_value"] - summary["value"]).mul(np.where(is_rate, -1, 1)) > 0
    slower = summary.copy()
    for index, point in summary[has_slower].iterrows():
        rounds = point["by_round"]
        values = {
            (name, CLEAN): value for (name, state), value in rounds.values.items() if state == OTHER_MODE
        }
        mode = medians(np.array(list(values.values())), np.zeros(len(values), int), 1)
        [low], [high] = mode.interval()
        cells = {"value": point["other_value"], "low": low, "high": high, "other_value": point["value"]}
        cells["other_share"] = 1 - point["other_share"]
        cells["by_round"] = replace(rounds, values=values, taken=len(values))
        for column, cell in cells.items():
            slower.at[index, column] = cell
    return slower
