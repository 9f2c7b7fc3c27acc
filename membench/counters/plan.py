"""Splits the counters asked for into passes, each of which fits every chosen CPU's PMU at once."""

import contextlib
import os
import resource
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from membench.counters import syscall
from membench.counters.group import MAX_EVENTS, Columns, Group
from membench.counters.names import parse_names
from membench.counters.pmu import Counter, Pmu, find_pmus
from membench.counters.reasons import explain
from membench.counters.syscall import Event
from membench.machine import Machine
from membench.machine.limits import pinned_to
from membench.schema.units import format_cpus

_SPARE_DESCRIPTORS = 256


class CounterPlan:
    """On a live machine every event and every group has been tried; on a capture neither can be."""

    def __init__(self, names: Sequence[str], machine: Machine, cpus: Iterable[int]) -> None:
        self.names = tuple(names)
        self._columns = Columns(self.names)
        self.missing = self._columns.missing  # it may change during the run
        self._machine = machine
        self._pmus = find_pmus(machine, dict.fromkeys(cpus)) if names else []
        self._pmu_of = {cpu: pmu for pmu in self._pmus for cpu in pmu.cpus}
        self._counters: dict[Pmu, dict[str, Counter]] = {pmu: {} for pmu in self._pmus}
        for name in self.names:
            reasons = {}
            for pmu in self._pmus:
                if reason := why_uncountable(name, pmu, machine):
                    reasons[pmu] = reason
                elif counter := pmu.counter(name):
                    self._counters[pmu][name] = counter
                    if counter.events[0].on_pmu and "hypervisor" in machine.features:
                        self._columns.unproven.add(name)
            if reasons:
                lacking = format_cpus(sorted(cpu for pmu in reasons for cpu in pmu.cpus))
                where = f"on CPU {lacking}, " if len(reasons) < len(self._pmus) else ""
                self.missing[name] = where + next(iter(reasons.values()))
        self.groups = self._split()
        self.passes = len(self.groups)

    @property
    def approximate(self) -> dict[str, str]:
        """What is counted in place of each role that these CPUs cannot answer exactly."""
        counters = (item for by_name in self._counters.values() for item in by_name.items())
        return {name: counter.approximate for name, counter in counters if counter.approximate}

    @property
    def notice(self) -> str | None:
        """One line on the empty columns."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.missing.items():
            by_reason.setdefault(reason, []).append(name)
        lines = (f"not counted ({', '.join(names)}): {why}" for why, names in by_reason.items())
        return "; ".join(lines) or None

    def describe(self) -> dict[str, Any]:
        """For a result's JSON file."""
        return {
            "names": list(self.names),
            "passes": [list(group) for group in self.groups],
            "missing": dict(self.missing),
            "approximate": self.approximate,
        }

    def open(self, pass_index: int, cpu: int, tid: int) -> Group:
        """Starts one pass's counters for the thread `tid`, which is pinned to `cpu`."""
        counters = self._in_group(self._pmu_of[cpu], self.groups[pass_index]) if self.names else {}
        try:
            return Group(self._columns, counters, tid)
        except OSError as error:
            # The timings are worth having without their counters.
            for name, counter in counters.items():
                self.missing.setdefault(name, explain(error, counter.events[0], self._machine))
            return Group(self._columns, {}, tid)

    def _in_group(self, pmu: Pmu, names: Iterable[str]) -> dict[str, Counter]:
        present = {name: self._counters[pmu][name] for name in names if name in self._counters[pmu]}
        # Hardware first, so that the group's leader is on the PMU.
        return dict(sorted(present.items(), key=lambda item: not item[1].events[0].on_pmu))

    def _split(self) -> tuple[tuple[str, ...], ...]:
        groups: list[list[str]] = []
        for name in self.names:
            if any(name in counters for counters in self._counters.values()):
                with_room = next((group for group in groups if self._fits([*group, name])), None)
                if with_room:
                    with_room.append(name)
                else:
                    groups.append([name])
        return tuple(map(tuple, groups)) or ((),)

    def _fits(self, names: Sequence[str]) -> bool:
        for pmu in self._pmus:
            events = [event for counter in self._in_group(pmu, names).values() for event in counter.events]
            if len(events) > MAX_EVENTS or (self._machine.live and events and not _run_together(pmu, events)):
                return False
        return True


def plan_counters(names: str | Iterable[str], machine: Machine, cpus: Iterable[int]) -> CounterPlan:
    """`names` are roles, perf's generic and software names, raw codes, watchpoints, or "none"."""
    cpus = tuple(cpus)
    plan = CounterPlan(parse_names(names), machine, cpus)
    needed = len(cpus) * MAX_EVENTS + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if machine.live and any(plan.groups) and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))
    return plan


@contextlib.contextmanager
def pmu_held_open(names: Iterable[str], machine: Machine) -> Iterator[None]:
    """Linux sets up the PMUs of all CPUs when the first event opens, and undoes that when the last closes.

    This event is never enabled, so it takes no counter.
    """
    with contextlib.ExitStack() as stack:
        (pmu,) = find_pmus(machine, machine.allowed_cpus[:1])
        if parse_names(names) and (cycles := pmu.counter("cycles")):
            with contextlib.suppress(OSError):  # the plan gives the reason
                stack.callback(os.close, syscall.open_event(cycles.events[0], tid=0, leader=-1))
        yield


def why_uncountable(name: str, pmu: Pmu, machine: Machine) -> str | None:
    counter = pmu.counter(name)
    is_hardware = not counter or counter.events[0].on_pmu
    # Where not even cycles can be counted, that one cause is all that the user needs to hear.
    for tried in ["cycles", name] if is_hardware else [name]:
        if machine.live and (found := pmu.counter(tried)):
            try:
                syscall.gets_scheduled(found.events)
            except OSError as error:
                return explain(error, found.events[0], machine, is_cycles=tried == "cycles")
    return None if counter else pmu.why_not(name)


def _run_together(pmu: Pmu, events: Sequence[Event]) -> bool:
    """The kernel knows each event's constraints, and which counters a watchdog or a profiler holds."""
    try:
        with pinned_to(pmu.cpus[0]):
            return syscall.gets_scheduled(events)
    except OSError:
        return False
