"""A host: a freshly started process that runs a user's code on a team of its own. See native/host.c."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from membench.counters.group import Group, NativeCounters
from membench.declare.kernels import kernel_symbol
from membench.declare.steps import Function, Process
from membench.engine.cpu.shared_memory import CONTROL_ADDRESS, CONTROL_BYTES, SharedArena, map_file
from membench.engine.cpu.team import Job, Recording, Team
from membench.errors import BadInput, Crashed, Unavailable
from membench.native_library import library

_FAULT = struct.Struct("3Q")  # mb_fault, at the start of the control memory
_TEXT_BYTES, _LOOK_SECONDS = 1000, 0.1
_ADVICE: dict[int, str] = {
    signal.SIGILL: ": it uses an instruction that this CPU lacks, or reached a trap: check the flags",
    signal.SIGFPE: ": look for an integer division by zero",
    signal.SIGABRT: ": it called abort, or an assertion failed",
    signal.SIGKILL: ", perhaps for lack of memory",
}


class Host(Team):
    """Its output goes to standard error. `control` is the file of the memory that holds each job."""

    def __init__(
        self, process: Process, cpus: Sequence[int], origin: int, control: int, limit: float
    ) -> None:
        self._process, self._limit = process, limit
        self._libraries: dict[Path, int] = {}
        self._addresses: dict[object, int] = {}
        self._free, self._paused, self._handle, self._done = 0, False, None, -1
        self.arena: SharedArena | None = None
        self.state: Any = None  # what the process's `start` returned
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        engine = Path(library()._name)
        command = [*(process.command or [engine.with_name("membench-host")]), engine, str(theirs.fileno())]
        with theirs:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()], process_group=0
            )
        self.pid = self._child.pid
        try:
            self._start(control)
            super().__init__(cpus[: process.threads], origin)
        except BaseException:
            self.close()
            raise

    def _start(self, control: int) -> None:
        """The libraries come before the threads, which inherit the floating-point mode that they set."""
        ctypes.memset(CONTROL_ADDRESS, 0, _FAULT.size)
        map_file(self.call, self._share(control), CONTROL_ADDRESS, CONTROL_BYTES)
        self.call("mb_watch_faults", CONTROL_ADDRESS)
        self.call("mb_request_amx")
        for path in self._process.libraries:
            self._libraries[path] = self.call("mb_load", self._text(path))
            if not self._libraries[path]:
                problem = self.call(
                    "strncpy", self._text(" " * _TEXT_BYTES), self.call("dlerror"), _TEXT_BYTES
                )
                raise BadInput(
                    f"{os.fsdecode(ctypes.string_at(problem))}: it must be a shared library for this "
                    "machine, and the libraries that it needs must be in its run path (link with "
                    "-Wl,-rpath,FOLDER) or in LD_LIBRARY_PATH"
                )

    def call(self, function: str, *words: int, descriptors: Sequence[int] = ()) -> int:
        """Calls a C function of membench or of the C library on the host's main thread."""
        if self._paused:
            self._signal(signal.SIGCONT)
            self._paused = False
        request = struct.pack("6q64s", *words, *[0] * (6 - len(words)), function.encode())
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self._socket, [request], descriptors)
            if not self._is_readable(self._socket.fileno(), self._limit):
                self._fail(f"did not load within {self._limit:g} s")
            if reply := self._socket.recv(16):
                result, errno = struct.unpack("2q", reply)
                ctypes.set_errno(errno)
                return int(result)
        self._report_end()

    def _share(self, descriptor: int) -> int:
        return self.call("", descriptors=[descriptor])

    def _new(self, kind: Any) -> Any:
        """Until the next job. No two objects share a pair of lines."""
        address, size = CONTROL_ADDRESS + mmap.PAGESIZE + self._free, ctypes.sizeof(kind)
        self._free += size + -size % 256
        if address + size > CONTROL_ADDRESS + CONTROL_BYTES:
            raise Unavailable("a round of this plan has too many steps and samples: ask for fewer")
        ctypes.memset(address, 0, size)
        return kind.from_address(address)

    def _text(self, text: str | Path) -> int:
        encoded = os.fsencode(text) + b"\0"
        return int(ctypes.memmove(self._new(ctypes.c_char * len(encoded)), encoded, len(encoded)))

    def _address(self, code: Any, isas: Sequence[str] = ()) -> int:
        if not isinstance(code, str | Function):
            return super()._address(code)
        if (key := (code, *isas)) not in self._addresses:
            if isinstance(code, str):
                found = self.call("mb_find_built_in", self._text(kernel_symbol(code, *isas)))
            else:
                found = self.call("mb_find", self._libraries[code.library.binary()], self._text(code.name))
            self._addresses[key] = found
        return self._addresses[key]

    def attach(self, arena: SharedArena | None) -> None:
        """Maps its buffers, in place of the last ones."""
        if self.arena:
            self.arena.unmap_from(self.call)
        self.arena = arena
        if arena:
            files = {pages: self._share(descriptor) for pages, descriptor in arena.files.items()}
            arena.map_into(self.call, files, populate=True)
            for descriptor in files.values():
                self.call("close", descriptor)

    @contextlib.contextmanager
    def counting(self, group: Group) -> Iterator[NativeCounters]:
        descriptors = list(map(self._share, group.descriptors))
        native = NativeCounters(descriptors[0] if descriptors else -1, len(descriptors))
        for index, descriptor in enumerate(descriptors):
            if group.native.pages[index]:
                page = self.call("mmap", 0, mmap.PAGESIZE, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
                native.pages[index] = None if page == -1 else page
        yield native
        for descriptor, page in zip(descriptors, native.pages, strict=False) if self._handle else ():
            self.call("munmap", page or 0, mmap.PAGESIZE * bool(page))
            self.call("close", descriptor)

    def run(self, job: Job) -> Recording:
        self._free = 0
        recording = super().run(job)
        if self.arena and (address := self.arena.overwritten()):
            self._running = lambda: job.phases
            self._fail("stored outside its buffers", address)
        return recording

    def _is_readable(self, descriptor: int, seconds: float | None) -> bool:
        """Looks at the process meanwhile, since a child of its own may keep the socket open after it."""
        readable = select.poll()
        readable.register(descriptor, select.POLLIN)
        readable.register(self._socket, select.POLLIN)
        left = float("inf") if seconds is None else seconds
        while left > 0:
            ready = [each for each, _ in readable.poll(1000 * min(left, _LOOK_SECONDS))]
            if descriptor in ready:
                return True
            if ready or self._ending():
                self._report_end()
            left -= _LOOK_SECONDS
        return False

    def _ending(self, flags: int = os.WNOHANG) -> os.waitid_result | None:
        """Leaves the process unreaped, so that its group's number is still its own."""
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | flags)

    def _report_end(self) -> NoReturn:
        self._signal(signal.SIGKILL)  # too late to change the status of one that is ending
        ending = self._ending(0)
        assert ending
        number, address, is_overflow = _FAULT.unpack(ctypes.string_at(CONTROL_ADDRESS, _FAULT.size))
        if not number and ending.si_code == os.CLD_EXITED:
            self._fail(f"ended the process with status {ending.si_status}: a kernel must return")
        if is_overflow:
            self._fail("overflowed its stack: look for endless recursion, or raise 'ulimit -s'")
        number = number or ending.si_status
        advice = f" at address {address:#x}: check its pointers and its vectors' alignment"
        advice = _ADVICE.get(number, advice if number in (signal.SIGSEGV, signal.SIGBUS) else "")
        self._fail(f"crashed ({signal.strsignal(number)}){advice}", address)

    def _fail(self, cause: str, address: int = 0) -> NoReturn:
        steps = (step for phase in self._running() for step in phase.by_thread().values())
        names = dict.fromkeys(step.kernel.name for step in steps if isinstance(step.kernel, Function))
        subject = self._process.title or " or ".join(names) or "the experiment's code"
        if "mb_setup" in names:
            subject = f"the set-up of {subject}"
        if self.arena and (where := self.arena.strayed_from(address)):
            cause = f"went {where}: args->n counts bytes"
        self._abandon(None)
        crash = Crashed(f"{subject} {cause}")
        crash.address = address
        raise crash

    def _abandon(self, in_use: object) -> None:
        self._handle, self.arena = None, None
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def pause(self) -> None:
        """Stops any threads and processes of the user's, which could spin during other hosts' turns."""
        if self._handle:
            self._signal(signal.SIGSTOP)
            self._paused = True

    def close(self) -> None:
        try:
            with contextlib.suppress(Crashed):
                if self._handle:
                    self.call("fflush", 0)
        finally:
            self._abandon(None)
            self._child.wait()
            self._socket.close()
            if self._done >= 0:
                os.close(self._done)
