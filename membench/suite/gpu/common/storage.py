"""How a matrix lies in the card's memory."""

from dataclasses import dataclass

from membench.lazy import Array, np
from membench.suite.gemm.common.matrices import POISON_BYTE

# Vector loads and the copy engine need it, and cuBLAS is much slower without it.
LINE_ALIGNMENT = 16


@dataclass(frozen=True)
class Storage:
    """A matrix of `rows` x `depth`, where the depth is K for A and for B transposed.

    A line holds one row, or one step of depth if `transposed`, or `pack_bytes` from each row in turn.
    """

    rows: int
    depth: int
    element_bytes: int
    transposed: bool = False
    pack_bytes: int = 0

    @property
    def lines(self) -> int:
        if self.pack_bytes:
            return -(-self.depth * self.element_bytes // self.pack_bytes)
        return self.depth if self.transposed else self.rows

    @property
    def line_bytes(self) -> int:
        if self.pack_bytes:
            return self.rows * self.pack_bytes
        return (self.rows if self.transposed else self.depth) * self.element_bytes

    @property
    def pitch(self) -> int:
        return self.line_bytes + -self.line_bytes % LINE_ALIGNMENT

    @property
    def size(self) -> int:
        return self.lines * self.pitch

    def pack(self, matrix: Array) -> Array:
        """The stored bytes. Poison between the lines shows a kernel that reads past an edge."""
        lines = np.ascontiguousarray(matrix.T if self.transposed else matrix).view("uint8")
        if self.pack_bytes:
            whole = np.pad(lines, ((0, 0), (0, -lines.shape[1] % self.pack_bytes)))
            return np.ascontiguousarray(whole.reshape(self.rows, self.lines, -1).swapaxes(0, 1)).ravel()
        return np.pad(lines, ((0, 0), (0, self.pitch - self.line_bytes)), constant_values=POISON_BYTE).ravel()

    def view(self, stored: Array) -> Array:
        """The matrix in unpacked `stored` elements."""
        lines = stored.reshape(self.lines, -1)[:, : self.line_bytes // self.element_bytes]
        return lines.T if self.transposed else lines
