"""From rows to samples, from samples to rounds, and from rounds to one value per point."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from membench.counters.names import counter_columns
from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import REQUIRED, SCHEMA, metric_columns, point_columns, split_names
from membench.schema.units import higher_is_better
from membench.schema.warnings import ALWAYS_SHOWN, SETTING_ASIDE, WARNINGS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

LEAST_ROUNDS = 6  # with fewer, not even the extremes hold the median 95% of the time
_LINE_BYTES = 64
_LEAST_CLEAN_SAMPLES = 3
_RUNS_APART = 1.15
_WARNED_SHARE = 0.25  # of a round's samples; fewer cannot push its median outside the others' quartiles


def summarize(samples: pd.DataFrame) -> pd.DataFrame:
    """One row per point: `value` is the median of its rounds' medians, `low` and `high` its 95% interval.

    Runs on one host are pooled. Different hosts, CPU models and methods get a row each, and a column.
    """
    return summary_with_rounds(samples)[0]


def summary_with_rounds(samples: pd.DataFrame) -> tuple[pd.DataFrame, list[Array]]:
    """The summary, and for each of its rows the values of its rounds, least first."""
    measured = _measure(samples)
    point, count = measured.point_of_round, len(measured.first_row_of_point)
    used = measured.rounds["samples"].to_numpy() > 0
    medians = measured.rounds.groupby(point).median()
    rounds = np.bincount(point[used], minlength=count)
    values = measured.rounds["value"].to_numpy()[used]
    ordered = values[np.lexsort((values, point[used]))]
    low, high = _median_intervals(ordered, rounds)

    warned = {name: np.bincount(point, flags) > 0 for name, flags in measured.warned.items()}
    warned["unstable"] = warned.get("unstable", False) | _runs_disagree(samples, measured)

    columns = _cells(samples, measured.keys, measured.first_row_of_point)
    columns |= {
        "rounds": rounds,
        "samples": np.bincount(point, measured.rounds["samples"], count).astype(int),
        "value": medians["value"].to_numpy(),
        "low": low,
        "high": high,
        **_cells(samples, ["unit"], measured.first_row_of_point),
        "warnings": _warning_text(warned, count),
    }
    if "variant" in samples:
        columns["variant"] = _variants(samples["variant"], measured)
    columns |= {
        name: medians[name].to_numpy() for name in medians.columns if name not in ("samples", "value")
    }
    summary = pd.DataFrame(columns)
    summary.attrs = dict(samples.attrs)
    if "cpu_model" in samples and "cpu_model" not in summary and pd.notna(samples["cpu_model"].iloc[0]):
        summary.attrs["cpu_model"] = samples["cpu_model"].iloc[0]
    if "cpu" in samples:
        summary.attrs["first_cpu"] = samples["cpu"].iloc[:1].tolist()[0]
    return summary, np.split(ordered, np.cumsum(rounds)[:-1])


def round_values(samples: pd.DataFrame) -> pd.DataFrame:
    """One row per point and round that counts towards the summary; `value` is the round's median."""
    measured = _measure(samples)
    rows = measured.first_row_of_round
    columns = _cells(samples, [*measured.keys, "run", "round_id"], rows)
    columns |= {name: measured.rounds[name].to_numpy() for name in ("samples", "value")}
    columns |= _cells(samples, ["unit"], rows)
    columns["warnings"] = _warning_text(measured.warned, len(rows))
    columns |= {name: measured.rounds[name].to_numpy() for name in measured.rounds.columns}
    order = np.argsort(measured.point_of_round, kind="stable")
    return pd.DataFrame(columns).iloc[order[columns["samples"][order] > 0]].reset_index(drop=True)


@cache
def interval_rank(count: int) -> int:
    """The largest k for which the kth least and kth greatest of `count` values hold their median 95% of
    the time, whatever their distribution; 0 if there is none."""
    rank, ways, tail = 0, 1, 1  # `tail` of the 2**count outcomes have at most `rank` values below the median
    while tail * 40 <= 1 << count:
        rank += 1
        ways = ways * (count - rank + 1) // rank
        tail += ways
    return rank


@dataclass(frozen=True)
class _Measured:
    """Points and rounds are numbered in order of first appearance."""

    keys: list[str]
    first_row_of_point: Array
    first_row_of_round: Array
    point_of_round: Array
    rounds: pd.DataFrame  # `samples` used (0: the round is left out), and medians
    warned: dict[str, Array]  # by round


