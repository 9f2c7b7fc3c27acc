"""A host: a freshly started process that runs a user's code on a team of its own. See native/host.c."""

from __future__ import annotations

import contextlib
import ctypes
import math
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
from membench.declare import symbols
from membench.declare.kernels import kernel_symbol
from membench.declare.steps import Function, Phase, Process
from membench.engine.cpu.shared_memory import CONTROL_ADDRESS, CONTROL_BYTES, SharedArena, map_file
from membench.engine.cpu.team import Job, Recording, Team
from membench.errors import BadInput, Crashed, Unavailable
from membench.native_library import call_here, library

_FAULT = struct.Struct("3Q")  # mb_fault, at the start of the control memory
_TEXT_BYTES, _LOOK_SECONDS = 1000, 0.1
_ADVICE: dict[int, str] = {
    signal.SIGILL: ": it uses an instruction that this CPU lacks, or reached a trap: check the flags",
    signal.SIGFPE: ": look for an integer division by zero",
    signal.SIGABRT: ": it called abort, or an assertion failed",
    signal.SIGKILL: ", perhaps for lack of memory",
}


class _Baton(ctypes.Structure):
    _fields_ = (
        ("is_held", ctypes.c_int64),
        ("next", ctypes.c_void_p),
        ("group_before", ctypes.c_int32),
        ("group_after", ctypes.c_int32),
        ("arrived", ctypes.c_int64 * 16),  # room for any C library's sem_t
    )


def _room_for_thread_locals(libraries: Sequence[Path]) -> dict[str, str]:
    """The variables with which glibc lets them lie where a program's do. Without any, none is needed."""
    needed = sum(map(symbols.thread_local_bytes, libraries))
    tunables = [os.environ.get("GLIBC_TUNABLES"), f"glibc.rtld.optional_static_tls={needed + mmap.PAGESIZE}"]
    return {"GLIBC_TUNABLES": ":".join(filter(None, tunables))} if needed else {}


