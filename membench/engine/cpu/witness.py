"""The witness that the engine keeps around every sample: how wide a core is while it is not shared, and
how quiet the run was. The structures mirror native/witness.h."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence
from ctypes import c_double, c_int32, c_uint64
from typing import Any

from membench.declare.steps import Plan
from membench.engine.conditions import OWN_SHARE_OF_WIDTH
from membench.engine.cpu.clock import clock
from membench.engine.planned import Rows
from membench.lazy import Array, np
from membench.machine import Machine

LOST_CPU, SHARED_CORE, FAULTED, MIGRATED = 1, 2, 4, 8
READING = [("ghz", "f4"), ("width", "f4"), ("troubles", "u8")]
_CLOCK_STEPS_A_READING = 80
_LONGEST_READING = 10
# A reading outside these was interrupted, or made under emulation.
_POSSIBLE_GHZ, _POSSIBLE_WIDTH = (0.3, 8), (0.5, 16)
# The instructions a cycle that x86 cores with these features and a second hardware thread issue at least.
_LEAST_WIDTHS = (
    (("avx512_vp2intersect", "sse4a"), 7),  # Zen 5
    (("avx512_vbmi2", "sse4a"), 10),  # Zen 4, which runs 11
    (("avx512_vbmi2",), 5),  # Ice Lake
    ((), 4),
)


class Witness(ctypes.Structure):
    _fields_ = (
        ("ticks_per_ns", c_double),
        ("least_width", c_double),
        ("length", c_int32),
        ("cpu", c_int32),
        ("may_fault", c_int32),
        ("may_sleep", c_int32),
        ("hides_sleep", c_uint64),
        ("steady_width", c_double),
        ("watched_ticks", c_uint64),
        ("undisturbed_ticks", c_uint64),
    )


def new_witness(
    cpu: int, least_width: float = 0, may_fault: bool = False, may_sleep: bool = False, gvisor: bool = False
) -> Witness:
    # A coarse clock needs a longer reading. Two readings of a fine one lie some 15 ns apart.
    length = min(max(1, math.floor(_CLOCK_STEPS_A_READING * clock().step_ns / 1000)), _LONGEST_READING)
    # Under gVisor, CPU time moves in steps of 10 ms, so every thread seems to sleep.
    return Witness(clock().ticks_per_ns, least_width, length, cpu, may_fault, may_sleep or gvisor, gvisor)


def can_be_shared(machine: Machine, cpu: int, team: Sequence[int]) -> bool:
    """Whether a hardware thread that is not of the team may run on this CPU's core."""
    siblings = {other.cpu for other in machine.cpus if other.core == machine.cpu(cpu).core} - {cpu}
    if machine.arch != "x86_64" or siblings & set(team):
        return False
    return bool(siblings) or "hypervisor" in machine.features


def narrowest_own_width(machine: Machine) -> float:
    """What a core must reach alone, so that a sibling that never rests is noticed too."""
    return next(width for needs, width in _LEAST_WIDTHS if machine.features.issuperset(needs))


def columns_of(readings: Array) -> Rows:
    """The columns that one thread's readings give."""
    columns = {"measured_ghz": _within(readings["ghz"], _POSSIBLE_GHZ, decimals=3)}
    if readings["width"].any():
        columns["core_width"] = _within(readings["width"], _POSSIBLE_WIDTH, decimals=2)
    return columns


def _within(values: Array, limits: tuple[float, float], decimals: int) -> Array:
    possible = (values >= limits[0]) & (values <= limits[1])
    return np.where(possible, values.astype(float).round(decimals), np.nan)


class Watch:
    """What the witnesses of one run have seen. Cores of different capacity differ in width."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._own_width: dict[float, float] = defaultdict(lambda: narrowest_own_width(machine))
        self._can_be_shared: dict[tuple[int, ...], list[bool]] = {}
        self._learnt_at: float | None = None
        self._watched_seconds = self._own_seconds = 0.0
        self._clocks: list[Array] = []

    def witnesses(self, cpus: tuple[int, ...], plan: Plan) -> list[Witness]:
        if cpus not in self._can_be_shared:
            self._can_be_shared[cpus] = [can_be_shared(self._machine, cpu, cpus) for cpu in cpus]
        allowed = plan.may_fault, plan.may_sleep, self._machine.under_gvisor
        return [
            new_witness(cpu, self._least_width(cpu) if judged else 0, *allowed)
            for cpu, judged in zip(cpus, self._can_be_shared[cpus], strict=True)
        ]

    def learn(self, witnesses: Sequence[Witness], now: float) -> None:
        """`now` is in seconds, by a clock that leaves out the run's pauses."""
        self._count_time(witnesses, now)
        for witness in witnesses:
            kind = self._machine.cpu(witness.cpu).capacity
            if witness.least_width and self._own_width[kind] < witness.steady_width <= _POSSIBLE_WIDTH[1]:
                if self._own_width[kind] < OWN_SHARE_OF_WIDTH * witness.steady_width:
                    # The core is wider than was known, so it was shared during samples that seemed clean.
                    self._own_seconds = 0.0
                self._own_width[kind] = witness.steady_width

    def _count_time(self, witnesses: Sequence[Witness], now: float) -> None:
        """What they saw stands for the pause before it too, or waiting for quiet would skew the share."""
        watched = sum(witness.watched_ticks for witness in witnesses)
        if not watched:
            return
        if self._learnt_at is None:
            seconds = watched / len(witnesses) / clock().ticks_per_ns / 1e9
        else:
            seconds = now - self._learnt_at
        self._learnt_at = now
        self._watched_seconds += seconds
        self._own_seconds += seconds * sum(witness.undisturbed_ticks for witness in witnesses) / watched

    def note_clocks(self, visit: Sequence[Rows]) -> None:
        self._clocks += [rows["measured_ghz"] for rows in visit]

    def describe(self) -> dict[str, Any] | None:
        clocks = np.concatenate([[], *self._clocks])
        clocks = clocks[~np.isnan(clocks)]
        if not self._watched_seconds or not len(clocks):
            return None
        low, high = np.percentile(clocks, [5, 95]).round(2).tolist()
        return {
            "own_share": round(self._own_seconds / self._watched_seconds, 4),
            "watched_seconds": round(self._watched_seconds, 3),
            "low_ghz": low,
            "high_ghz": high,
        }

    def _least_width(self, cpu: int) -> float:
        return OWN_SHARE_OF_WIDTH * self._own_width[self._machine.cpu(cpu).capacity]
