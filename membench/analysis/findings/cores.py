"""Findings on traffic between cores and between nodes."""

from __future__ import annotations

import pandas as pd

from membench.analysis.clusters import find_clusters
from membench.analysis.findings.finding import Chart, Finding, Unresolved, rounded
from membench.analysis.findings.results import (
    Estimate,
    Results,
    estimate,
    ratio,
    ratios_along,
    require_narrow,
    require_trusted,
)
from membench.analysis.sweeps import where
from membench.units import format_cpus, format_size

SECTION = "Between cores"
LEAST_CPUS_TO_CLUSTER = 4
EVEN_SPREAD = 1.6  # slow pairs over fast ones on one mesh or ring


def findings(results: Results) -> list[Finding]:
    found = [
        Finding("line-transfer", SECTION, "Moving a line", "core-to-core").judged_by(_line_transfer, results),
        Finding("cross-write", SECTION, "Writing another's lines", "cross-core-write").judged_by(
            _cross, results
        ),
        Finding("clusters", SECTION, "Clusters of cores", "core-to-core").judged_by(_clusters, results),
    ]
    nodes = results.summaries.get("numa", pd.DataFrame()).get("memory_node")
    if nodes is not None and nodes.nunique() > 1:
        found.append(Finding("remote-memory", SECTION, "Remote memory", "numa").judged_by(_remote, results))
    return found


def _pairs(results: Results) -> pd.DataFrame:
    case = "cas" if len(where(results.points("core-to-core"), case="cas")) else "store-load"
    return results.sweep("core-to-core", ["from_cpu", "to_cpu"], case=case).sort_values("value")


def _spread(pairs: pd.DataFrame) -> pd.DataFrame:
    """The fastest pair, the slowest, and the deciles between them."""
    return pairs.iloc[sorted({round(tenth * (len(pairs) - 1) / 10) for tenth in range(11)})]


def _line_transfer(finding: Finding, results: Results) -> None:
    pairs = _pairs(results)
    finding.rests_on(_spread(pairs))
    pairs = pairs[~pairs["warnings"].str.contains("smt-siblings")]
    if pairs.empty:
        raise Unresolved("The CPUs are hardware threads of one core, so no line has to move.")
    require_trusted(pairs, share=0.75)
    typical = Estimate(*(float(pairs[column].median()) for column in ("value", "low", "high")))
    require_narrow("The time", typical, "ns")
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


def _cross(finding: Finding, results: Results) -> None:
    points = results.sweep("cross-core-write", ["size_bytes", "case"], case=("local", "cross"))
    slowdowns = ratios_along(points, "size_bytes", "local", "cross")
    size = sorted(slowdowns)[len(slowdowns) // 2]
    pair, slowdown = where(points, size_bytes=size), slowdowns[size]
    finding.rests_on(pair)
    require_trusted(pair, also=["smt-siblings"])
    detail = f"Writing {format_size(size)} that another core has just written takes {slowdown} times as long."
    if slowdown.low <= 1:
        raise Unresolved(detail)
    finding.resolve(
        f"{slowdown.value:.1f} times slower than one's own",
        f"{detail} Keep each buffer with one thread from step to step.",
        slowdown=slowdown.value,
        low=slowdown.low,
        high=slowdown.high,
    )


def _clusters(finding: Finding, results: Results) -> None:
    pairs = _pairs(results)
    finding.rests_on(_spread(pairs))
    cpus = len({*pairs["from_cpu"], *pairs["to_cpu"]})
    if cpus < LEAST_CPUS_TO_CLUSTER:
        raise Unresolved(f"Clusters take {LEAST_CPUS_TO_CLUSTER} CPUs to show, and {cpus} were measured.")
    require_trusted(pairs, share=0.75)
    found = find_clusters(pairs.pivot_table("value", "from_cpu", "to_cpu"))
    if not found.groups or found.within_ns is None or found.between_ns is None:
        apart = pairs[~pairs["warnings"].str.contains("smt-siblings")]["value"]
        fast, slow = apart.quantile([0.15, 0.9])
        span = f"{rounded(fast)} to {rounded(slow)} ns"
        if not slow <= EVEN_SPREAD * fast:
            raise Unresolved(f"Most pairs take {span}, but they fall into no separate groups.")
        finding.resolve(
            f"none among {cpus} CPUs", f"Most pairs take {span}, in no separate groups.", groups=[]
        )
        return
    group_of = {cpu: number for number, group in enumerate(found.groups) for cpu in group}
    inside = pairs["from_cpu"].map(group_of) == pairs["to_cpu"].map(group_of)
    nearer, farther = (inside, ~inside) if found.within_ns < found.between_ns else (~inside, inside)
    if pairs["high"][nearer].median() >= pairs["low"][farther].median():
        raise Unresolved("The pairs suggest groups, but the intervals inside and between them overlap.")
    finding.resolve(
        f"{len(found.groups)}: {rounded(found.within_ns)} ns inside, {rounded(found.between_ns)} ns between",
        f"Of the {cpus} CPUs measured, these form groups: {' | '.join(map(format_cpus, found.groups))}.",
        groups=[list(group) for group in found.groups],
        within_ns=found.within_ns,
        between_ns=found.between_ns,
    )


def _remote(finding: Finding, results: Results) -> None:
    points = results.sweep("numa", ["memory_node", "cpu_node", "size_bytes"], case="latency")
    local = points[points["cpu_node"] == points["memory_node"]]
    remote = points[
        (points["cpu_node"] != points["memory_node"]) & points["cpu_node"].isin(local["cpu_node"])
    ]
    if remote.empty:
        raise Unresolved("No node was measured against both its own memory and another's.")
    farthest = remote.nlargest(1, "value")
    own = where(local, cpu_node=farthest["cpu_node"].iloc[0])
    from_there = where(points, cpu_node=own["cpu_node"].iloc[0])
    finding.rests_on(own, farthest, chart=Chart(from_there, "memory_node"))
    require_trusted(pd.concat([own, farthest]))
    slowdown = ratio(farthest.iloc[0], own.iloc[0])
    detail = (
        f"From node {own['cpu_node'].iloc[0]}, a load takes {estimate(own.iloc[0])} ns in its own memory and "
        f"{estimate(farthest.iloc[0])} ns in node {farthest['memory_node'].iloc[0]}'s."
    )
    if slowdown.low <= 1:
        raise Unresolved(detail)
    finding.resolve(f"up to {slowdown.value:.2f} times the local latency", detail, slowdown=slowdown.value)
