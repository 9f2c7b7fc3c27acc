"""The time to hand one cache line from one core to another, for each pair of cores."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from membench.analysis.clusters import find_clusters
from membench.analysis.finding import BETWEEN_CORES, Finding, rule
from membench.analysis.ratios import Estimate
from membench.analysis.results import Results, Unresolved, require_narrow, require_trusted
from membench.analysis.sweeps import first_configuration, where
from membench.declare import Axis, Effort, Experiment, Phase, Plan, Point, Step, Threads, Timings
from membench.errors import CheckFailed
from membench.lazy import Figure, np, pd
from membench.present import figures
from membench.present.naming import groups, which_rows
from membench.schema.columns import point_columns
from membench.schema.units import format_cpus, rounded
from membench.schema.warnings import join_warnings
from membench.suite.hierarchy.common.marks import matrix_panels
from membench.suite.hierarchy.common.pairings import disjoint_pairs, sample_by_topology
from membench.suite.surveying import SurveyPart

_Cpus = tuple[int, ...]
_Row = tuple[dict[str, Any], dict[Any, float], "pd.DataFrame"]  # its name, its times, the pairs behind them

SAMPLED_CPUS = 64
_SMOKE_CPUS = 8
_LINES = 32
_TRIPS = 50  # on each line; moving on to the next costs one more transfer, or 1%
_PITCH = 4096 + 512  # a page each, out of the prefetchers' reach, and different cache sets
_SAMPLES = 5
_KEPT_BYTES_A_PAIR = 40_000  # the rows of both cases and all rounds, roughly
_MOST_ROWS_PER_ROUND = 20_000  # larger matrices get fewer samples
_NAMED_CLUSTERS = 4
_WIDEST_MATRIX = 16
_ALIKE = 1.1  # times that one figure can stand for
LEAST_CPUS_TO_CLUSTER = 4
EVEN_SPREAD = 1.6  # slow pairs over fast ones on one mesh or ring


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
        for (phase, thread), timing in timings.items():
            if phase.timed and (timing.result != _LINES * _TRIPS).any():
                raise CheckFailed(f"CPU {cpus[thread]} did not finish its exchanges, so their time is void")

    samples = max(1, min(_SAMPLES, _MOST_ROWS_PER_ROUND // len(cpus) ** 2))
    kept = len(cpus) ** 2 * _KEPT_BYTES_A_PAIR
    return Plan(phases, check=check, cpus=cpus, samples=samples, host_bytes=kept)


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    """A matrix for each configuration or, where that would be too wide, a row for each cluster."""
    cpus = pd.concat([summary["from_cpu"], summary["to_cpu"]]).nunique()
    if cpus <= 2:
        return summary
    rows_of = _matrix_rows if cpus <= _WIDEST_MATRIX else _cluster_rows
    keys = [column for column in point_columns(summary) if column not in ("from_cpu", "to_cpu")]
    rows = [
        {key: pairs[key].iloc[0] for key in keys}
        | name
        | {"rounds": behind["rounds"].min(), **times, "warnings": join_warnings(behind["warnings"].unique())}
        for _, pairs in groups(summary, keys)
        for name, times, behind in rows_of(pairs)
    ]
    table = pd.DataFrame(rows)
    return table[[*table.columns.drop("warnings"), "warnings"]]


def _matrix_rows(pairs: pd.DataFrame) -> Iterator[_Row]:
    for cpu, times in _matrix(pairs).add_prefix("to ").iterrows():
        sent = pairs[pairs["from_cpu"] == cpu]
        yield {"ns from CPU": cpu}, times.to_dict(), sent if len(sent) else pairs[pairs["to_cpu"] == cpu]


def _cluster_rows(pairs: pd.DataFrame) -> Iterator[_Row]:
    """The pairs inside each cluster, and the medians to the nearest and the farthest other one."""
    matrix = _matrix(pairs)
    clusters = find_clusters(matrix)
    for group in [*filter(None, [*clusters.groups, clusters.unplaced])] or [tuple(matrix.index)]:
        inside = _times(matrix, group, group)
        outside = pd.Series(_medians_to_others(matrix, group, clusters.groups), dtype=float)
        times = {"ns inside": inside.median(), "fastest": inside.min(), "slowest": inside.max()}
        times |= {"to nearest": outside.min(), "to farthest": outside.max()}
        name = format_cpus(group) + (" (in no cluster)" if group == clusters.unplaced else "")
        touches = pairs["from_cpu"].isin(group) | pairs["to_cpu"].isin(group)
        yield {"CPUs": name}, times, pairs[["rounds", "warnings"]][touches]


def _times(matrix: pd.DataFrame, senders: Sequence[int], receivers: Sequence[int]) -> pd.Series:
    times = matrix.to_numpy()[np.ix_(matrix.index.isin(senders), matrix.columns.isin(receivers))]
    return pd.Series(times[~np.isnan(times)])


def _medians_to_others(matrix: pd.DataFrame, group: _Cpus, clusters: Sequence[_Cpus]) -> list[float]:
    return [_times(matrix, group, other).median() for other in clusters if other != group]


def _inside_and_between(matrix: pd.DataFrame, clusters: Sequence[_Cpus]) -> tuple[str, str]:
    """In ns. Each is a range where the clusters differ, as a hybrid CPU's do."""

    def span(medians: Sequence[float]) -> str:
        times = pd.Series(medians)
        if times.max() <= _ALIKE * times.min():
            return f"{times.median():.0f}"
        return f"{times.min():.0f} to {times.max():.0f}"

    inside = [_times(matrix, group, group).median() for group in clusters]
    between = [ns for group in clusters for ns in _medians_to_others(matrix, group, clusters)]
    return span(inside), span(between)


