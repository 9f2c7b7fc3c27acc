"""Line size and the reach of the hardware prefetchers, from dependent loads at a constant stride."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from membench.engine.axes import Bytes
from membench.engine.experiment import Experiment, Threads
from membench.engine.site import Point
from membench.engine.steps import Phase, Plan
from membench.suite._chase import Chase, buffer_bytes
from membench.units import KiB, format_size, geometric_range

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LOADS = 2048  # a sample stops one short of a lap, so that the check sees the chase move
_PROBES = 256  # few enough to stay in L2
_WIDEST_LINE = 256


def _plan(point: Point) -> Plan:
    if point.case == "same-line":
        # An odd number of the widest lines, so that the probes spread over the cache's sets.
        pitch = (point.stride // _WIDEST_LINE + 2 | 1) * _WIDEST_LINE
        buffer = point.buffer(buffer_bytes(point.stride + _PROBES * pitch))
        chase = Chase(buffer, _PROBES, pitch, offset=point.stride, loads=_PROBES - 1)
    else:
        buffer = point.buffer(buffer_bytes(_LOADS * point.stride))
        chase = Chase(buffer, _LOADS, point.stride, order=point.case, loads=_LOADS - 1)
    evict = Phase([replace(chase, offset=0).step("chase_evict")])
    timed = Phase([chase.follow], timed=True)
    return Plan(
        [evict, timed],
        setup=[chase.link],
        finish=[chase.verify],
        check=lambda timings: chase.check(timings, timed),
        seconds=chase.seconds,
    )


def _figure(summary: pd.DataFrame) -> Figure:
    from membench.present.hierarchy_figures import stride

    return stride(summary)


def _meaning(summary: pd.DataFrame) -> str:
    from membench.analysis import reaches

    rows = reaches.first_configuration(summary, "case", "stride_bytes")
    line = reaches.line_bytes(rows)
    sentences = [f"A cache line is {line} B." if line else "These points do not show the line size."]
    for case in ("forward", "backward"):
        if {case, "shuffled"} <= set(rows["case"]):
            reach = reaches.prefetch_reach_bytes(rows, case)
            strides = f"strides of up to {format_size(reach)}" if reach else "none of these strides"
            strides += ", the longest measured" * bool(reach == rows["stride_bytes"].max())
            sentences.append(f"Going {case}, the prefetchers speed up {strides}.")
    return " ".join(sentences)


EXPERIMENT = Experiment(
    name="stride",
    question="How long is a cache line, and up to what stride do the hardware prefetchers help?",
    cases={
        "forward": "loads from memory at rising addresses",
        "backward": "loads from memory at falling addresses",
        "shuffled": "the same addresses in random order: the control",
        "same-line": "loads one stride past a flushed address: slow only within its line",
    },
    plan=_plan,
    unit="ns",
    axes=[
        Bytes(
            "stride",
            "Bytes from one load to the next.",
            geometric_range(8, 16 * KiB),
            smoke=[32, 64, 128, 4 * KiB],
            least=8,
            most=1024 * KiB,
            multiple=8,
        )
    ],
    threads=Threads(most=1),
    isas={},
    baseline={"case": "shuffled"},
    figure=_figure,
    meaning=_meaning,
)
