"""The experiments' real plans on a made-up server, with times from a model in place of a clock."""

import contextlib
from dataclasses import replace
from unittest import mock

import numpy as np

from membench import suite
from membench.engine.cpu.back_end import CpuBackEnd
from membench.engine.planner import make_request
from membench.engine.runner import run_request
from membench.machine import read_machine
from membench.machine.topology import Cache, Cpu, Node
from membench.schema.units import GiB, KiB, MiB

CORES_A_DIE, MEMORY_GB_PER_S = 8, 160


def server(cpus):
    """Two sockets with SMT, a node each, and an L3 for every eight cores."""
    cores = cpus // 2
    die = min(CORES_A_DIE, cores // 2)

    def of_cores(first, count):
        return tuple(cpu for cpu in range(cpus) if first <= cpu % cores < first + count)

    sizes = ((1, 32 * KiB, 1), (2, MiB, 1), (3, 32 * MiB, die))
    return replace(
        read_machine(),
        host=f"server{cpus}",
        model_name=f"Modelled CPU with {cores} cores",
        cpus=tuple(Cpu(cpu, cpu % cores, *[2 * (cpu % cores) // cores] * 2) for cpu in range(cpus)),
        caches=tuple(
            Cache(level, size, 64, of_cores(first, count))
            for level, size, count in sizes
            for first in range(0, cores, count)
        ),
        nodes=tuple(Node(n, of_cores(n * cores // 2, cores // 2), 256 * GiB) for n in (0, 1)),
        allowed_cpus=tuple(range(cpus)),
        allowed_nodes=(0, 1),
        cpu_quota=None,
        memory_bytes=512 * GiB,
        page_bytes=4 * KiB,
        huge_page_bytes=2 * MiB,
    )


def samples_of(machine, name, **options):
    """What `membench.run` gives when the model takes the CPU's place."""
    request = make_request(suite.named(name), options, machine)
    with (
        mock.patch.object(CpuBackEnd, "open", lambda *_: contextlib.nullcontext(_Model(request))),
        mock.patch("time.sleep"),
    ):
        return run_request(request).frame()


class _Model:
    def __init__(self, request):
        self.request, self.random = request, np.random.default_rng(0)

    def describe(self):
        return {}

    def measure(self, point, plans, round_id):
        plan, experiment = plans[0], self.request.experiment
        cpus, unit = plan.cpus or point.cpus, plan.columns.get("unit", experiment.unit)
        size = plan.columns.get("size_bytes", point.values.get("size")) or 0
        level = sum(size > capacity for capacity in (32 * KiB, MiB, 32 * MiB / min(len(cpus), CORES_A_DIE)))
        metrics = dict.fromkeys(experiment.metrics, 1.0)
        noise, rows = self.random.lognormal(0, 0.02), []
        for _, thread, step in plan.timed_steps():
            if unit == "ns":
                ns = step.ops * (1, 4, 15, 90)[level]
            else:
                ns = step.bytes / (250, 120, 50, min(20, MEMORY_GB_PER_S / len(cpus)))[level]
            times = {"start_ns": np.zeros(1), "time_ns": np.array([ns * noise * _penalty(point, step)])}
            work = {"thread": thread, "cpu": cpus[thread], "bytes": step.bytes, "ops": step.ops}
            rows.append(metrics | step.labels | work | times | {"warnings": np.array(["ok"], object)})
        return rows


def _penalty(point, step):
    """For distance and for sharing."""
    values = point.values
    if "from_cpu" in step.labels:
        ends = [point.machine.cpu(step.labels[end]) for end in ("from_cpu", "to_cpu")]
        cores, sockets = {cpu.core for cpu in ends}, {cpu.node for cpu in ends}
        dies = {(cpu.node, cpu.core // CORES_A_DIE) for cpu in ends}
        return 8 if len(cores) == 1 else 25 if len(dies) == 1 else 110 * len(sockets)
    if values.get("sharing", "own-line") != "own-line":
        return 4 * point.threads
    return 1.8 if values.get("cpu_node") != values.get("memory_node") else 1
