"""Figures of a summary, in one style. Points that differ in any column never share a line or a bar."""

from __future__ import annotations

import functools
import io
import itertools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from membench.analysis.reported_caches import MeasuredOn
from membench.lazy import Axes, Figure, np, pd
from membench.present.naming import describe, format_number, groups, in_words, varying
from membench.schema.columns import point_columns
from membench.schema.units import format_size, higher_is_better
from membench.schema.warnings import ABOUT_COUNTERS, warning_names

# Okabe and Ito's colour-blind-safe palette; markers and dashes tell further series apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
TEXT_FOR_A_BROWSER: dict[Any, str] = {"savefig.format": "svg", "svg.fonttype": "none"}
_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", ":", "-.")
_MOST_PANELS = 12
_MOST_TICKED_VALUES = 10
_DPI = 110
_CHARACTER_WIDTH = 0.64  # of a digit, in font sizes
_SLANT = 30  # degrees
_VALUE_WIDTH = 18  # in points, of the number above a bar

Columns = Sequence[str] | str
Styles = Mapping[str, dict[str, Any]]  # by the name of a series
Decorate = Callable[["Axes", "pd.DataFrame"], None]  # called with each panel and its rows


def plain(text: object) -> str:
    """Text from a file stays text: no $...$ is mathematics, and what no font can draw is an escape."""
    shown = (c if c.isprintable() and (c.isascii() or _has_glyph(c)) else ascii(c)[1:-1] for c in str(text))
    return "".join(shown).replace("$", r"\$")


def _has_glyph(character: str) -> bool:
    """In the fonts that matplotlib's `font.family` lists, unless a browser will draw it with its own."""
    from matplotlib import font_manager, rcParams

    if all(rcParams[name] == value for name, value in TEXT_FOR_A_BROWSER.items()):
        return True
    files = (
        font_manager.findfont(font_manager.FontProperties(family=[name])) for name in rcParams["font.family"]
    )
    return any(font_manager.get_font(file).get_char_index(ord(character)) for file in files)


def new_figure(
    summary: pd.DataFrame,
    title: str | None,
    panels: int = 1,
    columns: int = 3,
    height: float = 3.6,
    statistic: str | None = None,  # what is drawn, if not medians with their intervals
    **grid: Any,
) -> tuple[Figure, list[Axes]]:
    """Empty panels under a title and a line that says what all the points have in common."""
    columns = 2 if panels == 4 and columns == 3 else min(panels, columns)
    rows = math.ceil(panels / columns)
    width = max(7.6, 4.2 * columns + 1)
    figure = figure_class()(figsize=(width, height * rows + 1), dpi=_DPI, layout="constrained")
    cells = figure.subplots(rows, columns, squeeze=False, **grid).ravel().tolist()
    for unused in cells[panels:]:
        unused.remove()
    for axes in cells[:panels]:
        style_axes(axes)
    heading = title or " and ".join(map(str, summary["experiment"].unique()))
    context = textwrap.wrap(plain(_context(summary, statistic)), int(width * 15))
    figure.suptitle(plain(heading) + "\n" * len(context), fontsize=12, fontweight="bold", linespacing=1.1)
    below_title = 1 - 0.27 / figure.get_figheight()
    figure.text(0.5, below_title, "\n".join(context), ha="center", va="top", fontsize=8, color="#555555")
    return figure, cells[:panels]


def style_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e4e4", linewidth=0.7)
    axes.set_axisbelow(True)


def lines(
    summary: pd.DataFrame,
    x: str,
    hue: Columns = "case",
    panels: Columns = (),
    *,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    log_x: bool = True,
    log_y: bool = False,
    as_bars: bool = False,
    decorate: Decorate | None = None,
) -> Figure:
    """`value` against `x`, with its interval as a band. Other varying columns join `hue`.

    A panel with a single value of `x` has no line to draw, and gets bars.
    """
    parts, series = split(summary, x, hue, panels)
    figure, cells = new_figure(summary, title, len(parts), sharey=summary["unit"].nunique() == 1)
    styles = series_styles(summary, series)
    for axes, (name, part) in zip(cells, parts, strict=True):
        is_sweep = not as_bars and part[x].nunique() > 1
        draw_panel(axes, part, x, series, styles, log_x, log_y, as_bars=not is_sweep)
        label_axes(axes, part, name, in_words(x) if xlabel is None else xlabel, ylabel)
        if decorate and (is_sweep or as_bars):
            decorate(axes, part)
    add_legend(figure)
    return figure


