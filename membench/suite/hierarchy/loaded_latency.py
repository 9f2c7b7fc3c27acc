"""Memory latency on one core while the others load the memory at a controlled rate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from membench.analysis.sweeps import first_configuration
from membench.engine.axes import Count, size_axis
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import Point, Site
from membench.engine.steps import Phase, Plan, Step, Timings
from membench.lazy import pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import varying
from membench.schema.units import KiB, MiB, counted
from membench.suite.hierarchy.common.chase import Chase, buffer_bytes, unless_in_memory
from membench.suite.hierarchy.common.streaming import LINE, OPERATIONS, SLACK, Arrays, expect
from membench.suite.surveying import FEWEST_ROUNDS, Options, SurveyPart, default_site, is_vast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KERNELS = {"read": "read", "read2-write1": "add", "read1-write1": "copy", "write-stream": "write-stream"}
_LOADS_PER_SAMPLE = 8191
_CYCLES_PER_CALL = 40_000  # of the load: about 1% of a sample, by which it may outlast the chase
_ASSUMED_CYCLES_PER_LINE = 16
_PROGRESS_BYTES = 64


def _plan(point: Point) -> Plan:
    chase = Chase(
        point.buffer(buffer_bytes(point.size)), point.size // point.line, point.line, loads=_LOADS_PER_SAMPLE
    )
    # The load's arrays exceed the caches of its CPUs by the same factor as the chase's buffer.
    chaser, loaders = Site(point.machine, point.cpus[:1]), Site(point.machine, point.cpus[1:])
    size = max(point.size * loaders.beyond_caches // chaser.beyond_caches, 4 * KiB)
    kernel = f"traffic_{_KERNELS[point.case]}"
    operation = OPERATIONS[_KERNELS[point.case].removesuffix("-stream")]
    arrays = {t: Arrays(operation, point.buffer(size + SLACK, t)) for t in range(1, point.threads)}
    progress = {thread: point.buffer(_PROGRESS_BYTES, thread) for thread in arrays}

    def traffic(lines: int, delay: int, background: bool) -> dict[int, Step]:
        return {
            thread: Step(
                kernel, [progress[thread], *each.parts], [each.length, lines, delay], background=background
            )
            for thread, each in arrays.items()
        }

    def prepare() -> None:
        for buffer in progress.values():
            buffer.array()[:] = 0

    fills = [
        Phase({t: each.fill(index) for t, each in arrays.items()}) for index in range(len(operation.inputs))
    ]
    # One whole lap brings the caches to the mix's steady state, and gives an output to check.
    lap = Phase({0: chase.step("chase_link"), **traffic(arrays[1].length // LINE, 0, background=False)})
    lines = max(1, _CYCLES_PER_CALL // (operation.streams * (point.delay + _ASSUMED_CYCLES_PER_LINE)))
    timed = Phase({0: chase.follow, **traffic(lines, point.delay, background=True)}, timed=True)
    verify = [Phase({thread: each.verify() for thread, each in arrays.items()})] if operation.output else []

    def check(timings: Timings) -> None:
        chase.check(timings, timed)
        for thread in arrays:
            if verify:
                expect(timings[verify[0], thread].result[-1] == 0, kernel, thread)
            else:
                expect(
                    (timings[timed, thread].result == timings[fills[0], thread].result[-1]).all(),
                    kernel,
                    thread,
                )

    def derive(timings: Timings, _thread: int) -> dict[str, Any]:
        calls_per_ns = sum(timings[timed, thread].calls / timings[timed, thread].time_ns for thread in arrays)
        return {"load_gb_per_s": calls_per_ns * lines * operation.streams * LINE}

    return Plan(
        [timed],
        setup=[*fills, lap],
        finish=[*verify, chase.verify],
        prepare=prepare,
        check=check,
        derive=derive,
        warnings=unless_in_memory(chaser, point.size),
    )


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary, "case", "delay")
    rows = rows.sort_values("load_gb_per_s")
    lightest, heaviest = rows.iloc[0], rows.iloc[-1]
    loaders = lightest["threads"] - 1
    parts = [
        f"{row['value']:.0f} ns under {row['load_gb_per_s']:.3g} GB/s of {row['case']}"
        for row in (lightest, heaviest)[: len(rows)]
    ]
    sentence = f"With {counted(loaders, 'other thread')} at work, a load takes {' and '.join(parts)}."
    in_memory = "fits-in-cache" not in heaviest["warnings"]
    if in_memory and lightest["delay"] > heaviest["delay"] and heaviest["value"] < 1.2 * lightest["value"]:
        sentence += " This much load does not saturate the memory."
    return sentence


def _figure(summary: pd.DataFrame) -> Figure:
    if "load_gb_per_s" not in summary:
        return figures.lines(summary, "delay")
    series = ["case", *varying(summary, ["case", "delay"])]
    figure, (axes,) = figures.new_figure(summary, "Memory latency under load")
    figures.draw_lines(axes, summary, "load_gb_per_s", series, figures.series_styles(summary, series))
    figures.label_axes(axes, summary, "", "bandwidth delivered to the other threads, GB/s", None)
    axes.set(xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
    figures.add_legend(figure)
    return figure


def _survey_runs(machine: Machine) -> list[Options]:
    delays = "0,4096" if is_vast(default_site(machine)) else "0,128,4096"
    return [{"case": "read", "delay": delays, "rounds": FEWEST_ROUNDS}]


EXPERIMENT = Experiment(
    name="loaded-latency",
    question="How does memory latency rise as the other cores use more bandwidth?",
    cases={
        "read": "the other threads only read",
        "read2-write1": "they read two lines for each that they write",
        "read1-write1": "they read one line for each that they write",
        "write-stream": "they only write, with non-temporal stores",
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
        size_axis(lambda site: [Site(site.machine, site.cpus[:1]).beyond_caches], [2 * MiB]),
    ],
    metrics=["load_gb_per_s"],
    threads=Threads(least=2, default=lambda machine: [max(2, machine.core_count())]),
    effort=Effort(rounds=6, round_seconds=0.008),
    figure=_figure,
    meaning=_meaning,
)
SURVEY = SurveyPart(_survey_runs)
