"""The figures of the experiments that describe the memory hierarchy."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from membench.analysis import reaches
from membench.analysis.clusters import find_clusters
from membench.analysis.schema import point_columns
from membench.present import figures
from membench.present.naming import groups, varying
from membench.units import format_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FAMILIES = {
    "read and update": ("read", "update"),
    "write": ("write", "memset"),
    "copy and scale": ("copy", "scale", "memcpy"),
    "add and triad": ("triad", "add"),
}
_MOST_ROWS = 4
_MOST_MATRICES = 8
_GREY = "#666666"


def bandwidth(summary: pd.DataFrame) -> Figure:
    """Against size for the thread counts that have a sweep of it, and against threads if there are others."""
    swept = summary.groupby("threads")["size_bytes"].transform("nunique") > 1
    teams = summary["threads"].nunique()
    if swept.all() and teams <= _MOST_ROWS:
        return _bandwidth_by_size(summary)
    if teams <= 2 and not swept.any():
        return figures.bars(summary, title="Bandwidth")
    if swept.all() or summary["size_bytes"].nunique() == 1:
        return figures.lines(
            summary, "threads", panels="size_bytes", title="Bandwidth by threads", log_x=False
        )
    largest = summary[summary["size_bytes"] == summary.groupby("threads")["size_bytes"].transform("max")]
    title = "Bandwidth by threads, each count at its largest working set"
    scaling = figures.lines(largest, "threads", title=title, log_x=False)
    return figures.stacked([bandwidth(summary[swept]), scaling]) if swept.any() else scaling


def _bandwidth_by_size(summary: pd.DataFrame) -> Figure:
    operation = summary["case"].str.removesuffix("-stream")
    family_of = {member: family for family, members in _FAMILIES.items() for member in members}
    family = operation.map(family_of).fillna("other")
    teams, families = list(groups(summary, ["threads"])), family.unique()
    figure, cells = figures.new_figure(
        summary, "Bandwidth by working set", len(teams) * len(families), len(families), sharey=True
    )
    series = ["case", *varying(summary, ["case", "size_bytes", "threads"])]
    for axes, ((team, team_rows), name) in zip(cells, itertools.product(teams, families), strict=True):
        rows = team_rows[family[team_rows.index] == name]
        if rows.empty:
            axes.set_axis_off()
            continue
        figures.draw_lines(axes, rows, "size_bytes", series, _stream_styles(rows, series))
        figures.scale_axes(axes, rows, "size_bytes", log_y=True)
        present = [part for part in name.split(" and ") if part in set(operation[rows.index])]
        figures.label_axes(
            axes, rows, f"{' and '.join(present) or name}, {team}", "working set per thread", None
        )
        axes.set_yticks([], minor=True)
        _mark_reported(axes, rows, reaches.reported_shares(summary, int(rows["threads"].iloc[0])), top=True)
        axes.legend(fontsize=8, loc="lower left", frameon=False)
    low, high = cells[0].get_ylim()
    cells[0].set_ylim(low / 2.5, high * 1.5)  # room for the legends and the marks
    # Margins in inches, since solving the layout of this many panels takes seconds.
    width, height = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.texts[0].set_y(1 - 0.04 / height)
    margins = {
        "left": 0.8 / width,
        "right": 1 - 0.3 / width,
        "bottom": 0.8 / height,
        "top": 1 - 0.95 / height,
    }
    figure.subplots_adjust(wspace=0.06, hspace=0.38, **margins)
    return figure


def _stream_styles(rows: pd.DataFrame, series: list[str]) -> dict[str, dict[str, Any]]:
    """A non-temporal form is the dashed twin of its ordinary one."""
    twins = figures.series_styles(rows.assign(case=rows["case"].str.removesuffix("-stream")), series)
    return {
        name: twins[name.replace("-stream", "", 1)] | ({"linestyle": "--"} if "-stream" in name else {})
        for name, _ in groups(rows, series)
    }


def latency(summary: pd.DataFrame) -> Figure:
    def mark_levels(axes: Axes, rows: pd.DataFrame) -> None:
        for level in reaches.measured_levels(reaches.first_configuration(rows, "size_bytes")).levels:
            text = f"{level.name}: {level.latency_ns:.3g} ns"
            if level.size_bytes and level.size_low_bytes and level.size_high_bytes:
                axes.axvspan(level.size_low_bytes, level.size_high_bytes, color="#E69F00", alpha=0.18, lw=0)
                text += f"\nto {format_size(level.size_bytes)}"
            middle = (level.first_bytes * level.last_bytes) ** 0.5
            _annotate(axes, text, (middle, level.latency_ns), (0, 12), ha="center", va="bottom")
        if axes.patches:
            axes.patches[0].set_label("measured end of a cache")
        axes.margins(y=0.18)
        _mark_reported(axes, rows, reaches.reported_shares(summary))

    title = "Latency of a dependent load"
    return figures.lines(
        summary, "size_bytes", title=title, xlabel="working set", log_y=True, decorate=mark_levels
    )


def stride(summary: pd.DataFrame) -> Figure:
    def mark(axes: Axes, rows: pd.DataFrame) -> None:
        rows = reaches.first_configuration(rows, "case", "stride_bytes")
        reach = reaches.prefetch_reach_bytes(rows)
        is_last = bool(reach == rows["stride_bytes"].max())
        found = {"line": reaches.line_bytes(rows), "prefetch reach" + " at least" * is_last: reach}
        _mark_sizes(axes, {f"{name} {format_size(size)}": size for name, size in found.items() if size})

    return figures.lines(
        summary, "stride_bytes", title="Dependent loads by stride", log_y=True, decorate=mark
    )


def tlb(summary: pd.DataFrame) -> Figure:
    def mark(axes: Axes, rows: pd.DataFrame) -> None:
        levels = reaches.tlb_levels(reaches.first_configuration(rows, "case", "size_bytes"))
        marks = {f"past {format_size(lv.reach_bytes)}: +{lv.miss_ns:.1f} ns": lv.reach_bytes for lv in levels}
        _mark_sizes(axes, marks, top=True)

    title, xlabel = "TLB misses: the gap between spread and packed", "span of the pages"
    return figures.lines(
        summary, "size_bytes", panels="pages", title=title, xlabel=xlabel, log_y=True, decorate=mark
    )


def parallelism(summary: pd.DataFrame) -> Figure:
    def mark(axes: Axes, rows: pd.DataFrame) -> None:
        rows = reaches.first_configuration(rows, "chains")
        if in_flight := reaches.misses_in_flight(rows):
            times = reaches.curve(rows, "random", "chains")
            ideal = times[1] / times.index[times.index <= 1.5 * in_flight]
            axes.plot(times[1] / ideal, ideal, ":", color=_GREY, label="every chain overlapped")
            text = f"{in_flight:.1f} loads in flight"
            _annotate(axes, text, (times.index[int(times.argmin())], times.min()), (0, 16), ha="right")

    title, ylabel = "Independent chains on one core", "ns per load (lower is better)"
    return figures.lines(
        summary, "chains", panels="size_bytes", title=title, ylabel=ylabel, log_y=True, decorate=mark
    )


def loaded_latency(summary: pd.DataFrame) -> Figure:
    if "load_gb_per_s" not in summary:
        return figures.lines(summary, "delay")
    series = ["case", *varying(summary, ["case", "delay"])]
    figure, (axes,) = figures.new_figure(summary, "Memory latency under load")
    figures.draw_lines(axes, summary, "load_gb_per_s", series, figures.series_styles(summary, series))
    figures.label_axes(axes, summary, "", "bandwidth delivered to the other threads, GB/s", None)
    axes.set(xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
    figures.add_legend(figure)
    return figure


def core_to_core(summary: pd.DataFrame) -> Figure:
    figure, panels = _matrices(summary, "One-way latency between CPUs", "from_cpu", "to_cpu")
    for axes, rows, matrix in panels:
        clusters = find_clusters(matrix)
        order = list(clusters.order)
        figures.heat_map(axes, matrix.reindex(index=order, columns=order), rows["unit"].iloc[0])
        for group in clusters.groups:
            low, high = min(map(order.index, group)) - 0.5, max(map(order.index, group)) + 0.5
            axes.fill([low, high, high, low], [low, low, high, high], fill=False, edgecolor="#D55E00", lw=1.6)
        if clusters.groups:
            found = f"{len(clusters.groups)} clusters: "
            found += f"{clusters.within_ns:.0f} ns within, {clusters.between_ns:.0f} between"
            axes.set_title(f"{axes.get_title()}\n{found}".strip(), fontsize=10)
        axes.set(xlabel="to CPU", ylabel="from CPU")
    return figure


def numa(summary: pd.DataFrame) -> Figure:
    # Each node has its own number of threads, and so its own size per thread.
    by_node = ["cpu_node", "memory_node"]
    shown = summary.drop(columns=["size_bytes", "threads"])
    if shown.duplicated(point_columns(shown)).any():
        shown = summary
    figure, panels = _matrices(shown, "From each node's CPUs to each node's memory", *by_node)
    for axes, rows, matrix in panels:
        unit = rows["unit"].iloc[0]
        figures.heat_map(axes, matrix, unit, bright_is_high=unit != "ns")
        axes.set(xlabel="memory node", ylabel="CPU node")
    return figure


def _matrices(
    summary: pd.DataFrame, title: str, side: str, bottom: str
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame, pd.DataFrame]]]:
    """A panel for each configuration, with its rows and their matrix. A warning is named in its title."""
    parts = list(groups(summary, varying(summary, [side, bottom])))
    title += f" (the first {_MOST_MATRICES} of {len(parts)})" * (len(parts) > _MOST_MATRICES)
    parts = parts[:_MOST_MATRICES]
    figure, cells = figures.new_figure(summary, title, len(parts), columns=2, height=4, intervals=False)
    panels = []
    for axes, (name, rows) in zip(cells, parts, strict=True):
        warned = (rows["warnings"] != "ok").sum()
        notes = [name, f"{warned} of {len(rows)} with warnings" * bool(warned)]
        axes.set_title(figures.plain("; ".join(filter(None, notes))), fontsize=10)
        panels.append((axes, rows, rows.pivot(index=side, columns=bottom, values="value")))
    return figure, panels


def _mark_reported(axes: Axes, rows: pd.DataFrame, sizes: Mapping[int, int], top: bool = False) -> None:
    first, last = rows["size_bytes"].min(), rows["size_bytes"].max()
    inside = {f"L{level} reported": size for level, size in sizes.items() if first <= size <= last}
    _mark_sizes(axes, inside, top)


def _mark_sizes(axes: Axes, sizes: Mapping[str, int], top: bool = False) -> None:
    for text, size in sizes.items():
        axes.axvline(size, color=_GREY, linestyle=":", linewidth=1)
        place = {"xycoords": ("data", "axes fraction"), "rotation": 90, "va": "top" if top else "bottom"}
        _annotate(axes, text, (size, int(top)), (3, -2 if top else 4), color=_GREY, **place)


def _annotate(axes: Axes, text: str, at: tuple[float, float], offset: tuple[int, int], **style: Any) -> None:
    axes.annotate(text, at, offset, textcoords="offset points", fontsize=8, **style)
