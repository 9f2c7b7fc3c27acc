"""The streaming kernels against numpy, at odd sizes between guard pages."""

import ctypes
import mmap
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from membench.counters import plan_counters, watchpoint
from membench.native_library import library
from membench.schema.units import KiB, MiB
from membench.suite.hierarchy.bandwidth import CASES, string_variants, variants
from membench.suite.hierarchy.common.streaming import LINE, OPERATIONS, SCALAR, Ramp

REFERENCES = {
    "read": lambda a, b, c: a,
    "write": lambda a, b, c: np.full_like(a, SCALAR),
    "copy": lambda a, b, c: b,
    "scale": lambda a, b, c: SCALAR * b,
    "add": lambda a, b, c: b + c,
    "triad": lambda a, b, c: b + SCALAR * c,
    "update": lambda a, b, c: a + SCALAR,
    "memcpy": lambda a, b, c: b,
    "memset": lambda a, b, c: np.full(a.nbytes, 0x41, np.uint8).view(float),
}
ROOM = 192 * KiB  # four streams are staggered from 64 KiB on, and eight from 128 KiB
LINE_COUNTS = [0, 1, 7, 8, 17, 1023, 1024, 1031, 2048, *np.random.default_rng(3).integers(1, 2048, 4)]
LINE_COUNTS += [2047, 2055, ROOM // LINE]


def shapes(case, isa):
    """All that a plan can name."""
    site = SimpleNamespace(l1=32 * KiB, l2=MiB, beyond_caches=64 * MiB, isa=isa, given=())
    sizes = (KiB, 64 * KiB, MiB, 64 * MiB)
    named = [choose(site, site, case, size) for size in sizes for choose in (variants, string_variants)]
    return sorted({shape for each in named for shape in each})


def checksum(array):
    return int(np.bitwise_xor.reduce(array.view(np.uint64)))


@pytest.fixture(scope="module")
def rooms(guarded):
    return [guarded(ROOM // mmap.PAGESIZE).view(float) for _ in range(3)]


def arrays_in(rooms, lines, at_end):
    """Whole numbers, so that a fused multiply-add changes nothing; each array touches a guard page."""
    for room in rooms:
        room[:] = np.random.default_rng(room.ctypes.data % 2**20 + lines).integers(1, 2**40, len(room))
    words = lines * LINE // 8
    part = slice(len(rooms[0]) - words, None) if at_end else slice(words)
    return [room[part] for room in rooms], part


@pytest.mark.parametrize("case", CASES)
def test_every_shape_matches_numpy_and_touches_nothing_else(case, isa, call_kernel, rooms):
    reference = REFERENCES[case.removesuffix("-stream")]
    for shape in shapes(case, isa):
        for index, lines in enumerate(LINE_COUNTS):
            arrays, part = arrays_in(rooms, lines, at_end=index % 2)
            expected, passes = [room.copy() for room in rooms], 1 + index % 3
            for _ in range(passes):
                expected[0][part] = reference(*(each[part] for each in expected))
            result = call_kernel(f"bandwidth_{case}_{shape}", isa, arrays, [lines * LINE, passes])
            assert all(map(np.array_equal, rooms, expected)), (shape, lines)
            assert result == (checksum(arrays[0]) if case == "read" else 0), (shape, lines)


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("mem")])
def test_the_plain_loop_of_full_width_is_always_on_trial(case):
    site = SimpleNamespace(l1=32 * KiB, l2=MiB, beyond_caches=64 * MiB, isa="avx512", given=())
    assert all("plain" in variants(site, site, case, KiB << doublings) for doublings in range(20))


def test_string_instructions_are_tried_only_in_l2_and_l3_and_without_a_named_isa():
    def tried(size, isa="avx2", given=()):
        site = SimpleNamespace(l1=32 * KiB, l2=MiB, beyond_caches=64 * MiB, isa=isa, given=given)
        return "string" in string_variants(site, site, "write", size)

    assert [tried(size) for size in (KiB, 64 * KiB, 4 * MiB, 64 * MiB)] == [False, True, True, False]
    assert not tried(MiB, given=("isa",))
    assert not tried(MiB, isa="neon")


def test_a_read_loads_a_word_once_in_every_pass(isa, call_kernel, rooms, machine):
    """Only the last pass feeds the checksum, so a watchpoint counts the others."""
    (array, *_), _ = arrays_in(rooms, 1031, at_end=True)
    words = [watchpoint(array[index:].ctypes.data, "rw") for index in (0, 2222, 6003, len(array) - 1)]
    plan = plan_counters(words, machine, machine.choose_cpus(1))
    if plan.notice:
        pytest.skip(plan.notice)
    with plan.open(0, machine.choose_cpus(1)[0], 0) as group:
        for shape in shapes("read", isa):
            before, after = np.zeros((2, 1, 2 + len(words)), np.uint64)
            library().mb_counters_read(ctypes.byref(group.native), ctypes.c_void_p(before.ctypes.data))
            call_kernel(f"bandwidth_read_{shape}", isa, [array], [array.nbytes, 5])
            library().mb_counters_read(ctypes.byref(group.native), ctypes.c_void_p(after.ctypes.data))
            assert [count.item() for count in group.decode(after - before)[0].values()] == [5] * 4, shape


@given(lines=st.integers(1, ROOM // LINE), at_end=st.booleans(), wrong=st.floats(0, 1, exclude_max=True))
def test_a_ramp_is_filled_exactly_and_one_wrong_bit_fails_its_check(
    isa, call_kernel, rooms, lines, at_end, wrong
):
    (array, *_), part = arrays_in(rooms, lines, at_end)
    expected, ramp = rooms[0].copy(), [array.nbytes, *Ramp(0.5, 4).bits()]
    expected[part] = 0.5 + 4 * np.arange(len(array))
    assert call_kernel("ramp_fill", isa, [array], ramp) == checksum(array)
    assert np.array_equal(rooms[0], expected)
    assert call_kernel("ramp_check", isa, [array], ramp) == 0
    array += 6
    assert [call_kernel(name, isa, [array], ramp) for name in ("ramp_check", "ramp_check_shifted")] == [1, 0]
    array.view(np.uint64)[1 + int(wrong * (len(array) - 1))] ^= np.uint64(1)
    assert call_kernel("ramp_check_shifted", isa, [array], ramp) == 1


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ("read", "update")])
def test_the_declared_output_follows_from_the_inputs_and_differs_from_what_was_there(name):
    def values(ramp):
        return ramp.first + ramp.step * np.array([0, 1, 2**33])

    inputs = [values(ramp) for ramp in OPERATIONS[name].inputs]
    output = values(OPERATIONS[name].output)
    assert np.array_equal(REFERENCES[name](*(inputs * 3)[:3]), output)
    assert np.all(inputs) and (output != inputs[0]).all()


@pytest.mark.parametrize("name", ["read", "add", "copy", "write-stream"])
def test_throttled_traffic_moves_the_lines_asked_for_and_carries_on(name, isa, call_kernel, rooms):
    arrays, part = arrays_in(rooms, 101, at_end=True)
    expected, progress = [room.copy() for room in rooms], np.zeros(8, np.uint64)
    whole = REFERENCES[name.removesuffix("-stream")](*(each[part].copy() for each in expected))
    for moved in range(37, 300, 37):
        result = call_kernel(f"traffic_{name}", isa, [progress, *arrays], [101 * LINE, 37, 3])
        expected[0][part][: moved * 8] = whole[: moved * 8]
        assert all(map(np.array_equal, rooms, expected))
        assert result == (checksum(whole) if name == "read" and moved >= 101 else 0)
