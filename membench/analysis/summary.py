"""From rounds to one value per point, with its interval and warnings."""

from __future__ import annotations

from functools import partial
from typing import Any

from membench.analysis.pairs import paired_columns
from membench.analysis.ratios import Rounds
from membench.analysis.reported_caches import MeasuredOn
from membench.analysis.rounds import Measured, measure_rounds
from membench.analysis.samples import ELSEWHERE, NO_VALUE, OTHER_MODE, STATES
from membench.engine.conditions import conditions
from membench.lazy import Array, np, pd
from membench.schema.columns import mixes_machines
from membench.schema.warnings import ALWAYS_SHOWN, CLEAN, warning_text
from membench.stats.medians import LEAST_ROUNDS
from membench.storage.csv_tables import integers
from membench.storage.run import Record, Run


def summarize(samples: pd.DataFrame) -> pd.DataFrame:
    """One row per point: `value` is the median of its least disturbed rounds' medians, `low` and `high` its
    95% interval. Where they form two modes, `other_value` and `other_share` give the rarer.

    Runs on one host are pooled. Different hosts, CPU models and methods get a row each, and a column.
    """
    rows = Run.of(samples).samples
    summary = summary_of(rows, measure_rounds(rows))
    summary.attrs = dict(samples.attrs)
    return summary


def summary_with_rounds(samples: pd.DataFrame, record: Record | None = None) -> pd.DataFrame:
    """The summary, and in the column `by_round` each point's `Rounds`, from which ratios are paired."""
    measured = measure_rounds(samples)
    summary = summary_of(samples, measured)
    cpu_model, cpu = samples[:1].reindex(columns=["cpu_model", "cpu"]).astype(object).fillna("").to_numpy()[0]
    machine = {} if mixes_machines(summary) else (record or {}).get("machine", {})
    summary.attrs = {"measured_on": MeasuredOn(cpu_model, cpu, machine)}
    if len(samples) == measured.points and not samples["start_ns"].any():
        # An imported matrix has no rounds to pair, and may have a million points.
        return summary.assign(by_round=np.full(len(summary), Rounds({}, 1, np.nan, pd.DataFrame)))
    names = _cells(samples, ["run", "round_id"], measured.row)
    round_names = zip(*(cells.tolist() for cells in names.values()), strict=True)
    values: list[dict[Any, float]] = [{} for _ in range(measured.points)]
    parts = measured.point.tolist(), measured.state.tolist(), measured.medians["value"].tolist()
    for name, point, state, value in zip(round_names, *parts, strict=True):
        if state != NO_VALUE:
            values[point][name, state] = value
    taken = np.bincount(measured.point[np.unique(measured.round, return_index=True)[1]]).tolist()
    elsewhere = _medians(measured, _is_elsewhere(measured)).reindex(columns=["crossing_ns"])["crossing_ns"]
    by_round = [
        Rounds(values[point], taken[point], crossing_ns, partial(_timeline, measured, names, point))
        for point, crossing_ns in enumerate(elsewhere.tolist())
    ]
    summary["by_round"] = pd.Series(by_round, dtype=object)
    return summary


def round_values(samples: pd.DataFrame) -> pd.DataFrame:
    """One row per point and round that counts towards the summary; `value` is the round's median."""
    measured = measure_rounds(samples)
    columns = _cells(samples, [*measured.samples.keys, "run", "round_id"], measured.row)
    columns |= {name: measured.medians[name].to_numpy() for name in ("samples", "value")}
    columns |= _cells(samples, ["unit"], measured.row)
    columns["warnings"] = warning_text(measured.warned, len(measured.row))
    order = np.argsort(measured.point, kind="stable")
    counts = measured.counted | (measured.state == OTHER_MODE)
    return pd.DataFrame(columns).iloc[order[counts[order]]].reset_index(drop=True)


