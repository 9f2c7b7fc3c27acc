"""Ratios and verdicts of versions that took turns, from each sample and its baseline's adjacent one."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from membench.analysis.intervals import LEAST_ROUNDS
from membench.analysis.ratios import Estimate
from membench.lazy import np, pd
from membench.schema.units import higher_is_better
from membench.schema.warnings import join_warnings

# Rounds of one process can agree more closely than two loads of the same code do.
LEAST_MARGIN = 0.0005
# In standard errors. More than 1.96, since a run looks at its intervals several times.
_REACH = 2.3
_CONTRADICTION, _NEAR = 3, 1.01
_SHIFTS_APART = 15  # an F statistic that three rounds at each of four shifts reach by chance once in 1000
_ROUND = ["run", "round_id"]


def paired_columns(
    samples: pd.DataFrame, keys: Sequence[str], by_sample: pd.DataFrame, own: Mapping[str, Any]
) -> dict[str, Any]:
    """The summary's `ratio`, its interval and `verdict`; nothing if no samples were paired.

    A paired point's `value` becomes its baseline's times the ratio. That is more exact than its `own`,
    and a table's values then agree with its ratios. `by_sample` has each usable sample's first `row`,
    its `point`, its `value` and whether it is `clean`.
    """
    if "verdict_threshold" not in samples:
        return {}
    values = np.array(own["value"])
    ratios = np.full((len(values), 3), np.nan)
    verdicts: list[str | None] = [None] * len(values)
    warnings = list(own["warnings"])
    for _, pairs in _pairs(samples, keys, by_sample).groupby(["point", "baseline"]):
        estimate, last = _estimate(pairs), pairs.iloc[-1]
        point, baseline = int(last["point"]), int(last["baseline"])
        ratios[point] = astuple(estimate)
        threshold = float(last["verdict_threshold"])
        verdicts[point] = verdict(estimate, threshold)
        if _depends_on_shift(pairs, threshold):
            warnings[point] = join_warnings([warnings[point], "code-alignment"])
        values[point] = own["value"][baseline] * estimate.value ** (1 if last["is_rate"] else -1)
    return {
        "value": values,
        "low": np.minimum(own["low"], values),
        "high": np.maximum(own["high"], values),
        **dict(zip(("ratio", "ratio_low", "ratio_high"), ratios.T, strict=True)),
        "verdict": verdicts,
        "warnings": warnings,
    }


def verdict(ratio: Estimate, threshold: float) -> str:
    """Each of the three needs the whole interval on its side of the threshold."""
    limit = 1 + threshold
    if ratio.low > limit:
        return "better"
    if ratio.high < 1 / limit:
        return "worse"
    return "same" if ratio.low >= 1 / limit and ratio.high <= limit else "inconclusive"


def _pairs(samples: pd.DataFrame, keys: Sequence[str], by_sample: pd.DataFrame) -> pd.DataFrame:
    """A row for each sample whose baseline was measured beside it."""
    moment = [column for column in (*keys, *_ROUND, "sample_id") if column in samples]
    named = [column for column in ("source", "case") if f"baseline_{column}" in samples]
    columns = [*moment, "unit", "verdict_threshold", *(f"baseline_{column}" for column in named)]
    rows = samples.reindex(columns=[*columns, "code_shift"]).iloc[by_sample["row"]]
    rows.attrs = {}
    rows = rows.astype(dict.fromkeys([*named, *(f"baseline_{column}" for column in named)], object))
    baselines = rows[moment].assign(
        baseline=by_sample["point"].to_numpy(), baseline_value=by_sample["value"].to_numpy()
    )
    rows = rows.assign(**{name: by_sample[name].to_numpy() for name in ("point", "value", "clean")})
    for column in named:
        rows[column] = rows[f"baseline_{column}"].where(rows[f"baseline_{column}"].notna(), rows[column])
    pairs = rows.merge(baselines, on=moment).query("point != baseline")
    quotient = pairs["value"] / pairs["baseline_value"]
    is_rate = pairs["unit"].map(higher_is_better).astype(bool)
    round_ = pairs.groupby([column for column in _ROUND if column in pairs], dropna=False).ngroup()
    pairs = pairs.assign(ratio=quotient.where(is_rate, 1 / quotient), is_rate=is_rate, round=round_)
    return pairs.dropna(subset="ratio")


def _depends_on_shift(pairs: pd.DataFrame, threshold: float) -> bool:
    """Whether rounds differ between the places of the code by far more than they do at one place."""
    rounds = pairs.groupby(["code_shift", "round"])["ratio"].median().transform(np.log)
    means = rounds.groupby(level="code_shift").transform("mean")
    shifts = rounds.index.get_level_values("code_shift").nunique()
    if shifts < 2 or len(rounds) < 3 * shifts or means.max() - means.min() <= 2 * math.log1p(threshold):
        return False
    between = ((means - rounds.mean()) ** 2).sum() / (shifts - 1)
    within = ((rounds - means) ** 2).sum() / (len(rounds) - shifts)
    return bool(between > _SHIFTS_APART * within)


def _estimate(pairs: pd.DataFrame) -> Estimate:
    """A disturbance mostly slows both of a pair alike, so all pairs count unless the clean ones object."""
    of_all, clean = _median(pairs), pairs[pairs["clean"]]
    # Within a wide interval too they may object, or the estimate would be that of a disturbed machine.
    low, high = max(of_all.low, of_all.value / _NEAR), min(of_all.high, of_all.value * _NEAR)
    outside = max((clean["ratio"] < low).sum(), (clean["ratio"] > high).sum())
    if 2 * outside - len(clean) <= _CONTRADICTION * math.sqrt(len(clean)):
        return of_all
    of_clean = _median(clean)
    if not math.isnan(of_clean.low):
        return of_clean
    low, high = clean["ratio"].quantile([0.25, 0.75])
    return Estimate(of_clean.value, min(low, of_all.low), max(high, of_all.high))


def _median(pairs: pd.DataFrame) -> Estimate:
    """Of the pairs' ratios, with a 95% interval from a sign test in which each round has one vote.

    The pairs of a round share their pages and the place of their code, so they are not independent.
    A round's vote on a candidate runs from -1, if all its ratios are lower, to 1.
    """
    ratios, round_ = pairs["ratio"].to_numpy(), pd.factorize(pairs["round"])[0]
    sizes, ordered = np.bincount(round_), np.sort(ratios)

    def excess(candidate: float, of_ties: int) -> float:
        """By how many standard errors the rounds find it too high."""
        signs = np.where(ratios == candidate, of_ties, np.sign(candidate - ratios))
        votes = np.bincount(round_, signs) / sizes
        return float(votes.sum() / (np.linalg.norm(votes) or 1))

    def least_above(errors: float) -> float:
        return float(ordered[bisect.bisect_right(ordered, errors, key=lambda ratio: excess(ratio, 1))])

    def greatest_below(errors: float) -> float:
        return float(ordered[bisect.bisect_left(ordered, errors, key=lambda ratio: excess(ratio, -1)) - 1])

    median = math.sqrt(least_above(0) * greatest_below(0))
    if len(sizes) < LEAST_ROUNDS:
        return Estimate(median, math.nan, math.nan)
    low, high = least_above(-_REACH), greatest_below(_REACH)
    return Estimate(median, min(low, median / (1 + LEAST_MARGIN)), max(high, median * (1 + LEAST_MARGIN)))
