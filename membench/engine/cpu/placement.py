"""Choosing the CPUs that --cpus, --threads and --placement name."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from membench.declare import Experiment, Site
from membench.declare.axes import Axis, Count, listed
from membench.errors import BadInput, Unavailable
from membench.machine import Machine
from membench.machine.ordering import COMPACT, SPREAD
from membench.schema.units import MAX_CPU_ID, format_cpus, parse_cpus

CPUS = Axis("cpus", "The CPUs, one thread each; or those of node:0, package:1, l3:2.", (), metavar="0,2-3")
THREADS = Count("threads", "Thread counts; distinct cores are used first.", (), most=MAX_CPU_ID + 1)
PLACEMENT = Axis(
    "placement",
    "Threads fill one L3 first, or go round the L3s and nodes. [default: compact]",
    [],
    choices=[COMPACT, SPREAD],
)


def choose_sites(
    experiment: Experiment, machine: Machine, given: Mapping[str, Any], notes: list[str]
) -> list[Site]:
    """One for each placement and thread count."""
    items = listed(given["cpus"]) if "cpus" in given else []
    named = _named_cpus(items, machine) if "cpus" in given else None
    if "threads" in given:
        counts = THREADS.parse(given["threads"])
    elif named is None:
        wanted = experiment.threads.default(machine) if experiment.threads.default else [1]
        counts = _within_limits(wanted, experiment, machine, notes)
        counts = [max(experiment.threads.least, count) for count in counts]
        if machine.binding_notice and experiment.threads.default:
            notes.append(machine.binding_notice)
    elif any(":" in item for item in items):
        counts = _within_limits([len(named)], experiment, machine, notes)
    else:
        counts = [len(named)]
    counts = list(dict.fromkeys(counts))
    _require_possible(counts, named, experiment, machine)
    sites = []
    for placement in PLACEMENT.parse(given["placement"]) if "placement" in given else [None]:
        order = machine.in_order(named, placement) if named and placement else named
        for count in counts:
            cpus = order[:count] if order else machine.choose_cpus(count, placement or COMPACT)
            sites.append(Site(machine, cpus, axis_values={"placement": placement} if placement else {}))
    return sites


def _within_limits(
    wanted: Sequence[int], experiment: Experiment, machine: Machine, notes: list[str]
) -> list[int]:
    ceiling = min(machine.usable_cpu_count, experiment.threads.most or MAX_CPU_ID)
    if max(wanted) > machine.usable_cpu_count < len(machine.allowed_cpus):
        notes.append(
            f"using at most {ceiling} thread(s), to stay within the CPU quota of {machine.cpu_quota:g}"
        )
    return [min(count, ceiling) for count in wanted]


def _require_possible(
    counts: Sequence[int], named: Sequence[int] | None, experiment: Experiment, machine: Machine
) -> None:
    least, most = experiment.threads.least, experiment.threads.most or math.inf
    if experiment.threads.one_count and len(counts) > 1:
        raise BadInput(
            f"--threads: {experiment.name} takes one count: give the largest, which covers the others"
        )
    for count in counts:
        if count < least:
            raise Unavailable(f"{experiment.name} needs {least} CPUs and was given {count}: name more")
        if count > most:
            raise BadInput(f"{experiment.name} runs on at most {most} CPU(s), not {count}: name fewer")
        if named and count > len(named):
            raise BadInput(f"--threads {count} needs more CPUs than --cpus names: drop one of the two")
        if machine.usable_cpu_count < count <= len(machine.allowed_cpus):
            raise Unavailable(
                f"{count} spinning threads exceed the cgroup's quota of {machine.cpu_quota:g} CPUs "
                "and would be throttled: raise the quota, or use fewer threads"
            )


def _named_cpus(items: Sequence[str], machine: Machine) -> tuple[int, ...]:
    """In the order written. A domain gives those of its CPUs that are not named yet, distinct cores first."""
    online, allowed = {cpu.cpu for cpu in machine.cpus}, set(machine.allowed_cpus)
    choose = f"choose from {format_cpus(machine.allowed_cpus)}"
    cpus: dict[int, None] = {}
    for item in items or [""]:
        if ":" in item:
            cpus |= dict.fromkeys(machine.in_order(_cpus_of_domain(item, machine)))
            continue
        for cpu in parse_cpus(item):
            if cpu in cpus:
                hint = "; two nodes are node:0,node:1" if any(":" in each for each in items) else ""
                raise BadInput(f"CPU {cpu} is named twice: name each CPU once{hint}")
            if cpu not in online:
                raise BadInput(f"CPU {cpu} is absent or offline: {choose}")
            if cpu not in allowed:
                fix = machine.binding_notice or choose
                raise BadInput(f"CPU {cpu} is not allowed by this process's affinity mask: {fix}")
            cpus[cpu] = None
    return tuple(cpus)


def _cpus_of_domain(item: str, machine: Machine) -> set[int]:
    """The allowed CPUs of `node:0`, `package:1` or `l3:2-3`."""
    kind, _, numbers = (part.strip() for part in item.lower().partition(":"))
    domains = _domains(machine).get(kind)
    if domains is None or not re.fullmatch(r"\d+(-\d+)?", numbers, re.ASCII):
        raise BadInput(f"--cpus: {item!r} is not a domain: write it like node:0, package:1 or l3:2")
    ids = parse_cpus(numbers)
    usable = {key: members & set(machine.allowed_cpus) for key, members in domains.items()}
    choices = format_cpus(sorted(key for key, members in usable.items() if members))
    fix = f"choose from {kind}:{choices}" if choices else "name CPUs by number"
    for key in ids:
        if key not in domains:
            raise Unavailable(f"this machine has no {kind}:{key}: {fix}")
        if not usable[key]:
            raise Unavailable(
                f"{kind}:{key} has no CPU that this process may use: {machine.binding_notice or fix}"
            )
    return set().union(*(usable[key] for key in ids))


def _domains(machine: Machine) -> dict[str, dict[int, set[int]]]:
    """Nodes and packages have the kernel's numbers. L3s count from 0, by their first CPUs."""
    packages = {cpu.package for cpu in machine.cpus}
    return {
        "node": {node.id: set(node.cpus) for node in machine.nodes},
        "package": {key: {cpu.cpu for cpu in machine.cpus if cpu.package == key} for key in packages},
        "l3": dict(enumerate(set(cache.cpus) for cache in machine.caches if cache.level == 3)),
    }
