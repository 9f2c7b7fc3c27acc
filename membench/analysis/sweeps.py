"""Picks one comparable sweep out of a summary, and the OS's cache sizes out of a sidecar."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from membench.analysis.schema import point_columns
from membench.units import parse_cpus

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


def reported_caches(samples: pd.DataFrame, sidecar: Mapping[str, Any]) -> dict[int, int]:
    """Bytes by level, for the CPU or the card that was measured; empty where the sidecar does not say."""
    sizes: dict[int, set[int]] = {}
    # People edit sidecars, and the samples are enough without one.
    with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
        if str(samples["experiment"].iloc[0]).startswith("gpu-"):
            return {2: int(sidecar["card"]["l2_bytes"])}
        used = set(samples["cpu"].dropna())
        for cache in sidecar["machine"]["caches"]:
            if cache["size_bytes"] and ("cpus" not in cache or used & set(parse_cpus(cache["cpus"]))):
                sizes.setdefault(int(cache["level"]), set()).add(int(cache["size_bytes"]))
    return {level: min(kinds) for level, kinds in sorted(sizes.items()) if len(kinds) == 1}
