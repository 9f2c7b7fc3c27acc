"""From rounds to one value per point, with its interval and warnings."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from membench.analysis import pairs, selection
from membench.analysis.intervals import LEAST_CLEAN_ROUNDS, LEAST_ROUNDS, median_interval, rank_intervals
from membench.analysis.ratios import Rounds
from membench.analysis.reported_caches import MeasuredOn
from membench.analysis.rounds import Measured, measure_rounds, number_groups
from membench.lazy import np, pd
from membench.schema.units import higher_is_better
from membench.schema.warnings import ALWAYS_SHOWN, WARNINGS
from membench.storage.run import Record, Run

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_RUNS_APART = 1.15


def summarize(samples: pd.DataFrame) -> pd.DataFrame:
    """One row per point: `value` is the median of its least disturbed rounds' medians, `low` and `high` its
    95% interval.

    Runs on one host are pooled. Different hosts, CPU models and methods get a row each, and a column.
    """
    run = Run.of(samples)
    summary = _summary(run.samples, measure_rounds(run.samples))
    summary.attrs = dict(samples.attrs)
    return summary


def summary_with_rounds(samples: pd.DataFrame, record: Record | None = None) -> pd.DataFrame:
    """The summary, and in the column `by_round` each point's `Rounds`, from which ratios are paired."""
    measured = measure_rounds(samples)
    summary = _summary(samples, measured)
    names = _cells(samples, ["run", "round_id"], measured.first_row_of_round)
    name_of_round = list(zip(*(cells.tolist() for cells in names.values()), strict=True))
    values, crossings, clocks = (
        measured.rounds.reindex(columns=["value", "crossing_ns", "measured_ghz"]).to_numpy(float).T
    )
    elsewhere = (measured.harm < selection.INVALID) & ~measured.pooled

    def named(rounds: Array, cells: Array = values) -> dict[Any, float]:
        return {name_of_round[index]: float(cells[index]) for index in rounds.tolist()}

    by_round = []
    for point, own in enumerate(measured.rounds_by_point()):
        away = own[elsewhere[own]]
        crossing_ns = float(np.median(crossings[away])) if len(away) else np.nan
        counted, every = own[measured.counted[own]], own[measured.pooled[own]]
        ghz, timeline = named(counted, clocks), partial(_timeline, measured, names, point)
        by_round.append(
            Rounds(named(counted), named(every), len(own), named(away), crossing_ns, ghz, timeline)
        )
    summary["by_round"] = pd.Series(by_round, dtype=object)
    cpu_model, cpu = samples.reindex(columns=["cpu_model", "cpu"])[:1].astype(object).fillna("").to_numpy()[0]
    summary.attrs = {"measured_on": MeasuredOn(cpu_model, cpu, (record or {}).get("machine", {}))}
    return summary


def _timeline(measured: Measured, names_of_rounds: dict[str, Any], point: int) -> pd.DataFrame:
    samples = measured.timeline[measured.point_of_round[measured.timeline["round"]] == point]
    names = {name: cells.to_numpy()[samples["round"]] for name, cells in names_of_rounds.items()}
    return samples.assign(**{"run": ""} | names).drop(columns="round").sort_values("start_s")


def round_values(samples: pd.DataFrame) -> pd.DataFrame:
    """One row per point and round that counts towards the summary; `value` is the round's median."""
    measured = measure_rounds(samples)
    rows = measured.first_row_of_round
    columns = _cells(samples, [*measured.keys, "run", "round_id"], rows)
    columns |= {name: measured.rounds[name].to_numpy() for name in ("samples", "value")}
    columns |= _cells(samples, ["unit"], rows)
    columns["warnings"] = _warning_text(measured.warned, len(rows))
    columns |= {name: measured.rounds[name].to_numpy() for name in measured.rounds.columns}
    order = np.argsort(measured.point_of_round, kind="stable")
    return pd.DataFrame(columns).iloc[order[measured.counted[order]]].reset_index(drop=True)


def _summary(samples: pd.DataFrame, measured: Measured) -> pd.DataFrame:
    counted = measured.counted
    medians = measured.rounds[counted].groupby(measured.point_of_round[counted]).median()
    medians = medians.reindex(range(measured.points))
    columns = _cells(samples, measured.keys, measured.first_row_of_point)
    units = _cells(samples, ["unit"], measured.first_row_of_point)
    low, high = _intervals(measured)
    if "measured_ghz" in medians:
        is_rate = np.array([higher_is_better(str(unit)) for unit in units["unit"]])
        low, high = _with_drift_of_clock(low, high, medians, is_rate, measured)
    columns |= {
        "rounds": measured.total(counted).astype(int),
        "samples": measured.total(measured.rounds["samples"].to_numpy() * counted).astype(int),
        "value": medians["value"].to_numpy(),
        "low": low,
        "high": high,
        **units,
        "warnings": _point_warnings(samples, measured),
        "clean_share": measured.clean_share,
    }
    columns |= pairs.paired_columns(samples, measured.keys, measured.by_sample, columns)
    if "variant" in samples:
        columns["variant"] = _variants(samples["variant"], measured)
    columns |= {
        name: medians[name].to_numpy() for name in medians.columns if name not in ("samples", "value")
    }
    return pd.DataFrame(columns)


