"""From rows to samples, from samples to rounds, and which rounds count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from membench.analysis import selection
from membench.counters.names import counter_columns
from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import ORIGIN, REQUIRED, SCHEMA, metric_columns, point_columns, split_names
from membench.schema.units import higher_is_better
from membench.schema.warnings import ALWAYS_SHOWN, SETTING_ASIDE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_LINE_BYTES = 64
_OVERLAP, _START, _SPAN = " overlap", " start", " span"  # no column of a file has these names
_WARNED_SHARE = 0.25  # of a round's samples; fewer cannot push its median outside the others' quartiles
_CHOOSING_CPUS = (*ORIGIN, "experiment", "threads", "placement", "from_cpu", "to_cpu", "cpu_node")


@dataclass(frozen=True)
class Measured:
    """Points and rounds are numbered in order of first appearance. Most arrays are by round."""

    keys: list[str]
    first_row_of_point: Array
    first_row_of_round: Array
    point_of_round: Array
    rounds: pd.DataFrame  # the number of its least disturbed `samples`, and their medians
    harm: Array  # of those samples
    counted: Array  # no round of its point was less harmed
    pooled: Array  # counted, or disturbed but in the same placement
    warned: dict[str, Array]
    clean_share: Array
    by_sample: pd.DataFrame  # those that could be paired
    timeline: pd.DataFrame  # every sample's round, time, value and metrics

    @property
    def points(self) -> int:
        return len(self.first_row_of_point)

    def rounds_by_point(self) -> list[Array]:
        order = np.argsort(self.point_of_round, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.point_of_round))[:-1])

    def total(self, by_round: Array) -> Array:
        return np.bincount(self.point_of_round, by_round, self.points)


def measure_rounds(samples: pd.DataFrame) -> Measured:
    _require_samples(samples)
    keys = point_columns(samples)
    point = number_groups(samples, [*keys, "unit"])
    round_ = number_groups(samples, ["run", "round_id"], point)
    sample = number_groups(samples, ["sample_id"], round_)
    distinct_rows = _without_repeats(samples, sample)
    first_row_of_round, first_row_of_sample = _first_rows(round_), _first_rows(sample)
    point_of_round, round_of_sample = point[first_row_of_round], round_[first_row_of_sample]

    values = _sample_values(samples, sample, distinct_rows)
    flags = _sample_warnings(samples["warnings"], sample)
    none = np.zeros(len(values), bool)
    # A sample that lost some threads' rows would show a fraction of the true rate.
    threads = pd.Series(np.bincount(sample[distinct_rows]))
    run_of_sample = number_groups(samples, ["run"], point)[first_row_of_sample]
    whole = (threads == threads.groupby(run_of_sample).transform("max")).to_numpy()
    timeless = np.bincount(sample, _numbers(samples, "time_ns") <= 0) > 0
    unknown = flags.get("residence-unknown", none) | values["value"].isna().to_numpy()
    apart = selection.not_together(flags, values.pop(_OVERLAP).to_numpy())
    times = {"start_s": values.pop(_START) / 1e9, "seconds": values.pop(_SPAN) / 1e9}
    valid = whole & ~unknown & ~apart & ~_too_coarse(timeless, round_of_sample, run_of_sample)
    elsewhere = none
    if "crossing_ns" in values:
        team = number_groups(samples.iloc[first_row_of_sample], list(_CHOOSING_CPUS))
        on_one_core = flags.get("smt-siblings", none)
        elsewhere = selection.placed_elsewhere(values["crossing_ns"].to_numpy(), on_one_core, team)

    harm = selection.harm_of_samples(flags, valid, elsewhere)
    round_harm = selection.least_by_group(harm, round_of_sample)
    point_harm = selection.least_by_group(round_harm, point_of_round)[point_of_round]
    used = valid & (harm == round_harm[round_of_sample])
    counted = (round_harm == point_harm) & (round_harm < selection.INVALID)

    rounds = values[used].groupby(round_of_sample[used]).median().reindex(range(len(point_of_round)))
    rounds.insert(0, "samples", np.bincount(round_of_sample, used).astype(int))
    least = np.maximum(_WARNED_SHARE * rounds["samples"].to_numpy(), 1)
    warned = {
        name: np.bincount(round_of_sample, flag) > 0
        if name in ALWAYS_SHOWN
        else np.bincount(round_of_sample, flag & used) >= least
        for name, flag in flags.items()
    }
    observed_here = {"near-clock-floor": timeless, "partial": ~whole, "cpus-moved": elsewhere}
    for name, flag in (observed_here | {"not-together": apart}).items():
        warned[name] = warned.get(name, False) | (np.bincount(round_of_sample, flag) > 0)

    point_of_sample = point[first_row_of_sample]
    undisturbed = ~np.any([flags.get(name, none) for name in SETTING_ASIDE], axis=0)
    by_sample = {"row": first_row_of_sample, "point": point_of_sample, "value": values["value"]}
    return Measured(
        keys,
        _first_rows(point),
        first_row_of_round,
        point_of_round,
        rounds,
        round_harm,
        counted,
        pooled=counted | (round_harm < selection.ELSEWHERE),
        warned=warned,
        clean_share=np.bincount(point_of_sample, undisturbed) / np.bincount(point_of_sample),
        by_sample=pd.DataFrame(by_sample | {"clean": harm == 0})[harm < selection.ELSEWHERE],
        timeline=values.assign(round=round_of_sample, disturbed=~undisturbed, **times),
    )


def _require_samples(samples: pd.DataFrame) -> None:
    if not isinstance(samples, pd.DataFrame):
        raise BadInput(f"samples are a DataFrame, not {type(samples).__name__}: see membench.load")
    if missing := [column for column in REQUIRED if column not in samples]:
        raise BadInput(f"the frame lacks {', '.join(missing)}: pass samples from membench.run or load")
    if samples.empty:
        raise BadInput("there are no samples: pass at least one row")
    if "schema" in samples and (newest := np.nanmax(_numbers(samples, "schema"))) > SCHEMA:
        raise BadInput(f"the samples have schema {newest:g}, newer than {SCHEMA}: upgrade membench")


def number_groups(frame: pd.DataFrame, columns: list[str], within: Array | None = None) -> Array:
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
    slot = number_groups(samples, ["thread"], sample)
    rows = _first_rows(slot)
    if len(rows) < len(samples) and number_groups(samples, ["start_ns", "time_ns"], slot).max() >= len(rows):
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
    """Each sample's value, metrics and counts per line, and the share of it in which all its threads ran.

    NaN where there is none.
    """
    sample = sample_of_row[rows]
    start, time, size, ops = (_numbers(samples, c)[rows] for c in ("start_ns", "time_ns", "bytes", "ops"))
    time = np.where(time > 0, time, np.nan)
    threads = np.bincount(sample)
    earliest, latest = np.full(len(threads), np.inf), np.full(len(threads), -np.inf)
    last_start, first_end = latest.copy(), earliest.copy()
    codes, units = pd.factorize(samples["unit"], use_na_sentinel=False)
    unit = codes[_first_rows(sample_of_row)]
    is_rate = np.array([higher_is_better(str(name)) for name in units])[unit]
    is_flops = np.array([str(name).startswith("GFLOP") for name in units])[unit]

    with np.errstate(divide="ignore", invalid="ignore"):
        np.minimum.at(earliest, sample, start)
        np.maximum.at(latest, sample, start + time)
        np.maximum.at(last_start, sample, start)
        np.minimum.at(first_end, sample, start + time)
        all_bytes, all_ops = np.bincount(sample, size), np.bincount(sample, ops)
        rate = np.where(is_flops, all_ops, all_bytes) / (latest - earliest)
        columns = {"value": np.where(is_rate, rate, np.bincount(sample, time / ops) / threads)}
        columns[_OVERLAP] = (first_end - last_start) / (latest - earliest)
        columns[_START], columns[_SPAN] = earliest, latest - earliest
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
