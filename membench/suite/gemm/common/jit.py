"""The kernels that a JIT library generates for `dispatch`: their shapes, their life and their check."""

from ctypes import c_int64, c_void_p

from membench.declare import Point, Source, Step
from membench.errors import BadInput, CheckFailed
from membench.lazy import Array, np

SHAPE_BYTES, _HANDLE_BYTES = 12, 8


class JitKernels:
    """`count` dgemm kernels of one library, behind an adapter that includes native/adapters/dispatch.h."""

    def __init__(self, point: Point, adapter: Source, count: int) -> None:
        self.adapter, self.count = adapter, count
        self.dims = range(point.min_dim + -point.min_dim % point.multiple, point.max_dim + 1, point.multiple)
        if (distinct := len(self.dims) ** 3) < count:
            raise BadInput(
                f"multiples of {point.multiple} from {point.min_dim} to {point.max_dim} give {distinct} "
                f"distinct shapes, not {count}: widen --min-dim and --max-dim, or ask for fewer kernels"
            )
        self.handles, self.shapes = point.buffer(count * _HANDLE_BYTES), point.buffer(count * SHAPE_BYTES)

    def generate(self, first: int, end: int) -> Step:
        parts = [self.shapes.part(first * SHAPE_BYTES), self.handles.part(first * _HANDLE_BYTES)]
        return Step(self.adapter.kernel("generate"), parts, [end - first], ops=end - first)

    def start_afresh(self) -> None:
        self.handles.array()[:] = 0
        self.shapes.array("int32")[:] = random_shapes(self.count, self.dims).ravel()
        self.adapter.load().start_afresh()

    def discard(self) -> None:
        self.adapter.load().discard_all(c_void_p(self.handles.address), c_int64(self.count))

    def check(self) -> None:
        """Runs every kernel on small whole numbers, for which numpy's product must match exactly."""
        shapes, handles = self.shapes.array("int32").reshape(-1, 3), self.handles.array("uint64")
        if not handles.all():
            raise CheckFailed(f"the library generated no kernel for {_named(shapes[handles.argmin()])}")
        side = self.dims[-1]
        # Row-major transposes, which C reads as the column-major A, B, C and C + A B.
        squares = np.random.default_rng(1).integers(-8, 9, (4, side, side)).astype(np.float64)
        a, b, c, expected = squares
        scratch, first_wrong = np.empty_like(squares), self.adapter.load().first_wrong
        first_wrong.argtypes = (c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p)
        for k in np.unique(shapes[:, 2]):
            # Not matmul: BLAS would leave threads spinning on the CPUs that are measured next.
            expected[:] = c + np.einsum("nk,km->nm", b[:, :k], a[:k])
            group, code = shapes[shapes[:, 2] == k], handles[shapes[:, 2] == k]
            wrong = first_wrong(group.ctypes, code.ctypes, len(group), squares.ctypes, side, scratch.ctypes)
            if wrong >= 0:
                raise CheckFailed(f"the kernel generated for {_named(group[wrong])} disagrees with numpy")


def random_shapes(count: int, dims: range) -> Array:
    """Distinct (m, n, k), the same in every run."""
    chosen = np.random.default_rng(0).choice(len(dims) ** 3, count, replace=False)
    return np.array(dims, np.int32)[np.stack(np.unravel_index(chosen, (len(dims),) * 3), axis=1)]


def _named(shape: Array) -> str:
    return "m={}, n={}, k={}".format(*shape)
