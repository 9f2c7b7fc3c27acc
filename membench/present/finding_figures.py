"""The small figure beside a finding, legible at a phone's width."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.present import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from membench.analysis.finding import Chart

_X_LABELS = {
    "size_bytes": "size",
    "width_bytes": "bytes of each row per thread",
    "gap": "idle instructions between prefetches",
    "distance": "K-blocks ahead (0: no prefetch)",
}
_MOST_TICKS = 6
_LOG_SPAN = 12  # largest value over least


def finding_figure(chart: Chart) -> Figure:
    from matplotlib.figure import Figure

    points = chart.points
    figure = Figure(figsize=(4.2, 2.5))
    axes = figure.add_axes((0.15, 0.19, 0.79, 0.69))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e4e4", linewidth=0.7)
    axes.set_axisbelow(True)
    figures.draw_lines(axes, points, chart.x, [chart.series], figures.series_styles(points, [chart.series]))
    for line in axes.lines:
        line.set_markersize(3.5)
    log_y = points["value"].max() > _LOG_SPAN * points["value"].min()
    figures.scale_axes(axes, points, chart.x, chart.x not in ("distance", "memory_node"), log_y)
    if not log_y:
        axes.set_ylim(bottom=0)
    if chart.x.endswith("_bytes"):
        ticks = axes.get_xticks()
        axes.set_xticks(ticks[:: -(-len(ticks) // _MOST_TICKS)])
    axes.tick_params(labelsize=8.5, labelrotation=0)
    for low, high in chart.marks:
        width = 1 if low < high else 2.5
        axes.axvspan(low, high, facecolor="#F0E44255", edgecolor="#c9bd25", linewidth=width, zorder=0.8)
    axes.set_xlabel(_X_LABELS.get(chart.x, chart.x.replace("_", " ")), fontsize=9)
    axes.set_ylabel(figures.plain(points["unit"].iloc[0]), fontsize=9)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9, borderpad=0)
    return figure