def _measure(samples: pd.DataFrame) -> _Measured:
    _require_samples(samples)
    keys = point_columns(samples)
    point = _number_groups(samples, [*keys, "unit"])
    round_ = _number_groups(samples, ["run", "round_id"], point)
    sample = _number_groups(samples, ["sample_id"], round_)
    counted = _without_repeats(samples, sample)
    first_row_of_round = _first_rows(round_)
    point_of_round, round_of_sample = point[first_row_of_round], round_[_first_rows(sample)]

    values = _sample_values(samples, sample, counted)
    flags = _sample_warnings(samples["warnings"], sample)
    none = np.zeros(len(values), bool)
    # A sample that lost some threads' rows would show a fraction of the true rate.
    threads = pd.Series(np.bincount(sample[counted]))
    run_of_sample = _number_groups(samples, ["run"], point)[_first_rows(sample)]
    whole = (threads == threads.groupby(run_of_sample).transform("max")).to_numpy()
    timeless = np.bincount(sample, _numbers(samples, "time_ns") <= 0) > 0
    unknown = flags.get("residence-unknown", none) | values["value"].isna().to_numpy()
    valid = whole & ~unknown & ~_too_coarse(timeless, round_of_sample, run_of_sample)
    disturbed = np.any([flags.get(name, none) for name in SETTING_ASIDE], axis=0)
    used = _samples_to_use(valid, disturbed, round_of_sample, point_of_round)

    rounds = values[used].groupby(round_of_sample[used]).median().reindex(range(len(point_of_round)))
    rounds.insert(0, "samples", np.bincount(round_of_sample, used).astype(int))
    least = np.maximum(_WARNED_SHARE * rounds["samples"].to_numpy(), 1)
    warned = {
        name: np.bincount(round_of_sample, flag) > 0
        if name in ALWAYS_SHOWN
        else np.bincount(round_of_sample, flag & used) >= least
        for name, flag in flags.items()
    }
    for name, lost in (("near-clock-floor", timeless), ("partial", ~whole)):
        warned[name] = warned.get(name, False) | (np.bincount(round_of_sample, lost) > 0)
    return _Measured(keys, _first_rows(point), first_row_of_round, point_of_round, rounds, warned)


def _runs_disagree(samples: pd.DataFrame, measured: _Measured) -> Array:
    """By point: whether two of its pooled runs lie clearly apart, so that neither saw their median."""
    apart = np.zeros(len(measured.first_row_of_point), bool)
    run = _number_groups(samples.iloc[measured.first_row_of_round], ["run"])
    if run.max() > 0:
        by_run = measured.rounds["value"].groupby([measured.point_of_round, run])
        lower, upper = (
            by_run.quantile(share)[by_run.count() >= 3].groupby(level=0) for share in (0.25, 0.75)
        )
        gap = lower.max() / upper.min()
        apart[gap.index[gap > _RUNS_APART]] = True
    return apart


def _require_samples(samples: pd.DataFrame) -> None:
    if not isinstance(samples, pd.DataFrame):
        raise BadInput(f"samples are a DataFrame, not {type(samples).__name__}: see membench.load")
    if missing := [column for column in REQUIRED if column not in samples]:
        raise BadInput(f"the frame lacks {', '.join(missing)}: pass samples from membench.run or load")
    if samples.empty:
        raise BadInput("there are no samples: pass at least one row")
    if "schema" in samples and (newest := np.nanmax(_numbers(samples, "schema"))) > SCHEMA:
        raise BadInput(f"the samples have schema {newest:g}, newer than {SCHEMA}: upgrade membench")


def _number_groups(frame: pd.DataFrame, columns: list[str], within: Array | None = None) -> Array:
    groups = np.zeros(len(frame), np.int64) if within is None else within
    for column in columns:
        if column in frame:
            codes, distinct = _codes(frame[column])
            if (int(groups.max()) + 1) * distinct >= 1 << 62:
                groups = pd.factorize(groups)[0]
            groups = groups * distinct + codes
    return pd.factorize(groups)[0]


def _codes(cells: pd.Series) -> tuple[Array, int]:
    """A number for each cell, and a bound on them. Hashing is slow, and most columns need none."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.codes.to_numpy(np.int64) + 1, len(cells.dtype.categories) + 1
    if cells.dtype == np.int64 and cells.min() >= 0 and (most := int(cells.max())) < 1 << 31:
        return cells.to_numpy(), most + 1
    codes, distinct = pd.factorize(cells)
    return codes + 1, len(distinct) + 1


def _first_rows(groups: Array) -> Array:
    """Where each group first appears, for groups numbered in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def _without_repeats(samples: pd.DataFrame, sample: Array) -> Array:
    """The rows to count. A run that was concatenated twice must not double its rates."""
    slot = _number_groups(samples, ["thread"], sample)
    rows = _first_rows(slot)
    if len(rows) < len(samples) and _number_groups(samples, ["start_ns", "time_ns"], slot).max() >= len(rows):
        raise BadInput(
            "several rows have the same point, run, round_id, sample_id and thread but different times: "
            "restore the column that told them apart, or give each run its own `run`"
        )
    return rows


