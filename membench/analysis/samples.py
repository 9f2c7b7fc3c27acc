"""From rows, one for each thread, to samples: their values, their warnings and the state that each met."""

from __future__ import annotations

from dataclasses import dataclass

from membench.counters.names import counter_columns
from membench.engine.conditions import conditions, warning_flags
from membench.errors import BadInput
from membench.lazy import Array, np, pd
from membench.schema.columns import ORIGIN, SCHEMA, metric_columns, point_columns
from membench.schema.units import higher_is_better
from membench.schema.warnings import CONDITIONS, DELAYING

# A state is a condition, plus ELSEWHERE if the host had moved the CPUs; or else it is one of the last two.
ELSEWHERE = len(CONDITIONS)
OTHER_MODE, NO_VALUE = 2 * ELSEWHERE, 2 * ELSEWHERE + 1
STATES = NO_VALUE + 1
PLACEMENTS_APART = 2.0  # a line takes about five times as long to cross between two L3s as within one
WARNED_SHARE = 0.25  # of some samples; fewer cannot push their median outside the others' quartiles
_LEAST_OVERLAP = 0.1  # of a sample; threads that share less of it took turns
_LEAST_SHARE_OF_CALLS = 0.2
_LINE_BYTES = 64
_OVERLAP, _START, _SPAN, _IS_RATE = " overlap", " start", " span", " rate"  # no file has such columns
_CHOOSING_CPUS = (*ORIGIN, "experiment", "threads", "placement", "from_cpu", "to_cpu", "cpu_node")


@dataclass(frozen=True)
class Samples:
    """Each array has an element for each sample. Points and rounds are numbered as they first appear."""

    keys: list[str]  # the columns that identify a point
    row: Array  # its first
    point: Array
    round: Array  # of all points: no two points share a number
    state: Array
    is_rate: Array
    calls: Array  # of a user's kernel, over which it is the mean; otherwise NaN
    values: pd.DataFrame  # `value`, the metrics, and the counts per line
    flags: dict[str, Array]  # by warning
    start_s: Array
    seconds: Array


def read_samples(rows: pd.DataFrame) -> Samples:
    if "schema" in rows and (newest := np.nanmax(_numbers(rows, "schema"))) > SCHEMA:
        raise BadInput(f"the samples have schema {newest:g}, newer than {SCHEMA}: upgrade membench")
    keys = point_columns(rows)
    point = number_groups(rows, [*keys, "unit"])
    round_ = number_groups(rows, ["run", "round_id"], point)
    sample = number_groups(rows, ["sample_id"], round_)
    distinct, first = _without_repeats(rows, sample), first_rows(sample)
    values = _sample_values(rows, sample, distinct)

    by_row = warning_flags(
        rows.iloc[distinct], number_groups(rows, ["run", "cpu"])[distinct], sample[distinct]
    )
    by_row.pop("unstable", None)  # a conclusion that 0.1.0 saved with its samples
    flags = {name: np.bincount(sample[distinct], flag) > 0 for name, flag in by_row.items()}
    none = np.zeros(len(first), bool)

    # A sample that lost some threads' rows would show a fraction of the true rate.
    threads = pd.Series(np.bincount(sample[distinct]))
    run = number_groups(rows, ["run"], point)[first]
    incomplete = (threads < threads.groupby(run).transform("max")).to_numpy()
    timeless = np.bincount(sample, _numbers(rows, "time_ns") <= 0) > 0
    held_back = np.any([flags.get(name, none) for name in DELAYING], axis=0)
    apart = held_back & (values.pop(_OVERLAP).to_numpy() < _LEAST_OVERLAP)
    no_value = incomplete | apart | _too_coarse(timeless, round_[first], run)
    no_value |= flags.get("residence-unknown", none) | values["value"].isna().to_numpy()
    calls = _numbers(rows.reindex(columns=["averaged_calls"]), "averaged_calls")[first]
    # The engine lengthens the samples of a kernel that does some work only now and then, and keeps them so.
    no_value |= calls < _LEAST_SHARE_OF_CALLS * pd.Series(calls).groupby(run).transform("last").to_numpy()

    elsewhere = none
    if "crossing_ns" in values:
        team = number_groups(rows.iloc[first], list(_CHOOSING_CPUS))
        elsewhere = _placed_elsewhere(values["crossing_ns"].mask(flags.get("smt-siblings", none)), team)
    state = np.where(no_value, NO_VALUE, conditions(flags, len(first)) + ELSEWHERE * elsewhere)
    seen = {
        "near-clock-floor": timeless,
        "partial": incomplete,
        "cpus-moved": elsewhere,
        "not-together": apart,
    }
    flags |= {name: flags.get(name, none) | flag for name, flag in seen.items()}
    start_s, seconds = (values.pop(name).to_numpy() / 1e9 for name in (_START, _SPAN))
    is_rate = values.pop(_IS_RATE).to_numpy(bool)
    return Samples(
        keys, first, point[first], round_[first], state, is_rate, calls, values, flags, start_s, seconds
    )


def pooled(values: Array, calls: Array, is_rate: Array, group: Array) -> Array:
    """Each group's value over all its calls, so that work which only some of them do counts in full."""
    power = np.where(is_rate, -1.0, 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_cost = np.bincount(group, values**power * calls) / np.bincount(group, calls)
        return mean_cost ** np.sign(np.bincount(group, power))


def _placed_elsewhere(crossing_ns: pd.Series, team: Array) -> Array:
    """Samples for which the host had put the CPUs much nearer or further apart than for most of `team`'s."""
    usual = crossing_ns.groupby(team).transform("quantile", 0.5, interpolation="lower")
    return ((crossing_ns / usual > PLACEMENTS_APART) | (usual / crossing_ns > PLACEMENTS_APART)).to_numpy()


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


def first_rows(groups: Array) -> Array:
    """Where each group first appears, for groups numbered in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def _without_repeats(samples: pd.DataFrame, sample: Array) -> Array:
    """The rows to count. A run that was concatenated twice must not double its rates."""
    slot = number_groups(samples, ["thread"], sample)
    rows = first_rows(slot)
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
    unit = codes[first_rows(sample_of_row)]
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
        columns[_START], columns[_SPAN], columns[_IS_RATE] = earliest, latest - earliest, is_rate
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


def _too_coarse(timeless: Array, round_of_sample: Array, run_of_sample: Array) -> Array:
    """Where the clock missed some samples, those that happened to span a tick look far too slow."""
    in_bad_round = (np.bincount(round_of_sample, timeless) > 0)[round_of_sample]
    share = np.bincount(run_of_sample, in_bad_round) / np.bincount(run_of_sample)
    return in_bad_round | (share > WARNED_SHARE)[run_of_sample]
