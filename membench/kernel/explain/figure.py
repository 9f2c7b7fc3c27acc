"""The figure of a trace: where in its buffers a kernel loads and stores, window by window."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.kernel.explain.trace import Trace
from membench.lazy import pd
from membench.present import figures
from membench.schema.units import KiB

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BUFFERS = 4


def accesses_figure(trace: Trace, summary: pd.DataFrame) -> Figure:
    accesses = trace.accesses
    counts = accesses["buffer"].value_counts()
    names = [name for name in counts.index if name][:_MOST_BUFFERS] or [""]
    statistic = "the kernel ran on, unseen, between the windows"
    figure, panels = figures.new_figure(
        summary, f"Accesses of {summary['case'].iloc[0]}", len(names), 1, 2.4, statistic, sharex=True
    )
    streams = trace.steps.groupby("stream")
    moments = (
        streams["window"].transform("first")
        - 0.45
        + 0.9 * streams.cumcount() / streams["ip"].transform("size")
    )
    accesses = accesses.assign(
        moment=moments[accesses["step"]].to_numpy(), thread=pd.factorize(accesses["thread"])[0]
    )
    for name, axes in zip(names, panels, strict=True):
        own = accesses[accesses["buffer"] == name]
        origin = 0 if name else own["offset"].min()
        for (thread, stores), part in own.groupby(["thread", "stores"]):
            label = ("stores" if stores else "loads") + (
                f" of thread {thread}" if accesses["thread"].any() else ""
            )
            color = figures.COLORS[(2 * thread + stores) % len(figures.COLORS)]  # type: ignore[operator]
            axes.plot(part["moment"], (part["offset"] - origin) / KiB, ".", ms=1.5, color=color, label=label)
        axes.set_ylabel(f"KiB into {figures.plain(name) or 'its own memory'}")
    panels[-1].set_xticks(sorted(set(trace.steps["window"])))
    panels[-1].set_xlabel("window, from the start of the call to its end")
    figures.add_legend(figure)
    for legend in figure.legends:
        for handle in legend.get_lines():
            handle.set_markersize(10)
    return figure