def _numbers(samples: pd.DataFrame, column: str) -> Array:
    try:
        return samples[column].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise BadInput(
            f"the column {column} holds text: mend it, and open files with membench.load"
        ) from None


def _sample_values(samples: pd.DataFrame, sample_of_row: Array, rows: Array) -> pd.DataFrame:
    """Each sample's value, metrics and counts per line; NaN where there is none."""
    sample = sample_of_row[rows]
    start, time, size, ops = (_numbers(samples, c)[rows] for c in ("start_ns", "time_ns", "bytes", "ops"))
    time = np.where(time > 0, time, np.nan)
    threads = np.bincount(sample)
    earliest, latest = np.full(len(threads), np.inf), np.full(len(threads), -np.inf)
    codes, units = pd.factorize(samples["unit"], use_na_sentinel=False)
    unit = codes[_first_rows(sample_of_row)]
    is_rate = np.array([higher_is_better(str(name)) for name in units])[unit]
    is_flops = np.array([str(name).startswith("GFLOP") for name in units])[unit]

    with np.errstate(divide="ignore", invalid="ignore"):
        np.minimum.at(earliest, sample, start)
        np.maximum.at(latest, sample, start + time)
        all_bytes, all_ops = np.bincount(sample, size), np.bincount(sample, ops)
        rate = np.where(is_flops, all_ops, all_bytes) / (latest - earliest)
        columns = {"value": np.where(is_rate, rate, np.bincount(sample, time / ops) / threads)}
        for name in metric_columns(samples):
            metric = _numbers(samples, name)[rows]
            columns[name] = np.bincount(sample, np.nan_to_num(metric)) / np.bincount(
                sample, ~np.isnan(metric)
            )
        lines = np.where(all_bytes > 0, all_bytes / _LINE_BYTES, all_ops)
        for name in counter_columns(samples):
            columns[f"{name}_per_line"] = np.bincount(sample, _numbers(samples, name)[rows]) / lines
    return pd.DataFrame(
        {name: np.where(np.isfinite(cells), cells, np.nan) for name, cells in columns.items()}
    )


def _sample_warnings(cells: pd.Series, sample: Array) -> dict[str, Array]:
    codes, texts = pd.factorize(cells, use_na_sentinel=False)
    names = [split_names([text]) for text in texts]
    return {
        name: np.bincount(sample, np.array([name in held for held in names])[codes]) > 0
        for name in split_names(texts)
        if name != "ok"
    }


def _too_coarse(timeless: Array, round_of_sample: Array, run_of_sample: Array) -> Array:
    """Where the clock missed some samples, those that happened to span a tick look far too slow."""
    in_bad_round = (np.bincount(round_of_sample, timeless) > 0)[round_of_sample]
    share = np.bincount(run_of_sample, in_bad_round) / np.bincount(run_of_sample)
    return in_bad_round | (share > _WARNED_SHARE)[run_of_sample]


def _samples_to_use(valid: Array, disturbed: Array, round_of_sample: Array, point_of_round: Array) -> Array:
    """Leaves out disturbed samples, and then wholly disturbed rounds, while enough clean ones remain."""
    clean = valid & ~disturbed
    valid_count, clean_count = np.bincount(round_of_sample, valid), np.bincount(round_of_sample, clean)
    round_is_clean = clean_count >= np.clip(valid_count / 2, 1, _LEAST_CLEAN_SAMPLES)
    rounds = np.bincount(point_of_round, valid_count > 0)
    needed = np.where(rounds >= LEAST_ROUNDS, LEAST_ROUNDS, rounds // 2 + 1)
    enough = np.bincount(point_of_round, round_is_clean) >= needed
    keep_disturbed = ~round_is_clean & ~enough[point_of_round]
    return (clean & round_is_clean[round_of_sample]) | (valid & keep_disturbed[round_of_sample])


def _median_intervals(ordered: Array, counts: Array) -> tuple[Array, Array]:
    ordered = np.append(ordered, np.nan)
    ends = np.cumsum(counts)
    rank = np.array([interval_rank(count) for count in counts.tolist()])
    return ordered[np.where(rank, ends - counts + rank - 1, -1)], ordered[np.where(rank, ends - rank, -1)]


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


def _variants(cells: pd.Series, measured: _Measured) -> list[str | None]:
    by_point: list[dict[str, None]] = [{} for _ in measured.first_row_of_point]
    by_round = cells.array.take(measured.first_row_of_round).to_numpy(object, na_value="")
    for point, variant in zip(measured.point_of_round, by_round, strict=True):
        if variant != "":
            by_point[point][str(variant)] = None
    return [";".join(variants) or None for variants in by_point]
