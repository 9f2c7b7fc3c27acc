"""Independent accesses to random words of a table (native/kernels/costs/random_access.c)."""

from __future__ import annotations

from functools import partial
from typing import Any

from membench.analysis.finding import CACHES, Finding, rule
from membench.analysis.ratios import estimate
from membench.analysis.results import Results, require_narrow, require_trusted
from membench.analysis.sweeps import curve, first_configuration
from membench.declare import Effort, Experiment, Phase, Plan, Point, Site, Step, Timings, kernels, size_axis
from membench.errors import Unavailable
from membench.lazy import np, pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import format_number, which_point
from membench.schema.units import GiB, KiB, MiB, format_size, geometric_range, rounded
from membench.suite.hierarchy.common.level_findings import require_in_memory
from membench.suite.hierarchy.common.streaming import LINE, OPERATIONS, clear, expect
from membench.suite.surveying import FEWEST_ROUNDS, Options, SurveyPart, default_site, is_vast

LANES, GOLDEN = 8, 0x9E3779B97F4A7C15  # as in the kernel
_WORD = 8
_DRAWS_PER_CALL = 512
_MOST_SETTLING_DRAWS = 1 << 19
_MOST_VECTOR_BYTES = 16 * GiB  # what indices of 32 bits reach
_WRITTEN = kernels.pattern(1)
# By case: what it does to a word, and the instruction sets that have it if it is a vector one.
_KERNELS = {
    "read": ("read", ()),
    "write": ("write", ()),
    "update": ("update", ()),
    "gather": ("read", ("avx512", "avx2")),
    "scatter": ("write", ("avx512",)),
}


def lane_words(size: int) -> int:
    """An odd number of lines, so that the accesses of one draw fall into different cache sets."""
    return ((size // LANES // LINE - 1) | 1) * LINE // _WORD


def visited(words_in_lane: int, draws: range) -> Any:
    """The indices of the words that these draws visit."""
    places = [(GOLDEN * draw * draw % 2**64 * words_in_lane) >> 64 for draw in draws]
    return np.add.outer(places, np.arange(LANES) * words_in_lane).ravel()


def _plan(point: Point) -> Plan:
    operation, vector_isas = _KERNELS[point.case]
    if vector_isas and point.isa not in vector_isas:
        raise Unavailable(f"{point.isa} has no {point.case} instruction: it needs {' or '.join(vector_isas)}")
    if vector_isas and point.size > _MOST_VECTOR_BYTES:
        raise Unavailable(f"a {point.case} reaches {format_size(_MOST_VECTOR_BYTES)}: give a smaller --size")
    isa = point.isa if vector_isas else "scalar"
    kernel, in_lane = f"random_{operation}_{isa}", lane_words(point.size)
    used = LANES * in_lane * _WORD
    tables = [buffer.part(0, used) for buffer in point.buffer_per_thread(point.size)]
    counters = point.buffer_per_thread(_WORD)  # of the draws so far

    def visits(draws: int, moved: int = 0) -> list[Step]:
        integers, pairs = [in_lane, draws, _WRITTEN], zip(tables, counters, strict=True)
        return [Step(kernel, pair, integers, bytes=moved, ops=draws * LANES) for pair in pairs]

    # Words that are read differ, so that a read of the wrong one shows.
    ramp = [used, *OPERATIONS["read"].inputs[0].bits()]
    fills = [Step("ramp_fill", [t], ramp, used) if operation == "read" else kernels.write(t) for t in tables]
    setup = [Phase(fills)]
    # Two visits to each line leave the caches as random accesses keep them, and not as the fill did. Far past
    # the caches that makes no difference. Its bytes, and not a miss for each access, give the expected time.
    if point.size < point.beyond_caches / 2:
        setup.append(Phase(visits(min(2 * used // LINE // LANES, _MOST_SETTLING_DRAWS), moved=used)))
    timed = Phase(visits(_DRAWS_PER_CALL), timed=True, steady=True)
    summing = [Phase(list(map(kernels.read, tables)))] if operation == "update" else []

    def check(timings: Timings) -> None:
        for thread, table in enumerate(tables):
            run, drawn = timings[timed, thread], int(counters[thread].array("uint64")[0])
            expect(drawn >= int(run.calls.sum()) * _DRAWS_PER_CALL, kernel, thread)
            last_visited = table.array("uint64")[visited(in_lane, range(drawn - _DRAWS_PER_CALL, drawn))]
            if operation == "read":
                expect(run.result[-1] == last_visited.sum(), kernel, thread)
            elif operation == "write":
                expect((last_visited == _WRITTEN).all(), kernel, thread)
            else:
                total = (kernels.pattern_sum(used, 0) + drawn * LANES) % 2**64
                expect(int(timings[summing[0], thread].result[-1]) == total, kernel, thread)

    return Plan([timed], setup, summing, partial(clear, counters), check, columns={"isa": isa})


def _sizes(site: Site) -> list[int]:
    """Doublings until a little past L2, then fours. A cache's exact size measures neither level."""
    last, dense_end = site.beyond_caches, 1 << (2 * site.l2 - 1).bit_length()
    sizes = geometric_range(16 * KiB, dense_end) + geometric_range(dense_end, max(dense_end, last), 0.5)
    return [size for size in sizes if 4 * size <= last and size not in (site.l1, site.l2)] + [last]


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary, "size_bytes")
    first: Any = next(rows.itertuples())
    times = curve(rows, first.case, "size_bytes")
    sizes = dict.fromkeys(times.index[[0, -1]])
    ends = " and ".join(f"{format_number(times[size])} ns over {format_size(size)}" for size in sizes)
    at = which_point(first, summary, ("case", "size_bytes"))
    return f"When none waits for another, a random {first.case}{at} takes {ends}."


def _survey_runs(machine: Machine) -> list[Options]:
    site = default_site(machine)
    cases = "read" if is_vast(site) else "read,write"
    return [{"case": cases, "size": site.beyond_caches, "rounds": FEWEST_ROUNDS}]


@rule("random-access", CACHES, "Independent random reads", "random-access")
def _from_memory(finding: Finding, results: Results) -> None:
    largest = results.sweep("random-access", ["size_bytes"], case="read", threads=1).tail(1)
    finding.rests_on(largest)
    require_trusted(largest)
    require_in_memory(results, largest)
    time = estimate(largest.iloc[0])
    require_narrow("A read", time, "ns")
    finding.comparable["ns"] = time.value
    size = format_size(largest["size_bytes"].iloc[0])
    finding.resolve(
        f"{rounded(time.value)} ns each over {size}",
        f"One core reads a random word of {size} every {time} ns when no read waits for another. Look-ups "
        "approach this if they are made in batches. Some of these reads hit a cache, so a much larger table "
        "is slower.",
        ns=time.value,
    )


EXPERIMENT = Experiment(
    name="random-access",
    question="How fast are random accesses that do not wait for one another?",
    cases={
        "read": "load a random 8-byte word",
        "write": "store to one",
        "update": "load it, add to it and store it, as GUPS does",
        "gather": "load a vector of them with one instruction",
        "scatter": "store a vector of them with one instruction",
    },
    plan=_plan,
    unit="ns",
    axes=[size_axis(_sizes, [16 * KiB, 2 * MiB], least=4 * KiB)],
    effort=Effort(rounds=6, round_seconds=0.001),
    figure=partial(
        figures.lines,
        x="size_bytes",
        title="Independent random accesses",
        xlabel="size per thread",
        log_y=True,
    ),
    meaning=_meaning,
)
SURVEY = SurveyPart(_survey_runs, [_from_memory], smoke={"case": "read"})
