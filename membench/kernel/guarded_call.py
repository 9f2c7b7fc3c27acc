"""Calls a user's kernel in a child process and between guard pages, so that a crash or hang is explained."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import signal
import time
from collections.abc import Mapping, Sequence
from ctypes import c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING

from membench.declare.steps import MOST_INTEGERS, MOST_POINTERS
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
_NO_RESOURCES = 99  # as in native/guarded_call.c
_PAUSE_SECONDS = 0.002
SIGNATURE = "'uint64_t f(const mb_args *)'"
_ADVICE = {
    signal.SIGILL: "it uses an instruction that this CPU lacks, or reached a trap: check the compiler flags",
    signal.SIGFPE: "look for an integer division by zero",
    signal.SIGABRT: "it called abort, or an assertion failed",
}


class _Arguments(ctypes.Structure):
    _fields_ = (("p", c_void_p * MOST_POINTERS), ("n", c_int64 * MOST_INTEGERS), ("cancel", c_void_p))


class _Record(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in (
            *("kernel", "args", "callers", "repeats", "bait", "set_openmp_threads"),
            *("read_only", "read_only_bytes"),
            *("returned", "result", "least_ns", "started_threads", "fault_address"),
        )
    )


class GuardedBuffer:
    """Shared with a child process. It ends as near to an inaccessible page as its alignment allows,
    unless it is to start `offset` bytes into a page."""

    def __init__(self, size: int, offset: int | None = None) -> None:
        used = size + (offset or 0)
        room = used + -used % mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES), np.uint8)
        for guard in (whole[:_GUARD_BYTES], whole[-_GUARD_BYTES:]):
            ctypes.CDLL(None).mprotect(c_void_p(guard.ctypes.data), c_size_t(_GUARD_BYTES), 0)
        self._mapped = range(whole.ctypes.data, whole.ctypes.data + whole.size)
        inside = whole[_GUARD_BYTES:-_GUARD_BYTES]
        self.pages = range(inside.ctypes.data, inside.ctypes.data + room)
        start = (room - size) // _ALIGNMENT * _ALIGNMENT if offset is None else offset
        self.contents: NDArray[np.uint8] = inside[start : start + size]
        self._margins = {"before the start": inside[:start], "past the end": inside[start + size :]}
        for margin in self._margins.values():
            margin[:] = _CANARY

    def strayed_from(self, fault_address: int) -> str | None:
        """The side on which a guard was hit or a margin overwritten."""
        if fault_address in self._mapped:
            return "before the start" if fault_address < self.contents.ctypes.data else "past the end"
        return next((side for side, margin in self._margins.items() if (margin != _CANARY).any()), None)


@dataclass(frozen=True)
class CallResult:
    returned: bool  # within the time limit
    started_threads: bool
    result: int  # what the first caller's call returned
    time_ns: int  # of the quickest call


@dataclass(frozen=True)
class GuardedCall:
    """`callers` has args->n for each of the threads that call the kernel at the same time."""

    title: str
    kernel: int
    buffers: Mapping[str, GuardedBuffer]
    callers: Sequence[Sequence[int]]
    set_openmp_threads: int = 0  # the address of omp_set_num_threads, to tell it the number of threads

    def run(self, seconds: float, repeats: int = 1) -> CallResult:
        """Raises CheckFailed if the kernel crashes or strays. Each repeat finds the same contents."""
        block, record, status = self._in_child(seconds, repeats=repeats)
        if abs(record.fault_address - _BAIT) < _GUARD_BYTES or block.strayed_from(record.fault_address):
            raise BadInput(
                f"{self.title} is not a {SIGNATURE}: "
                "wrap it in an MB_KERNEL that passes it args->p and args->n"
            )
        for name, buffer in self.buffers.items():
            if side := buffer.strayed_from(record.fault_address):
                size = buffer.contents.size
                raise CheckFailed(
                    f"{self.title} went {side} of buffer {name} ({size} bytes): args->n counts bytes"
                )
        if status is not None and not record.returned:
            raise CheckFailed(f"{self.title} {self._ending(status, record.fault_address)}")
        return CallResult(bool(record.returned), bool(record.started_threads), record.result, record.least_ns)

    def stores_to(self, name: str, seconds: float) -> bool:
        """Even if it stores what was there already."""
        pages = self.buffers[name].pages
        _, record, _ = self._in_child(seconds, repeats=1, read_only=pages.start, read_only_bytes=len(pages))
        return record.fault_address in pages

    def _in_child(self, seconds: float, **wanted: int) -> tuple[GuardedBuffer, _Record, int | None]:
        cancel, block = c_int32(0), GuardedBuffer(len(self.callers) * ctypes.sizeof(_Arguments))
        pointers = tuple(buffer.contents.ctypes.data for buffer in self.buffers.values())
        blocks = (_Arguments * len(self.callers)).from_address(block.contents.ctypes.data)
        blocks[:] = [_Arguments(pointers, tuple(n), ctypes.addressof(cancel)) for n in self.callers]
        record = _Record.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Record)))
        record.kernel, record.args, record.callers = self.kernel, ctypes.addressof(blocks), len(blocks)
        record.bait, record.set_openmp_threads = _BAIT, self.set_openmp_threads
        for field, value in wanted.items():
            setattr(record, field, value)

        child, status = library().mb_start_guarded_call(ctypes.byref(record)), None
        if child < 0:
            raise MembenchError(
                f"cannot start a process to try the kernel: {os.strerror(ctypes.get_errno())}"
            )
        try:
            if (status := _exit_status(child, seconds)) is None:
                record.started_threads = len(os.listdir(f"/proc/{child}/task")) > len(blocks)
        finally:
            if status is None:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
        return block, record, status

    def _ending(self, status: int, fault_address: int) -> str:
        if status == _NO_RESOURCES:
            return "could not be tried, for lack of memory or threads: raise the limits, or use fewer"
        if status >= 0:
            return f"ended the process with status {status}: a kernel must return"
        crashed = f"crashed ({signal.strsignal(-status)})"
        if -status in _ADVICE:
            return f"{crashed}: {_ADVICE[signal.Signals(-status)]}"
        return (
            f"{crashed} at address {fault_address:#x}: it was given {counted(len(self.buffers), 'buffer')}; "
            f"check its pointers, its vectors' alignment, and that it is a {SIGNATURE}"
        )


def report_crashes() -> None:
    """From now on a crash ends this process with a message and status 1. For the command line only."""
    library().mb_report_crashes()


def _exit_status(child: int, seconds: float) -> int | None:
    """None if it is still running. Pauses are counted, so time spent suspended by Ctrl-Z is not."""
    for _ in range(math.ceil(seconds / _PAUSE_SECONDS)):
        time.sleep(_PAUSE_SECONDS)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
    return None
