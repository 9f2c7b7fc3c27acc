"""The small figure beside a finding, legible at a phone's width."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from membench.lazy import Axes, Figure, pd
from membench.present import figures

if TYPE_CHECKING:
    from membench.analysis.finding import Chart

_LOG_SPAN = 12  # largest value over least
_LOG_X_SPAN = 8


def finding_figure(chart: Chart) -> Figure:
    from matplotlib.figure import Figure

    panels = [chart, chart.below] if chart.below else [chart]
    height = 1.2 + 1.3 * len(panels)
    figure = Figure(figsize=(4.2, height))
    # Margins in inches, since solving the layout takes as long as drawing.
    margins = {"left": 0.15, "right": 0.93, "bottom": 0.48 / height, "top": 1 - 0.3 / height, "hspace": 0.12}
    cells = figure.subplots(len(panels), sharex=True, squeeze=False, gridspec_kw=margins).ravel()
    for axes, panel in zip(cells, panels, strict=True):
        _draw(axes, panel)
        for low, high in chart.marks:
            width = 1 if low < high else 2.5
            axes.axvspan(low, high, facecolor="#F0E44255", edgecolor="#c9bd25", linewidth=width, zorder=0.8)
    x_label = panels[-1].x_label or chart.x.removesuffix("_bytes").replace("_", " ")
    cells[-1].set_xlabel(x_label, fontsize=9)
    handles, labels = cells[0].get_legend_handles_labels()
    if len(labels) > 1:
        labels = [label.removeprefix(f"{chart.series} ") for label in labels]
        above: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderpad": 0, "ncols": 3}
        cells[0].legend(handles, labels, frameon=False, fontsize=9, columnspacing=1, **above)
    return figure


def _draw(axes: Axes, chart: Chart) -> None:
    points = chart.points
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e4e4", linewidth=0.7)
    axes.set_axisbelow(True)
    series = [chart.series] if chart.series in points else []
    styles = figures.series_styles(points, series)
    axes.set_ylabel(figures.plain(points["unit"].iloc[0]), fontsize=9)
    if chart.x.endswith("_node"):  # nothing lies between two nodes
        figures.draw_bars(axes, points, chart.x, series, styles, panels=2)
        return
    figures.draw_lines(axes, points, chart.x, series, styles)
    for line in axes.lines:
        line.set_markersize(3.5)
    if chart.limit is not None:
        axes.axhline(chart.limit, color="#555555", linestyle="--", linewidth=0.9)
    log_y = _spans(points["value"], _LOG_SPAN) and not points["unit"].iloc[0].startswith("%")
    figures.scale_axes(axes, points, chart.x, _spans(points[chart.x], _LOG_X_SPAN), log_y)
    if not log_y:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.tick_params(labelsize=8.5, labelrotation=0)


def _spans(values: pd.Series, factor: float) -> bool:
    return bool(values.max() > factor * values[values > 0].min())
