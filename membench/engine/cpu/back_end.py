"""The CPU's options, and what is refused before its threads start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from membench.engine.axes import Axis, listed
from membench.engine.back_end import Footprint, Option, Producer
from membench.engine.cpu.kernels import require_kernel
from membench.engine.cpu.layout import Layout, lay_out
from membench.engine.cpu.placement import THREADS, choose_cpu_sets
from membench.engine.experiment import Experiment
from membench.engine.site import Point, Site
from membench.engine.steps import Phase, Plan
from membench.errors import BadInput, Unavailable
from membench.machine import Machine
from membench.schema.units import format_size

if TYPE_CHECKING:
    from membench.engine.request import Request

PAGES = Axis(
    "pages", "Page size to ask for; what was granted is recorded.", ["huge"], choices=["huge", "base"]
)
PREFETCHERS = Axis(
    "prefetchers", "Switch the hardware prefetchers while measuring; needs root.", [], choices=["on", "off"]
)


class CpuBackEnd:
    def axes(self, experiment: Experiment) -> list[Axis]:
        if not experiment.isas:
            return [PAGES, PREFETCHERS]
        isa = Axis(
            "isa",
            "Instruction set; by default the best present.",
            lambda site: _usable_isas(experiment, site.machine)[:1],
            choices=list(experiment.isas),
        )
        return [PAGES, isa, PREFETCHERS]

    def options(self, experiment: Experiment) -> list[Option]:
        counters = (
            f"Roles, perf's names, raw codes (r04d2) or none. [default: {','.join(experiment.counters)}]"
        )
        return [
            Option("cpus", "0,2-3", "The CPUs to run on, one thread each.", repeatable=False),
            Option("threads", THREADS.metavar, THREADS.help),
            Option("counters", "LIST", counters),
        ]

    def sites(
        self, experiment: Experiment, machine: Machine, given: Mapping[str, Any], notes: list[str]
    ) -> list[Site]:
        from membench.counters import plan_counters

        cpu_sets = choose_cpu_sets(experiment, machine, given.get("cpus"), given.get("threads"), notes)
        plan_counters(_counter_names(experiment, given), machine, cpu_sets[0])
        if "isa" in given:
            usable = _usable_isas(experiment, machine)
            for name in listed(given["isa"]):
                if name.lower() not in map(str.lower, usable):
                    raise Unavailable(f"this CPU cannot run --isa {name}: choose from {', '.join(usable)}")
        return [Site(machine, cpus) for cpus in cpu_sets]

    def footprint(self, point: Point, plans: Sequence[Plan]) -> Footprint:
        cpus = tuple(plans[0].cpus or point.cpus)
        _require_runnable(plans, point, len(cpus))
        layout = lay_out(point.buffers, cpus, point.pages == "huge", point.machine)
        _require_room_on_nodes(layout, point.machine)
        memory_bytes = layout.memory_bytes + plans[0].host_bytes
        return Footprint(memory_bytes, memory_bytes, (cpus, layout))

    def check(self, request: Request) -> None:
        if not request.machine.live:
            return
        phases = (
            phase for planned in request.points for plan in planned.plans for phase in plan.all_phases()
        )
        for kernel in {step.kernel for phase in phases for step in phase.by_thread().values()}:
            if isinstance(kernel, str):
                require_kernel(kernel)
        if "prefetchers" in request.options:
            from membench.machine.prefetchers import require_control

            require_control(
                request.machine, sorted({cpu for planned in request.points for cpu in planned.cpus})
            )

    def open(self, request: Request) -> AbstractContextManager[Producer]:
        from membench.engine.cpu.producer import CpuProducer

        return CpuProducer(
            request.machine, request.effort, _counter_names(request.experiment, request.options)
        )


def _counter_names(experiment: Experiment, given: Mapping[str, Any]) -> list[str]:
    return listed(given.get("counters", experiment.counters))


def _usable_isas(experiment: Experiment, machine: Machine) -> list[str]:
    present = [name for name, needs in experiment.isas.items() if machine.features.issuperset(needs)]
    if not present and machine.live:
        raise Unavailable(f"this CPU has none of {', '.join(experiment.isas)}")
    return present or ["unknown"]  # a capture without /proc/cpuinfo can still be planned


def _require_room_on_nodes(layout: Layout, machine: Machine) -> None:
    """Memory bound to a node cannot spill to another: the kernel would kill the process instead."""
    for node in machine.nodes if len(machine.nodes) > 1 else ():
        bound = sum(region.size for region in layout.regions if region.node == node.id)
        free = node.memory_bytes if node.free_bytes is None else node.free_bytes
        if free is not None and bound > 0.8 * free:
            raise Unavailable(
                f"{format_size(bound)} do not fit safely on node {node.id}, which has "
                f"{format_size(free)} free: ask for a smaller size or fewer threads"
            )


def _require_runnable(plans: Sequence[Plan], point: Point, threads: int) -> None:
    """Mistakes in a declaration, which users write too."""
    phases = [phase for plan in plans for phase in plan.all_phases()]
    used = {thread for phase in phases for thread in phase.by_thread()} | {b.owner for b in point.buffers}
    if not used <= set(range(threads)):
        raise BadInput(
            f"the plan uses thread {max(used)} but has {threads} CPU(s): declare Threads(least=...)"
        )
    for plan in plans:
        timed = [phase for phase in plan.phases if phase.timed]
        if not any(plan.timed_steps()):
            raise BadInput("the plan measures nothing: it needs a timed phase with a step of bytes or ops")
        if len(set(timed)) < len(timed):
            raise BadInput("the plan lists one timed phase twice: make a phase for each, with labels")
        phase_of: dict[object, Phase] = {}
        for phase, _, step in plan.timed_steps():
            if phase_of.setdefault(frozenset(step.labels.items()), phase) is not phase:
                raise BadInput(
                    "two timed phases would be merged into one sample: give their steps different labels, "
                    "or make them two cases"
                )
