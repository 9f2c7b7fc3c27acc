"""The overlay of a comparison: for each experiment both sides' values, and beside them the ratios."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from membench.analysis.points import point_names, varying_columns
from membench.lazy import np, pd
from membench.present.figures import COLORS, plain
from membench.schema.units import format_size

_BASE_COLOR = "#777777"
_VERDICTS = {  # colour, marker
    "worse": ("#D55E00", "v"),
    "better": ("#0072B2", "^"),
    "same": ("#444444", "o"),
    "inconclusive": ("#AAAAAA", "s"),
}
_MOST_DOTS = 24
_MOST_PANELS = 40
_LEAST_SWEEP = 5


def comparison_figure(base: str, compared: Mapping[str, pd.DataFrame], threshold: float) -> Figure:
    """`compared` has the points of each comparison with `base`, by the name of its new side."""
    panels = [
        _Panel(
            f"{experiment}" if len(compared) == 1 else f"{experiment}, {name}", rows.reset_index(drop=True)
        )
        for name, points in compared.items()
        for (experiment, _), rows in points.groupby(["experiment", "unit"], sort=False)
    ]
    title = f"{', '.join(compared)} against {base}"
    if len(panels) > _MOST_PANELS:
        title += f" (the {_MOST_PANELS} of {len(panels)} panels with the lowest ratios)"
        panels = sorted(panels, key=lambda panel: panel.points["ratio"].min())[:_MOST_PANELS]
    heights = [panel.height for panel in panels]
    with mpl.rc_context({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(11, sum(heights) + 0.8), layout="constrained")
        grid = figure.subplots(len(panels), 2, squeeze=False, width_ratios=(3, 2), height_ratios=heights)
        for panel, (values, ratios) in zip(panels, grid, strict=True):
            panel.draw(values, ratios, threshold)
        figure.suptitle(
            textwrap.fill(plain(title), 130, max_lines=2, break_long_words=False),
            x=0.01,
            ha="left",
            weight="bold",
        )
        handles = [
            Line2D([], [], color=_BASE_COLOR, marker="o", mfc="white", ls="--", label="before"),
            Line2D([], [], color=COLORS[0], marker="o", label="after"),
            *(Line2D([], [], color=c, marker=m, ls="", label=name) for name, (c, m) in _VERDICTS.items()),
        ]
        legend = f"Bars are 95% intervals; the grey band is the threshold of {100 * threshold:g}%"
        figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False, title=legend)
    return figure


class _Panel:
    """A long sweep is drawn as curves; anything else as a row of dots per point."""

    def __init__(self, title: str, points: pd.DataFrame) -> None:
        self.title, self.points = plain(title), points
        named = [c for c in points.columns[: points.columns.tolist().index("before")] if c != "isa_before"]
        self.columns = varying_columns(points, named) or ["case"]
        numeric = [c for c in self.columns if points[c].dtype.kind in "if" and (points[c] > 0).all()]
        self.sweep = max(numeric, key=lambda column: points[column].nunique(), default="")
        self.series = [column for column in self.columns if column != self.sweep]
        curves = len(set(point_names(points, self.series)))
        if not self.sweep or curves > len(COLORS) or len(points) < _LEAST_SWEEP * curves:
            self.sweep = ""
        self.height = 3.2 if self.sweep else 0.9 + 0.24 * min(len(points), _MOST_DOTS)

    def draw(self, values: Axes, ratios: Axes, threshold: float) -> None:
        unit, axis = plain(self.points["unit"].iloc[0]), "y" if self.sweep else "x"
        (self._draw_curves if self.sweep else self._draw_dots)(values, ratios)
        values.set_title(self.title, loc="left")
        values.set(**{f"{axis}label": unit})
        ratios.set(**{f"{axis}label": "ratio (above 1 is better)"})
        band, line = (ratios.axhspan, ratios.axhline) if self.sweep else (ratios.axvspan, ratios.axvline)
        band(1 / (1 + threshold), 1 + threshold, color="#EEEEEE", zorder=0)
        line(1, color=_BASE_COLOR, linewidth=0.8, zorder=1)
        _scale(values, axis, self.points[["before", "after"]].to_numpy(), from_zero=True)
        _scale(ratios, axis, np.append(self.points[["ratio", "low", "high"]].to_numpy(), 1), from_zero=False)
        values.grid(alpha=0.3)

    def _draw_curves(self, values: Axes, ratios: Axes) -> None:
        curves = self.points.groupby(np.array(point_names(self.points, self.series)), sort=False)
        handles = []
        for color, (name, rows) in zip(COLORS, curves, strict=False):
            rows = rows.sort_values(self.sweep)
            x = rows[self.sweep]
            for side, dashes, face in (("before", "--", "white"), ("after", "-", color)):
                values.plot(x, rows[side], color=color, marker="o", ms=3.5, lw=1.2, ls=dashes, mfc=face)
                values.vlines(x, rows[f"{side}_low"], rows[f"{side}_high"], color=color, alpha=0.4, lw=1)
            ratios.plot(x, rows["ratio"], color=color, lw=1)
            ratios.vlines(x, rows["low"], rows["high"], color=color, alpha=0.4, lw=1)
            _mark_verdicts(ratios, x, rows["ratio"], rows["verdict"])
            handles.append(Line2D([], [], color=color, label=f" {plain(name)}"))
        if self.series:
            values.legend(handles=handles, frameon=False, fontsize=8)
        for axes in (values, ratios):
            axes.set_xscale("log", base=2)
            label = format_size if self.sweep.endswith("_bytes") else "{:g}".format
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _, label=label: label(x)))
            axes.set_xlabel(plain(self.sweep.removesuffix("_bytes")))

    def _draw_dots(self, values: Axes, ratios: Axes) -> None:
        rows = self.points
        if len(rows) > _MOST_DOTS:
            self.title += f": the {_MOST_DOTS} largest changes among {len(rows)} points"
            order = pd.DataFrame(
                {"worse": rows["verdict"] == "worse", "by": abs(np.log(rows["ratio"] + 1e-9))}
            )
            rows = rows.loc[
                order.sort_values(["worse", "by"], ascending=False).index[:_MOST_DOTS].sort_values()
            ]
        y = pd.Series(range(len(rows)), rows.index)
        for side, shift, color, face in (
            ("before", -0.17, _BASE_COLOR, "white"),
            ("after", 0.17, COLORS[0], None),
        ):
            values.hlines(y + shift, rows[f"{side}_low"], rows[f"{side}_high"], color=color, lw=1.2)
            values.plot(rows[side], y + shift, "o", color=color, mfc=face, ms=4.5)
        ratios.hlines(y, rows["low"], rows["high"], color=_BASE_COLOR, lw=1.2)
        _mark_verdicts(ratios, rows["ratio"], y, rows["verdict"])
        values.set_yticks(y, [plain(name[:60]) for name in point_names(rows, self.columns)])
        ratios.set_yticks(y, [""] * len(rows))
        for axes in (values, ratios):
            axes.set_ylim(len(rows) - 0.4, -0.6)


def _mark_verdicts(axes: Axes, x: pd.Series, y: pd.Series, verdicts: pd.Series) -> None:
    for verdict, (color, marker) in _VERDICTS.items():
        axes.plot(x[verdicts == verdict], y[verdicts == verdict], marker, color=color, ms=5, zorder=3)


def _scale(axes: Axes, name: str, values: Any, from_zero: bool) -> None:
    """Logarithmic where the values span more than a factor of 20."""
    positive = values[values > 0]
    axis = axes.yaxis if name == "y" else axes.xaxis
    if len(positive) and positive.max() > 20 * positive.min():
        axes.set(**{f"{name}scale": "log"})
        axis.set_major_locator(LogLocator(subs=(1,) if positive.max() > 300 * positive.min() else (1, 2, 5)))
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        if from_zero:
            axes.set(**{f"{name}lim": (0, None)})
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
