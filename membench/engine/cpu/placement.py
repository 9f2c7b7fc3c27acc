"""Choosing the CPUs that --cpus and --threads name."""

from __future__ import annotations

import math
from collections import Counter

from membench.engine.axes import Count, listed
from membench.engine.experiment import Experiment
from membench.errors import BadInput, Unavailable
from membench.machine import Machine
from membench.schema.units import MAX_CPU_ID, format_cpus, parse_cpus

THREADS = Count("threads", "Thread counts; distinct cores are used first.", (), most=MAX_CPU_ID + 1)


def choose_cpu_sets(
    experiment: Experiment, machine: Machine, cpus: object, threads: object, notes: list[str]
) -> list[tuple[int, ...]]:
    """The CPUs of each thread count."""
    least, most = experiment.threads.least, experiment.threads.most or math.inf
    named = None if cpus is None else _named_cpus(cpus, machine)
    if threads is None and named is None:
        counts = _default_counts(experiment, machine, notes)
    else:
        counts = [len(named or ())] if threads is None else THREADS.parse(threads)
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
    return [named[:count] if named else machine.choose_cpus(count) for count in counts]


def _default_counts(experiment: Experiment, machine: Machine, notes: list[str]) -> list[int]:
    threads = experiment.threads
    wanted = threads.default(machine) if threads.default else [threads.least]
    ceiling = min(machine.usable_cpu_count, threads.most or MAX_CPU_ID)
    if max(wanted) > machine.usable_cpu_count < len(machine.allowed_cpus):
        notes.append(
            f"using at most {ceiling} thread(s), to stay within the CPU quota of {machine.cpu_quota:g}"
        )
    return list(dict.fromkeys(max(threads.least, min(count, ceiling)) for count in wanted))


def _named_cpus(given: object, machine: Machine) -> tuple[int, ...]:
    cpus = parse_cpus(",".join(listed(given)))
    online, allowed = {cpu.cpu for cpu in machine.cpus}, set(machine.allowed_cpus)
    choose = f"choose from {format_cpus(machine.allowed_cpus)}"
    for cpu, times in Counter(cpus).items():
        if times > 1:
            raise BadInput(f"CPU {cpu} is named twice: name each CPU once")
        if cpu not in online:
            raise BadInput(f"CPU {cpu} is absent or offline: {choose}")
        if cpu not in allowed:
            raise BadInput(f"CPU {cpu} is not allowed by this process's affinity mask: {choose}")
    return tuple(cpus)
