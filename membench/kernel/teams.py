"""Kernels of several threads: the time of a team's call, and CPUs for threads that a kernel starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from membench.declare.kernels import kernel_address
from membench.declare.site import Point
from membench.declare.steps import Address, Phase, Plan, Step, Timings
from membench.errors import MembenchError, Unavailable
from membench.kernel.builds import Version
from membench.lazy import np


def span(timings: Timings, phase: Phase) -> tuple[Any, Any]:
    """By sample, the earliest start of a phase's steps and the time from there to the latest end."""
    steps = [timings[phase, thread] for thread in phase.by_thread()]
    start = np.min([step.start_ns for step in steps], axis=0)
    return start, np.max([step.start_ns + step.time_ns for step in steps], axis=0) - start


def _null() -> int:
    return 0


class OwnThreads:
    """The engine keeps one thread, since its others would spin on the CPUs that the kernel's need."""

    def __init__(self, point: Point, versions: Sequence[Version]) -> None:
        self._point, self._versions = point, versions
        self._cpu_list = point.buffer(4 * point.threads)
        openmp = map(self._openmp, ("omp_set_num_threads", "GOMP_parallel", "omp_get_thread_num"))
        self._lend = Phase([Step("lend_cpus", [self._cpu_list, *openmp], [point.threads])])
        self._take_back = Phase([Step("lend_cpus", [self._cpu_list], [1])])

    def lend_cpus(self, plan: Plan) -> Plan:
        def prepare() -> None:
            self._cpu_list.array("int32")[:] = self._point.cpus
            if plan.prepare:
                plan.prepare()

        def check(timings: Timings) -> None:
            if timings[self._lend, 0].result.any():
                raise MembenchError("the kernel's threads could not be given their CPUs: check the cpuset")
            if plan.check:
                plan.check(timings)

        return replace(
            plan,
            setup=[self._lend, *plan.setup],
            finish=[self._take_back],
            prepare=prepare,
            check=check,
            cpus=self._point.cpus[:1],
            may_fault=True,  # a new thread's stack
        )

    def on_each(self, step: Step, isa: str, stride: int) -> Step:
        """A built-in step for every OpenMP thread, whose memories lie `stride` bytes past the last one's."""
        if not self._openmp("GOMP_parallel")():
            raise Unavailable(
                "--roofline cannot put its own loops on threads that the kernel starts without OpenMP: "
                "let --team start the threads, and divide the work by MB_THREAD"
            )
        memories = [*step.pointers, _null, _null, _null][:3]
        called = [lambda: kernel_address(str(step.kernel), isa)]
        called += map(self._openmp, ("GOMP_parallel", "omp_get_thread_num"))
        threads = self._point.threads
        integers = [*[*step.integers, 0, 0][:3], threads, stride]
        return Step(
            "on_openmp_threads", [*memories, *called], integers, step.bytes * threads, step.ops * threads
        )

    def _openmp(self, name: str) -> Address:
        return lambda: max(version.builds[0].dependency(name) for version in self._versions)
