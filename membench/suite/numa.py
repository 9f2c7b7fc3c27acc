"""Bandwidth and latency from each node with CPUs to each node with memory."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from membench.engine.axes import Count, size_axis
from membench.engine.experiment import Effort, Experiment, Threads
from membench.engine.site import Point, Site
from membench.engine.steps import Plan
from membench.errors import BadInput, Inapplicable
from membench.suite._chase import Chase, buffer_bytes, unless_in_memory
from membench.suite.bandwidth import core_count, streaming_plans
from membench.units import KiB, MiB, format_cpus

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_NODE_ID = 1023  # Linux's limit


def _cpu_nodes(site: Site) -> list[int]:
    return [
        node.id for node in site.machine.nodes if not set(node.cpus).isdisjoint(site.machine.allowed_cpus)
    ]


def _memory_nodes(site: Site) -> list[int]:
    return list(site.machine.allowed_nodes)


def _one_cpu(site: Site) -> Site:
    return Site(site.machine, site.cpus[:1])


def _cpus_of_node(point: Point) -> tuple[int, ...]:
    """Those that --cpus names; else one per core, or as many as --threads or the quota allow."""
    machine = point.machine
    offered = point.cpus if "cpus" in point.given else machine.choose_cpus(len(machine.allowed_cpus))
    cpus = tuple(cpu for cpu in offered if machine.cpu(cpu).node == point.cpu_node)
    if point.given.isdisjoint({"cpus", "threads"}):
        cpus = cpus[: len({machine.cpu(cpu).core for cpu in cpus})]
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


def _figure(summary: pd.DataFrame) -> Figure:
    from membench.present.hierarchy_figures import numa

    return numa(summary)


def _meaning(summary: pd.DataFrame) -> str:
    is_local = summary["cpu_node"] == summary["memory_node"]
    what = "buffers" if summary["warnings"].str.contains("fits-in-cache").any() else "memory"
    sentences = []
    for where, rows in (("Local", summary[is_local]), ("Remote", summary[~is_local])):
        figures = []
        for unit, values in rows.groupby("unit")["value"]:
            ends = dict.fromkeys(f"{value:.{int(unit != 'ns')}f}" for value in (values.min(), values.max()))
            figures.append(f"{' to '.join(ends)} {unit}")
        if figures:
            sentences.append(f"{where} {what}: {' and '.join(figures)}.")
    return " ".join(sentences) + " No remote node was measured." * bool(is_local.all())


EXPERIMENT = Experiment(
    name="numa",
    question="How fast is each node's memory from each node's CPUs?",
    cases={
        "bandwidth": "one thread on each core of the CPU node reads the memory node",
        "latency": "one thread of the CPU node follows a random cycle on the memory node",
    },
    plan=_plan,
    axes=[
        Count(
            "cpu-node", "Nodes whose CPUs measure.", _cpu_nodes, least=0, most=_MOST_NODE_ID, consecutive=True
        ),
        Count(
            "memory-node",
            "Nodes that hold the buffers.",
            _memory_nodes,
            least=0,
            most=_MOST_NODE_ID,
            consecutive=True,
        ),
        size_axis(lambda site: [_one_cpu(site).beyond_caches], [2 * MiB]),
    ],
    threads=Threads(default=lambda machine: [core_count(machine)]),
    effort=Effort(rounds=6),
    figure=_figure,
    meaning=_meaning,
)
