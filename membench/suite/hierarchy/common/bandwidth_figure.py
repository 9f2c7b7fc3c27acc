"""The figure of `bandwidth`."""

from __future__ import annotations

import itertools
from typing import Any

from membench.analysis.reported_caches import reported_shares
from membench.lazy import Figure, pd
from membench.present import figures
from membench.present.naming import groups, varying
from membench.suite.hierarchy.common.marks import mark_reported

_FAMILIES = {
    "read and update": ("read", "update"),
    "write": ("write", "memset"),
    "copy and scale": ("copy", "scale", "memcpy"),
    "add and triad": ("triad", "add"),
}
_MOST_ROWS = 4


def bandwidth_figure(summary: pd.DataFrame) -> Figure:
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
    return figures.stacked([bandwidth_figure(summary[swept]), scaling]) if swept.any() else scaling


def _bandwidth_by_size(summary: pd.DataFrame) -> Figure:
    operation = summary["case"].str.removesuffix("-stream")
    family_of = {member: family for family, members in _FAMILIES.items() for member in members}
    family = operation.map(family_of).fillna("other")
    teams, families = list(groups(summary, ["threads"])), family.unique()
    figure, cells = figures.new_figure(
        summary, "Bandwidth by working set", len(teams) * len(families), len(families), sharey="row"
    )
    series = ["case", *varying(summary, ["case", "size_bytes", "threads"])]
    for axes, ((team, team_rows), name) in zip(cells, itertools.product(teams, families), strict=True):
        rows = team_rows[family[team_rows.index] == name]
        if rows.empty:
            axes.set_axis_off()
            continue
        figures.draw_panel(axes, rows, "size_bytes", series, _stream_styles(rows, series), log_y=True)
        present = [part for part in name.split(" and ") if part in set(operation[rows.index])]
        figures.label_axes(axes, rows, f"{' and '.join(present) or name}, {team}", "working set per thread")
        axes.set_yticks([], minor=True)
        mark_reported(axes, rows, reported_shares(summary, int(rows["threads"].iloc[0])))
        axes.legend(fontsize=8, loc="lower left", edgecolor="none")
    for first_of_row in cells[:: len(families)]:
        low, high = first_of_row.get_ylim()
        span = max(high / low, 4)
        first_of_row.set_ylim(low / span**0.4, high * span**0.08)  # room for the legends and the marks
    # Margins in inches, since solving the layout of this many panels takes seconds.
    width, height = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.texts[0].set_y(1 - 0.04 / height)
    figure.subplots_adjust(left=0.8 / width, right=1 - 0.3 / width, wspace=0.06)
    figure.subplots_adjust(bottom=0.8 / height, top=1 - 0.95 / height, hspace=0.38)
    return figure


def _stream_styles(rows: pd.DataFrame, series: list[str]) -> dict[str, dict[str, Any]]:
    """A non-temporal form is the dashed twin of its ordinary one."""
    twins = figures.series_styles(rows.assign(case=rows["case"].str.removesuffix("-stream")), series)
    return {
        name: twins[name.replace("-stream", "", 1)] | ({"linestyle": "--"} if "-stream" in name else {})
        for name, _ in groups(rows, series)
    }
