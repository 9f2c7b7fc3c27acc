"""Bandwidth and latency from each node with CPUs to each node with memory."""

from __future__ import annotations

from dataclasses import replace

from membench.analysis.finding import BETWEEN_CORES, Chart, Finding
from membench.analysis.ratios import estimate, ratio
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Effort, Experiment, Plan, Point, Site, Threads
from membench.declare.axes import node_axis, size_axis
from membench.declare.chase import Chase, buffer_bytes, unless_in_memory
from membench.errors import BadInput, Inapplicable
from membench.lazy import Figure, pd
from membench.machine import Machine
from membench.machine.ordering import COMPACT
from membench.present import figures
from membench.present.naming import groups
from membench.schema.columns import point_columns
from membench.schema.units import KiB, MiB, format_cpus
from membench.schema.warnings import join_warnings
from membench.suite.hierarchy.bandwidth import streaming_plans
from membench.suite.hierarchy.common.marks import matrix_panels
from membench.suite.surveying import FEWEST_ROUNDS, Options, SurveyPart, default_site, is_vast

MOST_NODES = 4
_MOST_LISTED_NODES = 2  # of CPUs; more are printed as a matrix


def _cpu_nodes(site: Site) -> list[int]:
    allowed = set(site.machine.allowed_cpus)
    return [node.id for node in site.machine.nodes if allowed.intersection(node.cpus)]


def _memory_nodes(site: Site) -> list[int]:
    return list(site.machine.allowed_nodes)


def _one_cpu(site: Site) -> Site:
    return Site(site.machine, site.cpus[:1])


def _cpus_of_node(point: Point) -> tuple[int, ...]:
    """Those that --cpus names; else one per core, or as many as --threads or the quota allow."""
    machine = point.machine
    every = machine.choose_cpus(len(machine.allowed_cpus), point.values.get("placement", COMPACT))
    offered = point.cpus if "cpus" in point.given else every
    cpus = tuple(cpu for cpu in offered if machine.cpu(cpu).node == point.cpu_node)
    if point.given.isdisjoint({"cpus", "threads"}):
        cpus = cpus[: machine.core_count(cpus)]
    return cpus[: point.threads]


