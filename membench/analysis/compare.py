"""Two sets of samples, point by point: the ratio, its interval and a verdict."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from membench.analysis.differences import differences
from membench.analysis.points import pair_points, point_keys, point_names, shared_columns
from membench.analysis.renaming import under_former_names
from membench.analysis.summary import summary_with_rounds
from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import ORIGIN
from membench.schema.units import higher_is_better
from membench.schema.warnings import join_warnings

DEFAULT_THRESHOLD = 0.10
_MOST_FRACTION = 1  # a larger one is surely a percentage, as the command line takes it
# A stalled round or two stretch an interval until it hides a halving. So a change this far past the
# threshold also counts, if enough pairs of rounds agree. Chosen with experiments/reruns.py.
_GROSS_CHANGE = 1.45
_AGREEING_PAIRS = 0.75

Array = NDArray[Any]


@dataclass(frozen=True)
class Side:
    """One machine's samples, summarised once however often they are compared."""

    samples: pd.DataFrame
    summary: pd.DataFrame
    rounds: list[Array]  # the values of each point's rounds

    @classmethod
    def of(cls, samples: pd.DataFrame, name: str) -> Side:
        summary = summary_with_rounds(samples)
        rounds = [np.array(list(each.counted.values())) for each in summary["by_round"]]
        summary.attrs = {}
        keys = point_keys(summary, [*shared_columns(summary), "unit"])
        if len(set(keys)) < len(keys):
            mixed = " and ".join(column for column in ORIGIN if column in summary)
            raise BadInput(
                f"{name} holds one point from more than one {mixed}: "
                "compare one at a time, or rank hosts with --outliers"
            )
        return cls(samples, summary, rounds)


@dataclass(frozen=True)
class Comparison:
    points: pd.DataFrame
    only_before: list[str]
    only_after: list[str]


def compare(before: pd.DataFrame, after: pd.DataFrame, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
    """One row per point that both sets of samples have, with `ratio` (above 1 is better) and `verdict`.

    `threshold` is the least change that counts, as a fraction. Differences of machine, method or options
    raise a UserWarning; `attrs["only_before"]` and `attrs["only_after"]` name the unpaired points.
    """
    check_threshold(threshold)
    if threshold > _MOST_FRACTION:
        raise BadInput(
            f"the threshold {threshold:g} means {threshold:.0%}: for {threshold:g}%, pass {threshold / 100:g}"
        )
    after = under_former_names(before, after, warnings.warn)
    comparison = compare_sides(Side.of(before, "before"), Side.of(after, "after"), threshold)
    for remark in differences(before, after, comparison.points):
        warnings.warn(remark, stacklevel=2)
    comparison.points.attrs = {"only_before": comparison.only_before, "only_after": comparison.only_after}
    return comparison.points


def compare_sides(before: Side, after: Side, threshold: float) -> Comparison:
    check_threshold(threshold)
    columns = shared_columns(before.summary, after.summary)
    names = [point_names(side.summary, columns) for side in (before, after)]
    pairs = pair_points(before.summary, after.summary)
    if not pairs:
        raise BadInput(
            f"the two sides have no point in common (only one has '{names[0][0]}', only the other "
            f"'{names[1][0]}'): run both with the same options"
        )
    old_rows, new_rows = map(list, zip(*pairs, strict=True))
    old = before.summary.iloc[old_rows].reset_index(drop=True)
    new = after.summary.iloc[new_rows].reset_index(drop=True)

    points: dict[str, Any] = {column: new[column] for column in columns if column in new}
    if point_keys(old, ["isa"]) != point_keys(new, ["isa"]):
        points["isa_before"] = old.get("isa")
    for name, side in (("before", old), ("after", new)):
        points |= {name: side["value"], f"{name}_low": side["low"], f"{name}_high": side["high"]}
    is_rate = np.array([higher_is_better(unit) for unit in new["unit"]])
    ratio, low, high = _ratios(old, new, is_rate)
    lead = np.array([_lead(after.rounds[j], before.rounds[i]) for i, j in pairs])
    points |= {"unit": new["unit"], "ratio": ratio, "low": low, "high": high}
    points["verdict"] = _verdicts(ratio, low, high, np.where(is_rate, lead, 1 - lead), threshold)
    points["warnings"] = [join_warnings(p) for p in zip(old["warnings"], new["warnings"], strict=True)]
    unpaired = (np.delete(n, rows).tolist() for n, rows in zip(names, (old_rows, new_rows), strict=True))
    return Comparison(pd.DataFrame(points), *unpaired)


def check_threshold(threshold: float) -> None:
    if not isinstance(threshold, int | float) or not 0 <= threshold < math.inf:
        raise BadInput(f"the threshold {threshold!r} is not a fraction of 0 or more: 0.1 means 10%")


def _ratios(old: pd.DataFrame, new: pd.DataFrame, is_rate: Array) -> list[Array]:
    """The ratio and its 95% interval: on a log scale, the sides' margins add in quadrature."""
    before, after = (side[["value", "low", "high"]].to_numpy(float).T for side in (old, new))
    (top, top_low, top_high), (bottom, bottom_low, bottom_high) = np.where(
        is_rate, [after, before], [before, after]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = top / bottom
        below = np.hypot(np.log(top / top_low), np.log(bottom_high / bottom))
        above = np.hypot(np.log(top_high / top), np.log(bottom / bottom_low))
        ratios = [ratio, ratio * np.exp(-below), ratio * np.exp(above)]
    return [np.where(np.isfinite(values), values, np.nan) for values in ratios]


def _lead(first: Array, second: Array) -> float:
    """The share of pairs of rounds in which the first is greater. One round is no evidence."""
    if min(len(first), len(second)) < 2:
        return math.nan
    return float(np.searchsorted(np.sort(second), first).mean()) / len(second)


def _verdicts(ratio: Array, low: Array, high: Array, wins: Array, threshold: float) -> Array:
    limit = 1 + threshold
    gross = limit * _GROSS_CHANGE
    better = (low > limit) | ((ratio > gross) & (wins >= _AGREEING_PAIRS))
    worse = (high < 1 / limit) | ((ratio < 1 / gross) & (1 - wins >= _AGREEING_PAIRS))
    same = (ratio >= 1 / limit) & (ratio <= limit) & (low > 1 / gross) & (high < gross)
    return np.select([better, worse, same], ["better", "worse", "same"], "inconclusive")
