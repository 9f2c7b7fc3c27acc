"""The options that experiments share, and choosing the CPUs that they name."""

from __future__ import annotations

import math
from collections import Counter

from membench.engine.axes import Axis, Count, listed
from membench.engine.experiment import Experiment
from membench.errors import BadInput, Unavailable
from membench.machine import Machine
from membench.units import MAX_CPU_ID, format_cpus, parse_cpus

MOST_ROUNDS = 10_000
MOST_SECONDS = 7 * 24 * 3600

ROUNDS = Count("rounds", "Independent repeats, each on fresh buffers.", (), most=MOST_ROUNDS)
THREADS = Count("threads", "Thread counts; distinct cores are used first.", (), most=MAX_CPU_ID + 1)
PAGES = Axis(
    "pages", "Page size to ask for; what was granted is recorded.", ["huge"], choices=["huge", "base"]
)
PREFETCHERS = Axis(
    "prefetchers", "Switch the hardware prefetchers while measuring; needs root.", [], choices=["on", "off"]
)


def axes_of(experiment: Experiment) -> list[Axis]:
    """Every option that takes a list and multiplies the points, apart from --threads."""
    case = Axis("case", "Which cases; by default all that can run here.", list(experiment.cases))
    if experiment.producer:
        return [case, *experiment.axes]
    isa = Axis("isa", "Instruction set; by default the best present.", [], choices=list(experiment.isas))
    shared = [PAGES, *([isa] if experiment.isas else []), PREFETCHERS]
    own = {axis.name for axis in experiment.axes}
    return [case, *experiment.axes, *(axis for axis in shared if axis.name not in own)]


def option_keys(experiment: Experiment) -> list[str]:
    of_cpus = [] if experiment.producer else ["cpus", "threads", "counters"]
    return [*(axis.key for axis in axes_of(experiment)), *of_cpus, "rounds", "max_time", "smoke"]


def parse_rounds(given: object) -> int:
    rounds, *more = ROUNDS.parse(given)
    if more:
        raise BadInput("--rounds takes one number, not a list")
    return int(rounds)


def parse_seconds(given: object) -> float:
    try:
        seconds = float(str(given).strip().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MOST_SECONDS:
        raise BadInput(f"--max-time: {given!r} is not a time: give 0 to {MOST_SECONDS} seconds, as in 30")
    return seconds


def usable_isas(experiment: Experiment, machine: Machine, asked: list[str] | None) -> list[str]:
    """Those asked for, or the best that the CPU has."""
    present = [name for name, needs in experiment.isas.items() if machine.features.issuperset(needs)]
    for name in asked or ():
        if name not in present:
            raise Unavailable(f"this CPU cannot run --isa {name}: choose from {', '.join(present)}")
    if present:
        return asked or present[:1]
    if machine.live:
        raise Unavailable(f"this CPU has none of {', '.join(experiment.isas)}")
    return ["unknown"]  # a capture without /proc/cpuinfo can still be planned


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
