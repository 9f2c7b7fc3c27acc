"""Cuts a result down to one screen: an axis goes across the columns, and then rows are left out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from membench.analysis.samples import number_groups
from membench.lazy import np, pd
from membench.present.cells import text_columns
from membench.present.naming import describe, format_number
from membench.present.readout import Readout
from membench.present.tables import legend, warned
from membench.schema.warnings import BIASING, WARNINGS, warning_names

_MOST_COLUMNS, _WIDEST_GRID = 16, 132


def fitted(said: Readout, most_rows: int) -> Readout:
    """With at most that many rows, and without the legend of any warning that the answer explains."""
    table, heading, marks = said.table.drop(columns="clean", errors="ignore"), said.heading, []
    told = [name for name, kind in WARNINGS.items() if kind.meaning in " ".join(said.sentences)]
    lines = legend(table, but=told)
    if len(table) > most_rows and said.value in table and "verdict" not in table:  # a grid has no verdicts
        narrow = [grid for grid in _grids(table, said.axes, said.value) if _width(grid) <= _WIDEST_GRID]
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
            grid = cells.groupby([row, pd.Categorical(names, [*dict.fromkeys(names)])], observed=True).first()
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
    if len(table) <= most_rows:
        return table
    axes = [axis for axis in axes if axis in table]
    texts = table.select_dtypes(exclude="number").astype(str)
    two_modes = texts.index[texts.apply(lambda cells: cells.str.contains(r"two-modes|\d/\d")).any(axis=1)]
    kept = table
    while len(kept.index.union(two_modes)) > most_rows:
        sweeps = [
            kept.groupby(number_groups(kept, [other for other in axes if other != axis]))[axis]
            for axis in axes
            if kept[axis].dtype.kind in "iuf"
        ]
        sweep = max(sweeps, key=lambda each: each.count().max(), default=None)
        if sweep is None or sweep.count().max() <= 2:
            break
        place = sweep.rank(method="first")
        kept = kept[(place % 2 != 0) | (place == sweep.transform("count"))]
    return table.loc[kept.index.union(two_modes)].head(most_rows)


def overview_row(summary: pd.DataFrame, sentences: Sequence[str]) -> dict[str, str]:
    """One experiment among many: the first sentence of its answer, and how many points have warnings."""
    count, names = warned(summary).sum(), warning_names(summary["warnings"].unique())
    doubts = [f"{count} of {len(summary)}", *(name for name in names if name in BIASING)] if count else []
    answer = re.split(r"(?<=\.) (?=[A-Z0-9])", sentences[0])[0] if len(sentences) else ""
    return {"experiment": summary["experiment"].iloc[0], "warned": " ".join(doubts), "answer": answer}
