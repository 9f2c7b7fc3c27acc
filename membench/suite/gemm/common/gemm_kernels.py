"""The CPU matrix kernels from Python: their back ends and steps, and their operands' layouts and states."""

import ctypes
import functools
import os
from collections import UserDict
from collections.abc import Sequence
from typing import Any

from membench.declare import Axis, Placed, Point, state_phases
from membench.declare.steps import Buffer, Memory, Phase, Step
from membench.errors import Unavailable
from membench.lazy import np
from membench.native_library import library
from membench.schema.isas import MATRIX_ISAS
from membench.suite.gemm.common.matrices import ELEMENT_BYTES, POISON_BYTE, RESULT_BYTES, Product

COLD = Axis(
    "cold",
    "Operands flushed before each sample (c includes the partial sums), or all: every cache emptied.",
    ("none", "abc"),
    choices=("none", "a", "b", "c", "ab", "abc", "all"),
)
# These have instructions for bf16 and int8 only; fp16 and fp32 run on the vector unit beside them.
_VECTOR_UNIT = {"amx": "avx512", "avx512-bf16": "avx512", "neon-bf16": "neon"}

# As in native/kernels/gemm/product.h.
_PRODUCT_FIELDS = """m n k a_layout b_layout c_layout c_stride initial block_m block_n block_k sub_m sub_n
    first_block block_count prefetch distance hint"""
LAYOUTS = ("row", "col", "vnni", "panels")
HINTS = ("t0", "t1", "t2", "nta", "load")
PREFETCH_A, PREFETCH_B, PREFETCH_C = 1, 2, 4
PREFETCH_PROLOGUE, PREFETCH_NEXT_INTO_L1, PREFETCH_IN_TILE = 8, 16, 32
TILE, _WIDE_TILE, _WORD_BYTES, _CHUNK_WORDS = 32, 64, 4, 16


class _BuiltBackEnds(UserDict[str, Sequence[str]]):
    """Best first, without those that the compiler was too old for. The library is loaded on first use."""

    def __init__(self) -> None:
        pass

    @functools.cached_property
    def data(self) -> dict[str, Sequence[str]]:  # type: ignore[override]
        symbols = {isa: f"mb_{kernel_name('gemm_bf16', isa)}" for isa in MATRIX_ISAS}
        return {isa: needs for isa, needs in MATRIX_ISAS.items() if hasattr(library(), symbols[isa])}


BACK_ENDS = _BuiltBackEnds()


def back_end_for(isa: str, dtype: str) -> str:
    return _VECTOR_UNIT.get(isa, isa) if dtype in ("fp16", "fp32") else isa


def kernel_name(kernel: str, isa: str) -> str:
    return f"{kernel}_{isa.replace('-', '_')}"


def enable(isa: str) -> None:
    if isa == "amx" and (error := library().mb_request_amx()):
        raise Unavailable(f"Linux refused AMX ({os.strerror(error)}): use 5.16 or later, or another --isa")


def round_up(value: int, unit: int) -> int:
    return value + -value % unit


class Blocking(ctypes.Structure):
    """`gemm_product` of native/kernels/gemm/product.h."""

    _fields_ = tuple((name, ctypes.c_int64) for name in _PRODUCT_FIELDS.split())

    def work_sizes(self, dtype: str) -> list[int]:
        """Bytes for a block's sums, a sub-block's A and a K-block's B."""
        rows = round_up(min(self.block_m, self.m), TILE)
        columns = round_up(min(self.block_n, self.n), TILE)
        depth = round_up(min(self.block_k, self.k) * ELEMENT_BYTES[dtype], _CHUNK_WORDS * _WORD_BYTES)
        staged_b = 0 if LAYOUTS[self.b_layout] == "panels" else columns * depth
        staged_a = (min(self.sub_m, rows) + TILE) * depth * _WORD_BYTES // ELEMENT_BYTES[dtype]  # if widened
        return [rows * columns * RESULT_BYTES, staged_a, staged_b]

    def kernel(self, isa: str, dtype: str) -> str:
        """AVX512-BF16 has a second, wider tile, for tall products with packed weights."""
        has_wide = (isa, dtype, LAYOUTS[self.b_layout]) == ("avx512-bf16", "bf16", "panels")
        is_wide = has_wide and self.m > TILE and self.n % _WIDE_TILE == 0
        return kernel_name(f"gemm_{dtype}_wide" if is_wide else f"gemm_{dtype}", isa)

    def step(self, isa: str, dtype: str, operands: Sequence[Memory], work: Buffer, elements: int) -> Step:
        """Computes `elements` of C from the `operands` A, B and C. `work` holds all of `work_sizes`."""
        sizes = self.work_sizes(dtype)
        parts = [work.part(sum(sizes[:index]), size) for index, size in enumerate(sizes)]
        touched = (self.m + self.n) * self.k * ELEMENT_BYTES[dtype] + self.m * self.n * RESULT_BYTES
        return Step(
            self.kernel(isa, dtype),
            [lambda: ctypes.addressof(self), *operands, *parts],
            bytes=touched * elements // (self.m * self.n),
            ops=2 * elements * self.k,
        )


def laid_out(matrix: Any, layout: str, block_k: int = 0) -> Any:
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


@functools.lru_cache(maxsize=8)
def operand_bytes(product: Product, name: str, layout: str) -> Any:
    return laid_out(getattr(product, name), layout)


def poison(*memories: Memory) -> None:
    for memory in memories:
        memory.array().fill(POISON_BYTE)


def cold_phases(point: Point, a: Buffer, b: list[Buffer], c: Buffer, work: list[Buffer]) -> list[Phase]:
    """Each buffer is flushed by its owner. What is not cold stays wherever the last product left it."""
    buffers = {"a": [a], "b": b, "c": [c, *work]}
    names = {"none": "", "all": "abc"}.get(point.cold, point.cold)
    state = "evicted" if point.cold == "all" else "flushed"
    return state_phases(point, [Placed(each, state, each.owner) for name in names for each in buffers[name]])
