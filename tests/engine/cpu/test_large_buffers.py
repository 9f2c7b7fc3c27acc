"""Where buffers for memory are taken to begin, and the reuse of their mappings."""

from dataclasses import replace

import pytest
from declaring import experiment

import membench
from membench.declare.axes import size_axis
from membench.declare.site import Site
from membench.declare.steps import Phase, Plan, Step
from membench.engine.cpu import buffers
from membench.engine.cpu.cache_edge import memory_from, relative_latency
from membench.schema.units import KiB, MiB


@pytest.mark.parametrize(
    ("reported", "real", "expected"),
    [(300, 10, 128), (300, 32, 128), (300, 100, 512), (300, 300, 1205), (105, 105, 425), (32, 4, 133)],
)
def test_buffers_for_memory_lie_beyond_the_cache_that_is_really_there(
    larger_machine, reported, real, expected
):
    *private, l3 = larger_machine(2).caches
    machine = larger_machine(2, caches=(*private, replace(l3, size_bytes=reported * MiB)))

    def latency(size):  # it keeps part of a larger set, and answers in a quarter of memory's time
        return 1 - 0.75 * (1 if size <= real * MiB else 0.6 * real * MiB / size)

    found = memory_from(Site(machine, (0,)), latency)
    assert Site(replace(machine, memory_from_bytes=found), (0,)).beyond_caches == expected * MiB


def test_a_team_needs_less_each_but_never_less_than_one_thread_missed_on(larger_machine):
    *private, l3 = larger_machine(64).caches
    caches = (*private, replace(l3, size_bytes=300 * MiB))
    machine = larger_machine(64, caches=caches, memory_from_bytes=128 * MiB)
    assert [Site(machine, tuple(range(n))).beyond_caches // MiB for n in (1, 2, 8, 64)] == [128, 64, 64, 23]


def test_the_probe_tells_a_cached_buffer_from_a_flushed_one(machine):
    assert relative_latency(Site(machine, machine.choose_cpus(1)), 128 * KiB) < 0.5


def test_a_large_mapping_is_used_again_and_a_small_one_is_fresh(monkeypatch):
    monkeypatch.setattr(buffers, "SMALL_BYTES", 3 * MiB)
    found = []

    def plan(point):
        buffer = point.buffer(point.size)

        def mark():
            found.append((point.size // MiB, int(buffer.array()[MiB] == 7)))
            buffer.array()[MiB:] = 7

        return Plan([Phase([Step("empty", ops=1)], timed=True)], prepare=mark)

    membench.run(experiment(plan, axes=[size_axis([2 * MiB, 4 * MiB, 8 * MiB], [MiB])]), rounds=3)
    assert sorted(found[3:]) == [(2, 0), (2, 0), (4, 1), (4, 1), (8, 1), (8, 1)]
    assert not buffers._spare