def _intervals(measured: Measured) -> tuple[Array, Array]:
    values, counted, pooled = measured.rounds["value"].to_numpy(), measured.counted, measured.pooled
    low, high = rank_intervals(values[counted], measured.point_of_round[counted], measured.points)
    few_clean = np.flatnonzero(np.isnan(low) & (measured.total(pooled) >= LEAST_ROUNDS))
    by_point = measured.rounds_by_point() if len(few_clean) else []
    for point in few_clean:
        own = by_point[point]
        low[point], high[point] = median_interval(values[own[counted[own]]], values[own[pooled[own]]])
    return low, high


def _with_drift_of_clock(
    low: Array, high: Array, medians: pd.DataFrame, is_rate: Array, measured: Measured
) -> tuple[Array, Array]:
    """The next run may meet any clock that this one's rounds met."""
    clocks = measured.rounds["measured_ghz"].groupby(measured.point_of_round)
    slowest, fastest = (
        (clocks.quantile(share) / medians["measured_ghz"]).fillna(1).to_numpy() for share in (0.1, 0.9)
    )
    value = medians["value"].to_numpy()
    return (
        np.minimum(low, value * np.where(is_rate, slowest, 1 / fastest)),
        np.maximum(high, value * np.where(is_rate, fastest, 1 / slowest)),
    )


def _point_warnings(samples: pd.DataFrame, measured: Measured) -> list[str]:
    """Those of the counted rounds. Where these are too few to stand alone, those of the others too."""
    counted = measured.total(measured.counted)
    speaks = measured.counted | (counted < LEAST_CLEAN_ROUNDS)[measured.point_of_round]
    warned = {}
    for name, flags in measured.warned.items():
        of_any_round = name in ALWAYS_SHOWN or name == "near-clock-floor"
        warned[name] = measured.total(flags if of_any_round else flags & speaks) > 0
    warned["not-together"] &= counted == 0
    warned["other-placement"] = measured.total(measured.counted & (measured.harm >= selection.ELSEWHERE)) > 0
    warned["unstable"] = warned.get("unstable", False) | _runs_disagree(samples, measured)
    return _warning_text(warned, measured.points)


def _runs_disagree(samples: pd.DataFrame, measured: Measured) -> Array:
    """By point: whether two of its pooled runs lie clearly apart, so that neither saw their median."""
    apart = np.zeros(len(measured.first_row_of_point), bool)
    run = number_groups(samples.iloc[measured.first_row_of_round], ["run"])
    if run.max() > 0:
        by_run = measured.rounds["value"].where(measured.counted).groupby([measured.point_of_round, run])
        lower, upper = (
            by_run.quantile(share)[by_run.count() >= 3].groupby(level=0) for share in (0.25, 0.75)
        )
        gap = lower.max() / upper.min()
        apart[gap.index[gap > _RUNS_APART]] = True
    return apart


def _cells(samples: pd.DataFrame, columns: list[str], rows: Array) -> dict[str, Any]:
    """Plain columns, whole numbers as integers, however the samples were read."""
    cells = {}
    for column in columns:
        if column not in samples:
            continue
        taken = pd.Series(samples[column].array.take(rows).to_numpy(object, na_value=np.nan)).infer_objects()
        if taken.dtype.kind == "f" and (taken % 1 == 0).all():
            taken = taken.astype(np.int64)
        cells[column] = taken
    return cells


def _warning_text(flags: dict[str, Array], count: int) -> list[str]:
    names = [name for name in dict.fromkeys([*WARNINGS, *sorted(flags)]) if name in flags]
    text = np.full(count, "", object)
    for name in names:
        text[flags[name]] += f";{name}"
    return [cell[1:] or "ok" for cell in text]


def _variants(cells: pd.Series, measured: Measured) -> list[str | None]:
    by_point: list[dict[str, None]] = [{} for _ in measured.first_row_of_point]
    by_round = cells.array.take(measured.first_row_of_round).to_numpy(object, na_value="")
    for point, variant in zip(measured.point_of_round, by_round, strict=True):
        if variant != "":
            by_point[point][str(variant)] = None
    return [";".join(variants) or None for variants in by_point]
