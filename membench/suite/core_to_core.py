"""The time to hand one cache line from one core to another, for each pair of cores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from membench.engine.axes import Axis
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import Point
from membench.engine.steps import Phase, Plan, Step, Timings
from membench.errors import CheckFailed
from membench.suite._pairings import disjoint_pairs, sample_by_topology
from membench.units import format_cpus

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SAMPLED_CPUS = 64
_SMOKE_CPUS = 8
_LINES = 32
_TRIPS = 50  # on each line; moving on to the next costs one more transfer, or 1%
_PITCH = 4096 + 512  # a page each, out of the prefetchers' reach, and different cache sets
_TRANSFER_SECONDS, _BOOKKEEPING_SECONDS_A_PAIR = 80e-9, 300e-6  # for --dry-run only
_SAMPLES = 5
_KEPT_BYTES_A_PAIR = 40_000  # the rows of both cases and all rounds, roughly
_MOST_ROWS_PER_ROUND = 20_000  # larger matrices get fewer samples
_NAMED_CLUSTERS = 4
_MOST_LISTED_CPUS = 8


def _plan(point: Point) -> Plan:
    cpus = sorted(point.cpus)
    if point.pairs == "sampled":
        cpus = sample_by_topology(point.machine, cpus, _SMOKE_CPUS if point.smoke else SAMPLED_CPUS)
    # A pair plays on lines of the CPU that serves, so the two directions differ in where the lines live.
    lines = [point.buffer(_LINES * _PITCH, thread) for thread in range(len(cpus))]
    kernel, rally = f"ping_pong_{point.case}", [_LINES, _PITCH, _TRIPS]
    resets = [Step("ping_pong_reset", [buffer], rally) for buffer in lines]
    returns = [Step(kernel, [buffer], [*rally, 1]) for buffer in lines]

    def serve(server: int, returner: int) -> Step:
        labels = {"from_cpu": cpus[server], "to_cpu": cpus[returner], "threads": 2}
        ops, both = 2 * _LINES * _TRIPS, (server, returner)
        return Step(kernel, [lines[server]], [*rally, 0], ops=ops, labels=labels, involves=both)

    phases = []
    for batch in disjoint_pairs(point.machine, cpus):
        players = {s: serve(s, r) for s, r in batch} | {r: returns[s] for s, r in batch}
        phases += [Phase({server: resets[server] for server, _ in batch}), Phase(players, timed=True)]

    def check(timings: Timings) -> None:
        for phase in phases[1::2]:
            for thread in phase.by_thread():
                if (timings[phase, thread].result != _LINES * _TRIPS).any():
                    raise CheckFailed(
                        f"CPU {cpus[thread]} did not finish its exchanges, so their time is void"
                    )

    samples = max(1, min(_SAMPLES, _MOST_ROWS_PER_ROUND // len(cpus) ** 2))
    seconds = (samples + 1) * len(phases) * _LINES * _TRIPS * _TRANSFER_SECONDS
    seconds += len(cpus) ** 2 * _BOOKKEEPING_SECONDS_A_PAIR
    kept = len(cpus) ** 2 * _KEPT_BYTES_A_PAIR
    return Plan(phases, check=check, cpus=cpus, samples=samples, seconds=seconds, host_bytes=kept)


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    """For many CPUs, a row for each and not for each pair: its median, nearest and farthest partner."""
    from membench.analysis.schema import join_warnings, point_columns

    if summary["from_cpu"].nunique() <= _MOST_LISTED_CPUS:
        return summary
    keys = [column for column in point_columns(summary) if column != "to_cpu"]
    by_cpu = summary.sort_values("from_cpu", kind="stable").groupby(keys, sort=False, dropna=False)
    return by_cpu.agg(
        rounds=("rounds", "min"),
        value=("value", "median"),
        nearest=("value", "min"),
        farthest=("value", "max"),
        unit=("unit", "first"),
        warnings=("warnings", join_warnings),
    ).reset_index()


def _figure(summary: pd.DataFrame) -> Figure:
    from membench.present.hierarchy_figures import core_to_core

    return core_to_core(summary)


def _meaning(summary: pd.DataFrame) -> str:
    from membench.analysis.clusters import find_clusters
    from membench.analysis.reaches import first_configuration

    rows = first_configuration(summary, "from_cpu", "to_cpu")
    times, cpus = rows["value"], {*rows["from_cpu"], *rows["to_cpu"]}
    spread = f" ({times.min():.0f} to {times.max():.0f})" if len(cpus) > 2 else ""
    case = rows["case"].iloc[0]
    cost = f"Moving a line by {case} takes {times.median():.0f} ns{spread} among {len(cpus)} CPUs."
    clusters = find_clusters(rows.pivot(index="from_cpu", columns="to_cpu", values="value"))
    if not clusters.groups:
        return cost + " They form no clusters." * (len(cpus) >= 4)
    named = "; ".join(format_cpus(group) for group in clusters.groups[:_NAMED_CLUSTERS])
    named += "; ..." * (len(clusters.groups) > _NAMED_CLUSTERS)
    return (
        f"{cost} They form {len(clusters.groups)} clusters ({named}): "
        f"{clusters.within_ns:.0f} ns within one, {clusters.between_ns:.0f} ns between two."
    )


EXPERIMENT = Experiment(
    name="core-to-core",
    question="How long does a cache line take to move between two cores, and which cores are close?",
    cases={
        "cas": "both threads compare-and-swap one word in turn, as on a lock",
        "store-load": "each thread stores to its own line and polls the other's, as on a queue",
    },
    plan=_plan,
    unit="ns",
    axes=[
        Axis(
            "pairs",
            f"Those among about {SAMPLED_CPUS} CPUs, picked by topology if there are more; or every pair.",
            ["sampled"],
            choices=["sampled", "all"],
        )
    ],
    labels=["from_cpu", "to_cpu"],
    threads=Threads(least=2, default=lambda machine: [len(machine.allowed_cpus)], one_count=True),
    isas={},
    counters=["cycles", "xsnp_fwd", "rfo_hitm"],
    effort=Effort(rounds=7),  # every pair of 576 CPUs then stays within the limit on rows
    table=_table,
    figure=_figure,
    meaning=_meaning,
)
