"""The pinned C threads: phases go in, timings come out. The structures mirror native/engine.h."""

import contextlib
import ctypes
import os
import select
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, addressof, c_int32, c_int64, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any, NoReturn

from membench.counters.group import Group, NativeCounters
from membench.declare.kernels import kernel_address
from membench.declare.lasting import WINDOW_SECONDS, Lasting
from membench.declare.steps import MOST_INTEGERS, MOST_POINTERS, Phase, Step, Timing
from membench.engine.cpu.clock import clock
from membench.engine.cpu.witness import READING, Witness, new_witness
from membench.errors import CheckFailed, Unavailable
from membench.lazy import Array, np
from membench.native_library import call_here
from membench.schema.units import format_cpus

_RECORD_WORDS = 6
LONG_PASS_NS = 2e6  # refilling a core's own caches is a small part of so long a pass
_APART_WORDS = 32  # between two threads' records, so that they share no line
_CANCEL_WAIT_SECONDS = 0.2
_LOOKS_AT_A_HANG = 5
_LOOK_IN_SECONDS = 0.5  # on a lasting load, if anyone is watching
# What a kernel that outlived an interruption may still be using.
_abandoned: list[object] = []


class _Step(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("pointers", c_void_p * MOST_POINTERS),
        ("integers", c_int64 * MOST_INTEGERS),
        ("cancel", c_void_p),
        ("calls", c_uint64),
        ("period_ticks", c_uint64),
        ("phase", c_int32),
        ("background", c_int32),
        ("joins", c_int64),
        ("records", c_void_p),
    )


class _Phase(ctypes.Structure):
    _fields_ = (("timed", c_int32), ("foreground_steps", c_int32))


class _Lane(ctypes.Structure):
    _fields_ = (
        ("steps", POINTER(_Step)),
        ("step_count", c_int64),
        ("counters", c_void_p),
        ("readings", c_void_p),
        ("witness", c_void_p),
        ("progress", POINTER(c_int64)),
        ("baton", c_void_p),
    )


class _Lasting(ctypes.Structure):
    _fields_ = (
        ("window_ticks", c_uint64),
        ("total_ticks", c_uint64),
        ("least_window_ticks", c_uint64),
        ("stopped", c_int64),
    )


class _Program(ctypes.Structure):
    _fields_ = (
        ("phases", POINTER(_Phase)),
        ("phase_count", c_int64),
        ("lanes", POINTER(_Lane)),
        ("least_samples", c_int64),
        ("most_samples", c_int64),
        ("turns", c_int64),
        ("lead_in", c_int64),
        ("summed_passes", c_int64),
        ("warm_passes", c_int64),
        ("warm_ticks", c_uint64),
        ("budget_ticks", c_uint64),
        ("wait_ticks", c_uint64),
        ("lead_ticks", c_uint64),
        ("long_ticks", c_uint64),
        ("lasting", _Lasting),
        ("samples_done", c_int64),
        ("waited_ticks", c_uint64),
        ("own_ticks", c_uint64),
    )


@dataclass(frozen=True)
class Sampling:
    """At least `least` samples, and up to `most` while `seconds` last, after `warm_ups` that are dropped."""

    least: int = 1
    most: int = 1
    seconds: float = 0
    warm_ups: int = 0
    warm_seconds: float = 0  # the warm-ups, if there are any, go on for at least this long
    wait_seconds: float = 0  # spent on warming up again after disturbances
    # A sample is the mean of so many `turns`, each of `summed_passes` after a `lead_in` of unrecorded ones.
    turns: int = 1
    lead_in: int = 0
    summed_passes: int = 1


@dataclass(frozen=True)
class Recording:
    timings: dict[tuple[Phase, int], Timing]
    counts: dict[tuple[Phase, int], Array]  # of counted steps: [sample, 2 + events]
    counted_shares: dict[tuple[Phase, int], Array]  # the step's part of the time counted
    readings: Array  # by thread and sample, with the fields of witness.READING
    waited_seconds: float
    own_seconds: float  # of all its turns
    cut_short: bool = False  # a lasting load was interrupted; the caller must pass that on