def _plan(point: Point) -> list[Plan]:
    for option, node, known, lacks in (
        ("cpu-node", point.cpu_node, _cpu_nodes(point), "no CPU that this process may use"),
        ("memory-node", point.memory_node, _memory_nodes(point), "no memory that this process may use"),
    ):
        if node not in known:
            raise BadInput(f"--{option}: node {node} has {lacks}: choose from {format_cpus(known)}")
    cpus = _cpus_of_node(point)
    if not cpus:
        raise Inapplicable(f"node {point.cpu_node} has none of the CPUs named: add some to --cpus")
    local, size = Site(point.machine, cpus[:1] if point.case == "latency" else cpus), point.size
    if "size" not in point.given:
        # The default is sized for one CPU; together, a node's CPUs need less each.
        size = max(size * local.beyond_caches // _one_cpu(point).beyond_caches // KiB, 4) * KiB
    if point.case == "latency":
        buffer = point.buffer(buffer_bytes(size), node=point.memory_node)
        plans, unit = [Chase(buffer, size // point.line, point.line).plan(local)], "ns"
    else:
        plans, unit = streaming_plans(point, "read", size, local, point.memory_node), "GB/s"
    warnings = unless_in_memory(local, size)
    columns = {"unit": unit, "size_bytes": size, "threads": local.threads}
    return [replace(plan, cpus=local.cpus, columns=columns, derive=None, warnings=warnings) for plan in plans]


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    """For many nodes, a row for each CPU node and a column for each memory node."""
    if summary["cpu_node"].nunique() <= _MOST_LISTED_NODES:
        return summary
    keys = [column for column in point_columns(summary) if column != "memory_node"]
    columns = {node: f"to {node:.0f}" for node in sorted(summary["memory_node"].unique())}
    rows = []
    for _, points in groups(summary.sort_values("case", kind="stable"), keys):
        values = points.set_index("memory_node")["value"]
        rows.append(
            {key: points[key].iloc[0] for key in keys}
            | {column: values.get(node) for node, column in columns.items()}
            | {"unit": points["unit"].iloc[0], "rounds": points["rounds"].min()}
            | {"warnings": join_warnings(points["warnings"])}
        )
    return pd.DataFrame(rows)


def _meaning(summary: pd.DataFrame) -> str:
    is_local = summary["cpu_node"] == summary["memory_node"]
    what = "buffers" if summary["warnings"].str.contains("fits-in-cache").any() else "memory"
    sentences = []
    for place, rows in (("Local", summary[is_local]), ("Remote", summary[~is_local])):
        figures = []
        for unit, values in rows.groupby("unit")["value"]:
            ends = dict.fromkeys(f"{value:.{int(unit != 'ns')}f}" for value in (values.min(), values.max()))
            figures.append(f"{' to '.join(ends)} {unit}")
        if figures:
            sentences.append(f"{place} {what}: {' and '.join(figures)}.")
    return " ".join(sentences) + (" No remote node was measured." if is_local.all() else "")


def _figure(summary: pd.DataFrame) -> Figure:
    # Each node has its own number of threads, and so its own size per thread.
    by_node = ["cpu_node", "memory_node"]
    shown = summary.drop(columns=["size_bytes", "threads"])
    if shown.duplicated(point_columns(shown)).any():
        shown = summary
    figure, panels = matrix_panels(shown, "From each node's CPUs to each node's memory", *by_node)
    for axes, rows, matrix in panels:
        unit = rows["unit"].iloc[0]
        figures.heat_map(axes, matrix, unit, bright_is_high=unit != "ns")
        axes.set(xlabel="memory node", ylabel="CPU node")
    return figure


def _survey_runs(machine: Machine) -> list[Options]:
    """Where the whole matrix would take long, one row of it, or the nearest nodes and the last."""
    options: Options = {"rounds": FEWEST_ROUNDS}
    vast, nodes = is_vast(default_site(machine)), machine.allowed_nodes
    if len(machine.nodes) > (1 if vast else MOST_NODES):
        options["cpu_node"] = own = machine.cpu(machine.choose_cpus(1)[0]).node
        if vast and own in nodes:
            others = [node for node in nodes if node != own]
            options["memory_node"] = [own, *others[:1], *others[-1:]]
    return [options]


def _findings(results: Results) -> list[Finding]:
    nodes = results.summaries.get("numa", pd.DataFrame()).get("memory_node")
    if nodes is None or nodes.nunique() < 2:
        return []
    return [Finding("remote-memory", BETWEEN_CORES, "Remote memory", "numa").judged_by(_remote, results)]


def _remote(finding: Finding, results: Results) -> None:
    points = results.sweep("numa", ["memory_node", "cpu_node", "size_bytes"], case="latency")
    is_local = points["cpu_node"] == points["memory_node"]
    remote = where(points[~is_local], cpu_node=tuple(points["cpu_node"][is_local]))
    if remote.empty:
        raise Unresolved("No node was measured against both its own memory and another's.", USE_SURVEY_POINTS)
    farthest = remote.nlargest(1, "value")
    from_there = where(points, cpu_node=farthest["cpu_node"].iloc[0])
    own = where(from_there, memory_node=farthest["cpu_node"].iloc[0])
    finding.rests_on(own, farthest, chart=Chart(from_there, "memory_node"))
    require_trusted(pd.concat([own, farthest]))
    slowdown = ratio(farthest.iloc[0], own.iloc[0])
    detail = (
        f"From node {own['cpu_node'].iloc[0]}, a load takes {estimate(own.iloc[0])} ns in its own memory and "
        f"{estimate(farthest.iloc[0])} ns in node {farthest['memory_node'].iloc[0]}'s."
    )
    if slowdown.low <= 1:
        raise Unresolved(f"{detail} The intervals do not show a difference.")
    finding.resolve(f"up to {slowdown.value:.2f} times the local latency", detail, slowdown=slowdown.value)


EXPERIMENT = Experiment(
    name="numa",
    question="How fast is each node's memory from each node's CPUs?",
    cases={
        "bandwidth": "one thread on each core of the CPU node reads the memory node",
        "latency": "one thread of the CPU node follows a random cycle on the memory node",
    },
    plan=_plan,
    axes=[
        node_axis("cpu-node", "Nodes whose CPUs measure.", _cpu_nodes),
        node_axis("memory-node", "Nodes that hold the buffers.", _memory_nodes),
        size_axis(lambda site: [_one_cpu(site).beyond_caches], [2 * MiB]),
    ],
    threads=Threads(default=lambda machine: [machine.core_count()]),
    effort=Effort(rounds=6),
    table=_table,
    figure=_figure,
    meaning=_meaning,
    method=2,
)
SURVEY = SurveyPart(_survey_runs, [_findings])
