"""Kernels of several threads: the time of a team's call, and CPUs for threads that a kernel starts."""

from typing import Any

from membench.declare.site import Point
from membench.declare.steps import Function, Library, Phase, Step, Timings
from membench.lazy import np


def span(timings: Timings, phase: Phase) -> tuple[Any, Any]:
    """By sample, the earliest start of a phase's steps and the time from there to the latest end."""
    steps = [timings[phase, thread] for thread in phase.by_thread()]
    start = np.min([step.start_ns for step in steps], axis=0)
    return start, np.max([step.start_ns + step.time_ns for step in steps], axis=0) - start


def _null() -> int:
    return 0


class OwnThreads:
    """For a kernel that starts threads. Its process has one of the engine's, since others would spin."""

    def __init__(self, point: Point) -> None:
        self._point = point
        self._cpu_list = point.named_buffer("of CPUs", 4 * point.threads)

    def _lend(self, count: int, *openmp: Function) -> Step:
        if self._cpu_list.mapped_at:
            self._cpu_list.array("int32")[:] = self._point.cpus
        return Step("lend_cpus", [self._cpu_list, *openmp], [count])

    def pin_openmp(self, library: Library) -> Step:
        """Gives OpenMP's pool, if there is one, a thread on each CPU. Even with one CPU it must be told."""
        names = ("omp_set_num_threads", "GOMP_parallel", "omp_get_thread_num")
        return self._lend(self._point.threads, *(Function(library, name) for name in names))

    def lend_cpus(self) -> list[Phase]:
        """Brings the caller back to the first CPU, and lets the threads that it starts use them all."""
        return [Phase([self._lend(count)]) for count in (1, self._point.threads)]

    def on_each(self, step: Step, library: Library, stride: int) -> Step:
        """A built-in step for every OpenMP thread, whose memories lie `stride` bytes past the last one's."""
        memories = [*step.pointers, _null, _null, _null][:3]
        openmp = [Function(library, name) for name in ("GOMP_parallel", "omp_get_thread_num")]
        threads = self._point.threads
        integers = [*[*step.integers, 0, 0][:3], threads, stride]
        return Step(
            "on_openmp_threads",
            [*memories, str(step.kernel), *openmp],
            integers,
            step.bytes * threads,
            step.ops * threads,
        )
