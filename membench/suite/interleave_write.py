"""Threads writing column slices of one buffer, against each writing its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.engine import kernels
from membench.engine.axes import Bytes
from membench.engine.experiment import COHERENCE_COUNTERS, Experiment, Threads
from membench.engine.site import Point
from membench.engine.steps import Phase, Plan, Step, Timings
from membench.errors import CheckFailed
from membench.present import figures
from membench.suite._sharing import ROWS, STORE, TOTAL_RATE, recovery, slices
from membench.units import KiB, geometric_range

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plan(point: Point) -> Plan:
    rows, width = point.rows, point.width
    parts, stride = slices(point, rows, width)
    steps = [
        Step(
            f"write_rows_{point.store}",
            [part],
            [rows, width, stride, kernels.pattern(thread + 1)],
            bytes=rows * width,
            ops=rows,
        )
        for thread, part in enumerate(parts)
    ]
    # Other cases of the round leave the same patterns in the same memory.
    blank = Phase([kernels.write(part) for part in parts])

    def check(timings: Timings) -> None:
        for thread, part in enumerate(parts):
            written = part.rows("uint64", rows, stride, width)
            if not written.min() == written.max() == kernels.pattern(thread + 1):
                raise CheckFailed(f"the rows of thread {thread} do not hold what it wrote")

    timed = Phase(steps, timed=True, steady=True)
    return Plan([timed], setup=[blank], check=check, columns={"size_bytes": rows * width})


def figure(summary: pd.DataFrame) -> Figure:
    caches = summary.attrs.get("membench", {}).get("machine", {}).get("caches", [])
    line = min((cache["line_bytes"] for cache in caches if cache["line_bytes"]), default=64)

    def shade_false_sharing(axes: Axes, rows: pd.DataFrame) -> None:
        left, right = axes.get_xlim()
        if left < line < right:
            label = f"slices narrower than a {line} B line"
            axes.axvspan(left, line / 2**0.5, color="#000000", alpha=0.06, linewidth=0, label=label)
            axes.set_xlim(left, right)

    return figures.lines(
        summary,
        "width_bytes",
        panels=["store", "prefetchers", "threads"],
        title="Writing slices of one buffer, against a buffer each",
        xlabel="bytes of each row that one thread writes",
        ylabel=TOTAL_RATE,
        log_y=True,
        decorate=shade_false_sharing,
    )


EXPERIMENT = Experiment(
    "interleave-write",
    "How narrow may the slices be that threads write in one shared buffer?",
    {
        "partitioned": "each thread writes its rows densely, in its own buffer",
        "strided": "its own buffer at the shared layout's stride: the same footprint, no sharing",
        "interleaved": "its column slice of one shared buffer",
    },
    plan,
    axes=[
        Bytes(
            "width",
            "Bytes that a thread writes in each row.",
            geometric_range(8, 8 * KiB),
            [32, KiB],
            least=8,
            multiple=8,
        ),
        ROWS,
        STORE,
    ],
    threads=Threads(least=2),
    counters=COHERENCE_COUNTERS,
    baseline={"case": "partitioned"},
    figure=figure,
    meaning=lambda summary: recovery(summary, "width_bytes"),
)
