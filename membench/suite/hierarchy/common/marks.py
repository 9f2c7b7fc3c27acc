"""Marks and panels that several of the hierarchy's figures use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from membench.lazy import Axes, Figure, pd
from membench.present import figures
from membench.present.naming import groups, varying

_MOST_MATRICES = 8
GREY = "#666666"


def matrix_panels(
    summary: pd.DataFrame, title: str, side: str, bottom: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame, pd.DataFrame]]]:
    """A panel for each configuration, with its rows and their matrix. A warning is named in its title."""
    parts = list(groups(summary, varying(summary, [side, bottom])))
    title += f" (the first {_MOST_MATRICES} of {len(parts)})" if len(parts) > _MOST_MATRICES else ""
    parts = parts[:_MOST_MATRICES]
    figure, cells = figures.new_figure(summary, title, len(parts), columns=2, height=4, statistic="median")
    panels = []
    for axes, (name, rows) in zip(cells, parts, strict=True):
        warned = (rows["warnings"] != "ok").sum()
        notes = [name, (f"{warned} of {len(rows)} with warnings" if warned else "")]
        axes.set_title(figures.plain("; ".join(filter(None, notes))), fontsize=10)
        panels.append((axes, rows, rows.pivot(index=side, columns=bottom, values="value")))
    return figure, panels


def mark_reported(axes: Axes, rows: pd.DataFrame, sizes: Mapping[int, int]) -> None:
    """Short labels along the top edge, which curves and legends leave free. Close sizes share a label."""
    measured = rows["size_bytes"].dropna()
    shown = sorted((size, level) for level, size in sizes.items() if measured.min() <= size <= measured.max())
    names: dict[int, str] = {}
    for size, level in shown:
        axes.axvline(size, color=GREY, linestyle=":", linewidth=1, label=None if names else "reported size")
        place = next((other for other in names if size < 2 * other), size)
        names[place] = f"{names[place]}, L{level}" if place in names else f"L{level}"
    for size, name in names.items():
        top_edge = {"xycoords": ("data", "axes fraction"), "ha": "center", "va": "top"}
        annotate_at(axes, name, (size, 1), (0, 0), color=GREY, **top_edge)


def mark_sizes(axes: Axes, sizes: Mapping[str, int], top: bool = False) -> None:
    for text, size in sizes.items():
        axes.axvline(size, color=GREY, linestyle=":", linewidth=1)
        place = {"xycoords": ("data", "axes fraction"), "rotation": 90, "va": "top" if top else "bottom"}
        annotate_at(axes, text, (size, int(top)), (3, -2 if top else 4), color=GREY, **place)


def annotate_at(
    axes: Axes, text: str, at: tuple[float, float], offset: tuple[int, int], **style: Any
) -> None:
    backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.8}  # a curve may pass behind
    axes.annotate(text, at, offset, textcoords="offset points", fontsize=8, bbox=backing, **style)
