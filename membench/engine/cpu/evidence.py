"""A step's rows, with the warnings that what was observed around it gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from membench.declare.steps import Phase, Step, Timing, Timings
from membench.engine.cpu import witness
from membench.engine.cpu.harness import Harness
from membench.engine.cpu.memory import Arena
from membench.engine.planned import Rows
from membench.lazy import Array, np
from membench.machine import Machine

FLOOR_MULTIPLE = 10  # below this many floors, over a tenth of a time is the harness's own
_LEAST_HUGE_SHARE = 0.9
_MOST_REMOTE_SHARE = 0.1
_MOST_SKEW = 0.1  # of the time from the first start to the last end
Flags = dict[str, Any]  # by warning: one truth value, or one for each sample


class Evidence:
    """Of one visit to a point. `readings` are the witnesses', by thread and sample."""

    def __init__(
        self,
        machine: Machine,
        cpus: Sequence[int],
        harness: Harness,
        arena: Arena,
        readings: Array,
        throttled: bool,
        seen_on_one_core: Sequence[tuple[int, int]],
    ) -> None:
        self._machine, self._cpus, self._harness, self._arena = machine, cpus, harness, arena
        self._readings, self._throttled, self._seen_on_one_core = readings, throttled, seen_on_one_core
        self._of_all_threads = self._flags(range(len(cpus)))

    def _saw(self, trouble: int, threads: Sequence[int]) -> Array:
        return (self._readings["troubles"][list(threads)] & trouble).any(axis=0)

    def _flags(self, threads: Sequence[int]) -> Flags:
        lost_cpu, huge_share = self._saw(witness.LOST_CPU, threads), self._arena.huge_share
        beside_teammate = {thread for pair in self._seen_on_one_core for thread in pair}
        granted = huge_share is None or huge_share >= _LEAST_HUGE_SHARE
        return {
            "preempted": lost_cpu & (not self._throttled),
            "core-shared": self._saw(witness.SHARED_CORE, [t for t in threads if t not in beside_teammate]),
            "page-faulted": self._saw(witness.FAULTED, threads),
            "migrated": self._saw(witness.MIGRATED, threads) & (not self._machine.under_gvisor),
            "gvisor": self._machine.under_gvisor,
            # A quota stops the threads, which shows; heat only slows them, so any sample may be hit.
            "throttled": self._throttled & (lost_cpu if lost_cpu.any() else True),
            "no-huge-pages": self._arena.layout.huge and not granted,
            "remote-memory": self._arena.remote_share > _MOST_REMOTE_SHARE,
            "smt-siblings": self._machine.shares_core(self._cpus[thread] for thread in threads)
            or any(first in threads and second in threads for first, second in self._seen_on_one_core),
            "clocks-disagree": len(threads) > 1 and not self._harness.clocks_agree,
        }

    def of_phase(self, phase: Phase, timings: Timings) -> Flags:
        """What lowers the total rate of threads that are meant to work side by side."""
        threads = [t for t, step in phase.by_thread().items() if step.gives_rows and not step.involves]
        if len(threads) < 2:
            return {}
        starts = np.array([timings[phase, thread].start_ns for thread in threads])
        ends = starts + [timings[phase, thread].time_ns for thread in threads]
        allowed_ns = _MOST_SKEW * (ends.max(axis=0) - starts.min(axis=0)) + self._harness.resolution_ns
        return {
            "late-start": (np.ptp(starts, axis=0) > allowed_ns) & ~self._saw(witness.LOST_CPU, threads),
            "mixed-cores": self._machine.mixes_core_kinds(self._cpus[thread] for thread in threads),
        }

    def rows(self, step: Step, thread: int, timing: Timing) -> Rows:
        """`warnings` holds flags, for `warning_text` once all are in."""
        calls = timing.calls.astype(np.int64)
        flags = self._flags(step.involves) if step.involves else self._of_all_threads
        return {
            **step.labels,
            "sample_id": np.arange(len(calls)),
            "thread": thread,
            "cpu": self._cpus[thread],
            "start_ns": timing.start_ns,
            "time_ns": timing.time_ns,
            "bytes": step.bytes * calls,
            "ops": step.ops * calls,
            "huge_share": self._arena.huge_share,
            **witness.columns_of(self._readings[thread]),
            "warnings": flags
            | {"near-clock-floor": timing.time_ns < FLOOR_MULTIPLE * self._harness.resolution_ns},
        }
