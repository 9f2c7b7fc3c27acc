"""The cost of the instructions that write back or evict a line."""

from __future__ import annotations

from membench.analysis.sweeps import first_configuration
from membench.declare import Axis, Experiment, Phase, Plan, Point, kernels
from membench.errors import Inapplicable, Unavailable
from membench.lazy import pd
from membench.present import figures
from membench.present.naming import which_point
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS, RING_SIZE, held_modified, state_warnings
from membench.suite.surveying import SurveyPart

_X86 = ("clflush", "clflushopt", "clwb")


def plan(point: Point) -> Plan:
    architecture = "x86_64" if point.case in _X86 else "aarch64"
    if architecture != point.machine.arch:
        raise Inapplicable(f"{point.case} is an instruction of {architecture}: leave out --case")
    if point.case in _X86 and point.case not in point.machine.features:
        raise Unavailable(f"this CPU has no {point.case}")
    own = point.buffer_per_thread(point.size)
    flush = Phase([kernels.flush(buffer, point.line) for buffer in own])
    fill = Phase([kernels.write(buffer) for buffer in own])
    read = Phase([kernels.read(buffer) for buffer in own])
    state = {"dirty": held_modified(point, fill), "clean": [flush, read], "absent": [flush]}[point.state]
    timed = Phase([kernels.per_line(point.case, buffer, point.line) for buffer in own], timed=True)
    warnings = [] if point.state == "absent" else state_warnings(point)
    return Plan([*state, timed], setup=[fill], warnings=warnings)


def figure(summary: pd.DataFrame) -> figures.Figure:
    return figures.bars(
        summary,
        "state",
        hue="case",
        panels=["size_bytes", "threads"],
        title="Flushing a buffer, line by line",
        xlabel="the lines beforehand",
        ylabel="ns per line (lower is better)",
    )


def meaning(summary: pd.DataFrame) -> str:
    rivals = first_configuration(summary.sort_values("value", ascending=False), "case")[::-1]
    slowest = next(rivals.tail(1).itertuples())
    costs = ", ".join(f"{row.value:.3g} ns with {row.case}" for row in rivals.itertuples())
    at = which_point(slowest, summary, ("case", "state"))
    return f"Flushing costs, per {slowest.state} line{at}, {costs}."


EXPERIMENT = Experiment(
    "flush",
    "What does it cost to flush a cache line, by instruction and line state?",
    {
        "clflush": "x86-64: writes back and evicts, ordered against other flushes",
        "clflushopt": "x86-64: writes back and evicts, unordered",
        "clwb": "x86-64: writes back; the line may stay cached",
        "dc-civac": "Arm: cleans and invalidates",
        "dc-cvac": "Arm: cleans",
    },
    plan,
    unit="ns",
    axes=[RING_SIZE, Axis("state", "The lines before the flush.", ["dirty", "clean", "absent"])],
    isas={},
    counters=COHERENCE_COUNTERS,
    baseline={"state": "absent"},
    figure=figure,
    meaning=meaning,
    method=2,
)
SURVEY = SurveyPart([{}])
