"""One experiment on several machines, in one figure with a colour for each machine."""

from __future__ import annotations

from collections.abc import Mapping

from membench.lazy import Figure, pd
from membench.present import figures
from membench.present.naming import describe, groups, in_words, varying
from membench.schema.columns import ORIGIN, point_columns

_MOST_PANELS = 12
_MOST_BARS = 12  # of one machine in one panel
_LEAST_SWEEP = 4  # a line through fewer values would claim to know what lies between them


def overlay_figure(summaries: Mapping[str, pd.DataFrame]) -> Figure | None:
    """`summaries` are by machine, and include those that lack the experiment, which keep their colour.

    None where the points are too many for one figure, as a matrix's are, or no two machines share a panel.
    """
    parts = [rows.drop(columns=list(ORIGIN), errors="ignore") for rows in summaries.values()]
    named = [rows.assign(host=name) for name, rows in zip(summaries, parts, strict=True) if len(rows)]
    points = pd.concat(named, ignore_index=True)
    points.attrs = {}
    # The readers of `shared-read` are as many as the machine has cores, and only one case has them.
    swept = [column for column in varying(points, ["host"]) if column != "reader"]
    x = _sweep(points, swept)
    # The longest list of values makes the bars, unless there is a sweep to draw as curves.
    along = x or max(swept, key=lambda column: points[column].nunique(), default="case")
    if points["unit"].nunique() > 1 and points.groupby(along)["unit"].nunique().max() == 1:
        along = "host"  # those bars would differ in unit, so each gets a panel
    by_panel = varying(points, ["host", along])
    panels = [(name, rows) for name, rows in groups(points, by_panel) if rows["host"].nunique() > 1]
    if not 0 < len(panels) <= _MOST_PANELS or (not x and points[along].nunique() > _MOST_BARS):
        return None

    figure, cells = figures.new_figure(points, None, len(panels), height=3)
    styles = figures.series_styles(pd.DataFrame({"host": list(summaries)}), ["host"])
    for axes, (name, rows) in zip(cells, panels, strict=True):
        is_sweep = along == x and rows.groupby("host")[x].nunique().max() > 1
        log_y = is_sweep and figures.spans(rows["value"])
        figures.draw_panel(axes, rows, along, ["host"], styles, log_y=log_y, as_bars=not is_sweep)
        title = "\n".join(filter(None, [name, *_unlike(rows, along)]))
        figures.label_axes(axes, rows, title, "machine" if along == "host" else in_words(along))
        axes.title.set_fontsize(9)
    figures.add_legend(figure)
    return figure


def _sweep(points: pd.DataFrame, columns: list[str]) -> str | None:
    """The numeric column with the most values on one machine. CPUs and nodes have numbers, but no order."""
    ordered = [c for c in columns if points[c].dtype.kind in "iuf" and not c.endswith(("_cpu", "_node"))]
    counts = {column: points.groupby("host")[column].nunique().max() for column in ordered}
    return max((c for c in ordered if counts[c] >= _LEAST_SWEEP), key=counts.__getitem__, default=None)


def _unlike(rows: pd.DataFrame, along: str) -> list[str]:
    """For each column in which only the machines differ, such as `isa`, their values."""
    lines = []
    for column in point_columns(rows):
        by_machine = rows.groupby("host", sort=False)[column]
        if column not in ("host", along) and by_machine.nunique().max() == 1 and rows[column].nunique() > 1:
            values = by_machine.first().items()
            lines.append(", ".join(f"{name}: {describe(column, value)}" for name, value in values))
    return lines
