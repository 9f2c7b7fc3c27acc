"""Writing cache lines that another core holds modified."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.engine import kernels
from membench.engine.experiment import COHERENCE_COUNTERS, Experiment, Threads
from membench.engine.site import Point
from membench.engine.steps import Phase, Plan, Timings
from membench.suite._sharing import RING_SIZE, STORE, against_baseline, by_size, held_modified, state_warnings

if TYPE_CHECKING:
    import pandas as pd


def plan(point: Point) -> Plan:
    own = point.buffer_per_thread(point.size)
    neighbours = own[1:] + own[:1]
    phases = held_modified(point, Phase([kernels.write(buffer) for buffer in own]))
    if point.case == "back":
        phases += held_modified(point, Phase([kernels.write(buffer) for buffer in neighbours]))
    targets = dict(enumerate(neighbours if point.case == "cross" else own, start=1))
    writes = [kernels.write(buffer, point.store, tag, point.line) for tag, buffer in targets.items()]

    def check(timings: Timings) -> None:
        for tag, buffer in targets.items():
            kernels.expect_pattern(buffer, tag)

    return Plan([*phases, Phase(writes, timed=True)], check=check, warnings=state_warnings(point))


def meaning(summary: pd.DataFrame) -> str:
    doing = {
        "cross": "writing lines that another core has just written",
        "back": "taking your own lines back from another core",
    }
    return against_baseline(summary, EXPERIMENT, doing, "writing lines that this core wrote last")


EXPERIMENT = Experiment(
    "cross-core-write",
    "What does it cost to write cache lines that another core holds?",
    {
        "local": "each thread writes its own buffer again",
        "cross": "each thread writes the buffer that its ring neighbour just wrote",
        "back": "each thread writes its own buffer after the neighbour took it",
    },
    plan,
    axes=[RING_SIZE, STORE],
    threads=Threads(least=2),
    counters=COHERENCE_COUNTERS,
    baseline={"case": "local"},
    figure=lambda summary: by_size(summary, "Writing lines that another core holds", panels="store"),
    meaning=meaning,
)
