"""The figure of a trace: where in its buffers a kernel loads and stores, window by window."""

from __future__ import annotations

from membench.kernel.explain.trace import Trace
from membench.lazy import Figure, pd
from membench.present import figures


def accesses_figure(trace: Trace, summary: pd.DataFrame) -> Figure:
    """The threads of a window follow one another, since each is drawn in the order of its own steps."""
    buffers = [(name, own) for name, own in trace.accesses.groupby("buffer") if name]
    buffers = buffers or [("its own memory", trace.accesses)]
    title, gaps = "Accesses over one call", "the kernel ran on, unseen, at each grey line"
    figure, panels = figures.new_figure(summary, title, len(buffers), 1, 2.4, gaps, sharex=True)
    for (name, own), axes in zip(buffers, panels, strict=True):
        for stores, part in own.groupby("stores"):
            label, color = ("stores", figures.COLORS[1]) if stores else ("loads", figures.COLORS[0])
            axes.scatter(part["step"], part["offset"] / 1024, s=4, linewidths=0, color=color, label=label)
        axes.set_xticks(trace.steps.drop_duplicates("window").index)
        axes.set_ylabel(f"KiB into {figures.plain(name)}")
    panels[-1].set_xlabel("instructions traced")
    figures.add_legend(figure)
    return figure
