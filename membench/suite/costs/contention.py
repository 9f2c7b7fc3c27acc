"""Atomic operations and locks as threads are added (native/kernels/costs/contention.c)."""

from __future__ import annotations

from functools import partial
from typing import Any

from membench.analysis.finding import BETWEEN_CORES, Chart, Finding, rule
from membench.analysis.results import Results, Unresolved, ratios_along, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Axis, Effort, Experiment, Phase, Plan, Point, Step, Threads, Timings
from membench.errors import CheckFailed
from membench.lazy import np, pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import format_number, which_point
from membench.present.tables import beside_baseline, relation, worst
from membench.schema.units import counted, geometric_range, rounded
from membench.suite.hierarchy.common.streaming import clear
from membench.suite.surveying import Options, SurveyPart, usable_cores

_SHARINGS = {
    "own-line": "on lines of their own",
    "same-line": "on counters packed side by side",
    "same-word": "on one counter",
}
_TITLE = "One thread's atomics and locks as threads are added"
_APART_BYTES = 4096  # no prefetcher brings a neighbour's line from this far
_OPERATIONS_PER_SAMPLE, _LEAST_QUOTA = 4096, 256
# A sample must hold many of a mutex's sleeps and wake-ups, each of tens of microseconds.
_SLEEPING_MULTIPLE = 8


def _plan(point: Point) -> Plan:
    threads, kernel = point.threads, f"contention_{point.case}"
    counters, stop = point.buffer(threads * _APART_BYTES), point.buffer(_APART_BYTES)
    # Half a page in, so that reading the stop word does not alias with writing a counter.
    pointers = (counters, stop.part(_APART_BYTES // 2))
    pitch = _APART_BYTES if point.sharing == "own-line" else 0
    indices = [0] * threads if point.sharing == "same-word" else range(threads)
    may_sleep = point.case == "mutex" and point.sharing == "same-word" and threads > 1
    quota = max(_OPERATIONS_PER_SAMPLE // threads, _LEAST_QUOTA) * (_SLEEPING_MULTIPLE if may_sleep else 1)
    race = Phase([Step(kernel, pointers, [pitch, index, quota], ops=quota) for index in indices], timed=True)
    collect = Phase([Step(f"{kernel}_collect", pointers, [pitch, threads])])

    def check(timings: Timings) -> None:
        if np.any(sum(timings[race, t].result for t in range(threads)) != timings[collect, 0].result):
            raise CheckFailed(f"the counters do not hold what the threads added, so {point.case} is void")

    def derive(timings: Timings, thread: int) -> dict[str, Any]:
        done = np.array([timings[race, t].result for t in range(threads)], np.int64)
        fairness = np.round(done.min(axis=0) / done.max(axis=0), 3)
        # With its own count, a starved thread's time per operation would swamp the mean.
        return {"ops": done.mean(axis=0), "own_ops": done[thread], "fairness": fairness}

    prepare = partial(clear, [counters, stop])
    return Plan([race, collect], prepare=prepare, check=check, derive=derive, may_sleep=may_sleep)


def _meaning(summary: pd.DataFrame) -> str:
    compared = beside_baseline(summary, EXPERIMENT.baseline)
    busiest = compared[compared["threads"] == compared["threads"].max()]
    slowest: Any = next(busiest.nlargest(1, "value").itertuples())
    if slowest.threads == 1:
        return f"One thread takes up to {format_number(slowest.value)} ns; contention needs --threads 2."
    shared = worst(busiest[busiest["sharing"] != "own-line"])
    row = shared or slowest
    at = which_point(row, summary, ("case", "sharing", "threads"))
    sentence = f"With {row.threads} threads {_SHARINGS[row.sharing]}{at}, "
    sentence += f"each {row.case} takes {format_number(row.value)} ns"
    sentence += f", {relation(shared)} {_SHARINGS['own-line']}." if shared else "."
    if "fairness" in busiest and busiest["fairness"].notna().any():
        least = next(busiest.nsmallest(1, "fairness").itertuples())
        at = which_point(least, summary, ("threads",))
        sentence += f" At the least fair{at}, one thread does {least.fairness:.0%} of another's operations."
    return sentence


def _survey_runs(machine: Machine) -> list[Options]:
    threads = [2, max(2, usable_cores(machine))]
    return [{"case": "add,mutex", "sharing": "own-line,same-word", "threads": threads}]


@rule("contention", BETWEEN_CORES, "A shared atomic counter", "contention")
def _shared_counter(finding: Finding, results: Results) -> None:
    points = results.sweep("contention", ["threads", "sharing"], case="add")
    threads, slowdown = max(ratios_along(points, "threads", "same-word", "own-line", by="sharing").items())
    pair = where(points, threads=threads, sharing=("same-word", "own-line"))
    is_swept = points["threads"].nunique() > 1
    finding.rests_on(pair, chart=Chart(points, "threads", "sharing") if is_swept else None)
    require_trusted(pair, also=["smt-siblings"])
    shared_ns = float(where(pair, sharing="same-word")["value"].iloc[0])
    detail = f"With {counted(threads, 'thread')} on one counter, an atomic add takes {slowdown} times as long"
    detail += " as with a counter each."
    if threads < 2 or slowdown.low <= 1:
        raise Unresolved(detail)
    finding.resolve(
        f"{rounded(shared_ns)} ns on {threads} threads, {rounded(slowdown.value)} times a private counter's",
        f"{detail} Count per thread, on separate lines, and add up afterwards.",
        threads=threads,
        ns=shared_ns,
        slowdown=slowdown.value,
    )


EXPERIMENT = Experiment(
    name="contention",
    question="What do atomic operations and locks cost as threads are added?",
    cases={
        "add": "an atomic add",
        "cas": "a load, then compare-and-swap until it succeeds",
        "spin-lock": "an increment under a test-and-test-and-set lock",
        "mutex": "an increment under a default pthread mutex",
    },
    plan=_plan,
    unit="ns",
    axes=[Axis("sharing", "A counter for each thread, apart or packed, or one for all.", list(_SHARINGS))],
    metrics=["fairness"],
    threads=Threads(default=lambda machine: geometric_range(1, machine.core_count())),
    isas={},
    effort=Effort(round_seconds=0.004),
    baseline={"sharing": "own-line"},
    figure=partial(figures.lines, x="threads", hue="sharing", panels="case", title=_TITLE, log_y=True),
    meaning=_meaning,
)
SURVEY = SurveyPart(_survey_runs, [_shared_counter], smoke={"case": "add"})
