"""Reading cache lines in each coherence state."""

from membench.declare import Experiment, Phase, Plan, Point, Threads, kernels
from membench.errors import Unavailable
from membench.suite.sharing.common import ring
from membench.suite.surveying import SurveyPart

_DOING = {
    "local": "reading lines that this core wrote last",
    "modified": "reading lines that another core has just written",
    "exclusive": "reading clean lines that one other core holds",
    "shared": "reading lines that two other cores hold",
    "memory": "reading lines from memory",
}


def plan(point: Point) -> Plan:
    if point.case == "shared" and point.threads < 3:
        raise Unavailable("lines shared by two other cores need 3 CPUs")
    own = point.buffer_per_thread(point.size)

    def reads(ahead: int, timed: bool = False) -> Phase:
        """Each thread reads the buffer of the thread `ahead` places round the ring."""
        return Phase([kernels.read(buffer, point.line) for buffer in own[ahead:] + own[:ahead]], timed)

    fill = ring.fill_with_owner(own)
    flush = Phase([kernels.flush(buffer, point.line) for buffer in own])
    # A read leaves a copy with the reader, so the state is rebuilt for every sample.
    state, ahead = {
        "local": (ring.held_modified(point, fill), 0),
        "modified": (ring.held_modified(point, fill), 1),
        "exclusive": ([flush, reads(0)], 1),
        "shared": ([flush, reads(0), reads(2)], 1),
        "memory": ([flush], 0),
    }[point.case]
    timed = reads(ahead, timed=True)
    read = list(enumerate(own[ahead:] + own[:ahead]))
    return Plan(
        [*state, timed],
        setup=[fill],
        check=lambda timings: ring.expect_sums(timings, timed, read),
        warnings=[] if point.case == "memory" else ring.state_warnings(point),
    )


EXPERIMENT = Experiment(
    "cross-core-read",
    "What does it cost to read cache lines that another core holds?",
    {
        "local": "lines that this core just wrote",
        "modified": "lines that the ring neighbour just wrote",
        "exclusive": "clean lines that only the neighbour holds",
        "shared": "clean lines that two other cores hold (needs 3 CPUs)",
        "memory": "lines flushed from every cache",
    },
    plan,
    axes=[ring.RING_SIZE],
    threads=Threads(least=2, default=ring.one_per_core(most=3)),
    counters=ring.COHERENCE_COUNTERS,
    baseline={"case": "local"},
    figure=lambda summary: ring.by_size(summary, "Reading lines, by who holds them"),
    meaning=lambda summary: ring.against_baseline(summary, "local", _DOING),
    method=2,
)
SURVEY = SurveyPart([{}])
