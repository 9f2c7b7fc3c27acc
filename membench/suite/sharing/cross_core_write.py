"""Writing cache lines that another core holds modified."""

from membench.analysis.finding import BETWEEN_CORES, LEAST_GAIN, Finding, rule
from membench.analysis.results import Results, Unresolved, ratios_along, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Experiment, Phase, Plan, Point, Threads, Timings, kernels
from membench.schema.units import format_size
from membench.suite.sharing.common import ring
from membench.suite.surveying import SurveyPart

_DOING = {
    "local": "writing lines that this core wrote last",
    "cross": "writing lines that another core has just written",
    "back": "taking your own lines back from another core",
}


def plan(point: Point) -> Plan:
    own = point.buffer_per_thread(point.size)
    neighbours = own[1:] + own[:1]
    phases = ring.held_modified(point, Phase([kernels.write(buffer) for buffer in own]))
    if point.case == "back":
        phases += ring.held_modified(point, Phase([kernels.write(buffer) for buffer in neighbours]))
    targets = dict(enumerate(neighbours if point.case == "cross" else own, start=1))
    writes = [kernels.write(buffer, point.store, tag, point.line) for tag, buffer in targets.items()]

    def check(timings: Timings) -> None:
        for tag, buffer in targets.items():
            kernels.expect_pattern(buffer, tag)

    return Plan([*phases, Phase(writes, timed=True)], check=check, warnings=ring.state_warnings(point))


@rule("cross-write", BETWEEN_CORES, "Writing another's lines", "cross-core-write")
def _cross(finding: Finding, results: Results) -> None:
    points = results.sweep("cross-core-write", ["size_bytes", "case"], case=("local", "cross"))
    slowdowns = ratios_along(points, "size_bytes", "local", "cross")
    size = sorted(slowdowns)[len(slowdowns) // 2]
    pair, slowdown = where(points, size_bytes=size), slowdowns[size]
    finding.rests_on(pair)
    require_trusted(pair, also=["smt-siblings"])
    detail = f"Writing {format_size(size)} that another core has just written takes {slowdown} times as long."
    if slowdown.low <= LEAST_GAIN:
        raise Unresolved(f"{detail} That interval does not show a cost.")
    finding.resolve(
        f"{slowdown.value:.1f} times slower than one's own",
        f"{detail} Keep each buffer with one thread from step to step.",
        slowdown=slowdown.value,
        low=slowdown.low,
        high=slowdown.high,
    )


EXPERIMENT = Experiment(
    "cross-core-write",
    "What does it cost to write cache lines that another core holds?",
    {
        "local": "each thread writes its own buffer again",
        "cross": "each thread writes the buffer that its ring neighbour just wrote",
        "back": "each thread writes its own buffer after the neighbour took it",
    },
    plan,
    axes=[ring.RING_SIZE, ring.STORE],
    threads=Threads(least=2),
    counters=ring.COHERENCE_COUNTERS,
    baseline={"case": "local"},
    figure=lambda summary: ring.by_size(summary, "Writing lines that another core holds", panels="store"),
    meaning=lambda summary: ring.against_baseline(summary, "local", _DOING),
    method=2,
)
SURVEY = SurveyPart([{}], [_cross])