def _matrix(pairs: pd.DataFrame) -> pd.DataFrame:
    """A pair that was measured in one direction only has that time in both."""
    measured = pairs.pivot(index="from_cpu", columns="to_cpu", values="value")
    cpus = measured.index.union(measured.columns).astype(int).sort_values()
    times = measured.reindex(index=cpus, columns=cpus).to_numpy(float)
    return pd.DataFrame(np.where(np.isnan(times), times.T, times), cpus, cpus)


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary, "from_cpu", "to_cpu")
    how = f" by {case}" if (case := rows["case"].iloc[0]) in EXPERIMENT.cases else ""
    sentence = f"Moving a line{how} takes {_cost(_matrix(rows))}"
    siblings = rows.drop(_between_cores(rows).index)
    if len(siblings) == len(rows):
        sentence += " These CPUs are threads of one core."
    elif len(siblings):
        sentence += f" Between two threads of one core it takes {siblings['value'].median():.0f} ns."
    return sentence + which_rows(rows, summary, ["case", "from_cpu", "to_cpu"])


def _cost(matrix: pd.DataFrame) -> str:
    """Where there are clusters, the median of all pairs would only say how many of them lie apart."""
    cpus = list(matrix.index)
    if clusters := find_clusters(matrix).groups:
        inside, between = _inside_and_between(matrix, clusters)
        named = "; ".join(map(format_cpus, clusters[:_NAMED_CLUSTERS]))
        named += "; ..." if len(clusters) > _NAMED_CLUSTERS else ""
        return (
            f"{inside} ns within a cluster and {between} ns between two. "
            f"The {len(cpus)} CPUs form {len(clusters)} clusters ({named})."
        )
    times = _times(matrix, cpus, cpus)
    fastest, slowest = f"{times.min():.0f}", f"{times.max():.0f}"
    if len(cpus) == 2:
        other_way = "" if fastest == slowest else f", and {slowest} ns in the other direction"
        return f"{fastest} ns between the 2 CPUs{other_way}."
    cost = f"{times.median():.0f} ns for the median pair ({fastest} to {slowest}) among {len(cpus)} CPUs."
    return cost + (" They form no clusters." if len(cpus) >= LEAST_CPUS_TO_CLUSTER else "")


def _figure(summary: pd.DataFrame) -> Figure:
    figure, panels = matrix_panels(summary, "One-way latency between CPUs", "from_cpu", "to_cpu")
    for axes, rows, _ in panels:
        clusters = find_clusters(matrix := _matrix(rows))
        order = list(clusters.order)
        figures.heat_map(axes, matrix.reindex(index=order, columns=order), rows["unit"].iloc[0])
        for group in clusters.groups:
            low, high = min(map(order.index, group)) - 0.5, max(map(order.index, group)) + 0.5
            axes.fill([low, high, high, low], [low, low, high, high], fill=False, edgecolor="#D55E00", lw=1.6)
        if clusters.groups and len(clusters.groups) <= _WIDEST_MATRIX < len(order):
            # Too many CPUs to name each, and every twelfth would hide how they were reordered.
            middles = [sum(map(order.index, group)) / len(group) for group in clusters.groups]
            names = [textwrap.shorten(format_cpus(group).replace(",", ", "), 20) for group in clusters.groups]
            axes.set_yticks(middles, names)
            axes.set_xticks([])
        if clusters.groups:
            inside, between = _inside_and_between(matrix, clusters.groups)
            found = f"{len(clusters.groups)} clusters: {inside} ns within,\n{between} between"
            axes.set_title(f"{axes.get_title()}\n{found}".strip(), fontsize=10)
        axes.set(xlabel="to CPU, in the same order", ylabel="from CPU")
    return figure


