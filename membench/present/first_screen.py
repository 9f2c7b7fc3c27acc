"""Cuts a result down to one screen: an axis goes across the columns, and then rows are left out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from membench.lazy import np, pd
from membench.present.cells import text_columns
from membench.present.naming import describe, format_number
from membench.present.readout import Readout
from membench.present.tables import legend, warned
from membench.schema.warnings import BIASING, WARNINGS, warning_names

WIDTH = 110
_MOST_COLUMNS = 16


def fitted(said: Readout, most_rows: int) -> Readout:
    """With at most that many rows, and without the legend of any warning that the answer explains."""
    table, heading, marks = said.table.drop(columns="clean", errors="ignore"), said.heading, []
    told = [name for name, kind in WARNINGS.items() if kind.meaning in " ".join(said.sentences)]
    lines = legend(table, but=told)
    if len(table) > most_rows and said.value in table and "verdict" not in table:  # a grid has no verdicts
        narrow = [grid for grid in _grids(table, said.axes, said.value) if _width(grid) <= WIDTH]
        if grids := [grid for grid in narrow if len(grid) <= most_rows] or sorted(narrow, key=len):
            if warned(table).any():
                marks.append("?: a point with warnings")
            if "other_value" in table:
                marks.append("A/B: two modes, the commoner first")
            lines, table = legend(table[["warnings"]], but=told), grids[0]
            heading += "" if said.value == "value" else f"; in {said.value}"
    if "warnings" in table and table["warnings"].nunique() == 1 and warned(table).all():
        table = table.drop(columns="warnings")
    shown = _thinned(table, said.axes, most_rows)
    if len(shown) < len(table):
        marks.append(f"{len(shown)} of {len(table)} rows")
    if len(shown) < len(said.table):
        lines.append("; ".join([*marks, "-v prints every point"]))
    return replace(said, heading=heading, table=shown, legend=lines)


def _grids(table: pd.DataFrame, axes: Sequence[str], value: str) -> Iterator[pd.DataFrame]:
    """The values alone, with one or two axes across the columns. The fullest come first."""
    cells = table[value].map(format_number, na_action="ignore").fillna("-").astype(str)
    if "other_value" in table:
        cells += ("/" + table["other_value"].dropna().map(format_number)).reindex(table.index, fill_value="")
    cells += np.where(warned(table), "?", " ")
    keys = [*axes, *table.filter(["unit"])]
    for count in (1, 2):
        grids = []
        for across in map(list, combinations(axes, count)):
            down = [key for key in keys if key not in across]
            if not down or len(table[across].drop_duplicates()) > _MOST_COLUMNS:
                continue
            words = [filter(None, map(describe, across, key)) for key in table[across].to_numpy(object)]
            names = [", ".join(each) or "all" for each in words]
            row = table.groupby(down, sort=False, dropna=False).ngroup()
            grid = cells.groupby([row, pd.Categorical(names, dict.fromkeys(names))], observed=True).first()
            labels = table[down].set_axis(row).groupby(level=0).head(1)
            grids.append((across != ["case"], pd.concat([labels, grid.unstack()], axis=1)))
        yield from (grid for _, grid in sorted(grids, key=lambda each: (each[1].isna().sum().sum(), each[0])))


def _width(table: pd.DataFrame) -> int:
    return sum(column.width + 2 for column in text_columns(table.head(100)))


def _thinned(table: pd.DataFrame, axes: Sequence[str], most_rows: int) -> pd.DataFrame:
    """The worst verdicts; or else every second, fourth... value of the longest sweep, and its last."""
    if "verdict" in table:
        rank = table["verdict"].map({"worse": 0, "better": 1, "inconclusive": 2, "same": 3})
        return table.loc[rank.sort_values(kind="stable").index[:most_rows].sort_values()]
    sweeps = [axis for axis in axes if axis in table and table[axis].dtype.kind in "iuf"]
    values = {axis: np.sort(table[axis].dropna().unique()) for axis in sweeps}
    while len(table) > most_rows and max(map(len, values.values()), default=0) > 2:
        sweep = max(values, key=lambda axis: len(values[axis]))
        dropped = values[sweep][1:-1:2]
        values[sweep] = np.setdiff1d(values[sweep], dropped)
        table = table[~table[sweep].isin(dropped) | _has_two_modes(table)]
    return table.head(most_rows)


def _has_two_modes(table: pd.DataFrame) -> pd.Series:
    texts = table.select_dtypes(exclude="number").astype(str)
    return texts.apply(lambda cells: cells.str.contains(r"two-modes|\d/\d")).any(axis=1)


def overview_row(summary: pd.DataFrame, sentences: Sequence[str]) -> dict[str, str]:
    """One experiment among many: the first sentence of its answer, and how many points have warnings."""
    count, names = warned(summary).sum(), warning_names(summary["warnings"].unique())
    doubts = [f"{count} of {len(summary)}", *(name for name in names if name in BIASING)] if count else []
    answer = re.split(r"(?<=\.) (?=[A-Z0-9])", sentences[0])[0] if len(sentences) else ""
    return {"experiment": summary["experiment"].iloc[0], "warned": " ".join(doubts), "answer": answer}
