"""The PMU of one kind of core: what a counter's name means there."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from membench.counters import names, syscall
from membench.counters.syscall import Event
from membench.counters.table import Model, find_model
from membench.machine import Machine
from membench.machine.processor import Signature
from membench.machine.sysfs import read_int, read_list, read_text

DEVICES_DIR = "sys/bus/event_source/devices"
_WATCH_TYPES = {"w": 2, "rw": 3}
_SELECT_BITS = {"intel": 8, "amd": 12, "arm": 16}
_USER_ACCESS_SETTING = "proc/sys/kernel/perf_user_access"
_ARM_USER_ACCESS = 0b10
_ARM_CYCLES = 0x11  # the same on every Arm core
_ARM_COMMON_EVENTS = range(0x01, 0x40)


@dataclass(frozen=True)
class Counter:
    """One column: the sum of its events."""

    events: tuple[Event, ...]
    approximate: str | None = None  # what is counted in place of what the name says


@dataclass(frozen=True, eq=False)
class Pmu:
    cpus: tuple[int, ...]
    signature: Signature
    model: Model | None
    raw_type: int
    hybrid: bool
    config1: int
    several_nodes: bool  # a line may come from another socket or sub-NUMA cluster
    common_events: frozenset[int]  # the codes that an Arm PMU reports; empty where that is unknown

    def counter(self, name: str) -> Counter | None:
        """None where this CPU has no event for a name."""
        return None if self._lacks(name) else self._encode(name)

    def _lacks(self, name: str) -> bool:
        """Arm's driver opens any raw code, and one that the PMU lacks counts 0."""
        counter = self._encode(name) if self.common_events else None
        if not counter or counter.events[0].type != self.raw_type:
            return False
        entry = self.model.events.get(name) if self.model else None
        code = (entry and entry.part_of) or counter.events[0].config
        return code in _ARM_COMMON_EVENTS and code not in self.common_events

    def _encode(self, name: str) -> Counter | None:
        if name in names.SOFTWARE:
            in_kernel = name in ("context-switches", "cpu-migrations")
            return Counter((Event(syscall.SOFTWARE, names.SOFTWARE[name], in_kernel=in_kernel),))
        if watched := names.WATCHPOINT.fullmatch(name):
            access = _WATCH_TYPES[watched[2] or "rw"]
            return Counter((Event(syscall.BREAKPOINT, 0, int(watched[1], 16), 8, access),))
        if raw := names.RAW.fullmatch(name):
            return Counter((Event(self.raw_type, int(raw[1], 16), self.config1),))
        if names.FIELDS.fullmatch(name):
            return self._from_fields(**names.parse_fields(name))
        if entry := self.model and self.model.events.get(name):
            config1 = entry.offcore | (entry.distant if self.several_nodes else 0) | self.config1
            events = tuple(Event(self.raw_type, code, config1) for code in entry.codes)
            return Counter(events, entry.approximate)
        if name == "cycles" and self.signature.vendor == "arm":
            # Before Linux 6.6 a generic event cannot name one of big.LITTLE's PMUs.
            return Counter((Event(self.raw_type, _ARM_CYCLES, self.config1),))
        which_pmu = self.raw_type << 32 if self.hybrid else 0
        if name in names.GENERIC:
            event = Event(syscall.HARDWARE, names.GENERIC[name] | which_pmu, self.config1)
            counts_l2 = self.signature.vendor == "amd" and name.startswith("cache-")
            return Counter((event,), "L2, not the last level" if counts_l2 else None)
        if name in names.GENERIC_CACHE:
            event = Event(syscall.HARDWARE_CACHE, names.GENERIC_CACHE[name] | which_pmu, self.config1)
            return Counter((event,), "whichever event the kernel picks" if name in names.ROLES else None)
        return None

    def _from_fields(
        self, event: int, umask: int = 0, edge: int = 0, inv: int = 0, cmask: int = 0, offcore_rsp: int = 0
    ) -> Counter | None:
        vendor = self.signature.vendor
        modifiers = umask << 8 | edge << 18 | inv << 23 | cmask << 24
        if event >> _SELECT_BITS.get(vendor, 0) or (offcore_rsp and vendor != "intel"):
            return None
        if vendor == "arm":
            return None if modifiers else Counter((Event(self.raw_type, event, self.config1),))
        # The top four bits of AMD's 12-bit select lie apart from the rest.
        config = event & 0xFF | event >> 8 << 32 | modifiers
        return Counter((Event(self.raw_type, config, offcore_rsp),))

    def why_not(self, name: str) -> str:
        if self._lacks(name):
            return "this PMU lacks the event, as in guests that are given only some: run on bare metal"
        if names.FIELDS.fullmatch(name):
            return f"this CPU ({self.signature}) has no such fields: check the event against its manual"
        if self.model:
            return f"{self.model.name} has no such event ('membench info' lists those it has)"
        return f"the event table does not cover this CPU ({self.signature}): use generic names or raw codes"


def find_pmus(machine: Machine, cpus: Iterable[int]) -> list[Pmu]:
    """One for each kind of core among `cpus`."""
    # A PMU that serves only some cores lists them in `cpus`; x86's usual single one does not.
    listed = {path.parent: read_list(path) for path in (machine.root / DEVICES_DIR).glob("*/cpus")}
    kinds: dict[tuple[Signature, str | None, Path | None], list[int]] = {}
    for cpu in cpus:
        device = next((folder for folder, members in listed.items() if cpu in members), None)
        core_kind = device.name if device else machine.core_kind(cpu)
        kinds.setdefault((machine.signature(cpu), core_kind, device), []).append(cpu)
    return [
        Pmu(
            tuple(members),
            signature,
            find_model(signature, core_kind),
            raw_type=(device and read_int(device / "type")) or syscall.RAW,
            hybrid=len(listed) > 1,
            config1=_ARM_USER_ACCESS if read_int(machine.root / _USER_ACCESS_SETTING) else 0,
            several_nodes=len({(cpu.package, cpu.node) for cpu in machine.cpus}) > 1,
            common_events=_common_events(device) if device and signature.vendor == "arm" else frozenset(),
        )
        for (signature, core_kind, device), members in kinds.items()
    ]


def _common_events(device: Path) -> frozenset[int]:
    found = (re.fullmatch(r"event=(0x[0-9a-f]+)", read_text(path)) for path in device.glob("events/*"))
    return frozenset(int(match[1], 16) for match in found if match)
