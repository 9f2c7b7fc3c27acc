"""The figure of a comparison: for each experiment both sides' values, and beside them the ratios."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping

from membench.analysis.points import point_names, varying_columns
from membench.lazy import Axes, Figure, np, pd
from membench.present import figures
from membench.present.naming import groups, in_words

_GREY = "#777777"
_VERDICTS = {  # colour, marker
    "worse": ("#D55E00", "v"),
    "better": ("#0072B2", "^"),
    "same": ("#444444", "o"),
    "inconclusive": ("#AAAAAA", "s"),
}
_MOST_DOTS = 24
_MOST_PANELS = 40
_LEAST_SWEEP = 5
_RATIO = "ratio (above 1 is better)"


def comparison_figure(base: str, compared: Mapping[str, pd.DataFrame], threshold: float) -> Figure:
    """`compared` has the points of each comparison with `base`, by the name of its new side."""
    panels = [
        _Panel(f"{experiment}" if len(compared) == 1 else f"{experiment}, {name}", rows)
        for name, points in compared.items()
        for (experiment, _), rows in points.groupby(["experiment", "unit"], sort=False)
    ]
    title = f"{', '.join(compared)} against {base}"
    if len(panels) > _MOST_PANELS:
        title += f" (the {_MOST_PANELS} of {len(panels)} panels with the lowest ratios)"
        panels = sorted(panels, key=lambda panel: panel.points["ratio"].min())[:_MOST_PANELS]
    heights = [3.2 if panel.sweep else 1 + 0.24 * min(len(panel.points), _MOST_DOTS) for panel in panels]
    figure = figures.figure_class()(figsize=(11, sum(heights) + 0.8), layout="constrained")
    grid = figure.subplots(len(panels), 2, squeeze=False, width_ratios=(3, 2), height_ratios=heights)
    for panel, (values, ratios) in zip(panels, grid, strict=True):
        figures.style_axes(values)
        figures.style_axes(ratios)
        values.set_title(figures.plain(panel.title), loc="left", fontsize=10)
        draw = panel.draw_curves if panel.sweep else panel.draw_dots
        draw(values, ratios, (1 / (1 + threshold), 1 + threshold))
    figure.suptitle(textwrap.fill(figures.plain(title), 100, max_lines=2), weight="bold")
    key = f"Dashed or hollow: before. Bars: 95% intervals. Grey band: the threshold of {100 * threshold:g}%"
    verdicts = grid[0, 1].lines[-len(_VERDICTS) :]
    figure.legend(verdicts, _VERDICTS, loc="outside lower center", ncols=4, frameon=False, title=key)
    return figure


class _Panel:
    """A long sweep is drawn as curves; anything else as a row of dots per point."""

    def __init__(self, title: str, points: pd.DataFrame) -> None:
        self.title, self.points, self.unit = title, points, figures.plain(points["unit"].iloc[0])
        named = [c for c in points.columns[: points.columns.tolist().index("before")] if c != "isa_before"]
        self.columns = varying_columns(points, named) or ["case"]
        numeric = [c for c in self.columns if points[c].dtype.kind in "if" and (points[c] > 0).all()]
        sweep = max(numeric, key=lambda column: points[column].nunique(), default="")
        self.series = [column for column in self.columns if column != sweep]
        curves = len(list(groups(points, self.series)))
        self.sweep = sweep if curves <= min(len(figures.COLORS), len(points) / _LEAST_SWEEP) else ""

    def draw_curves(self, values: Axes, ratios: Axes, band: tuple[float, float]) -> None:
        x, series, rows = self.sweep, self.series, self.points.assign(warnings="ok")
        solid = figures.series_styles(rows, series, markersize=3)
        dashed = figures.series_styles(rows, series, markersize=3, linestyle="--")
        figures.draw_panel(values, _side(rows, "after"), x, series, solid, log_y=figures.spans(rows["after"]))
        if series:
            values.legend(frameon=False, fontsize=8)
        figures.draw_lines(values, _side(rows, "before"), x, series, dashed)
        figures.draw_lines(ratios, rows.assign(value=rows["ratio"]), x, series, solid)
        figures.scale_x(ratios, rows, x)
        ratios.axhspan(*band, color="#EEEEEE", zorder=0)
        _mark_verdicts(ratios, rows[x], rows["ratio"], rows["verdict"])
        values.set(xlabel=figures.plain(in_words(x)), ylabel=self.unit)
        ratios.set(xlabel=values.get_xlabel(), ylabel=_RATIO, ylim=_in_view(rows, band))

    def draw_dots(self, values: Axes, ratios: Axes, band: tuple[float, float]) -> None:
        rows = self.points.assign(worse=self.points["verdict"] == "worse")
        rows["change"] = abs(np.log(rows["ratio"] + 1e-9))
        if len(rows) > _MOST_DOTS:
            values.set_title(f"the {_MOST_DOTS} largest changes of {len(rows)}", loc="right", fontsize=9)
            rows = rows.sort_values(["worse", "change"], ascending=False)[:_MOST_DOTS].sort_index()
        y = pd.Series(range(len(rows)), rows.index)
        sides = ("before", -0.17, _GREY, "white"), ("after", 0.17, figures.COLORS[0], None)
        for side, shift, color, face in sides:
            values.hlines(y + shift, rows[f"{side}_low"], rows[f"{side}_high"], color=color, lw=1.2)
            values.plot(rows[side], y + shift, "o", color=color, mfc=face, ms=4.5)
        if figures.spans(rows["after"]):
            figures.use_log_scale(values, "x")
        else:
            values.set_xlim(left=0)
        ratios.hlines(y, rows["low"], rows["high"], color=_GREY, lw=1.2)
        ratios.axvspan(*band, color="#EEEEEE", zorder=0)
        _mark_verdicts(ratios, rows["ratio"], y, rows["verdict"])
        names = [figures.plain(name[:60]) for name in point_names(rows, self.columns)]
        values.set_yticks(y, names, fontsize=9)
        values.set(xlabel=self.unit, ylim=(len(rows) - 0.4, -0.6))
        ratios.set(xlabel=_RATIO, xlim=_in_view(rows, band), ylim=values.get_ylim(), yticks=y, yticklabels=[])


def _side(points: pd.DataFrame, side: str) -> pd.DataFrame:
    return points.assign(value=points[side], low=points[f"{side}_low"], high=points[f"{side}_high"])


def _in_view(points: pd.DataFrame, band: tuple[float, float]) -> tuple[float, float]:
    """Every ratio, but not every interval: a wide one would flatten the rest."""
    ratios = [*band, *points["ratio"][np.isfinite(points["ratio"])]]
    return min(ratios) / 1.25, max(ratios) * 1.25


def _mark_verdicts(axes: Axes, x: pd.Series, y: pd.Series, verdicts: pd.Series) -> None:
    for verdict, (color, marker) in _VERDICTS.items():
        axes.plot(x[verdicts == verdict], y[verdicts == verdict], marker, color=color, ms=5, zorder=3)
