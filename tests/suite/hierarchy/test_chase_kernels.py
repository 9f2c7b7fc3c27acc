"""The pointer cycles, read back and walked in Python."""

import mmap
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from membench.declare.chase import HEADER_BYTES, MOST_CHAINS, Chase, buffer_bytes
from membench.declare.steps import Buffer
from membench.schema.units import KiB, MiB


class Cycle:
    """A chase whose last slot ends at a guard page."""

    def __init__(self, room, call_kernel, slots, pitch=64, **shape):
        self.call_kernel = call_kernel
        self.memory = room[-buffer_bytes(slots * pitch) :]
        self.memory[:] = 0x5A
        buffer = Buffer(len(self.memory), mapped_at=self.memory.ctypes.data)
        self.chase = Chase(buffer, slots, pitch, **shape)
        self.base, self.words = buffer.address + HEADER_BYTES, self.memory[HEADER_BYTES:].view(np.int64)
        self.run("chase_link")

    def run(self, kernel):
        step = self.chase.step(kernel)
        return self.call_kernel(kernel, "", [part.array() for part in step.pointers], step.integers)

    @property
    def cursors(self):
        """As offsets. They follow the record of the cycle and two counts."""
        return self.memory[88 : 88 + 8 * self.chase.chains].view(np.int64) - self.base

    def lap(self):
        """The offsets visited from the first cursor, checked to be one cycle with a link in each pitch."""
        offsets = [int(self.cursors[0])]
        for _ in range(self.chase.slots):
            offsets.append(int(self.words[offsets[-1] // 8]) - self.base)
        assert offsets.pop() == offsets[0]
        assert sorted(offset // self.chase.pitch for offset in offsets) == list(range(self.chase.slots))
        return np.array(offsets)


@pytest.fixture(scope="module")
def cycle(guarded, call_kernel):
    room = guarded(5 * MiB // mmap.PAGESIZE)
    return lambda *arguments, **shape: Cycle(room, call_kernel, *arguments, **shape)


@given(
    slots=st.integers(1, 3000),
    pitch=st.sampled_from([8, 24, 64, 128]),
    order=st.sampled_from(["shuffled", "shuffled", "forward", "backward"]),
    window=st.sampled_from([0, 2, 64, 1024]),
    key=st.integers(0, 1000),
)
def test_any_shape_is_one_cycle_through_every_slot(cycle, slots, pitch, order, window, key):
    made = cycle(slots, pitch, order=order, window=window, key=key)
    lap = made.lap()
    made.run("chase_warm")
    made.run("chase_evict")
    assert set(np.flatnonzero(made.words != 0x5A5A5A5A5A5A5A5A) * 8) == set(lap)
    if order != "shuffled":
        assert set(np.diff(lap)) <= {pitch if order == "forward" else -pitch}


@pytest.mark.parametrize("slots", [512, 4096, 19_483, 65_536])
def test_a_shuffled_cycle_has_no_pattern_for_a_prefetcher(cycle, slots):
    steps = np.diff(cycle(slots).lap()) // 64
    chance = np.diff(np.random.default_rng(0).permutation(slots))
    assert np.unique(steps, return_counts=True)[1].max() <= 12
    assert len(set(steps)) > 0.9 * len(set(chance))
    assert np.sum(np.abs(steps) < 64) < 1.3 * 128


def test_a_windowed_cycle_stays_in_its_window_and_parts_the_lines_of_a_pair(cycle):
    slots = cycle(10_000, window=1024).lap() // 64
    assert np.count_nonzero(np.diff(slots // 1024)) == 2 * 10 - 1
    position = np.argsort(slots)
    assert np.abs(position[::2] - position[1::2]).min() > 5000 - 512


def test_one_line_of_each_page_spreads_evenly_over_the_sets_of_l1_and_l2(cycle):
    lines = cycle(1024, 4 * KiB, skew=64).lap() // 64
    assert set(np.bincount(lines % 64)) == {16}
    assert set(np.bincount(lines % 1024)) == {1}


@pytest.mark.parametrize("chains", range(1, MOST_CHAINS + 1))
def test_evenly_spaced_cursors_advance_by_the_declared_loads(cycle, chains):
    made = cycle(1201, chains=chains)
    lap, starts = made.lap(), np.arange(chains) * 1201 // chains
    made.run("chase_warm")
    made.run("chase")
    made.run("chase")
    steps = 2 * made.chase.follow.ops // chains
    assert made.cursors.tolist() == lap[(starts + steps) % 1201].tolist()
    assert made.run("chase_check") == steps


def test_a_short_circuit_fails_the_check(cycle):
    made = cycle(5000)
    lap = made.lap()
    made.words[lap[100] // 8] = made.base + lap[50]
    made.run("chase")
    assert made.run("chase_check") == 0


def test_the_next_point_carries_on_in_the_same_cycle_and_relinks_another(cycle):
    made = cycle(5000)
    made.run("chase")
    stopped_at = made.cursors[0]
    made.chase = replace(made.chase, chains=3)
    made.run("chase_link")
    assert made.cursors[0] == stopped_at
    made.run("chase")
    assert made.run("chase_check") == made.chase.steps
    made.chase = replace(made.chase, slots=777)
    made.run("chase_link")
    assert len(made.lap()) == 777


@pytest.mark.parametrize("shape", [{"slots": 65}, {"slots": 0}, {"chains": 33}, {"pitch": 12}, {"offset": 8}])
def test_a_cycle_that_the_kernels_cannot_build_is_refused(shape):
    with pytest.raises(ValueError, match="no such cycle"):
        Chase(Buffer(buffer_bytes(64 * 64)), **{"slots": 64, "pitch": 64} | shape)
