"""Points of a summary by name, and the same point found in two summaries."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from membench.lazy import pd
from membench.schema.columns import OPTIONAL_AXES, ORIGIN, PLACEMENT, point_columns
from membench.schema.isas import isa_rank
from membench.schema.units import exact_size

_BARE = ("experiment", "case")
_PLAIN_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,18})(?:\.[0-9]{0,9}[1-9])?")  # unlike 007 or 1.10

Key = tuple[Any, ...]


def point_keys(frame: pd.DataFrame, columns: Sequence[str]) -> list[Key]:
    """Each row's cells, equal wherever they mean the same: 4, 4.0 and "4", or empty and absent."""
    cells = [_plain_cells(frame[column]) if column in frame else [None] * len(frame) for column in columns]
    return list(zip(*cells, strict=True)) if cells else [()] * len(frame)


def point_names(frame: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Such as `bandwidth read size=32KiB threads=2`."""
    return [point_name(dict(zip(columns, key, strict=True))) for key in point_keys(frame, columns)]


def point_name(cells: Mapping[str, Any]) -> str:
    words = []
    for column, value in cells.items():
        if column.endswith("_bytes") and isinstance(value, int):
            words.append(f"{column.removesuffix('_bytes')}={exact_size(value)}")
        elif value is not None:
            words.append(str(value) if column in _BARE else f"{column}={value}")
    return " ".join(words)


def varying_columns(frame: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [column for column in columns if frame[column].nunique(dropna=False) > 1]


def shared_columns(*frames: pd.DataFrame) -> list[str]:
    """What identifies a point on any machine, in any of the frames."""
    columns = dict.fromkeys(c for frame in frames for c in point_columns(frame) if c not in ORIGIN)
    return sorted(columns, key=lambda column: column in PLACEMENT)


def pair_points(before: pd.DataFrame, after: pd.DataFrame) -> list[tuple[int, int]]:
    """Row numbers of the same point on both sides. Sides with no `isa` in common pair their widest."""
    columns = [*(column for column in shared_columns(before, after) if column != "isa"), "unit"]
    old, new = _rows_by_isa(before, columns), _rows_by_isa(after, columns)
    pairs = []
    for key in old.keys() & new.keys():
        same = [(row, new[key][isa]) for isa, row in old[key].items() if isa in new[key]]
        pairs += same or [(old[key][min(old[key], key=isa_rank)], new[key][min(new[key], key=isa_rank)])]
    return sorted(pairs)


def _rows_by_isa(frame: pd.DataFrame, columns: list[str]) -> dict[Key, dict[Any, int]]:
    rows: dict[Key, dict[Any, int]] = {}
    for row, key in enumerate(point_keys(frame, ["isa", *columns])):
        rows.setdefault(key[1:], {})[key[0]] = row
    return rows


def _plain_cells(cells: pd.Series) -> list[Any]:
    codes, distinct = pd.factorize(cells)
    implied = OPTIONAL_AXES.get(str(cells.name))
    plain = [*(None if cell == implied else _plain(cell) for cell in distinct.tolist()), None]
    return [plain[code] for code in codes.tolist()]


def _plain(cell: Any) -> Any:
    if isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell) if "." in cell else int(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
