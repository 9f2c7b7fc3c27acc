"""Memory latency on one core while the others load the memory at a controlled rate."""

from __future__ import annotations

from typing import Any

from membench.analysis.sweeps import first_configuration
from membench.declare import Count, Effort, Experiment, Phase, Plan, Point, Site, Threads, Timings, size_axis
from membench.declare.chase import Chase, buffer_bytes, unless_in_memory
from membench.lazy import Figure, pd
from membench.present import figures
from membench.present.naming import varying, which_rows
from membench.schema.units import KiB, MiB, counted
from membench.suite.hierarchy.common.traffic import MIXES, READ_SHARE, Traffic, is_wanted
from membench.suite.surveying import SurveyPart

_KERNELS = {"read": "read", "read2-write1": "add", "read1-write1": "copy", "write-stream": "write-stream"}
_LOADS_PER_SAMPLE = 8191
_CYCLES_PER_CALL = 40_000  # of the load: about 1% of a sample, by which it may outlast the chase
_ASSUMED_CYCLES_PER_LINE = 16


def _plan(point: Point) -> list[Plan]:
    if not is_wanted(point, by_default=_KERNELS):
        return []
    buffer = point.buffer(buffer_bytes(point.size))
    chase = Chase(buffer, point.size // point.line, point.line, loads=_LOADS_PER_SAMPLE)
    # The load's arrays exceed the caches of its CPUs by the same factor as the chase's buffer.
    chaser, loaders = Site(point.machine, point.cpus[:1]), Site(point.machine, point.cpus[1:])
    size = max(point.size * loaders.beyond_caches // chaser.beyond_caches, 4 * KiB)
    traffic = Traffic(point, _KERNELS.get(point.case, point.case), size, range(1, point.threads))

    # One whole lap brings the caches to the mix's steady state, and gives an output to check.
    lap = Phase({0: chase.step("chase_link"), **traffic.steps(traffic.lap_turns)})
    turns = max(1, _CYCLES_PER_CALL // (traffic.lines_per_turn * (point.delay + _ASSUMED_CYCLES_PER_LINE)))
    load = traffic.steps(turns, point.delay, background=True)
    timed = Phase({0: chase.follow, **load}, timed=True)

    def check(timings: Timings) -> None:
        chase.check(timings, timed)
        traffic.check(timings, timed)

    def derive(timings: Timings, _thread: int) -> dict[str, Any]:
        rates = (step.bytes * timings[timed, t].calls / timings[timed, t].time_ns for t, step in load.items())
        return {"load_gb_per_s": sum(rates)}

    plan = Plan(
        [timed],
        setup=[*traffic.fills, lap],
        finish=[*traffic.verify, chase.verify],
        prepare=traffic.rewind,
        check=check,
        derive=derive,
        columns=traffic.columns,
        warnings=unless_in_memory(chaser, point.size),
    )
    return [plan]


def _under_load(row: pd.Series) -> str:
    mix = "" if pd.isna(share := row.get("read_share")) else f" with {share:g}% reads"
    return f"{row['value']:.0f} ns under {row['load_gb_per_s']:.3g} GB/s of {row['case']}{mix}"


def _meaning(summary: pd.DataFrame) -> str:
    if "load_gb_per_s" not in summary:
        return "The file has lost its column load_gb_per_s, so the load is not known."
    rows = first_configuration(summary, "case", "read_share", "delay").sort_values("load_gb_per_s")
    lightest, heaviest = rows.iloc[0], rows.iloc[-1]
    loaders = lightest["threads"] - 1
    parts = [_under_load(row) for row in (lightest, heaviest)[: len(rows)]]
    sentence = f"With {counted(loaders, 'other thread')} at work, a load takes {' and '.join(parts)}."
    in_memory = "fits-in-cache" not in heaviest["warnings"]
    is_flat = rows["value"].max() < 1.2 * lightest["value"]
    if in_memory and is_flat and lightest["delay"] > heaviest["delay"]:
        sentence += " This much load does not saturate the memory."
    return sentence + which_rows(rows, summary, ["threads"])


def _figure(summary: pd.DataFrame) -> Figure:
    if "load_gb_per_s" not in summary:
        return figures.lines(summary, "delay")
    series = ["case", *varying(summary, ["case", "delay"])]
    figure, (axes,) = figures.new_figure(summary, "Memory latency under load")
    figures.draw_lines(axes, summary, "load_gb_per_s", series, figures.series_styles(summary, series))
    figures.label_axes(axes, summary, "", "bandwidth delivered to the other threads, GB/s")
    axes.set(xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
    figures.add_legend(figure)
    return figure


EXPERIMENT = Experiment(
    name="loaded-latency",
    question="How does memory latency rise as the other cores use more bandwidth?",
    cases={
        "read": "the other threads only read",
        "read2-write1": "they read two lines for each that they write",
        "read1-write1": "they read one line for each that they write",
        "write-stream": "they only write, with non-temporal stores",
        **MIXES,
    },
    plan=_plan,
    unit="ns",
    axes=[
        Count(
            "delay",
            "Idle instructions, of one cycle each, for each line of load.",
            [0, 16, 32, 64, 128, 256, 512, 4096],
            smoke=[0, 64, 4096],
            least=0,
            most=1_000_000,
        ),
        READ_SHARE,
        size_axis(lambda site: [Site(site.machine, site.cpus[:1]).beyond_caches], [2 * MiB]),
    ],
    metrics=["load_gb_per_s"],
    threads=Threads(least=2, default=lambda machine: [max(2, machine.core_count())]),
    effort=Effort(rounds=6, round_seconds=0.008),
    figure=_figure,
    meaning=_meaning,
    method=2,
)
SURVEY = SurveyPart([{"case": "read", "delay": "0,128,4096"}])