@dataclass(frozen=True)
class Job:
    phases: Sequence[Phase]
    isas: Sequence[str] = ()  # in which built-in kernels are looked for
    sampling: Sampling = Sampling()
    repeats: Mapping[Phase, int] = field(default_factory=dict)  # multiplies the calls of steady phases
    groups: Sequence[Group] = ()  # by thread
    counters: Sequence[NativeCounters] = ()  # the same, as the threads read them
    keep_alive: object = None  # what the kernels use
    witnesses: Sequence[Witness] = ()  # by thread; they are written to
    hang_seconds: float | None = None
    lasting: Lasting | None = None  # its windows are the samples
    on_moved: Callable[[int], None] | None = None  # is told now and then of the load's bytes so far


class Team:
    """One sleeping thread on each of `cpus`. Times count from the tick `origin`."""

    _job: Job | None = None  # while it runs

    def __init__(self, cpus: Sequence[int], origin: int, stay_awake: bool = False) -> None:
        self.cpus = tuple(cpus)
        self._origin = origin
        self._done = os.eventfd(0)
        listed = self._new(c_int32 * len(cpus))
        listed[:] = cpus
        created = self.call(
            "mb_team_create", addressof(listed), len(cpus), self._share(self._done), stay_awake
        )
        self._handle: int | None = created
        if not created:
            os.close(self._done)
            self._done = -1
            raise Unavailable(
                f"cannot start threads on CPUs {format_cpus(cpus)} ({os.strerror(ctypes.get_errno())}): "
                "check that they are online and allowed, and the limit on processes"
            )

    def call(self, function: str, *words: int) -> int:
        """Calls a C function in the team's process. This and the next few are what a Host does otherwise."""
        return call_here(function, *words)

    def _share(self, descriptor: int) -> int:
        return descriptor

    def _new(self, kind: Any) -> Any:
        """A zeroed ctypes object that the threads can reach, and take no page fault on."""
        made = kind()
        ctypes.memset(addressof(made), 0, ctypes.sizeof(made))
        return made

    def _address(self, code: Any, isas: Sequence[str] = ()) -> int:
        if isinstance(code, str):
            return kernel_address(code, *isas)
        return int(code() if callable(code) else code.address)

    def counting(self, group: Group) -> contextlib.AbstractContextManager[NativeCounters]:
        """The group as the threads read it."""
        return contextlib.nullcontext(group.native)

    def _is_readable(self, descriptor: int, seconds: float | None) -> bool:
        readable = select.poll()
        readable.register(descriptor, select.POLLIN)
        return bool(readable.poll(seconds and 1000 * seconds))

    def _hang(self, cause: str) -> NoReturn:
        raise CheckFailed(f"a timed call {cause}")

    def _abandon(self) -> None:
        """Ends the running job, or else leaves it what it uses."""
        if not self._job:
            return
        handle, self._handle = self._handle, None
        _abandoned.append(self)
        self.call("mb_team_cancel", handle or 0)
        if self._is_readable(self._done, _CANCEL_WAIT_SECONDS):
            self._handle = handle
            _abandoned.pop()

    def tid(self, thread: int) -> int:
        return self.call("mb_team_tid", self._handle or 0, thread)

    @property
    def abandoned(self) -> bool:
        """Whether a kernel is still running after an interruption."""
        return self._handle is None

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            self.call("mb_team_destroy", handle)
            os.close(self._done)

    def run(self, job: Job) -> Recording:
        try:
            finish = self.start(job)
            self.wait(job)
        except BaseException:
            self._abandon()
            raise
        return finish()

    def start(self, job: Job, batons: Sequence[Any] = ()) -> Callable[[], Recording]:
        """Gives the function that collects the results, once the job has ended."""
        sampling, threads = job.sampling, len(self.cpus)
        capacity = sampling.most + 1  # the last is for lead-ins
        steps: list[list[tuple[int, Phase, Step]]] = [[] for _ in range(threads)]
        phases = self._new(_Phase * len(job.phases))
        for index, phase in enumerate(job.phases):
            by_thread = phase.by_thread()
            foreground = sum(not step.background for step in by_thread.values())
            phases[index] = _Phase(phase.timed, foreground if foreground < len(by_thread) else 0)
            for thread, step in by_thread.items():
                steps[thread].append((index, phase, step))

        ticks_per_ns = clock().ticks_per_ns
        rate = job.lasting.gb_per_s if job.lasting else None
        ticks_per_byte = threads * ticks_per_ns / rate if rate else 0
        witnesses = list(map(self._copy, job.witnesses or map(new_witness, self.cpus)))
        readings = self._words(threads, 2 * capacity)[:, : 2 * capacity].view(READING)
        lanes = self._new(_Lane * threads)
        records: dict[tuple[Phase, int], Array] = {}
        counters: list[Any] = []
        for thread, lane in enumerate(lanes):
            events = job.counters[thread].events if job.counters else 0
            counted_words = _RECORD_WORDS + (2 + events if events else 0)
            storage = self._words(len(steps[thread]), capacity * counted_words)
            native_steps = self._new(_Step * len(steps[thread]))
            for native, row, (index, phase, step) in zip(native_steps, storage, steps[thread], strict=True):
                words = counted_words if phase.timed else _RECORD_WORDS
                own = row[: capacity * words].reshape(capacity, words)
                self._encode(native, step, job.isas, job.repeats.get(phase, 1))
                native.phase, native.joins = index, bool(phase.joins)
                native.records = records.setdefault((phase.joins or phase, thread), own).ctypes.data
                native.period_ticks = round(step.bytes * ticks_per_byte)
            counters.append(self._copy(job.counters[thread]) if events else None)
            lane.steps, lane.step_count = native_steps, len(native_steps)
            lane.counters = counters[thread] and addressof(counters[thread])
            lane.progress = self._new(c_int64 * _APART_WORDS)
            lane.baton = addressof(batons[thread]) if batons else None
            lane.readings = readings[thread].ctypes.data
            lane.witness = addressof(witnesses[thread])

        described = _Program(
            phases,
            len(phases),
            lanes,
            sampling.least,
            sampling.most,
            sampling.turns,
            sampling.lead_in,
            sampling.summed_passes,
            warm_passes=sampling.warm_ups,
            warm_ticks=int(sampling.warm_seconds * 1e9 * ticks_per_ns) if sampling.warm_ups else 0,
            budget_ticks=int(sampling.seconds * 1e9 * ticks_per_ns),
            wait_ticks=int(sampling.wait_seconds * 1e9 * ticks_per_ns),
            lead_ticks=0 if threads == 1 else int((1000 + 20 * threads) * ticks_per_ns),
            long_ticks=int(LONG_PASS_NS * ticks_per_ns),
            lasting=_encode_lasting(job.lasting, sampling.most),
        )
        program = self._copy(described)
        self._job, self._program, self._records = job, program, records
        self._in_use: object = (described, readings, witnesses, counters)
        self.call("mb_team_start", self._handle or 0, addressof(program))

        def finish() -> Recording:
            os.eventfd_read(self._done)
            self._job, self._in_use = None, ()
            for given, written in zip(job.witnesses, witnesses, strict=False):
                ctypes.memmove(addressof(given), addressof(written), ctypes.sizeof(given))
            joined = Counter(phase.joins or phase for phase in job.phases)
            passes = {key: sampling.turns * sampling.summed_passes * joined[key[0]] for key in records}
            taken = {key: record[: program.samples_done].copy() for key, record in records.items()}
            counted = {key: record for key, record in taken.items() if record.shape[1] > _RECORD_WORDS}
            return Recording(
                {key: self._timing(record, passes[key]) for key, record in taken.items()},
                {key: record[:, _RECORD_WORDS:] / passes[key] for key, record in counted.items()},
                {key: _counted_share(record) for key, record in counted.items()},
                readings[:, : program.samples_done].copy(),
                program.waited_ticks / ticks_per_ns / 1e9,
                program.own_ticks / ticks_per_ns / 1e9,
                bool(program.lasting.stopped),
            )

        return finish

    def _copy(self, structure: Any) -> Any:
        copy = self._new(type(structure))
        ctypes.memmove(addressof(copy), addressof(structure), ctypes.sizeof(copy))
        return copy

    def _words(self, rows: int, words: int) -> Array:
        memory = self._new(c_uint64 * (rows * (words + _APART_WORDS)))
        return np.frombuffer(memory, np.uint64).reshape(rows, words + _APART_WORDS)

    def _encode(self, native: _Step, step: Step, isas: Sequence[str], repeats: int) -> None:
        native.kernel = self._address(step.kernel, isas)
        native.pointers[: len(step.pointers)] = [self._address(each, isas) for each in step.pointers]
        native.integers[: len(step.integers)] = [int(integer) for integer in step.integers]
        native.calls, native.background = step.calls * repeats, step.background

    def progress(self) -> list[list[int]]:
        """For each thread, the phase of its latest step, and how many steps it has begun."""
        return [lane.progress[:2] for lane in self._program.lanes[: len(self.cpus)]]

    def wait(self, job: Job) -> None:
        """Sleeps, so that no Python competes with the threads. The limit counts looks, not seconds, so
        Ctrl-Z does not trip it."""
        if job.lasting:
            return self._await_load(job)
        limit, progress, fruitless_looks = job.hang_seconds, None, 0
        while not self._is_readable(self._done, limit and limit / _LOOKS_AT_A_HANG):
            before, progress = progress, self.progress()
            fruitless_looks = fruitless_looks + 1 if progress == before else 0
            if fruitless_looks == _LOOKS_AT_A_HANG:
                self._hang(
                    f"did not return within {limit:g} s. If it waits for other threads, give --team "
                    "and --threads; if it is that slow, raise --call-limit, or a plan's hang_seconds"
                )

    def _await_load(self, job: Job) -> None:
        """An interruption ends the load in good order."""
        steps = [(phase, *item) for phase in job.phases if phase.timed for item in phase.by_thread().items()]
        try:
            while job.on_moved and not self._is_readable(self._done, _LOOK_IN_SECONDS):
                job.on_moved(sum(s.bytes * int(self._records[phase, t][:, 2].sum()) for phase, t, s in steps))
            self._is_readable(self._done, None)
        except KeyboardInterrupt:
            self._program.lasting.stopped = True
            self._is_readable(self._done, None)

    def _timing(self, record: Array, passes: int) -> Timing:
        ticks, ticks_per_ns = record[:, :2].view(np.int64), clock().ticks_per_ns
        start_ns = (ticks[:, 0] - self._origin) / ticks_per_ns
        time_ns = (ticks[:, 1] - ticks[:, 0]) / ticks_per_ns / passes
        calls, longest_ns = record[:, 2] // passes, record[:, 5] / ticks_per_ns
        return Timing(start_ns, time_ns, calls, record[:, 3], np.full(len(record), passes), longest_ns)


def _encode_lasting(lasting: Lasting | None, windows: int) -> _Lasting:
    if not lasting:
        return _Lasting()
    window = lasting.seconds / windows
    times = (window, lasting.seconds, min(window, WINDOW_SECONDS))
    return _Lasting(*(int(seconds * 1e9 * clock().ticks_per_ns) for seconds in times))


def _counted_share(record: Array) -> Array:
    start, end, _, _, counted_from, _ = record[:, :_RECORD_WORDS].view(np.int64).T
    return np.maximum(end - start, 1) / np.maximum(end - counted_from, 1)