class Host(Team):
    """Its output goes to standard error. `control` is the file of the memory that holds each job."""

    _used = 0  # bytes of that memory, which all hosts share

    def __init__(
        self, process: Process, cpus: Sequence[int], origin: int, control: int, limit: float
    ) -> None:
        self._process, self._limit = process, limit
        self._libraries: dict[Path, int] = {}
        self._addresses: dict[object, int] = {}
        self._handle, self._done = None, -1
        self._ring: Sequence[Host] = [self]  # those that it is taking turns with
        self._baton = _Baton()
        self.arena: SharedArena | None = None
        self.state: Any = None  # what the process's `start` returned
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        engine = Path(library()._name)
        command = [*(process.command or [engine.with_name("membench-host")]), engine, str(theirs.fileno())]
        environment = os.environ | ({} if process.command else _room_for_thread_locals(process.libraries))
        with theirs:
            files: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": 2, "pass_fds": [theirs.fileno()]}
            self._child = subprocess.Popen(command, env=environment, process_group=0, **files)
        self.pid = self._child.pid
        try:
            self._start(control)
            super().__init__(cpus[: process.threads], origin)
        except BaseException:
            self.close()
            raise

    def _start(self, control: int) -> None:
        """The libraries come before the threads, which inherit the floating-point mode that they set."""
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
        self.resume()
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
        address, size = CONTROL_ADDRESS + mmap.PAGESIZE + Host._used, ctypes.sizeof(kind)
        Host._used += size + -size % 256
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
        for descriptor, page in zip(descriptors, native.pages, strict=False) if self._is_idle else ():
            self.call("munmap", page or 0, mmap.PAGESIZE * bool(page))
            self.call("close", descriptor)

    @staticmethod
    def run_together(hosts: Sequence[Host], jobs: Sequence[Job]) -> list[Recording]:
        """The hosts take turns in this order, on the same CPUs. Each job has the same number of turns."""
        Host._used = 0
        batons = [[host._new(_Baton) for _ in host.cpus] for host in hosts]
        groups = [host.pid if host.has_other_threads else 0 for host in hosts]
        for at, host in enumerate(hosts):
            after, host._ring, host._baton = (at + 1) % len(hosts), hosts, batons[at][0]
            for baton, following in zip(batons[at], batons[after], strict=True):
                baton.next = ctypes.addressof(following)
                call_here("sem_init", ctypes.addressof(baton.arrived), True, 0)
            host._baton.group_before, host._baton.group_after = groups[at - 1], groups[after]
        finishes = [
            Team.start(host, job, own if hosts[1:] else ())
            for host, job, own in zip(hosts, jobs, batons, strict=True)
        ]
        for host in hosts[1:]:
            host.pause()
        for baton in batons[0]:
            call_here("sem_post", ctypes.addressof(baton.arrived))
        for host, job in zip(hosts[::-1], jobs[::-1], strict=True):
            host.resume()
            host.wait(job)
        recordings, arena = [finish() for finish in finishes], hosts[0].arena
        for host in hosts:
            host._ring = [host]
        if address := arena.overwritten() if arena else 0:
            for host, job in zip(hosts, jobs, strict=True) if hosts[1:] else ():
                host.run(job)  # alone, so that the error names the right one
            hosts[0]._fail("stored outside its buffers", address, jobs[0].phases)
        return recordings

    def run(self, job: Job) -> Recording:
        return self.run_together([self], [job])[0]

    def progress(self) -> list[list[int]]:
        return [lane for host in self._ring for lane in Team.progress(host)]

    def _hang(self, cause: str) -> NoReturn:
        next((host for host in self._ring if host._baton.is_held), self)._fail(cause)

    def _is_readable(self, descriptor: int, seconds: float | None) -> bool:
        """Looks at the processes meanwhile: a child of one may keep its socket open after it."""
        readable = select.poll()
        for each in (descriptor, *(host._socket.fileno() for host in self._ring)):
            readable.register(each, select.POLLIN)
        left = math.inf if seconds is None else seconds
        while left > 0:
            ready = [each for each, _ in readable.poll(1000 * min(left, _LOOK_SECONDS))]
            if descriptor in ready:
                return True
            for host in self._ring:
                if host._socket.fileno() in ready or host._ending():
                    host._report_end()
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
        ctypes.memset(CONTROL_ADDRESS, 0, _FAULT.size)
        if not number and ending.si_code == os.CLD_EXITED:
            self._fail(f"ended the process with status {ending.si_status}: a kernel must return")
        if is_overflow:
            self._fail("overflowed its stack: look for endless recursion, or raise 'ulimit -s'")
        number = number or ending.si_status
        advice = f" at address {address:#x}: check its pointers and its vectors' alignment"
        advice = _ADVICE.get(number, advice if number in (signal.SIGSEGV, signal.SIGBUS) else "")
        self._fail(f"crashed ({signal.strsignal(number)}){advice}", address)

    def _fail(self, cause: str, address: int = 0, phases: Sequence[Phase] = ()) -> NoReturn:
        if self._job:
            phases = [self._job.phases[at] for at, _ in Team.progress(self)]
        steps = (step for phase in phases for step in phase.by_thread().values())
        names = dict.fromkeys(step.kernel.name for step in steps if isinstance(step.kernel, Function))
        subject = self._process.title or " or ".join(names) or "the experiment's code"
        if self._done < 0:
            subject = f"loading {subject}"
        if "mb_setup" in names:
            subject = f"the set-up of {subject}"
        if self.arena and (where := self.arena.strayed_from(address)):
            cause = f"went {where}: check its element type, and that no size in bytes is taken for a count"
        self._abandon()
        crash = Crashed(f"{subject} {cause}")
        crash.address = address
        raise crash

    def _abandon(self) -> None:
        self._handle, self.arena = None, None
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    @property
    def _is_idle(self) -> bool:
        return bool(self._handle) and not self._job

    @property
    def has_other_threads(self) -> bool:
        return len(os.listdir(f"/proc/{self.pid}/task")) > 1 + len(self.cpus)

    def pause(self) -> None:
        """Stops any threads of the user's, which could spin during other hosts' turns."""
        if self._handle and self.has_other_threads:
            self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        try:
            with contextlib.suppress(Crashed):
                if self._is_idle:
                    self.call("fflush", 0)
        finally:
            self._abandon()
            self._child.wait()
            self._socket.close()
            if self._done >= 0:
                os.close(self._done)
