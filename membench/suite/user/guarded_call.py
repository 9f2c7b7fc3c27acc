"""Calls a user's kernel once, in a child process and between guard pages, so that a crash gets a message."""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
from collections.abc import Mapping, Sequence
from ctypes import c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING

from membench.engine.steps import MOST_INTEGERS, MOST_POINTERS
from membench.errors import BadInput, CheckFailed, MembenchError
from membench.lazy import np
from membench.native_library import library
from membench.schema.units import counted

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ALIGNMENT = 64
_GUARD_BYTES = 1 << 20
_CANARY = 0xA5
_BAIT = 0x3A17_7000_0000  # unmapped as an address, and huge as a count of 32 or 64 bits
_TYPE = "'uint64_t f(const mb_args *)'"
_ADVICE = {
    signal.SIGILL: "it uses an instruction that this CPU lacks, or reached a trap: check the compiler flags",
    signal.SIGFPE: "look for an integer division by zero",
    signal.SIGABRT: "it called abort, or an assertion failed",
}


class _Arguments(ctypes.Structure):
    _fields_ = (("p", c_void_p * MOST_POINTERS), ("n", c_int64 * MOST_INTEGERS), ("cancel", c_void_p))


class _Report(ctypes.Structure):
    _fields_ = (("returned", c_uint64), ("fault_address", c_uint64))


class GuardedBuffer:
    """Shared with a child process. It ends as near to an inaccessible page as its alignment allows."""

    def __init__(self, size: int) -> None:
        room = size + -size % mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES), np.uint8)
        for guard in (whole[:_GUARD_BYTES], whole[-_GUARD_BYTES:]):
            ctypes.CDLL(None).mprotect(c_void_p(guard.ctypes.data), c_size_t(_GUARD_BYTES), 0)
        self._mapped = range(whole.ctypes.data, whole.ctypes.data + whole.size)
        inside = whole[_GUARD_BYTES:-_GUARD_BYTES]
        start = (room - size) // _ALIGNMENT * _ALIGNMENT
        self.contents: NDArray[np.uint8] = inside[start : start + size]
        self._margins = {"before the start": inside[:start], "past the end": inside[start + size :]}
        for margin in self._margins.values():
            margin[:] = _CANARY

    def strayed_from(self, fault_address: int) -> str | None:
        """The side on which a guard was hit or a margin overwritten."""
        if fault_address in self._mapped:
            return "before the start" if fault_address < self.contents.ctypes.data else "past the end"
        return next((side for side, margin in self._margins.items() if (margin != _CANARY).any()), None)


def call_once(title: str, kernel: int, buffers: Mapping[str, GuardedBuffer], integers: Sequence[int]) -> None:
    """Raises CheckFailed if the kernel does not return, or strays from its buffers."""
    cancel, block = c_int32(0), GuardedBuffer(ctypes.sizeof(_Arguments))
    arguments = _Arguments.from_address(block.contents.ctypes.data)
    arguments.p[: len(buffers)] = [buffer.contents.ctypes.data for buffer in buffers.values()]
    arguments.n[: len(integers)] = integers
    arguments.cancel = ctypes.addressof(cancel)
    report = _Report.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Report)))
    start = library().mb_start_guarded_call
    status = _wait(start(c_void_p(kernel), ctypes.byref(arguments), c_uint64(_BAIT), ctypes.byref(report)))

    if abs(report.fault_address - _BAIT) < _GUARD_BYTES or block.strayed_from(report.fault_address):
        raise BadInput(
            f"{title} is not a {_TYPE}: wrap it in an MB_KERNEL that passes it args->p and args->n"
        )
    for name, buffer in buffers.items():
        if side := buffer.strayed_from(report.fault_address):
            size = buffer.contents.size
            raise CheckFailed(f"{title} went {side} of buffer {name} ({size} bytes): args->n counts bytes")
    if status < 0:
        what = f"{title} crashed ({signal.strsignal(-status)})"
        if -status in _ADVICE:
            raise CheckFailed(f"{what}: {_ADVICE[signal.Signals(-status)]}")
        given = counted(len(buffers), "buffer")
        raise CheckFailed(
            f"{what} at address {report.fault_address:#x}: it was given {given}; "
            f"check its pointers, its vectors' alignment, and that it is a {_TYPE}"
        )
    if not report.returned:
        raise CheckFailed(f"{title} ended the process with status {status}: a kernel must return")


def report_crashes() -> None:
    """From now on a crash ends this process with a message and status 1. For the command line only."""
    library().mb_report_crashes()


def _wait(child: int) -> int:
    if child < 0:
        raise MembenchError(f"cannot start a process to try the kernel: {os.strerror(ctypes.get_errno())}")
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
