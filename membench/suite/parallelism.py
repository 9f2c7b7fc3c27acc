"""Memory-level parallelism: independent chains of dependent loads on one core."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from membench.engine.axes import Count, size_axis
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import Point
from membench.engine.steps import Plan
from membench.suite._chase import MOST_CHAINS, Chase, buffer_bytes, unless_in_memory
from membench.suite._core_clock import METRIC
from membench.units import KiB, MiB, format_size

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def _plan(point: Point) -> Plan:
    buffer = point.buffer(buffer_bytes(point.size))
    chase = Chase(buffer, point.size // point.line, point.line, chains=point.chains)
    return replace(chase.plan(point, among_other_chains=True), warnings=unless_in_memory(point, point.size))


def _figure(summary: pd.DataFrame) -> Figure:
    from membench.present.hierarchy_figures import parallelism

    return parallelism(summary)


def _meaning(summary: pd.DataFrame) -> str:
    from membench.analysis import reaches

    rows = reaches.first_configuration(
        summary[summary["size_bytes"] == summary["size_bytes"].max()], "chains"
    )
    in_flight = reaches.misses_in_flight(rows)
    if in_flight is None:
        return "The loads in flight are the speed-up over one chain: give --chains 1 and at least one more."
    times = reaches.curve(rows, "random", "chains")
    bound = "at least" if reaches.is_still_falling(rows) else "about"
    size = format_size(rows["size_bytes"].iloc[0])
    return (
        f"Over {size}, one core keeps {bound} {in_flight:.1f} loads in flight: "
        f"{times[1]:.1f} ns a load with one chain, {times.min():.1f} ns with {times.idxmin()}."
    )


EXPERIMENT = Experiment(
    name="parallelism",
    question="How many cache misses does one core keep in flight?",
    cases={"random": "independent cursors spaced evenly round one random cycle"},
    plan=_plan,
    unit="ns",
    axes=[
        Count(
            "chains",
            "Independent chains of loads.",
            [1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 32],
            smoke=[1, 2, 8, 32],
            most=MOST_CHAINS,
            consecutive=True,
        ),
        size_axis(lambda site: [site.beyond_caches], [2 * MiB], least=8 * KiB),
    ],
    metrics=[METRIC],
    threads=Threads(most=1),
    isas={},
    effort=Effort(rounds=6),
    baseline={"chains": 1},
    figure=_figure,
    meaning=_meaning,
)
