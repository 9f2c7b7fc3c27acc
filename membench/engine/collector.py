"""Collects a run's rows, and makes the samples frame of them."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from membench.counters import is_counter_name
from membench.engine.back_end import Rows
from membench.engine.planner import Planned
from membench.engine.request import Request
from membench.engine.stability import is_noisy, is_unstable
from membench.lazy import np, pd
from membench.schema.columns import OPTIONAL_AXES, PLACEMENT
from membench.schema.warnings import SETTING_ASIDE

_MEASURED = ("round_id", "sample_id", "thread", "cpu", "start_ns", "time_ns", "bytes", "ops", "unit")
Labels = tuple[Any, ...]


class Collector:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._rows: dict[Planned, list[Rows]] = {planned: [] for planned in request.points}
        self._costs: dict[Planned, dict[Labels, list[float]]] = {p: defaultdict(list) for p in request.points}
        self.row_count = 0

    def add(self, planned: Planned, round_id: int, groups: Sequence[Rows]) -> None:
        by_labels: dict[Labels, list[float]] = defaultdict(list)
        for rows in groups:
            rows.setdefault("sample_id", np.arange(np.size(rows["time_ns"])))
            rows["round_id"] = round_id
            self.row_count += np.size(rows["time_ns"])
            by_labels[self._labels(rows)] += _clean_costs(rows)
        self._rows[planned] += groups
        for labels, costs in by_labels.items():
            if costs:
                self._costs[planned][labels].append(statistics.median(costs))

    def is_noisy(self, planned: Planned) -> bool:
        verdicts = [is_noisy(rounds) for rounds in self._costs[planned].values()]
        return 2 * sum(verdicts) >= len(verdicts)

    def frame(self, origin: dict[str, Any], partial: bool) -> pd.DataFrame | None:
        """`origin` holds the leading columns, which say which run this is and where it ran."""
        groups, marks = [], []
        for planned, of_point in self._rows.items():
            unstable = {labels for labels, rounds in self._costs[planned].items() if is_unstable(rounds)}
            for rows in of_point:
                groups.append(origin | planned.columns | rows)
                mark = ";unstable" if self._labels(rows) in unstable else ""
                marks.append(f"{mark};partial" if partial else mark)
        if not groups:
            return None
        lengths = [np.size(rows["time_ns"]) for rows in groups]
        experiment = self._request.experiment
        axes = [axis.column for axis in experiment.axes if axis.column not in PLACEMENT]
        present = dict.fromkeys(column for rows in groups for column in rows)
        order = [
            *origin,
            "case",
            *axes,
            *experiment.labels,
            *(name for name in OPTIONAL_AXES if name in present),
        ]
        order += [*PLACEMENT, *_MEASURED, *(column for column in present if column != "warnings")]
        frame = pd.DataFrame({name: _column(groups, name, lengths) for name in dict.fromkeys(order)})
        frame[["start_ns", "time_ns"]] = frame[["start_ns", "time_ns"]].astype(float).round(1)
        for name in filter(
            is_counter_name, present.keys() - {*axes, *experiment.labels, *experiment.metrics}
        ):
            frame[name] = frame[name].astype(float)
        warnings = _column(groups, "warnings", lengths) + np.repeat(marks, lengths)
        return frame.assign(warnings=warnings.str.removeprefix("ok;"))

    def _labels(self, rows: Rows) -> Labels:
        return tuple(rows.get(label) for label in self._request.experiment.labels)


def _clean_costs(rows: Rows) -> list[float]:
    """Time per unit of work of the undisturbed samples."""
    work = rows["bytes"] if np.any(rows["bytes"]) else rows["ops"]
    columns = np.broadcast_arrays(np.atleast_1d(rows["time_ns"]), work, np.asarray(rows["warnings"], object))
    return [
        time / done
        for time, done, warnings in zip(*(column.tolist() for column in columns), strict=True)
        if time > 0 and done > 0 and SETTING_ASIDE.isdisjoint(warnings.split(";"))
    ]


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