def _pairs(results: Results) -> pd.DataFrame:
    case = "cas" if len(where(results.points("core-to-core"), case="cas")) else "store-load"
    return results.sweep("core-to-core", ["from_cpu", "to_cpu"], case=case).sort_values("value")


def _rest_on_pairs(finding: Finding, pairs: pd.DataFrame) -> None:
    """Of thousands of pairs, the evidence shows the fastest, the slowest, and the deciles between them."""
    finding.rests_on(pairs)
    deciles = sorted({round(tenth * (len(pairs) - 1) / 10) for tenth in range(11)})
    finding.evidence = finding.evidence.iloc[deciles]


def _between_cores(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs[~pairs["warnings"].str.contains("smt-siblings")]


@rule("line-transfer", BETWEEN_CORES, "Moving a line", "core-to-core")
def _line_transfer(finding: Finding, results: Results) -> None:
    pairs = _pairs(results)
    _rest_on_pairs(finding, pairs)
    pairs = _between_cores(pairs)
    if pairs.empty:
        share = results.samples["core-to-core"]["warnings"].str.contains("smt-siblings").mean()
        raise Unresolved(
            f"The two threads shared one core in {share:.0%} of the samples (smt-siblings), "
            "which leaves too few rounds in which a line moved between cores.",
            "Allow CPUs of different cores. In a guest the host places them, so try again later.",
        )
    _rest_on_pairs(finding, pairs)
    require_trusted(pairs, share=0.75)
    typical = Estimate(*(float(pairs[column].median()) for column in ("value", "low", "high")))
    require_narrow("The time", typical, "ns")
    finding.comparable["ns"] = typical.value
    near, far = pairs["value"].iloc[[0, -1]]
    finding.resolve(
        f"{rounded(typical.value)} ns one way"
        + (f" ({near:.0f} to {far:.0f} by pair)" if far > 1.2 * near else ""),
        f"Over {len(pairs)} ordered pairs of CPUs, the median pair hands a line over in {typical} ns "
        f"({pairs['case'].iloc[0]}). A contended lock or counter pays this at every change of owner.",
        median_ns=typical.value,
        fastest_ns=float(near),
        slowest_ns=float(far),
    )


@rule("clusters", BETWEEN_CORES, "Clusters of cores", "core-to-core")
def _clusters(finding: Finding, results: Results) -> None:
    pairs = _pairs(results)
    _rest_on_pairs(finding, pairs)
    cpus = len({*pairs["from_cpu"], *pairs["to_cpu"]})
    if cpus < LEAST_CPUS_TO_CLUSTER:
        raise Unresolved(
            f"Clusters take {LEAST_CPUS_TO_CLUSTER} CPUs to show, and {cpus} were measured.",
            f"Run it where at least {LEAST_CPUS_TO_CLUSTER} CPUs are allowed.",
        )
    require_trusted(pairs, share=0.75)
    found = find_clusters(matrix := _matrix(pairs))
    if not found.groups:
        apart = _between_cores(pairs)["value"]
        fast, slow = apart.quantile([0.15, 0.9])
        usual = f"Most pairs take {rounded(fast)} to {rounded(slow)} ns"
        if not slow <= EVEN_SPREAD * fast:
            raise Unresolved(f"{usual}, but they fall into no separate groups.")
        finding.resolve(f"none among {cpus} CPUs", f"{usual}, in no separate groups.", groups=[])
        return
    group_of = {cpu: number for number, group in enumerate(found.groups) for cpu in group}
    inside = pairs["from_cpu"].map(group_of) == pairs["to_cpu"].map(group_of)
    nearer, farther = (inside, ~inside) if found.within_ns < found.between_ns else (~inside, inside)
    if pairs["high"][nearer].median() >= pairs["low"][farther].median():
        raise Unresolved("The pairs suggest groups, but the intervals inside and between them overlap.")
    inside_ns, between_ns = _inside_and_between(matrix, found.groups)
    finding.resolve(
        f"{len(found.groups)} groups: {inside_ns} ns inside, {between_ns} ns between",
        f"Of the {cpus} CPUs measured, these form groups: {' | '.join(map(format_cpus, found.groups))}.",
        groups=[list(group) for group in found.groups],
        within_ns=found.within_ns,
        between_ns=found.between_ns,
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
    method=2,
    tells_of=["smt-siblings"],
)
SURVEY = SurveyPart([{"case": "cas"}], [_line_transfer, _clusters], smoke={"case": "cas"})
