"""The kernels that a JIT library generates for `dispatch`: their shapes, their life and their check."""

from __future__ import annotations

from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING

from membench.declare.libraries import Source
from membench.declare.steps import Buffer, Step
from membench.errors import CheckFailed
from membench.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

SHAPE_BYTES = 12
_HANDLE_BYTES = 8


def random_shapes(count: int, dims: range) -> NDArray[np.int32]:
    """Distinct (m, n, k), the same in every run."""
    chosen = np.random.default_rng(0).choice(len(dims) ** 3, count, replace=False)
    indices = np.stack(np.unravel_index(chosen, (len(dims),) * 3), axis=1)
    return np.array(dims, np.int32)[indices]


@dataclass(frozen=True)
class JitKernels:
    """`count` dgemm kernels of one library, behind an adapter that includes native/adapters/dispatch.h."""

    adapter: Source
    count: int
    dims: range
    memory: Buffer  # the kernels' handles, then their shapes

    @staticmethod
    def bytes_for(count: int) -> int:
        return count * (_HANDLE_BYTES + SHAPE_BYTES)

    def handles(self) -> NDArray[np.uint64]:
        return self.memory.part(0, self.count * _HANDLE_BYTES).array("uint64")

    def shapes(self) -> NDArray[np.int32]:
        return self.memory.part(self.count * _HANDLE_BYTES).array("int32").reshape(-1, 3)

    def generate(self, first: int, end: int) -> Step:
        handles = self.memory.part(first * _HANDLE_BYTES)
        shapes = self.memory.part(self.count * _HANDLE_BYTES + first * SHAPE_BYTES)
        return Step(self.adapter.kernel("generate"), [shapes, handles], [end - first], ops=end - first)

    def start_afresh(self) -> None:
        self.handles()[:] = 0
        self.shapes()[:] = random_shapes(self.count, self.dims)
        self.adapter.load().start_afresh()

    def discard(self) -> None:
        self.adapter.load().discard_all(c_void_p(self.memory.address), c_int64(self.count))

    def check(self) -> None:
        """Runs every kernel on small whole numbers, for which numpy's product must match exactly."""
        shapes, handles = self.shapes(), self.handles()
        if not handles.all():
            raise CheckFailed(f"the library generated no kernel for {_named(shapes[handles.argmin()])}")
        side = self.dims[-1]
        # Row-major transposes, which C reads as the column-major A, B, C and C + A B.
        squares = np.random.default_rng(1).integers(-8, 9, (4, side, side)).astype(np.float64)
        a, b, c, expected = squares
        scratch = np.empty_like(squares)
        first_wrong = self.adapter.load().first_wrong
        first_wrong.argtypes = (c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p)
        first_wrong.restype = c_int64
        for k in np.unique(shapes[:, 2]):
            # Not matmul: BLAS would leave threads spinning on the CPUs that are measured next.
            expected[:] = c + np.einsum("nk,km->nm", b[:, :k], a[:k])
            group, kernels = shapes[shapes[:, 2] == k], handles[shapes[:, 2] == k]
            wrong = first_wrong(
                group.ctypes.data,
                kernels.ctypes.data,
                len(group),
                squares.ctypes.data,
                side,
                scratch.ctypes.data,
            )
            if wrong >= 0:
                raise CheckFailed(f"the kernel generated for {_named(group[wrong])} disagrees with numpy")


def _named(shape: NDArray[np.int32]) -> str:
    return "m={}, n={}, k={}".format(*shape)
