"""What `gemm` and `tile-gemm` share: cold operands, and filling the buffers."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from membench.declare.axes import Axis
from membench.declare.site import Point
from membench.declare.states import Placed, state_phases
from membench.declare.steps import Memory, Phase
from membench.suite.gemm.common import matrices
from membench.suite.gemm.common.gemm_kernels import laid_out

if TYPE_CHECKING:
    from numpy.typing import NDArray

COLD = Axis(
    "cold",
    "Operands flushed before each sample (c includes the partial sums), or all: every cache emptied.",
    ("none", "abc"),
    choices=("none", "a", "b", "c", "ab", "abc", "all"),
)
# Rough speeds, for deciding how long to measure.
_FLOPS_PER_SECOND = {"amx": 1e12, "avx512-bf16": 200e9, "avx512": 70e9, "reference": 10e9}
_OTHER_FLOPS_PER_SECOND = 35e9


def cold_phases(point: Point, operands: Mapping[str, Sequence[tuple[Memory, int]]]) -> list[Phase]:
    """`operands` has the memory of `a`, `b` and `c`, each piece with the thread that flushes it.

    What is not cold stays wherever the last product left it.
    """
    names, state = ("abc", "evicted") if point.cold == "all" else (point.cold, "flushed")
    pieces = [] if names == "none" else [piece for name in names for piece in operands[name]]
    return state_phases(point, [Placed(memory, state, thread) for memory, thread in pieces])


@functools.lru_cache(maxsize=8)
def operand_bytes(product: matrices.Product, name: str, layout: str) -> NDArray[Any]:
    return laid_out(getattr(product, name), layout)


def poison(*memories: Memory) -> None:
    for memory in memories:
        memory.array().fill(matrices.POISON_BYTE)


def expected_flops_per_second(point: Point) -> float:
    return _FLOPS_PER_SECOND.get(point.isa, _OTHER_FLOPS_PER_SECOND)
