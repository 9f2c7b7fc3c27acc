"""The rows of a recording, with the warnings that what was observed around it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from membench.declare.steps import Phase, Plan, Step, Timing, Timings
from membench.engine.cpu import witness
from membench.engine.cpu.harness import Harness
from membench.engine.cpu.memory import Arena
from membench.engine.cpu.siblings import CpuDistance
from membench.engine.cpu.team import Job, Recording
from membench.engine.planned import Rows
from membench.lazy import Array, np
from membench.machine import Machine
from membench.schema.warnings import warning_text

FLOOR_MULTIPLE = 10  # below this many floors, over a tenth of a time is the harness's own
_LEAST_HUGE_SHARE = 0.9
_MOST_REMOTE_SHARE = 0.1
_MOST_SKEW = 0.1  # of the time from the first start to the last end
_CLOCK_COUNTERS = ("cycles", "cpu-cycles", "ref-cycles", "cpu-clock", "task-clock")
Flags = dict[str, Any]  # by warning: one truth value, or one for each sample


@dataclass(frozen=True)
class Evidence:
    """Of one process in one visit to a point."""

    machine: Machine
    cpus: Sequence[int]
    harness: Harness
    arena: Arena
    recording: Recording
    throttled: bool
    distance: CpuDistance

    def rows(
        self, plan: Plan, job: Job, timings: Timings, counter_names: Sequence[str], first_sample: int
    ) -> list[Rows]:
        """A group for each of the job's steps that gives rows."""
        of_phases = {p: self._of_phase(p, timings) for p in job.phases if p.timed and not p.joins}
        groups = []
        for phase, thread, step in Plan(job.phases).timed_steps():
            rows = self._measured(step, thread, timings[phase, thread])
            rows["sample_id"] += first_sample
            rows |= dict.fromkeys(counter_names)
            if self.distance.crossing_ns:
                rows["crossing_ns"] = self.distance.crossing_ns
            if plan.variant:
                rows["variant"] = plan.variant
            flags = self._of_step(step, timings[phase, thread]) | of_phases[phase]
            flags |= dict.fromkeys(plan.warnings, True)
            if (phase, thread) in self.recording.counts:
                counts, of_counters = job.groups[thread].decode(self.recording.counts[phase, thread])
                for name in counts.keys() & _CLOCK_COUNTERS:  # they ran during the wait for the start
                    counts[name] = np.round(counts[name] * self.recording.counted_shares[phase, thread])
                rows |= counts
                flags |= of_counters
            for derive in filter(None, [plan.derive, step.derive]):
                rows |= derive(timings, thread)
                flags |= rows.pop("warnings", {})
            groups.append(rows | {"warnings": warning_text(flags, len(rows["time_ns"]))})
        return groups

    def _measured(self, step: Step, thread: int, timing: Timing) -> Rows:
        calls = timing.calls.astype(np.int64)
        return {
            **step.labels,
            "sample_id": np.arange(len(calls)),
            "thread": thread,
            "cpu": self.cpus[thread],
            "start_ns": timing.start_ns,
            "time_ns": timing.time_ns,
            "bytes": step.bytes * calls,
            "ops": step.ops * calls,
            "huge_share": self.arena.huge_share,
            **witness.columns_of(self.recording.readings[thread]),
        }

    def _saw(self, trouble: int, threads: Sequence[int]) -> Array:
        return (self.recording.readings["troubles"][list(threads)] & trouble).any(axis=0)

    def _of_step(self, step: Step, timing: Timing) -> Flags:
        flags = self._of_threads(step.involves) if step.involves else self._of_all_threads
        return flags | {"near-clock-floor": timing.time_ns < FLOOR_MULTIPLE * self.harness.resolution_ns}

    @cached_property
    def _of_all_threads(self) -> Flags:
        return self._of_threads(range(len(self.cpus)))

    def _of_threads(self, threads: Sequence[int]) -> Flags:
        lost_cpu, huge_share = self._saw(witness.LOST_CPU, threads), self.arena.huge_share
        on_one_core = [pair for pair in self.distance.on_one_core if max(pair) < len(self.cpus)]
        beside_teammate = {thread for pair in on_one_core for thread in pair}
        granted = huge_share is None or huge_share >= _LEAST_HUGE_SHARE
        return {
            "preempted": lost_cpu & (not self.throttled),
            "core-shared": self._saw(witness.SHARED_CORE, [t for t in threads if t not in beside_teammate]),
            "page-faulted": self._saw(witness.FAULTED, threads),
            "migrated": self._saw(witness.MIGRATED, threads) & (not self.machine.under_gvisor),
            "gvisor": self.machine.under_gvisor,
            # A quota stops the threads, which shows; heat only slows them, so any sample may be hit.
            "throttled": self.throttled & (lost_cpu if lost_cpu.any() else True),
            "no-huge-pages": self.arena.layout.huge and not granted,
            "remote-memory": self.arena.remote_share > _MOST_REMOTE_SHARE,
            "smt-siblings": self.machine.shares_core(self.cpus[thread] for thread in threads)
            or any(first in threads and second in threads for first, second in on_one_core),
            "clocks-disagree": len(threads) > 1 and not self.harness.clocks_agree,
        }

    def _of_phase(self, phase: Phase, timings: Timings) -> Flags:
        """What lowers the total rate of threads that are meant to work side by side."""
        threads = [t for t, step in phase.by_thread().items() if step.gives_rows and not step.involves]
        if len(threads) < 2:
            return {}
        starts = np.array([timings[phase, thread].start_ns for thread in threads])
        ends = starts + [timings[phase, thread].time_ns for thread in threads]
        allowed_ns = _MOST_SKEW * (ends.max(axis=0) - starts.min(axis=0)) + self.harness.resolution_ns
        return {
            "late-start": (np.ptp(starts, axis=0) > allowed_ns) & ~self._saw(witness.LOST_CPU, threads),
            "mixed-cores": self.machine.mixes_core_kinds(self.cpus[thread] for thread in threads),
        }
