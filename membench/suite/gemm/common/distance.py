"""A tile GEMM's speed against its prefetch distance, on a CPU or a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from membench.lazy import Axes, Figure, pd
from membench.present import figures
from membench.present.naming import groups, which_point
from membench.present.tables import beside_baseline, relation

_PANELS = ("cold", "dtype", "a_layout", "hint")


def speed(rate: Any) -> str:
    return f"{rate:.3g} GFLOP/s" if rate < 100 else f"{rate:,.0f} GFLOP/s"


def name_temperature(axes: Axes, part: pd.DataFrame) -> None:
    cold = str(part["cold"].iloc[0])
    words = {"none": "warm", "all": "all caches cold"}.get(cold, f"{', '.join(cold.upper())} cold")
    axes.set_title(axes.get_title().replace(f"cold {cold}", words), fontsize=10)


def distance_figure(summary: pd.DataFrame, panels: Sequence[str] = _PANELS) -> Figure:
    """A panel for each cache state and a line for each layout. What has no distance is a level line."""
    title = "Tile GEMM: speed against prefetch distance"
    if summary["distance"].nunique() <= 1:
        return figures.bars(summary, panels=panels, title="Tile GEMM")
    hue = [column for column in ("case", "b_layout") if column not in panels]
    parts, series = figures.split(summary, "distance", hue, panels)
    figure, cells = figures.new_figure(summary, title, len(parts), sharey=True)
    styles = figures.series_styles(summary, series)
    for axes, (name, part) in zip(cells, parts, strict=True):
        for label, line in groups(part, series):
            if line["distance"].nunique() < max(1, min(2, part["distance"].nunique())):
                style: dict[str, Any] = styles[label] | {"marker": "", "linestyle": "--", "linewidth": 1.2}
                axes.axhline(line["value"].iloc[0], label=figures.plain(label), **style)
            else:
                figures.draw_lines(axes, line, "distance", series, styles)
        figures.scale_x(axes, part, "distance", log_x=False)
        figures.label_axes(axes, part, name, "prefetch distance in K-blocks (0 is off)")
        name_temperature(axes, part)
    cells[0].set_ylim(0, 1.08 * summary[["value", "high"]].max().max())
    figures.add_legend(figure)
    return figure


def distance_meaning(summary: pd.DataFrame) -> str:
    best = next(summary.nlargest(1, "value").itertuples())
    fastest = f"The fastest point{which_point(best, summary, ())} runs at {speed(best.value)}."
    compared = beside_baseline(summary, {"distance": 0})
    compared = compared[~compared["is_baseline"] & compared["slowdown"].notna()]
    if compared.empty:
        return f"{fastest} To see what prefetching gains, measure distance 0 beside another."
    gains = compared[compared["resolved"].eq(True) & (compared["slowdown"] < 1)]
    if gains.empty and compared["resolved"].notna().any():
        return f"{fastest} No distance is measurably faster than not prefetching."
    row = next((compared if gains.empty else gains).nsmallest(1, "slowdown").itertuples())
    return f"{fastest} At best{which_point(row, summary, ())}, prefetching is {relation(row)} distance 0."