def bars(
    summary: pd.DataFrame, x: str = "case", hue: Columns = (), panels: Columns = (), **more: Any
) -> Figure:
    """A bar for each point, with its interval. The further options are those of `lines`."""
    more.setdefault("xlabel", "")
    return lines(summary, x, hue, panels, as_bars=True, **more)


def series_styles(summary: pd.DataFrame, series: Sequence[str], **common: Any) -> Styles:
    return {
        name: {
            "color": COLORS[index % len(COLORS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "markersize": 4.5,
            "linestyle": _DASHES[index // len(COLORS) % len(_DASHES)],
            **common,
        }
        for index, (name, _) in enumerate(groups(summary, series))
    }


def draw_panel(
    axes: Axes,
    rows: pd.DataFrame,
    x: str,
    series: Sequence[str],
    styles: Styles,
    log_x: bool = True,
    log_y: bool = False,
    as_bars: bool = False,
) -> None:
    """Lines or bars, with their scales. A linear scale starts from zero."""
    if as_bars:
        _draw_bars(axes, rows, x, series, styles)
    else:
        draw_lines(axes, rows, x, series, styles)
        scale_x(axes, rows, x, log_x)
    if log_y and (rows["value"] > 0).any():
        use_log_scale(axes, "y")
    elif not as_bars:
        # Unlike a fixed limit, this leaves the top to later panels that share the scale.
        axes.update_datalim([(0, 0)], updatex=False)
        axes.lines[0].sticky_edges.y.append(0)
        axes.autoscale(axis="y")


def draw_lines(axes: Axes, rows: pd.DataFrame, x: str, series: Sequence[str], styles: Styles) -> None:
    for name, line in groups(rows, series):
        line, style = line.sort_values(x), styles[name]
        xs, ys, low, high = (line[column].to_numpy(float) for column in (x, "value", "low", "high"))
        axes.plot(xs, ys, label=plain(name) or None, **style)
        if (warned := _warned(line)).any():
            hollow: dict[str, Any] = style | {"linestyle": "", "markerfacecolor": "white"}
            axes.plot(xs[warned], ys[warned], **hollow)
        _draw_other_modes(axes, xs, line, style["color"])
        axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.vlines(xs, low, high, color=style["color"], alpha=0.5, linewidth=0.8)


def _draw_other_modes(axes: Axes, xs: Any, rows: pd.DataFrame, color: str) -> None:
    if "other_value" in rows and rows["other_value"].notna().any():
        axes.scatter(xs, rows["other_value"], color=color, marker="x", zorder=3)


def scale_x(axes: Axes, rows: pd.DataFrame, x: str, log_x: bool = True) -> None:
    xs = sorted(rows[x].dropna().unique().tolist())
    if log_x and xs and xs[0] > 0:
        axes.set_xscale("log", base=2)
    elif log_x and len(xs) > 1:
        axes.set_xscale("symlog", base=2, linthresh=xs[1], linscale=0.5)
    is_size = x.endswith("_bytes")
    # Round sizes are whole KiB or MiB, not thousands of bytes.
    unit = 1024 ** (int(xs[-1] / 8).bit_length() // 10) if is_size and xs else 1
    places = [unit * place for place in _tick_places([value / unit for value in xs], log_x)]
    _set_xticks(axes, {place: format_size(place) if is_size else f"{place:.10g}" for place in places}, 8.5)


def use_log_scale(axes: Axes, name: str) -> None:
    """For the axis `x` or `y`, with plain numbers at 1, 2 and 5."""
    from matplotlib.ticker import LogLocator

    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")


def spans(values: pd.Series, factor: float = 12) -> bool:
    """Whether the values lie so far apart that they need a logarithmic scale."""
    return bool(values.max() > factor * values[values > 0].min())


def _tick_places(xs: Sequence[float], log_x: bool) -> Sequence[float]:
    """The measured values, or round ones for a long sweep."""
    from matplotlib.ticker import MaxNLocator

    if len(xs) <= _MOST_TICKED_VALUES:
        return xs
    if log_x and xs[0] >= 0 and xs[-1] >= 8 * (least := xs[0] or xs[1]):
        powers = range(math.ceil(math.log2(least)), math.floor(math.log2(xs[-1])) + 1)
        return [0] * (xs[0] == 0) + [2**power for power in powers]
    rounded = MaxNLocator(8, integer=all(x % 1 == 0 for x in xs)).tick_values(xs[0], xs[-1])
    return [place for place in rounded if xs[0] <= place <= xs[-1]]


def _set_xticks(axes: Axes, labels: Mapping[float, str], size: float, may_slant: bool = False) -> None:
    """At as many of these places, which go from left to right, as have room for their labels."""
    room = (max(map(len, labels.values()), default=0) + 1) * _CHARACTER_WIDTH * size
    style: dict[str, Any] = {}
    if may_slant and room * len(labels) > _width(axes):
        room = min(room, 1.2 * size / math.sin(math.radians(_SLANT)))
        style = {"rotation": _SLANT, "ha": "right", "rotation_mode": "anchor"}
    left, right, *places = axes.xaxis.get_transform().transform([*axes.get_xlim(), *labels])
    kept, free_from = {}, -math.inf
    for (place, label), scaled in zip(labels.items(), places, strict=True):
        if (at := scaled / (right - left) * _width(axes)) >= free_from:
            kept[place], free_from = label, at + room
    axes.set_xticks(list(kept), kept.values(), fontsize=size, **style)
    axes.set_xticks([], minor=True)


def _width(axes: Axes) -> float:
    """In points, before the layout is solved, which seldom leaves a panel narrower."""
    return axes.bbox.width * 72 / axes.figure.dpi


def _draw_bars(axes: Axes, part: pd.DataFrame, x: str, series: Sequence[str], styles: Styles) -> None:
    places = {value: index for index, value in enumerate(part[x].drop_duplicates().tolist())}
    sets = list(groups(part, series))
    abreast = 1 if x in series else len(sets)
    width = min(0.8 / abreast, 0.6)
    for index, (label, rows) in enumerate(sets):
        at = rows[x].map(places).to_numpy(float) + (index % abreast - (abreast - 1) / 2) * width
        value, low, high = (rows[column].to_numpy(float) for column in ("value", "low", "high"))
        # Bars have no dashes to tell a colour's later uses apart.
        fill = {"color": styles[label]["color"], "alpha": 0.5 ** _DASHES.index(styles[label]["linestyle"])}
        axes.fill([], [], label=plain(label) or None, **fill)
        interval = np.nan_to_num([value - low, high - value])
        drawn = axes.bar(at, value, width * 0.92, yerr=interval, edgecolor="white", **fill)
        _draw_other_modes(axes, at, rows, "#222222")
        for bar in itertools.compress(drawn, _warned(rows)):
            bar.set_hatch("//")
        if len(places) * abreast * _VALUE_WIDTH <= _width(axes):
            axes.bar_label(drawn, fmt=format_number, fontsize=8, padding=2)
    names = [plain(describe(x, value).removeprefix(f"{in_words(x)} ")) for value in places]
    _set_xticks(axes, dict(enumerate(names)), 10, may_slant=True)
    axes.grid(False, axis="x")
    axes.margins(y=0.1)


def heat_map(axes: Axes, matrix: pd.DataFrame, label: str, bright_is_high: bool = False) -> None:
    """A matrix with its index down the side and its columns along the bottom; gaps stay blank."""
    values = matrix.to_numpy(float)
    colors = "viridis" if bright_is_high else "viridis_r"
    aspect: Any = "equal" if len(matrix.index) == len(matrix.columns) else "auto"
    image = axes.imshow(values, cmap=colors, aspect=aspect, interpolation="nearest")
    # The colours span at least a quarter of the largest value, so that noise does not look like structure.
    low, high = image.get_clim()
    image.set_clim(min(low, 0.75 * high), high)
    if values.size == 1:
        image.set(cmap="Greys", clim=(0, 8 * high))  # a scale would have nothing to compare
        axes.set_title(f"{axes.get_title()}\n{plain(label)}".strip(), fontsize=10)
    else:
        axes.figure.colorbar(image, ax=axes, label=plain(label), shrink=0.85)
    axes.grid(False)
    for set_ticks, names in ((axes.set_xticks, matrix.columns), (axes.set_yticks, matrix.index)):
        shown = range(0, len(names), math.ceil(len(names) / 16))
        set_ticks(list(shown), [plain(names[index]) for index in shown], fontsize=8)
    if min(len(matrix.columns), 16) * max(len(str(name)) for name in matrix.columns) > 32:
        axes.tick_params(axis="x", labelrotation=90)
    if max(values.shape) <= 8:
        for (row, column), value in np.ndenumerate(values):
            if math.isfinite(value):
                color = "white" if sum(image.cmap(image.norm(value))[:3]) < 1.4 else "black"
                axes.text(column, row, format_number(value), ha="center", va="center", color=color, size=9)


def any_result(summary: pd.DataFrame) -> Figure:
    """For an experiment that declares no figure: lines along its longest numeric axis, or else bars."""
    numeric = [c for c in varying(summary) if summary[c].dtype.kind in "iuf" and summary[c].nunique() > 2]
    return lines(summary, max(numeric, key=lambda c: summary[c].nunique())) if numeric else bars(summary)


def stacked(figures: Sequence[Figure]) -> Figure:
    from matplotlib.image import imread

    images = [imread(io.BytesIO(png_bytes(figure))) for figure in figures]
    width, top = max(image.shape[1] for image in images), sum(image.shape[0] for image in images)
    whole = figure_class()(figsize=(width / _DPI, top / _DPI), dpi=_DPI)
    for image in images:
        top -= image.shape[0]
        axes = whole.add_axes((0, top / whole.bbox.height, 1, image.shape[0] / whole.bbox.height))
        axes.imshow(image)
        axes.set_axis_off()
    return whole


def add_legend(figure: Figure) -> None:
    pairs = (pair for axes in figure.axes for pair in zip(*axes.get_legend_handles_labels(), strict=True))
    if entries := {label: handle for handle, label in pairs}:
        longest = max(map(len, entries))
        columns = max(1, min(len(entries), int(figure.get_figwidth() * 13 / (longest + 8))))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )


def png_bytes(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def split(
    summary: pd.DataFrame, x: str, hue: Columns, panels: Columns
) -> tuple[list[tuple[str, pd.DataFrame]], list[str]]:
    """The named rows of each panel, and the columns that tell a panel's series apart."""

    def differing(columns: Columns) -> list[str]:
        named = [columns] if isinstance(columns, str) else columns
        return [c for c in named if c in summary and c != x and summary[c].nunique(dropna=False) > 1]

    series, by_panel = differing(hue), differing(panels)
    while by_panel and len(summary[by_panel].drop_duplicates()) > _MOST_PANELS:
        series.append(by_panel.pop())
    series += varying(summary, [x, *series, *by_panel])
    return list(groups(summary, by_panel)), series


def label_axes(axes: Axes, rows: pd.DataFrame, name: str, xlabel: str, ylabel: str | None = None) -> None:
    unit = rows["unit"].iloc[0]
    axes.set_title("\n".join(map(plain, name.split("\n"))), fontsize=10)
    axes.set_xlabel(plain(xlabel))
    spec = axes.get_subplotspec()
    if spec is None or spec.is_first_col() or len(axes.get_shared_y_axes().get_siblings(axes)) == 1:
        better = "higher" if higher_is_better(unit) else "lower"
        axes.set_ylabel(plain(ylabel or f"{unit} ({better} is better)"))


def _context(summary: pd.DataFrame, statistic: str | None) -> str:
    same = [c for c in point_columns(summary) if summary[c].nunique(dropna=False) == 1]
    facts = [describe(column, summary[column].iloc[0]) for column in same if column != "experiment"]
    if "cpu_model" not in summary:
        facts.insert(0, MeasuredOn.of(summary).cpu_model)
    usual = "median and 95% interval" if summary["low"].notna().any() else "too few rounds for an interval"
    facts.append(statistic or usual)
    if not statistic and _warned(summary).any():
        facts.append("hollow or hatched: warnings" + "; x: a second mode" * ("other_value" in summary))
    return " · ".join(filter(None, facts))


def _warned(rows: pd.DataFrame) -> Any:
    """A counter's warning says nothing against the time."""
    return np.array([bool(set(warning_names([cell])) - ABOUT_COUNTERS) for cell in rows["warnings"]], bool)


@functools.cache
def figure_class() -> type[Figure]:
    from matplotlib.figure import Figure

    # Without pyplot no window can open and no figure leaks, but a notebook must be told how to show one.
    return type("Figure", (Figure,), {"_repr_png_": png_bytes, "__module__": __name__})
