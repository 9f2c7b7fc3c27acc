"""What the engine itself costs, measured with every run."""

from dataclasses import dataclass

from membench.declare.steps import Phase, Step
from membench.engine.cpu.clock import clock
from membench.engine.cpu.team import Job, Sampling, Team
from membench.lazy import np

_SAMPLES = 101


@dataclass(frozen=True)
class Harness:
    threads: int
    floor_ns: float  # the median time of an empty step; it is part of every time, never subtracted
    skew_ns: float | None  # the median spread of the threads' starts
    clock_step_ns: float
    clocks_agree: bool

    @property
    def resolution_ns(self) -> float:
        return max(self.floor_ns, self.clock_step_ns)


def measure_harness(team: Team) -> Harness:
    threads = len(team.cpus)
    # No wait for a common start in the second: it is there to see whether time seems to run backwards.
    timed, untimed = (Phase([Step("empty")] * threads, timed) for timed in (True, False))
    timings = team.run(Job([timed, untimed], sampling=Sampling(5, _SAMPLES, 0.02, warm_ups=3))).timings
    starts = np.array([timings[timed, thread].start_ns for thread in range(threads)])
    times = np.array([timings[timed, thread].time_ns for thread in range(threads)])
    later_starts = np.array([timings[untimed, thread].start_ns for thread in range(threads)])
    across_barrier = later_starts.min(axis=0) - (starts + times).max(axis=0)
    return Harness(
        threads,
        floor_ns=round(float(np.median(times)), 1),
        skew_ns=round(float(np.median(np.ptp(starts, axis=0))), 1) if threads > 1 else None,
        clock_step_ns=round(clock().step_ns, 1),
        clocks_agree=bool(across_barrier.min() >= -clock().step_ns),  # a delay can only hide a step back
    )
