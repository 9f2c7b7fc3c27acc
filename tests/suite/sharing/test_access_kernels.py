"""The loads, stores and line operations against numpy. Buffers end at a guard page or start at one."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from membench.declare.kernels import HINTS, STORES, pattern, pattern_sum
from membench.suite.sharing.copy_out import is_tiled

WORD = pattern(7)
PAGES = 16


def placed(memory, size, at_end, alignment=1):
    start = (len(memory) - size) // alignment * alignment if at_end else 0
    return start, memory[start : start + size]


def filling(size):
    return np.resize(np.frombuffer(WORD.to_bytes(8, "little"), np.uint8), size)


@given(size=st.integers(1, 5000), at_end=st.booleans())
def test_read_sums_every_byte(call_kernel, guarded, isa, size, at_end):
    _, data = placed(guarded(PAGES), size, at_end)
    words = data[: size // 8 * 8].copy().view("<u8")
    expected = (int(words.sum(dtype=np.uint64)) + int(data[size // 8 * 8 :].sum())) % 2**64
    assert call_kernel("read", isa, [data], [size]) == expected


@pytest.mark.parametrize("store", STORES)
@given(size=st.integers(1, 5000), at_end=st.booleans())
def test_write_fills_exactly_its_bytes(call_kernel, guarded, isa, store, size, at_end):
    memory = guarded(PAGES)
    start, data = placed(memory, size, at_end, 8)
    expected = memory.copy()
    expected[start : start + size] = filling(size)
    call_kernel(f"write_{store}", isa, [data], [size, WORD])
    assert np.array_equal(memory, expected)
    assert call_kernel("read", isa, [data], [size]) == pattern_sum(size, 7)


@pytest.mark.parametrize("store", STORES)
@given(
    rows=st.integers(1, 9),
    words=st.sampled_from([1, 2, 4, 8, 16]) | st.integers(1, 80),
    threads=st.integers(1, 3),
    at_end=st.booleans(),
)
def test_write_rows_leaves_the_other_slices_alone(
    call_kernel, guarded, isa, store, rows, words, threads, at_end
):
    width, memory = 8 * words, guarded(PAGES)
    stride = width * threads
    start, data = placed(memory, (rows - 1) * stride + width, at_end)
    expected = memory.copy()
    for row in range(rows):
        expected[start + row * stride :][:width] = filling(width)
    call_kernel(f"write_rows_{store}", isa, [data], [rows, width, stride, WORD])
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("store", ["plain", "stream"])
@given(
    rows=st.integers(1, 40),
    cols=st.integers(1, 70),
    spare=st.sampled_from([0, 1, 16]),
    side=st.sampled_from([16, 32, 99]),
    at_end=st.booleans(),
)
@example(rows=33, cols=64, spare=16, side=32, at_end=False)
@example(rows=17, cols=48, spare=0, side=16, at_end=True)
def test_copy_out_unpacks_tiles(call_kernel, guarded, isa, store, rows, cols, spare, side, at_end):
    stride, memory = cols + spare, guarded(PAGES).view(np.uint32)
    start, output = placed(memory, (rows - 1) * stride + cols, at_end)
    _, result = placed(guarded(PAGES + 1).view(np.uint32), rows * cols, at_end)
    expected, source = memory.copy(), iter(result)
    for top in range(0, rows, side):
        for left in range(0, cols, side):
            for row in range(top, min(top + side, rows)):
                for col in range(left, min(left + side, cols)):
                    expected[start + row * stride + col] = next(source)
    call_kernel(f"copy_out_{store}", isa, [output, result], [rows, cols, stride, side, side])
    assert np.array_equal(memory, expected)

    matrix = np.ndarray((rows, cols), np.uint32, output, strides=(4 * stride, 4))
    assert is_tiled(matrix, result, side, side)
    for corner in ((0, 0), (-1, -1)):
        matrix[corner] ^= 1
        assert not is_tiled(matrix, result, side, side)
        matrix[corner] ^= 1


@pytest.mark.parametrize("kernel", ["flush", "dirty", *(f"prefetch_{hint}" for hint in HINTS)])
@given(size=st.integers(1, 5000), at_end=st.booleans(), gap=st.integers(0, 9))
def test_line_operations_stay_inside_and_change_nothing(call_kernel, guarded, kernel, size, at_end, gap):
    memory = guarded(PAGES)
    before = memory.copy()
    call_kernel(kernel, "any", [placed(memory, size, at_end)[1]], [size, 64, gap])
    assert np.array_equal(memory, before)


def test_the_probe_loads_once_from_every_block(call_kernel, guarded):
    memory, state = guarded(PAGES)[-7 * 4096 :], np.zeros(1, np.uint64)
    memory.reshape(7, 4096)[:] = (1 << np.arange(7))[:, None]
    assert call_kernel("probe", "any", [memory, state], [7, 4096, 3]) == 0b1111111
    memory[:] = np.arange(len(memory)) // 64 % 64
    assert len({call_kernel("probe", "any", [memory, state], [7, 4096, 3]) for _ in range(5)}) > 1
