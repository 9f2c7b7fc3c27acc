"""Picks one comparable sweep out of a summary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from membench.lazy import pd
from membench.schema.columns import point_columns

_USUAL = {"pages": "huge", "threads": 1, "prefetchers": "on", "store": "plain"}


def where(points: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """The rows with these values, or with one of a tuple of them; none if a column is missing."""
    for column, value in wanted.items():
        if column not in points:
            return points.iloc[:0]
        points = points[points[column].isin(value if isinstance(value, tuple) else [value])]
    return points


def sweeps(points: pd.DataFrame, varying: Sequence[str]) -> list[pd.DataFrame]:
    """Sets of points that differ only in `varying`, sorted by the first of those; longest set first."""
    if points.empty or varying[0] not in points:
        return []
    points = points[pd.to_numeric(points[varying[0]], errors="coerce").notna() & (points["value"] > 0)]
    fixed = [column for column in point_columns(points) if column not in varying]
    groups = [rows.sort_values(varying[0]) for _, rows in points.groupby(fixed, dropna=False, sort=False)]

    def preference(rows: pd.DataFrame) -> tuple[int, int]:
        return len(rows), sum(rows[c].iloc[0] == usual for c, usual in _USUAL.items() if c in rows)

    return sorted(groups, key=preference, reverse=True)


def first_configuration(summary: pd.DataFrame, *varying: str) -> pd.DataFrame:
    """The rows that differ from the first only in `varying`."""
    fixed = [column for column in point_columns(summary) if column not in varying]
    return summary[summary.groupby(fixed, sort=False, dropna=False).ngroup() == 0]


def curve(rows: pd.DataFrame, case: str, x: str) -> pd.Series:
    return rows[rows["case"] == case].groupby(x)["value"].median().dropna()
