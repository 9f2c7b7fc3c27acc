"""oneDNN's bf16 matmul as a step: one single-threaded primitive for each worker."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from membench.declare.libraries import Source
from membench.declare.steps import Memory
from membench.errors import Unavailable
from membench.schema.isas import MATRIX_ISAS
from membench.suite.gemm.common.isolated import load_isolated
from membench.suite.gemm.common.libraries import ONEDNN

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from membench.machine import Machine

_PADDING = 64  # of both sides of packed weights
_shapes_run: set[tuple[int, int, int]] = set()


def packed_bytes(k: int, n: int) -> int:
    """Room for B in any layout that oneDNN picks."""
    return 2 * (k + -k % _PADDING) * (n + -n % _PADDING)


def require_fair_race(machine: Machine, isa: str) -> None:
    """oneDNN's limit on instructions can be set only once in a process, so it cannot follow `--isa`."""
    # Elsewhere it has no bf16 matmul, or only a reference loop.
    if not machine.features & {"avx512bw", "bf16"}:
        raise Unavailable("oneDNN multiplies bf16 only on CPUs with AVX-512 or Arm BF16")
    best = next(name for name, needs in MATRIX_ISAS.items() if machine.features.issuperset(needs))
    if isa != best:
        raise Unavailable(
            f"oneDNN always uses this CPU's best instructions, so it runs only with --isa {best}"
        )


def _loaded(adapter: Source) -> ctypes.CDLL:
    return _load(adapter.binary())


@functools.cache
def _load(binary: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(binary))
    except OSError:
        return load_isolated(binary)


class _Operands(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int64 * 6), ("addresses", ctypes.c_void_p * 4))


class Matmul:
    """C = A B on one thread, with B packed beforehand. Making one loads nothing."""

    def __init__(self, a: Memory, b: Memory, c: Memory, c_stride: int) -> None:
        self._adapter = ONEDNN.adapter("onednn.c")
        self._memories, self._c_stride = (a, b, c), c_stride
        self._handle = ctypes.c_void_p()

    def kernel(self) -> int:
        return ctypes.cast(_loaded(self._adapter).onednn_multiply, ctypes.c_void_p).value or 0

    def address(self) -> int:
        """The kernel's one pointer."""
        return self._handle.value or 0

    def create(self, m: int, row_major_b: NDArray[Any]) -> None:
        """Runs a shape that is new to this process once, since oneDNN may generate code on first use."""
        k, n = row_major_b.shape
        sizes = (m, n, k, self._c_stride, self._memories[1].size, (m, n, k) not in _shapes_run)
        _shapes_run.add((m, n, k))
        operands = _Operands(sizes, (*(memory.address for memory in self._memories), row_major_b.ctypes.data))
        if status := _loaded(self._adapter).onednn_create(ctypes.byref(self._handle), ctypes.byref(operands)):
            self.destroy()
            raise Unavailable(
                f"this oneDNN cannot multiply bf16 at {m} x {n} x {k} (dnnl_status_t {status}): "
                "leave onednn out of --case"
            )

    def implementation(self) -> str:
        """Which of its kernels oneDNN chose."""
        name = _loaded(self._adapter).onednn_implementation
        name.restype = ctypes.c_char_p
        return name(self._handle).decode()

    def destroy(self) -> None:
        _loaded(self._adapter).onednn_destroy(self._handle)
        self._handle.value = None
