"""The phases behind each cache state. experiments/own-kernel/check_states.py measures that they work."""

import pytest
from sysroots import Sysroot

from membench.declare.site import Point
from membench.declare.states import Placed, state_cpus, state_phases
from membench.errors import Unavailable
from membench.machine.topology import Cpu
from membench.schema.units import KiB, MiB


def point_on(machine, threads=1):
    return Point(machine, tuple(range(threads)), {})


def script(phases, **named):
    names = {buffer: name for name, buffer in named.items()}
    return [
        f"{thread} {step.kernel} {names.get(step.pointers[0], 'scratch')}"
        for phase in phases
        for thread, step in phase.by_thread().items()
    ]


def test_no_state_undoes_an_earlier_one(larger_machine):
    point = point_on(larger_machine(2))
    buffers = {name: point.buffer(4 * KiB) for name in "wlrfe"}
    states = ["warm", "l2", "remote-dirty", "flushed", "evicted"]
    placed = list(map(Placed, buffers.values(), states))
    assert script(state_phases(point, placed), **buffers) == [
        *("0 read scratch", "0 flush l", "0 flush f", "0 flush e", "1 dirty r"),
        *("0 read l", "0 read scratch", "0 read scratch", "0 read w"),
    ]
    assert point.buffers[5].size >= 4 * 32 * MiB
    assert state_cpus(point, placed) == (0, 1)


def test_a_large_warm_buffer_is_read_before_l2_is_filled(larger_machine):
    point = point_on(larger_machine(1))
    large, small = point.buffer(8 * MiB), point.buffer(4 * KiB)
    steps = script(
        state_phases(point, [Placed(small, "l2"), Placed(large, "warm")]), large=large, small=small
    )
    assert steps.index("0 read large") < steps.index("0 read small")


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_each_threads_neighbour_dirties_its_buffer(larger_machine, threads):
    point = point_on(larger_machine(8), threads)
    buffers = point.buffer_per_thread(4 * KiB)
    placed = [Placed(buffer, "remote-dirty", buffer.owner) for buffer in buffers]
    [phase] = state_phases(point, placed)
    assert {step.pointers[0].owner: thread for thread, step in phase.by_thread().items()} == {
        owner: (owner + 1) % threads for owner in range(threads)
    }
    assert state_cpus(point, placed) is None


def test_the_helper_is_on_another_core_of_the_same_package(larger_machine):
    cpus = (Cpu(0, 0, 0, 0), Cpu(1, 0, 0, 0), Cpu(2, 1, 1, 0), Cpu(3, 2, 0, 0))
    point = point_on(larger_machine(4, cpus=cpus))
    placed = [Placed(point.buffer(KiB), "remote-dirty")]
    assert state_cpus(point, placed) == (0, 3)
    for impossible in ({"allowed_cpus": (0, 1)}, {"cpu_quota": 1.0}):
        with pytest.raises(Unavailable, match="second core"):
            state_cpus(point_on(larger_machine(4, cpus=cpus, **impossible)), placed)


def test_the_helper_is_on_another_l2(tmp_path):
    tree = Sysroot(tmp_path).cores(range(4), l2=None).cache(2, "2048K", [0, 1]).cache(2, "2048K", [2, 3])
    point = point_on(tree.read())
    assert state_cpus(point, [Placed(point.buffer(KiB), "remote-dirty")]) == (0, 2)


@pytest.mark.parametrize("state", ["l2", "remote-dirty"])
def test_a_state_that_cannot_hold_is_refused(larger_machine, state):
    point = point_on(larger_machine(2))
    with pytest.raises(Unavailable, match="1 MiB cannot stay in one core's L2"):
        state_phases(point, [Placed(point.buffer(512 * KiB), state) for _ in range(2)])


def test_shared_memory_cannot_be_remote_to_all(larger_machine):
    point = point_on(larger_machine(2), 2)
    shared = point.buffer(KiB)
    with pytest.raises(Unavailable, match="threads share"):
        state_phases(point, [Placed(shared, "remote-dirty", thread) for thread in (0, 1)])
