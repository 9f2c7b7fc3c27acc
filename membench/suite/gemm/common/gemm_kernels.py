"""The CPU matrix kernels from Python: their back ends, operand layouts and steps."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from membench.declare.steps import Memory, Part, Step
from membench.errors import Unavailable
from membench.lazy import np
from membench.native_library import library
from membench.schema.isas import MATRIX_ISAS
from membench.suite.gemm.common.matrices import ELEMENT_BYTES, RESULT_BYTES

if TYPE_CHECKING:
    from numpy.typing import NDArray

# These have instructions for bf16 and int8 only; fp16 and fp32 run on the vector unit beside them.
_VECTOR_UNIT = {"amx": "avx512", "avx512-bf16": "avx512", "neon-bf16": "neon"}

# As in native/kernels/gemm/product.h.
LAYOUTS = ("row", "col", "vnni", "panels")
HINTS = ("t0", "t1", "t2", "nta", "load")
PREFETCH_A, PREFETCH_B, PREFETCH_C, PREFETCH_PROLOGUE, PREFETCH_NEXT_INTO_L1 = 1, 2, 4, 8, 16
TILE = 32
_WORD_BYTES, _CHUNK_WORDS, _MOST_PARTS = 4, 16, 4


class _BuiltBackEnds(Mapping[str, Sequence[str]]):
    """Best first, without those that the compiler was too old for. The library is loaded on first use."""

    def __iter__(self) -> Iterator[str]:
        return (isa for isa in MATRIX_ISAS if hasattr(library(), f"mb_{kernel_name('gemm_bf16', isa)}"))

    def __getitem__(self, isa: str) -> Sequence[str]:
        if isa not in iter(self):
            raise KeyError(isa)
        return MATRIX_ISAS[isa]

    def __len__(self) -> int:
        return sum(1 for _ in self)


BACK_ENDS: Mapping[str, Sequence[str]] = _BuiltBackEnds()


def back_end_for(isa: str, dtype: str) -> str:
    return _VECTOR_UNIT.get(isa, isa) if dtype in ("fp16", "fp32") else isa


def kernel_name(kernel: str, isa: str) -> str:
    return f"{kernel}_{isa.replace('-', '_')}"


def enable(isa: str) -> None:
    if isa == "amx" and (error := library().mb_request_amx()):
        raise Unavailable(
            f"Linux did not allow AMX ({os.strerror(error)}): it needs 5.16 or later, or choose another --isa"
        )


def round_up(value: int, unit: int) -> int:
    return value + -value % unit


class Blocking(ctypes.Structure):
    """`gemm_product` of native/kernels/gemm/product.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("m", "n", "k", "a_layout", "b_layout", "c_layout", "c_stride", "initial"),
            *("block_m", "block_n", "block_k", "sub_m", "sub_n", "first_block", "block_count"),
            *("prefetch", "distance", "hint"),
        )
    )

    def work_sizes(self, dtype: str) -> list[int]:
        """Bytes for a block's sums, a sub-block's A and a K-block's B."""
        rows = round_up(min(self.block_m, self.m), TILE)
        columns = round_up(min(self.block_n, self.n), TILE)
        depth = round_up(min(self.block_k, self.k) * ELEMENT_BYTES[dtype], _CHUNK_WORDS * _WORD_BYTES)
        staged_b = 0 if LAYOUTS[self.b_layout] == "panels" else columns * depth
        return [rows * columns * RESULT_BYTES, (min(self.sub_m, rows) + TILE) * _MOST_PARTS * depth, staged_b]

    def step(self, isa: str, dtype: str, operands: Sequence[Memory], work: Part, elements: int) -> Step:
        """Computes `elements` of C from the `operands` A, B and C. `work` holds all of `work_sizes`."""
        parts, offset = [], work.offset
        for size in self.work_sizes(dtype):
            parts.append(work.buffer.part(offset, size))
            offset += size
        touched = (self.m + self.n) * self.k * ELEMENT_BYTES[dtype] + self.m * self.n * RESULT_BYTES
        return Step(
            kernel_name(f"gemm_{dtype}", isa),
            [lambda: ctypes.addressof(self), *operands, *parts],
            bytes=touched * elements // (self.m * self.n),
            ops=2 * elements * self.k,
        )


def laid_out_bytes(dtype: str, k: int, n: int, layout: str) -> int:
    column = k * ELEMENT_BYTES[dtype]
    if layout == "panels":
        return round_up(column, _CHUNK_WORDS * _WORD_BYTES) * round_up(n, TILE)
    return (round_up(column, _WORD_BYTES) if layout == "vnni" else column) * n


def laid_out(matrix: NDArray[Any], layout: str, block_k: int = 0) -> NDArray[Any]:
    """The bytes of a matrix in one of LAYOUTS. `panels` depends on `block_k`, a whole number of chunks."""
    bits = matrix.view(f"u{matrix.itemsize}")
    if layout in ("row", "col"):
        return bits.ravel("C" if layout == "row" else "F").view("uint8")
    (k, n), per_word = bits.shape, _WORD_BYTES // bits.itemsize
    padding = (-k % per_word, 0) if layout == "vnni" else (-k % (per_word * _CHUNK_WORDS), -n % TILE)
    padded = np.pad(bits, [(0, extra) for extra in padding])
    words = np.stack([padded[i::per_word] for i in range(per_word)], axis=-1).view("uint32")[..., 0]
    if layout == "panels":
        blocks = np.split(words, range(block_k // per_word, len(words), block_k // per_word))
        panels = [block.reshape(len(block), -1, _CHUNK_WORDS).swapaxes(0, 1).ravel() for block in blocks]
        words = np.concatenate(panels)
    return words.ravel().view("uint8")
