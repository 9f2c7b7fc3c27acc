"""Asks the kernel, by other means than membench's own, where a run's threads ran and its pages lay."""

import ctypes
import mmap
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import membench
from membench import suite
from membench.declare import Plan


@dataclass(frozen=True)
class Placed:
    """A buffer."""

    owner_cpu: int
    asked_node: int | None  # by the plan
    nodes: set[int]
    page_bytes: int


@dataclass(frozen=True)
class Visit:
    values: dict
    cpus: list[int]  # by thread, where it last ran
    masks: list[set[int]]
    buffers: list[Placed]


def observed_run(name, after_visit=None, **options):
    """The samples of a short run, and what was seen after each visit to a point."""
    experiment, visits = suite.named(name), []

    def observed(point, plan):
        def check(timings):
            visits.append(_observe(point))
            if plan.check:
                plan.check(timings)
            if after_visit:
                after_visit()

        return replace(plan, check=check)

    def plans(point):
        declared = experiment.plan(point)
        return [observed(point, plan) for plan in ([declared] if isinstance(declared, Plan) else declared)]

    samples = membench.run(replace(experiment, plan=plans), **{"smoke": True, "rounds": 1} | options)
    assert visits
    return samples, visits


def nodes_of(visits):
    return {node for visit in visits for buffer in visit.buffers for node in buffer.nodes}


def warned(samples, name):
    return samples["warnings"].str.contains(name)


def workers():
    """Their thread ids, in the order of their creation. No other thread has the batch policy."""
    tids = sorted(map(int, os.listdir("/proc/self/task")))
    return [tid for tid in tids if os.sched_getscheduler(tid) == os.SCHED_BATCH]


def task_field(tid, number):
    """A field of the thread's stat file, numbered as in proc(5)."""
    return int(Path(f"/proc/self/task/{tid}/stat").read_text().rpartition(")")[2].split()[number - 3])


def _observe(point):
    tids = workers()
    cpus = [task_field(tid, 39) for tid in tids]
    reserved = str(point.pages).endswith("iB")
    buffers = [
        Placed(
            cpus[buffer.owner],
            buffer.node,
            _nodes(buffer.address, buffer.size),
            _page_bytes(buffer.address) if reserved else mmap.PAGESIZE,
        )
        for buffer in point.buffers
    ]
    return Visit(dict(point.values), cpus, [os.sched_getaffinity(tid) for tid in tids], buffers)


def _nodes(address, size):
    """move_pages with no target nodes moves nothing, and reports each page's node or an error."""
    pages = np.arange(address, address + max(size, 1), mmap.PAGESIZE, dtype=np.uint64)
    status = np.zeros(len(pages), np.int32)
    arguments = (0, len(pages), pages.ctypes.data, 0, status.ctypes.data, 0)
    assert ctypes.CDLL("libnuma.so.1").move_pages(*map(ctypes.c_long, arguments)) == 0
    return set(status.tolist())


def _page_bytes(address):
    pattern = r"^(\w+) .*kernelpagesize_kB=(\d+)$"
    starts = re.findall(pattern, Path("/proc/self/numa_maps").read_text(), re.MULTILINE)
    return [int(kib) * 1024 for start, kib in starts if int(start, 16) <= address][-1]
