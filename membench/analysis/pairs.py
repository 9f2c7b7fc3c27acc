"""Ratios and verdicts of versions that took turns, from each sample and its baseline's adjacent one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from membench.analysis.rounds import Measured
from membench.analysis.samples import ELSEWHERE, number_groups, pooled
from membench.lazy import Array, np, pd
from membench.schema.warnings import DISCREDITING, DISTURBING, SHARED_CORE
from membench.stats.groups import least_in_group
from membench.stats.medians import LEAST_ROUNDS
from membench.stats.pairs import paired_medians
from membench.stats.verdicts import verdicts

LEAST_MARGIN = 0.0005  # the rounds of one process can agree more closely than two loads of the same code do
_SHIFTS_APART = 15  # an F statistic that three rounds at each of four shifts reach by chance once in 1000


def paired_columns(
    rows: pd.DataFrame, measured: Measured, own: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The summary's `ratio`, its interval and `verdict`, and the warnings that they add, by point.

    A paired point's `value` becomes its baseline's times the ratio, since its `own` may come from other
    moments and contradict the ratio.
    """
    if "verdict_threshold" not in rows:
        return {}, {}
    samples = _beside_baselines(rows, measured)
    pairs = _like_pairs(samples)
    by_part = pairs.groupby(["point", "round", "state"], as_index=False)
    parts = by_part[["ratio", "code_shift"]].median()
    is_rate, part = pairs["is_rate"].to_numpy(), by_part.ngroup().to_numpy()
    ours, theirs = (
        pooled(pairs[f"{side}value"].to_numpy(), pairs[f"{side}calls"].to_numpy(), is_rate, part)
        for side in ("", "baseline_")
    )
    parts["of_all_calls"] = (ours / theirs) ** np.sign(np.bincount(part, is_rate - 0.5))
    parts = parts[parts["ratio"].between(0, math.inf, "neither")]
    point, round_, state = (parts[name].to_numpy(int) for name in ("point", "round", "state"))
    by_point = samples.groupby("point").agg(
        taken=("round", "nunique"), threshold=("verdict_threshold", "last")
    )
    taken, threshold = by_point.reindex(range(measured.points)).to_numpy(float).T

    (typical, disturbed), (of_all_calls, _) = (
        paired_medians(parts[name].to_numpy(float), point, round_, state, np.nan_to_num(taken))
        for name in ("ratio", "of_all_calls")
    )
    # Interrupts scatter the cost of all calls, and spare the typical sample. So that one's narrower interval
    # stands, unless the two disagree, which shows work that a version does only now and then.
    estimates = [np.array([each.value, *each.interval()]) for each in (typical, of_all_calls)]
    disagree = (typical.value < estimates[1][1]) | (typical.value > estimates[1][2])
    ratio, low, high = np.where(disagree, estimates[1], estimates[0])
    low = np.minimum(low, ratio / (1 + LEAST_MARGIN))
    high = np.maximum(high, ratio * (1 + LEAST_MARGIN))
    for name in DISCREDITING.intersection(measured.warned):
        # Its speed says nothing of a kernel that works, so the interval reaches down to no gain.
        low = np.where(measured.total(measured.warned[name]) > 0, np.minimum(low, 1), low)
    verdict = np.where(np.isnan(taken), None, verdicts(low, high, threshold))  # type: ignore[call-overload]

    warned = {"code-alignment": np.zeros(measured.points, bool)}
    for number, rounds in parts[state == least_in_group(state, round_)].groupby("point"):
        warned["code-alignment"][number] = _depends_on_shift(rounds, threshold[number])
    for name in DISTURBING.intersection(measured.warned):
        warned[name] = disturbed & (measured.total(measured.warned[name] & measured.is_best) > 0)
    last = samples.groupby("point")[["baseline_point", "is_rate"]].last()
    value = own["value"].copy()
    value[last.index] = value[last["baseline_point"]] * ratio[last.index] ** np.where(last["is_rate"], 1, -1)
    value = np.where(np.isnan(value), own["value"], value)
    columns = {"value": value, "low": np.minimum(own["low"], value), "high": np.maximum(own["high"], value)}
    columns |= {"ratio": ratio, "ratio_low": low, "ratio_high": high, "verdict": verdict.tolist()}
    return columns, warned


def _like_pairs(samples: pd.DataFrame) -> pd.DataFrame:
    """Two samples of many calls overlap in time, so they shared their core alike. Where that spared under
    half of a round's pairs, the round counts as shared: a few pairs would make a poor round."""
    worse = samples[["state", "baseline_state"]].max(axis=1)
    overlap = samples["calls"].notna() & (worse <= SHARED_CORE)
    is_shared = (worse == SHARED_CORE).groupby(samples["round"]).transform("mean") > 0.5
    samples = samples.assign(state=samples["state"].mask(overlap, worse.mask(is_shared, SHARED_CORE)))
    return samples[
        (overlap | (samples["state"] == samples["baseline_state"])) & (samples["state"] < ELSEWHERE)
    ]


def _beside_baselines(rows: pd.DataFrame, measured: Measured) -> pd.DataFrame:
    """A row for each sample whose baseline was measured beside it, with their `ratio`."""
    samples = measured.samples
    moment = [column for column in (*samples.keys, "run", "round_id", "sample_id") if column in rows]
    own = rows.iloc[samples.row].reset_index(drop=True)
    wanted = own[moment]
    for column in ("source", "case"):
        if (baseline := own.get(f"baseline_{column}")) is not None:
            wanted = wanted.assign(**{column: baseline.astype(object).fillna(own[column].astype(object))})
    is_own, is_wanted = np.split(number_groups(pd.concat([own[moment], wanted]), moment), 2)
    columns = {"point": samples.point, "state": samples.state, "value": samples.values["value"].to_numpy()}
    columns["calls"] = samples.calls
    pairs = own.reindex(columns=["verdict_threshold", "code_shift"]).assign(**columns, round=samples.round)
    baselines = pd.DataFrame(columns, is_own).add_prefix("baseline_")
    pairs = pairs.assign(moment=is_wanted, is_rate=samples.is_rate).join(baselines, on="moment", how="inner")
    quotient = pairs["value"] / pairs["baseline_value"]
    pairs["ratio"] = quotient.where(pairs["is_rate"], 1 / quotient)
    return pairs[pairs["point"] != pairs["baseline_point"]]


def _depends_on_shift(rounds: pd.DataFrame, threshold: float) -> bool:
    """Whether rounds differ between the places of the code by far more than they do at one place."""
    logs, shifts = rounds["ratio"].transform(np.log), rounds["code_shift"].nunique()
    if shifts < 2 or len(rounds) < LEAST_ROUNDS * shifts:
        return False
    means = logs.groupby(rounds["code_shift"]).transform("mean")
    between = ((means - logs.mean()) ** 2).sum() / (shifts - 1)
    within = ((logs - means) ** 2).sum() / (len(rounds) - shifts)
    return bool(means.max() - means.min() > 2 * math.log1p(threshold) and between > _SHIFTS_APART * within)
