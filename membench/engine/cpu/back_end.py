"""The CPU's options, and what is refused before its threads start."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from membench.counters import plan_counters, pmu_held_open
from membench.declare import Experiment, Phase, Plan, Point, Site
from membench.declare.axes import Axis, listed, node_axis, pages_axis
from membench.declare.kernels import require_kernel
from membench.engine.back_end import BackEnd, Producer
from membench.engine.cpu.layout import Layout, lay_out, reserved_page_bytes
from membench.engine.cpu.memory_policy import threads_exempt_from_balancing
from membench.engine.cpu.placement import CPUS, PLACEMENT, THREADS, choose_sites
from membench.engine.cpu.producer import CpuProducer
from membench.engine.planned import Footprint
from membench.engine.request import Request
from membench.errors import BadInput, Unavailable
from membench.machine import Machine
from membench.machine.prefetchers import require_control
from membench.machine.reserved_pages import require_reserved_pages
from membench.schema.units import format_cpus, format_size

PAGES = pages_axis(["huge"])
MEMORY_NODE = node_axis("memory-node", "NUMA nodes to hold the buffers; by default each thread's own.", [])
PREFETCHERS = Axis(
    "prefetchers", "Switch the hardware prefetchers while measuring; needs root.", [], choices=["on", "off"]
)


class CpuBackEnd(BackEnd):
    def axes(self, experiment: Experiment) -> list[Axis]:
        placing = [MEMORY_NODE] if experiment.threads.most == 1 else [PLACEMENT, MEMORY_NODE]
        isa = Axis(
            "isa",
            "Instruction set; by default the best present.",
            lambda site: _usable_isas(experiment, site.machine)[:1],
            choices=list(experiment.isas),
        )
        return [*placing, PAGES, *([isa] if experiment.isas else []), PREFETCHERS]

    def options(self, experiment: Experiment) -> list[Axis]:
        what = "Roles, perf's names, raw codes (r04d2) or none."
        return [CPUS, THREADS, Axis("counters", what, experiment.counters, metavar="LIST")]

    def sites(
        self, experiment: Experiment, machine: Machine, given: Mapping[str, Any], notes: list[str]
    ) -> list[Site]:
        # An experiment's own axis takes the place of one of these that has its name.
        own = {axis.key for axis in experiment.axes}
        placing = {key: value for key, value in given.items() if key not in own}
        sites = choose_sites(experiment, machine, placing, notes)
        if "memory_node" in placing:
            _require_usable_nodes(MEMORY_NODE.parse(placing["memory_node"]), machine)
        plan_counters(_counter_names(experiment, given), machine, sites[0].cpus)
        if "isa" in given:
            usable = _usable_isas(experiment, machine)
            for name in listed(given["isa"]):
                if name.lower() not in map(str.lower, usable):
                    raise Unavailable(f"this CPU cannot run --isa {name}: choose from {', '.join(usable)}")
        return sites

    def footprint(self, point: Point, plans: Sequence[Plan]) -> Footprint:
        cpus = tuple(plans[0].cpus or point.cpus)
        _require_runnable(plans, point, len(cpus))
        layout = lay_out(point, cpus, plans[0].is_hosted)
        if not layout.regions and (layout.reserved or "memory_node" in point.given):
            raise Unavailable("this experiment has no buffers to place: drop --memory-node and --pages")
        memory_bytes = layout.memory_bytes + plans[0].host_bytes
        if layout.reserved:
            return Footprint(memory_bytes, plans[0].host_bytes, (cpus, layout))
        _require_room_on_nodes(layout, point.machine)
        return Footprint(memory_bytes, memory_bytes, (cpus, layout))

    def check(self, request: Request) -> None:
        _require_reserved_pages(request)
        if not request.machine.live:
            return
        phases = (
            phase for planned in request.points for plan in planned.plans for phase in plan.all_phases()
        )
        for kernel in {step.kernel for phase in phases for step in phase.by_thread().values()}:
            if isinstance(kernel, str):
                require_kernel(kernel)
        teams = {planned.cpus for planned in request.points}
        for cpus in teams if request.is_lasting else ():
            _require_one_counter_pass(request, cpus)
        if "prefetchers" in request.options:
            require_control(request.machine, sorted(set().union(*teams)))

    @contextlib.contextmanager
    def open(self, request: Request) -> Iterator[Producer]:
        counters = _counter_names(request.experiment, request.options)
        with (
            threads_exempt_from_balancing(request.machine),
            pmu_held_open(counters, request.machine),
            contextlib.closing(CpuProducer(request, counters)) as producer,
        ):
            yield producer


def _counter_names(experiment: Experiment, given: Mapping[str, Any]) -> list[str]:
    return listed(given.get("counters", experiment.counters))


def _require_one_counter_pass(request: Request, cpus: Sequence[int]) -> None:
    names = _counter_names(request.experiment, request.options)
    if len(groups := plan_counters(names, request.machine, cpus).groups) > 1:
        raise Unavailable(
            "a load that runs without a break cannot count events in turn, and these do not fit at once: "
            f"give fewer, such as --counters {','.join(groups[0])}"
        )


def _usable_isas(experiment: Experiment, machine: Machine) -> list[str]:
    present = [name for name, needs in experiment.isas.items() if machine.features.issuperset(needs)]
    if not present and machine.live:
        raise Unavailable(f"this CPU has none of {', '.join(experiment.isas)}")
    return present or ["unknown"]  # a capture without /proc/cpuinfo can still be planned


def _require_usable_nodes(nodes: Sequence[int], machine: Machine) -> None:
    reasons = {
        node.id: "has no memory" if node.memory_bytes == 0 else "is ruled out by the cpuset or by numactl"
        for node in machine.nodes
    }
    if unusable := [node for node in nodes if node not in machine.allowed_nodes]:
        reason, choices = reasons.get(unusable[0], "does not exist"), format_cpus(machine.allowed_nodes)
        raise Unavailable(f"--memory-node: node {unusable[0]} {reason}: choose from {choices}")


def _require_reserved_pages(request: Request) -> None:
    """For the largest point, so that one command reserves enough for the whole run."""
    most: defaultdict[int, Counter[int | None]] = defaultdict(Counter)
    for planned in request.points:
        if page_bytes := reserved_page_bytes(planned.point.pages):
            needed: Counter[int | None] = Counter()
            for region in lay_out(planned.point, planned.cpus, planned.plans[0].is_hosted).regions:
                if region.page_bytes == page_bytes:
                    needed.update(dict.fromkeys([None, region.node], region.size // page_bytes))
            most[page_bytes] |= needed
    for page_bytes, needed in most.items():
        require_reserved_pages(request.machine, page_bytes, needed)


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
