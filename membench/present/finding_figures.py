"""The small figure beside a finding, legible at a phone's width."""

from typing import Any

from membench.analysis.finding import Chart
from membench.lazy import Axes, Figure
from membench.present import figures
from membench.present.naming import in_words

_LOG_X_SPAN = 8


def finding_figure(chart: Chart) -> Figure:
    panels = [chart, chart.below] if chart.below else [chart]
    height = 1.2 + 1.3 * len(panels)
    figure = figures.figure_class()(figsize=(4.2, height))
    # Margins in inches, since solving the layout takes as long as drawing.
    margins = {"left": 0.15, "right": 0.93, "bottom": 0.48 / height, "top": 1 - 0.3 / height, "hspace": 0.12}
    cells = figure.subplots(len(panels), sharex=True, squeeze=False, gridspec_kw=margins).ravel()
    for axes, panel in zip(cells, panels, strict=True):
        _draw(axes, panel)
        for low, high in chart.marks:
            width = 1 if low < high else 2.5
            axes.axvspan(low, high, facecolor="#F0E44255", edgecolor="#c9bd25", linewidth=width, zorder=0.8)
    cells[-1].set_xlabel(panels[-1].x_label or in_words(chart.x), fontsize=9)
    handles, labels = cells[0].get_legend_handles_labels()
    if len(labels) > 1:
        labels = [label.removeprefix(f"{chart.series} ") for label in labels]
        above: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderpad": 0, "ncols": 3}
        cells[0].legend(handles, labels, frameon=False, fontsize=9, columnspacing=1, **above)
    return figure


def _draw(axes: Axes, chart: Chart) -> None:
    points, unit = chart.points, chart.points["unit"].iloc[0]
    series = [chart.series] if chart.series in points else []
    styles = figures.series_styles(points, series, markersize=3.5)
    as_bars = chart.x.endswith("_node")  # nothing lies between two nodes
    log_y = figures.spans(points["value"]) and not as_bars and not unit.startswith("%")
    log_x = figures.spans(points[chart.x], _LOG_X_SPAN)
    figures.style_axes(axes)
    figures.draw_panel(axes, points, chart.x, series, styles, log_x, log_y, as_bars)
    if chart.limit is not None:
        axes.axhline(chart.limit, color="#555555", linestyle="--", linewidth=0.9)
    axes.set_ylabel(figures.plain(unit), fontsize=9)
    axes.tick_params(labelsize=8.5)
