"""Collects a run's rows, and makes the samples frame of them."""

from __future__ import annotations

import operator
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from membench.counters import is_counter_name
from membench.engine.planned import Planned, Rows
from membench.engine.request import Request
from membench.engine.stability import are_too_few, is_noisy, is_unstable
from membench.lazy import np, pd
from membench.schema.columns import OPTIONAL_AXES, PLACEMENT
from membench.schema.warnings import SETTING_ASIDE

_MEASURED = ("round_id", "sample_id", "thread", "cpu", "start_ns", "time_ns", "bytes", "ops", "unit")
_DEFAULT_PRECISION, _ASKED_PRECISION = 0.03, 0.01
Labels = tuple[Any, ...]


class _Visit:
    """One round of one point. The witness may mark its rows later, once it knows the core better."""

    def __init__(self, groups: Sequence[Rows]) -> None:
        self.groups = groups
        self._judged: list[object] = []
        self._cost: float | None = None

    def cost(self) -> float | None:
        """The median time per unit of work of its undisturbed samples, if it has any."""
        warnings = [rows["warnings"] for rows in self.groups]
        if not self._judged or any(map(operator.is_not, warnings, self._judged)):
            costs = [cost for rows in self.groups for cost in _clean_costs(rows)]
            self._judged, self._cost = warnings, statistics.median(costs) if costs else None
        return self._cost


class Collector:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._rows: dict[Planned, list[Rows]] = {planned: [] for planned in request.points}
        self._visits: dict[Planned, dict[Labels, list[_Visit]]] = {
            p: defaultdict(list) for p in request.points
        }
        self.row_count = 0

    def add(self, planned: Planned, round_id: int, groups: Sequence[Rows]) -> None:
        by_labels: dict[Labels, list[Rows]] = defaultdict(list)
        for rows in groups:
            rows.setdefault("sample_id", np.arange(np.size(rows["time_ns"])))
            rows["round_id"] = round_id
            self.row_count += np.size(rows["time_ns"])
            by_labels[self._labels(rows)].append(rows)
        self._rows[planned] += groups
        for labels, alike in by_labels.items():
            self._visits[planned][labels].append(_Visit(alike))

    def _costs(self, planned: Planned) -> dict[Labels, list[float]]:
        """Of the rounds that have undisturbed samples."""
        return {
            labels: [cost for visit in visits if (cost := visit.cost()) is not None]
            for labels, visits in self._visits[planned].items()
        }

    def lacks_clean_rounds(self, planned: Planned) -> bool:
        return self._mostly(planned, are_too_few)

    def is_noisy(self, planned: Planned) -> bool:
        return self._mostly(planned, lambda rounds: is_noisy(rounds, _DEFAULT_PRECISION))

    def is_imprecise(self, planned: Planned) -> bool:
        """By the stricter measure of a user who has given more time."""
        return any(is_noisy(rounds, _ASKED_PRECISION) for rounds in self._costs(planned).values())

    def _mostly(self, planned: Planned, holds: Callable[[Sequence[float]], bool]) -> bool:
        verdicts = [holds(rounds) for rounds in self._costs(planned).values()]
        return 2 * sum(verdicts) >= len(verdicts)

    def frame(self, origin: dict[str, Any], partial: bool) -> pd.DataFrame | None:
        """`origin` holds the leading columns, which say which run this is and where it ran."""
        groups, marks = [], []
        for planned, of_point in self._rows.items():
            unstable = {labels for labels, rounds in self._costs(planned).items() if is_unstable(rounds)}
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

    def points_of(self, row_numbers: Sequence[int]) -> set[Planned]:
        """Of rows of the `frame`."""
        lengths = [sum(np.size(rows["time_ns"]) for rows in of_point) for of_point in self._rows.values()]
        points = list(self._rows)
        return {points[at] for at in np.unique(np.searchsorted(np.cumsum(lengths), row_numbers, "right"))}

    def _labels(self, rows: Rows) -> Labels:
        return tuple(rows.get(label) for label in ("case", *self._request.experiment.labels))


def _clean_costs(rows: Rows) -> list[float]:
    """Time per unit of work of the undisturbed samples."""
    work = rows["bytes"] if np.any(rows["bytes"]) else rows["ops"]
    columns = np.broadcast_arrays(np.atleast_1d(rows["time_ns"]), work, np.asarray(rows["warnings"], object))
    return [
        time / done
        for time, done, warnings in zip(*(column.tolist() for column in columns), strict=True)
        if time > 0 and done > 0 and set(warnings.split(";")).isdisjoint(SETTING_ASIDE)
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
