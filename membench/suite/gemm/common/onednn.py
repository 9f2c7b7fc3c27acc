"""oneDNN's bf16 matmul as a step: one single-threaded primitive for each worker."""

import contextlib
import ctypes
import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from membench.declare.steps import Memory, Step
from membench.errors import Unavailable
from membench.machine import Machine
from membench.schema.isas import MATRIX_ISAS
from membench.suite.gemm.common.libraries import ONEDNN

_NEW_NAMESPACE, _NAMESPACE_OF_HANDLE = -1, 1  # LM_ID_NEWLM, RTLD_DI_LMID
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
        raise Unavailable(f"oneDNN uses this CPU's best instructions, so it runs only with --isa {best}")


@functools.cache
def _load(binary: Path) -> ctypes.CDLL:
    """Loads the adapter, in a namespace of its own if need be: conda's oneDNN needs conda's libstdc++, and in
    another Python numpy has loaded the system's. There it must not use pthread keys, which would be ours."""
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(binary))
    libc = _open_in(_NEW_NAMESPACE, "libc.so.6")
    # The new C library points into our environment, which moves whenever a variable is added.
    variables = {**os.environb, b"OMP_NUM_THREADS": b"1"}
    environment = (ctypes.c_char_p * (len(variables) + 1))(*map(b"=".join, variables.items()))
    ctypes.c_void_p.in_dll(libc, "environ").value = ctypes.addressof(environment)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(environment))  # read until the process ends
    namespace = ctypes.c_long()
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(libc._handle), _NAMESPACE_OF_HANDLE, ctypes.byref(namespace))
    return _open_in(namespace.value, str(binary))


def _open_in(namespace: int, name: str) -> ctypes.CDLL:
    loader = ctypes.CDLL(None)
    if not hasattr(loader, "dlmopen"):
        raise Unavailable("this library does not load beside numpy's: install Python from the same source")
    dlmopen, dlerror = loader.dlmopen, loader.dlerror
    dlmopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    handle = dlmopen(ctypes.c_long(namespace), os.fsencode(name), os.RTLD_NOW)
    if not handle:
        raise Unavailable(f"{os.fsdecode(dlerror() or b'dlmopen failed')}: reinstall the library")
    return ctypes.CDLL(name, handle=handle)


class Matmul:
    """C = A B on one thread, with B packed beforehand. Making one loads nothing."""

    def __init__(self, a: Memory, b: Memory, c: Memory, c_stride: int) -> None:
        self._adapter, self._handle = ONEDNN.adapter("onednn.c"), ctypes.c_void_p()
        self._memories, self._c_stride = (a, b, c), c_stride

    def _function(self, name: str) -> Any:
        return _load(self._adapter.binary())[f"onednn_{name}"]

    def in_place_of(self, step: Step) -> Step:
        def kernel() -> int:
            return ctypes.cast(self._function("multiply"), ctypes.c_void_p).value or 0

        return replace(step, kernel=kernel, pointers=[lambda: self._handle.value or 0])

    def create(self, m: int, row_major_b: Any) -> None:
        """Runs a shape that is new to this process once, since oneDNN may generate code on first use."""
        k, n = row_major_b.shape
        sizes = (m, n, k, self._c_stride, self._memories[1].size, (m, n, k) not in _shapes_run)
        _shapes_run.add((m, n, k))
        addresses = (*(memory.address for memory in self._memories), row_major_b.ctypes.data)
        operands = (ctypes.c_int64 * 10)(*sizes, *addresses)  # as in native/adapters/onednn.c
        if status := self._function("create")(ctypes.byref(self._handle), operands):
            self.destroy()
            raise Unavailable(f"oneDNN refused {m} x {n} x {k} (status {status}): leave it out of --case")

    def implementation(self) -> str:
        """Which of its kernels oneDNN chose."""
        name = self._function("implementation")
        name.restype = ctypes.c_char_p
        return name(self._handle).decode()

    def destroy(self) -> None:
        self._function("destroy")(self._handle)
        self._handle.value = None