def summary_of(samples: pd.DataFrame, measured: Measured) -> pd.DataFrame:
    by_state, points = measured.by_state(), np.arange(measured.points)
    own, other = by_state[points, (by_state.count > 0).argmax(axis=1)], by_state[:, OTHER_MODE]
    low, high = own.interval()
    columns = _cells(samples, measured.samples.keys, measured.row_of_point)
    columns |= {
        "rounds": measured.total(measured.counted).astype(int),
        "samples": measured.total(measured.medians["samples"].to_numpy() * measured.counted).astype(int),
        "value": np.where(own.value > 0, own.value, np.nan),  # no work was seen, which is not a speed
        "low": low,
        "high": high,
    }
    if other.count.any():
        share = np.where(other.count > 0, other.count / (other.count + own.count), np.nan)
        columns |= {"other_value": other.value, "other_share": share}
    paired, warned_of_pairs = paired_columns(samples, measured, columns)
    warned = _point_warnings(measured)
    warned |= {name: warned.get(name, False) | flags for name, flags in warned_of_pairs.items()}
    point_of_sample = measured.samples.point
    columns |= {
        **_cells(samples, ["unit"], measured.row_of_point),
        "warnings": warning_text(warned, measured.points),
        "clean_share": np.bincount(point_of_sample, ~_is_disturbed(measured)) / np.bincount(point_of_sample),
        **paired,
    }
    if "variant" in samples:
        columns["variant"] = _variants(samples, measured)
    metrics = _medians(measured, measured.counted).drop(columns=["samples", "value"])
    return pd.DataFrame(columns | {name: metrics[name].to_numpy() for name in metrics.columns})


def _medians(measured: Measured, parts: Array) -> pd.DataFrame:
    return measured.medians[parts].groupby(measured.point[parts]).median().reindex(range(measured.points))


def _is_elsewhere(measured: Measured) -> Array:
    return (measured.state >= ELSEWHERE) & (measured.state < OTHER_MODE)


def _is_disturbed(measured: Measured) -> Array:
    """By sample."""
    return conditions(measured.samples.flags, len(measured.samples.row)) != CLEAN


def _point_warnings(measured: Measured) -> dict[str, Array]:
    """Those of the counted rounds. Where these are too few to stand alone, those of most rounds too."""
    counted = measured.total(measured.counted)
    in_states = np.bincount(
        measured.point * STATES + measured.state, measured.is_best, measured.points * STATES
    )
    is_usual = measured.state == in_states.reshape(-1, STATES).argmax(axis=1)[measured.point]
    speaks = measured.counted | (is_usual & (counted < LEAST_ROUNDS)[measured.point])
    warned = {}
    for name, flags in measured.warned.items():
        if name not in ALWAYS_SHOWN:
            flags = flags & (measured.is_best if name == "near-clock-floor" else speaks)
        warned[name] = measured.total(flags) > 0
    warned["not-together"] &= counted == 0
    warned["other-placement"] = measured.total(measured.counted & _is_elsewhere(measured)) > 0
    warned["two-modes"] = measured.total(measured.state == OTHER_MODE) > 0
    return warned


def _timeline(measured: Measured, round_names: dict[str, Any], point: int) -> pd.DataFrame:
    samples = measured.samples
    names = {name: cells.to_numpy()[measured.part_of_sample] for name, cells in round_names.items()}
    timeline = samples.values.assign(**{"run": ""} | names, disturbed=_is_disturbed(measured))
    timeline = timeline.assign(start_s=samples.start_s, seconds=samples.seconds)
    return timeline[samples.point == point].sort_values("start_s")


def _cells(samples: pd.DataFrame, columns: list[str], rows: Array) -> dict[str, Any]:
    """Plain columns, whole numbers as integers, however the samples were read."""
    cells = {}
    for column in (each for each in columns if each in samples):
        taken = pd.Series(samples[column].array.take(rows).to_numpy(object, na_value=np.nan))
        cells[column] = integers(taken.infer_objects())
    return cells


def _variants(samples: pd.DataFrame, measured: Measured) -> list[str | None]:
    by_point: list[dict[str, None]] = [{} for _ in range(measured.points)]
    by_part = samples["variant"].array.take(measured.row).to_numpy(object, na_value="")
    for point, variant in zip(measured.point, by_part, strict=True):
        if variant != "":
            by_point[point][str(variant)] = None
    return [";".join(variants) or None for variants in by_point]
