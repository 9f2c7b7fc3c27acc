"""When a comparison of a user's kernels has been measured for long enough."""

from __future__ import annotations

from collections.abc import Callable

from membench.analysis.summary import summarize, summary_with_rounds
from membench.declare.experiment import Goal
from membench.kernel.tuning import against_best, credible
from membench.lazy import pd
from membench.schema.columns import point_columns

DEFAULT_PRECISION = DEFAULT_THRESHOLD = 0.01
_USUAL_SECONDS, _PATIENT_SECONDS = 3.0, 30  # the second, where a precision was asked for by name


def pairs_goal(precision: float | None) -> Goal:
    """Each ratio is precise, and lies clear of the threshold."""

    def unsettled(samples: pd.DataFrame) -> pd.DataFrame:
        pairs = summarize(samples).dropna(subset="verdict")
        is_open = _is_wide(pairs, precision or DEFAULT_PRECISION) | (pairs["verdict"] == "inconclusive")
        # No number of rounds narrows what the place of the code spreads.
        return credible(pairs[is_open & ~pairs["warnings"].str.contains("code-alignment")])

    return _goal(unsettled, precision, " or have no verdict")


def best_value_goal(precision: float | None) -> Goal | None:
    """Each value of a sweep has a precise ratio to the best, if that was asked for."""
    if precision is None:
        return None

    def unsettled(samples: pd.DataFrame) -> pd.DataFrame:
        summary = summary_with_rounds(samples)
        wide = [sweep for sweep in against_best(summary) if _is_wide(sweep.iloc[1:], precision).any()]
        return pd.concat([summary.iloc[:0], *wide])

    return _goal(unsettled, precision, "")


def _goal(unsettled: Callable[[pd.DataFrame], pd.DataFrame], precision: float | None, more: str) -> Goal:
    def unmet(samples: pd.DataFrame) -> pd.DataFrame:
        keys = point_columns(samples)
        found = samples[keys].merge(unsettled(samples)[keys], how="left", indicator=" found")
        return samples[found[" found"] == "both"]

    wanted = f"{100 * (precision or DEFAULT_PRECISION):g}%"
    missed = f"some ratios are still less exact than {wanted}{more}: allow longer with --max-time"
    return Goal(unmet, missed, _USUAL_SECONDS if precision is None else _PATIENT_SECONDS)


def _is_wide(ratios: pd.DataFrame, precision: float) -> pd.Series:
    within = ratios["ratio_high"] <= ratios["ratio"] * (1 + precision)
    return ~(within & (ratios["ratio_low"] >= ratios["ratio"] / (1 + precision)))
