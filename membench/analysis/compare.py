"""Two sets of samples, point by point: the ratio, its interval and a verdict."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from membench.analysis import schema
from membench.analysis.differences import differences
from membench.analysis.points import pair_points, point_keys, point_names, shared_columns
from membench.analysis.summary import summarize
from membench.errors import BadInput

DEFAULT_THRESHOLD = 0.10

Array = NDArray[Any]


@dataclass(frozen=True)
class Comparison:
    points: pd.DataFrame
    notes: list[str]  # how the two sides differ in machine, method or options
    only_before: list[str]
    only_after: list[str]


def compare(before: pd.DataFrame, after: pd.DataFrame, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
    """One row per point that both sets of samples have, with `ratio` (above 1 is better) and `verdict`.

    `threshold` is the least change that counts, as a fraction. Differences of machine, method or options
    raise a UserWarning; `attrs["only_before"]` and `attrs["only_after"]` name the unpaired points.
    """
    comparison = compare_samples(before, after, threshold)
    for note in comparison.notes:
        warnings.warn(note, stacklevel=2)
    comparison.points.attrs = {"only_before": comparison.only_before, "only_after": comparison.only_after}
    return comparison.points


def compare_samples(before: pd.DataFrame, after: pd.DataFrame, threshold: float) -> Comparison:
    check_threshold(threshold)
    old, new = _one_machine(summarize(before), "base"), _one_machine(summarize(after), "new")
    columns = shared_columns(old, new)
    pairs = pair_points(old, new)
    if not pairs:
        first, second = point_names(old.head(1), columns)[0], point_names(new.head(1), columns)[0]
        raise BadInput(
            f"the two sides have no point in common (only one has '{first}', only the other '{second}'): "
            "run both with the same options"
        )
    old_rows, new_rows = map(list, zip(*pairs, strict=True))
    only = [point_names(side.drop(index=rows), columns) for side, rows in ((old, old_rows), (new, new_rows))]
    old, new = old.iloc[old_rows].reset_index(drop=True), new.iloc[new_rows].reset_index(drop=True)

    points = new[[column for column in columns if column in new]].copy()
    if point_keys(old, ["isa"]) != point_keys(new, ["isa"]):
        points["isa_before"] = old.get("isa")
    for name, side in (("before", old), ("after", new)):
        points[[name, f"{name}_low", f"{name}_high"]] = side[["value", "low", "high"]]
    points["unit"] = new["unit"]
    points["ratio"], points["low"], points["high"] = _ratios(old, new)
    points["verdict"] = verdicts(points["ratio"], points["low"], points["high"], threshold)
    points["warnings"] = [schema.join_warnings(p) for p in zip(old["warnings"], new["warnings"], strict=True)]
    points.attrs = {}
    return Comparison(points, differences(before, after, old, new), *only)


def check_threshold(threshold: float) -> None:
    if not isinstance(threshold, int | float) or not 0 <= threshold < math.inf:
        raise BadInput(f"the threshold {threshold!r} is not a fraction of 0 or more: 0.1 means 10%")


def verdicts(ratio: Any, low: Any, high: Any, threshold: float) -> Array:
    limit = 1 + threshold
    conditions = [low > limit, high < 1 / limit, (low >= 1 / limit) & (high <= limit)]
    return np.select(conditions, ["better", "worse", "same"], "inconclusive")


def _one_machine(summary: pd.DataFrame, side: str) -> pd.DataFrame:
    keys = point_keys(summary, [*shared_columns(summary), "unit"])
    if len(set(keys)) < len(keys):
        mixed = " and ".join(column for column in schema.ORIGIN if column in summary)
        raise BadInput(
            f"the {side} samples have one point from more than one {mixed}: "
            "compare one at a time, or rank hosts with --outliers"
        )
    summary.attrs = {}
    return summary


def _ratios(old: pd.DataFrame, new: pd.DataFrame) -> list[Array]:
    is_rate = np.array([schema.higher_is_better(unit) for unit in new["unit"]])
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [
            np.where(is_rate, new[top] / old[bottom], old[top] / new[bottom])
            for top, bottom in (("value", "value"), ("low", "high"), ("high", "low"))
        ]
    return [np.where(np.isfinite(ratio), ratio, np.nan) for ratio in ratios]
