"""What the CPU and GPU matrix products share: operands, the check of a result, and the axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from membench.declare.axes import Axis, Count
from membench.errors import CheckFailed
from membench.lazy import np

ELEMENT_BYTES = {"bf16": 2, "fp16": 2, "fp32": 4, "int8": 1}
RESULT_BYTES = 4
# Every byte of an output is set to this first: 3.4e38 as fp32, 2,139,062,143 as int32.
POISON_BYTE = 0x7F
MOST_DIMENSION = 1 << 20
_FP32_EPSILON = 2.0**-23
_REFERENCE_DEPTH = 1024  # of K, widened to float64 at a time


@dataclass(frozen=True, eq=False)
class Product:
    """Random row-major operands and their float64 product. All three are read-only."""

    dtype: str
    a: np.ndarray
    b: np.ndarray
    reference: np.ndarray

    def check(self, result: np.ndarray, what: str, initial: int = 0, truncating: bool = False) -> None:
        """Raises CheckFailed unless `result` (M x N, any strides) is initial + A B."""
        allowed = tolerance(self.dtype, self.a.shape[1], initial, truncating)
        expected = self.reference + initial
        wrong = ~(np.abs(result - expected) <= allowed)
        if not wrong.any():
            return
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        found = result[row, column]
        poisoned = found.tobytes() == bytes([POISON_BYTE]) * found.itemsize
        raise CheckFailed(
            f"{what} is wrong: C[{row}, {column}] {'was never written' if poisoned else f'is {found:.9g}'}, "
            f"and should be {expected[row, column]:.9g} within {allowed:.2g} "
            f"({wrong.sum()} of {wrong.size} elements differ)"
        )


def tolerance(dtype: str, k: int, initial: int = 0, truncating: bool = False) -> float:
    """The largest error that fp32 accumulation explains, for operands uniform in [-1, 1].

    The reference starts from the rounded operands, so only the sums err. Errors of rounding add up
    like a random walk; those of a unit that truncates, as tensor cores do, all have one sign.
    """
    if dtype == "int8":
        return 0.0
    typical_sum = math.sqrt(k) / 3 + abs(initial)
    return _FP32_EPSILON * typical_sum * (16 * math.sqrt(k) + (4 * k if truncating else 0))


def element_type(dtype: str) -> np.dtype[Any]:
    import ml_dtypes

    types: dict[str, Any] = {"bf16": ml_dtypes.bfloat16, "fp16": "float16", "fp32": "float32", "int8": "int8"}
    return np.dtype(types[dtype])


def result_type(dtype: str) -> str:
    return "int32" if dtype == "int8" else "float32"


def product_bytes(dtype: str, m: int, n: int, k: int) -> int:
    """Host memory to make and check one product."""
    widened = 8 * (m + n) * min(k, _REFERENCE_DEPTH)
    return (m + n) * k * (ELEMENT_BYTES[dtype] + 4) + widened + 5 * 8 * m * n


@functools.lru_cache(maxsize=8)
def random_product(dtype: str, m: int, n: int, k: int, blas_threads: int | None = 1) -> Product:
    """The same operands on every call. Idle BLAS threads spin, and would disturb a CPU measurement."""
    from threadpoolctl import threadpool_limits

    generator = np.random.default_rng([m, n, k])
    a, b = (_random_matrix(generator, dtype, shape) for shape in ((m, k), (k, n)))
    reference = np.zeros((m, n))
    with threadpool_limits(blas_threads):
        for start in range(0, k, _REFERENCE_DEPTH):
            depth = slice(start, start + _REFERENCE_DEPTH)
            reference += a[:, depth].astype(np.float64) @ b[depth].astype(np.float64)
    for matrix in (a, b, reference):
        matrix.flags.writeable = False
    return Product(dtype, a, b, reference)


def _random_matrix(generator: np.random.Generator, dtype: str, shape: tuple[int, int]) -> np.ndarray:
    if dtype == "int8":
        return generator.integers(-128, 128, shape, "int8")
    return (generator.random(shape, "float32") * 2 - 1).astype(element_type(dtype), copy=False)


def shape_axes(
    m: Sequence[int], n: Sequence[int], k: Sequence[int], smoke: tuple[int, int, int], n_is: str = ""
) -> list[Axis]:
    return [
        Count("m", "Rows of A and C.", m, smoke[:1], most=MOST_DIMENSION),
        Count("n", f"Columns of B and C{n_is}.", n, smoke[1:2], most=MOST_DIMENSION),
        Count("k", "Columns of A, rows of B.", k, smoke[2:], most=MOST_DIMENSION),
    ]


def tile_axes(
    hints: Sequence[str],
    distances: Sequence[int] = (0, 1, 3, 6),
    dtypes: Sequence[str] = tuple(ELEMENT_BYTES),
    b_layouts: Sequence[str] = ("row", "col", "vnni"),
) -> list[Axis]:
    """A tile GEMM's axes but for its shape, block sizes and `cold`. The first hint is the default."""
    orders, distance = ("row", "col"), "How many K-blocks ahead A and B are prefetched; 0 is off."
    return [
        Axis("dtype", "Type of A and B. C is fp32, or int32 for int8.", ("bf16",), choices=dtypes),
        Axis("a-layout", "A is row- or column-major.", orders[:1], choices=orders),
        Axis("b-layout", "B is row-major, column-major or packed.", b_layouts),
        Axis("c-layout", "C is row- or column-major.", orders[:1], choices=orders),
        Count("c-initial", "The value that every sum starts from.", (1,), least=-1000, most=1000),
        Count("distance", distance, distances, smoke=(0, 3), least=0, most=64, consecutive=True),
        Axis("hint", "The cache level that prefetches aim at.", hints[:1], choices=hints),
        Axis("prefetch-c", "Whether C is prefetched too.", ("no",), choices=("no", "yes")),
    ]
