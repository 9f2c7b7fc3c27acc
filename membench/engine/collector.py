"""Collects a run's rows, and makes the samples frame of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from membench.counters import is_counter_name
from membench.engine.conditions import conditions, warning_flags
from membench.engine.lasting import in_stretches
from membench.engine.planned import Planned, Rows
from membench.engine.request import Request
from membench.lazy import Array, np, pd
from membench.schema.columns import OPTIONAL_AXES, PLACEMENT
from membench.schema.warnings import CLEAN, warning_text
from membench.stats.medians import ENOUGH_ROUNDS, medians

_MEASURED = ("round_id", "sample_id", "thread", "cpu", "start_ns", "time_ns", "bytes", "ops", "unit")
_JUDGED = ("round_id", "sample_id", "cpu", "threads", "time_ns", "bytes", "ops", "core_width", "warnings")


class Collector:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._rows: dict[Planned, list[Rows]] = {planned: [] for planned in request.points}
        self.row_count = 0

    def add(self, planned: Planned, round_id: int, groups: Sequence[Rows]) -> None:
        is_load = groups and planned.plans[0].lasting
        for rows in in_stretches(groups, round_id) if is_load else groups:
            numbers = {"round_id": round_id, "sample_id": np.arange(_length(rows))}
            self._rows[planned].append(planned.columns | numbers | rows)
            self.row_count += _length(rows)

    def unsettled(self, precision: float) -> set[Planned]:
        """The points that lack clean rounds, or whose median's standard error is over this share of it.

        A plan whose steps have several labels is unsettled if most of them are.
        """
        rows = _table([rows for of_point in self._rows.values() for rows in of_point], _JUDGED)
        series, planned_of_series = self._series()
        rows["series"] = series
        flags = _flags(rows, series)
        rows["cost"] = rows["time_ns"] / rows["bytes"].where(rows["bytes"] > 0, rows["ops"])
        clean = rows[(conditions(flags, len(rows)) == CLEAN) & rows["cost"].between(0, np.inf, "neither")]
        rounds = clean.groupby(["series", "round_id"], as_index=False)[["cost"]].median()
        costs = medians(rounds["cost"].to_numpy(), rounds["series"].to_numpy(), len(planned_of_series))
        is_open = pd.Series((costs.count < ENOUGH_ROUNDS) | (costs.error > precision))
        shares, points = is_open.groupby(planned_of_series).mean(), list(self._rows)
        return {points[number] for number in shares.index[shares >= 0.5]}

    def _series(self) -> tuple[Array, Array]:
        """Numbers the rows of the summary. Gives each row's number, and each number's place in the plan."""
        numbers: dict[tuple[Any, ...], int] = {}
        labels, series, lengths = ("case", *self._request.experiment.labels), [], []
        for place, of_point in enumerate(self._rows.values()):
            for rows in of_point:
                series.append(numbers.setdefault((place, *map(rows.get, labels)), len(numbers)))
                lengths.append(_length(rows))
        return np.repeat(series, lengths), np.array([key[0] for key in numbers])

    def frame(self, origin: dict[str, Any], partial: bool) -> pd.DataFrame | None:
        """`origin` holds the leading columns, which say which run this is and where it ran."""
        groups = [origin | rows for of_point in self._rows.values() for rows in of_point]
        if not groups:
            return None
        experiment = self._request.experiment
        axes = [axis.column for axis in experiment.axes if axis.column not in PLACEMENT]
        present = dict.fromkeys(column for rows in groups for column in rows if column != "warnings")
        optional = [name for name in OPTIONAL_AXES if name in present]
        identifying = [*origin, "case", *axes, *experiment.labels, *optional, *PLACEMENT]
        frame = _table(groups, [*identifying, *_MEASURED, *present, "warnings"])
        frame[["start_ns", "time_ns"]] = frame[["start_ns", "time_ns"]].astype(float).round(1)
        declared = {*axes, *experiment.labels, *experiment.metrics}
        for name in filter(is_counter_name, present.keys() - declared):
            frame[name] = frame[name].astype(float)
        flags = _flags(frame, self._series()[0]) | {"partial": np.full(len(frame), partial)}
        return frame.assign(warnings=warning_text(flags, len(frame)))

    def points_of(self, row_numbers: list[int]) -> set[Planned]:
        """Of rows of the `frame`."""
        series, planned_of_series = self._series()
        points = list(self._rows)
        return {points[place] for place in planned_of_series[series[row_numbers]]}


def _flags(rows: pd.DataFrame, series: Array) -> dict[str, Array]:
    """The witness judged each sample as it went. By now more is known of the cores' own widths."""
    sample = rows.groupby([series, "round_id", "sample_id"]).ngroup().to_numpy()
    flags = warning_flags(rows, pd.factorize(rows["cpu"], use_na_sentinel=False)[0], sample)
    if "core-shared" in flags:  # on all of a sample's rows, so that a filter on `warnings` keeps it whole
        flags["core-shared"] = (np.bincount(sample, flags["core-shared"]) > 0)[sample]
    return flags


def _length(rows: Rows) -> int:
    return np.size(rows["time_ns"])


def _table(groups: Sequence[Rows], names: Sequence[str]) -> pd.DataFrame:
    lengths = list(map(_length, groups))
    return pd.DataFrame({name: _column(groups, name, lengths) for name in dict.fromkeys(names)})


def _column(groups: Sequence[Rows], name: str, lengths: list[int]) -> pd.Series:
    cells = [np.nan if (cell := rows.get(name)) is None else cell for rows in groups]
    if not any(isinstance(cell, np.ndarray | list) for cell in cells):
        return pd.Series(cells).repeat(lengths).reset_index(drop=True)
    parts = [
        cell
        if isinstance(cell, np.ndarray | list)
        else np.full(length, cell, object if isinstance(cell, str) else None)
        for cell, length in zip(cells, lengths, strict=True)
    ]
    return pd.Series(np.concatenate(parts))
