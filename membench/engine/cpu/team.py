"""The pinned C threads: phases go in, timings come out. The structures mirror native/engine.h."""

from __future__ import annotations

import ctypes
import functools
import os
import select
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from membench.declare.kernels import kernel_address
from membench.declare.lasting import WINDOW_SECONDS, Lasting
from membench.declare.steps import MOST_INTEGERS, MOST_POINTERS, Phase, Step, Timing
from membench.engine.cpu.clock import clock
from membench.engine.cpu.witness import TESTIMONY, Witness, new_witness
from membench.errors import CheckFailed, Unavailable
from membench.lazy import np
from membench.native_library import library
from membench.schema.units import format_cpus

_RECORD_WORDS = 5
_LONG_PASS_NS = 2e6  # refilling a core's own caches is a small part of so long a pass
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
        ("records", c_void_p),
    )


class _Phase(ctypes.Structure):
    _fields_ = (("timed", c_int32), ("foreground_steps", c_int32))


class _Lane(ctypes.Structure):
    _fields_ = (
        ("steps", POINTER(_Step)),
        ("step_count", c_int64),
        ("counters", c_void_p),
        ("testimonies", c_void_p),
        ("witness", c_void_p),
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
        ("warm_passes", c_int64),
        ("warm_ticks", c_uint64),
        ("budget_ticks", c_uint64),
        ("patience_ticks", c_uint64),
        ("lead_ticks", c_uint64),
        ("long_ticks", c_uint64),
        ("lasting", _Lasting),
        ("samples_done", c_int64),
        ("waited_ticks", c_uint64),
    )


@dataclass(frozen=True)
class Sampling:
    """At least `least` samples, and up to `most` while `seconds` last, after `warm_ups` that are dropped."""

    least: int = 1
    most: int = 1
    seconds: float = 0
    warm_ups: int = 0
    warm_seconds: float = 0  # the warm-ups, if there are any, go on for at least this long
    patience_seconds: float = 0  # spent on warming up again after disturbances


@dataclass(frozen=True)
class Recording:
    timings: dict[tuple[Phase, int], Timing]
    counts: dict[tuple[Phase, int], NDArray[np.uint64]]  # of counted steps: [sample, 2 + events]
    counted_shares: dict[tuple[Phase, int], NDArray[np.float64]]  # the step's part of the time counted
    testimonies: NDArray[Any]  # by thread and sample, with the fields of witness.TESTIMONY
    waited_seconds: float
    cut_short: bool = False  # a lasting load was interrupted; the caller must pass that on


@dataclass(frozen=True)
class Job:
    phases: Sequence[Phase]
    isas: Sequence[str] = ()  # in which built-in kernels are looked for
    sampling: Sampling = Sampling()
    repeats: Mapping[Phase, int] = field(default_factory=dict)  # multiplies the calls of steady phases
    counters: Sequence[Any] = ()  # by thread, an mb_counters structure
    keep_alive: object = None  # what the kernels use
    witnesses: Sequence[Witness] = ()  # by thread; they are written to
    hang_seconds: float | None = None
    lasting: Lasting | None = None  # its windows are the samples
    on_moved: Callable[[int], None] | None = None  # is told now and then of the load's bytes so far


class Team:
    """One sleeping thread on each of `cpus`. Times count from the tick `origin`."""

    def __init__(self, cpus: Sequence[int], origin: int, stay_awake: bool = False) -> None:
        self.cpus = tuple(cpus)
        self._origin = origin
        self._done = os.eventfd(0)
        self._handle = _engine().mb_team_create(
            (c_int32 * len(cpus))(*cpus), len(cpus), self._done, stay_awake
        )
        if not self._handle:
            os.close(self._done)
            raise Unavailable(
                f"cannot start threads on CPUs {format_cpus(cpus)} ({os.strerror(ctypes.get_errno())}): "
                "check that they are online and allowed, and the limit on processes"
            )

    def tid(self, thread: int) -> int:
        return int(_engine().mb_team_tid(self._handle, thread))

    @property
    def abandoned(self) -> bool:
        """Whether a kernel is still running after an interruption."""
        return self._handle is None

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            _engine().mb_team_destroy(handle)
            os.close(self._done)

    def run(self, job: Job) -> Recording:
        sampling, threads = job.sampling, len(self.cpus)
        capacity = sampling.most
        steps: list[list[tuple[int, Phase, Step]]] = [[] for _ in range(threads)]
        phases = (_Phase * len(job.phases))()
        for index, phase in enumerate(job.phases):
            by_thread = phase.by_thread()
            foreground = sum(not step.background for step in by_thread.values())
            phases[index] = _Phase(phase.timed, foreground if foreground < len(by_thread) else 0)
            for thread, step in by_thread.items():
                steps[thread].append((index, phase, step))

        ticks_per_ns = clock().ticks_per_ns
        rate = job.lasting.gb_per_s if job.lasting else None
        ticks_per_byte = threads * ticks_per_ns / rate if rate else 0
        witnesses = job.witnesses or [new_witness(cpu) for cpu in self.cpus]
        testimonies = _touched(threads, 2 * capacity)[:, : 2 * capacity].view(TESTIMONY)
        lanes = (_Lane * threads)()
        records: dict[tuple[Phase, int], NDArray[np.uint64]] = {}
        for thread, lane in enumerate(lanes):
            events = job.counters[thread].events if job.counters else 0
            counted_words = _RECORD_WORDS + (2 + events if events else 0)
            storage = _touched(len(steps[thread]), capacity * counted_words)
            native_steps = (_Step * len(steps[thread]))()
            for native, row, (index, phase, step) in zip(native_steps, storage, steps[thread], strict=True):
                words = counted_words if phase.timed else _RECORD_WORDS
                records[phase, thread] = row[: capacity * words].reshape(capacity, words)
                _encode(native, step, job.isas, job.repeats.get(phase, 1))
                native.phase, native.records = index, row.ctypes.data
                native.period_ticks = round(step.bytes * ticks_per_byte)
            counters = ctypes.addressof(job.counters[thread]) if events else None
            lane.steps, lane.step_count, lane.counters = native_steps, len(native_steps), counters
            lane.testimonies = testimonies[thread].ctypes.data
            lane.witness = ctypes.addressof(witnesses[thread])

        program = _Program(
            phases,
            len(phases),
            lanes,
            sampling.least,
            capacity,
            warm_passes=sampling.warm_ups,
            warm_ticks=int(sampling.warm_seconds * 1e9 * ticks_per_ns) if sampling.warm_ups else 0,
            budget_ticks=int(sampling.seconds * 1e9 * ticks_per_ns),
            patience_ticks=int(sampling.patience_seconds * 1e9 * ticks_per_ns),
            lead_ticks=0 if threads == 1 else int((1000 + 20 * threads) * ticks_per_ns),
            long_ticks=int(_LONG_PASS_NS * ticks_per_ns),
            lasting=_encode_lasting(job.lasting, capacity),
        )

        def look_in() -> None:
            assert job.on_moved
            timed = [
                (phase, *item) for phase in job.phases if phase.timed for item in phase.by_thread().items()
            ]
            job.on_moved(
                sum(step.bytes * int(records[phase, thread][:, 2].sum()) for phase, thread, step in timed)
            )

        def wait(finished: select.poll) -> None:
            if job.lasting:
                _await_load(finished, program.lasting, look_in if job.on_moved else None)
            else:
                self._await(finished, job.hang_seconds)

        self._execute(program, (job, records, testimonies, witnesses), wait)

        taken = {key: record[: program.samples_done] for key, record in records.items()}
        counted = {key: record for key, record in taken.items() if record.shape[1] > _RECORD_WORDS}
        return Recording(
            {key: self._timing(record) for key, record in taken.items()},
            {key: record[:, _RECORD_WORDS:] for key, record in counted.items()},
            {key: _counted_share(record) for key, record in counted.items()},
            testimonies[:, : program.samples_done],
            program.waited_ticks / ticks_per_ns / 1e9,
            bool(program.lasting.stopped),
        )

    def _execute(self, program: _Program, in_use: object, wait: Callable[[select.poll], None]) -> None:
        """Sleeps, so that no Python competes with the workers, until they finish or a signal comes."""
        finished = select.poll()
        finished.register(self._done, select.POLLIN)
        try:
            _engine().mb_team_start(self._handle, ctypes.byref(program))
            wait(finished)
        except BaseException:
            handle, self._handle = self._handle, None
            _abandoned.append((program, in_use))
            _engine().mb_team_cancel(handle)
            if finished.poll(_CANCEL_WAIT_SECONDS * 1000):
                self._handle = handle
                _abandoned.pop()
            raise
        os.eventfd_read(self._done)

    def _await(self, finished: select.poll, hang_seconds: float | None) -> None:
        """Looks are counted, so time spent suspended by Ctrl-Z is not."""
        barriers, fruitless_looks = None, 0
        while not finished.poll(hang_seconds and 1000 * hang_seconds / _LOOKS_AT_A_HANG):
            before, barriers = barriers, _engine().mb_team_barriers(self._handle)
            fruitless_looks = fruitless_looks + 1 if barriers == before else 0
            if fruitless_looks == _LOOKS_AT_A_HANG:
                raise CheckFailed(
                    f"a timed call did not return within {hang_seconds:g} s: look for a wait that depends on "
                    "what earlier calls left behind, or raise --call-limit"
                )

    def _timing(self, record: NDArray[np.uint64]) -> Timing:
        ticks, ticks_per_ns = record[:, :2].view(np.int64), clock().ticks_per_ns
        start_ns = (ticks[:, 0] - self._origin) / ticks_per_ns
        return Timing(start_ns, (ticks[:, 1] - ticks[:, 0]) / ticks_per_ns, record[:, 2], record[:, 3])


def _await_load(finished: select.poll, load: _Lasting, look_in: Callable[[], None] | None) -> None:
    """An interruption ends the load in good order."""
    try:
        while look_in and not finished.poll(_LOOK_IN_SECONDS * 1000):
            look_in()
        finished.poll()
    except KeyboardInterrupt:
        load.stopped = True
        finished.poll()


def _encode_lasting(lasting: Lasting | None, windows: int) -> _Lasting:
    if not lasting:
        return _Lasting()
    window = lasting.seconds / windows
    times = (window, lasting.seconds, min(window, WINDOW_SECONDS))
    return _Lasting(*(int(seconds * 1e9 * clock().ticks_per_ns) for seconds in times))


def _encode(native: _Step, step: Step, isas: Sequence[str], repeats: int) -> None:
    native.kernel = kernel_address(step.kernel, *isas) if isinstance(step.kernel, str) else step.kernel()
    native.pointers[: len(step.pointers)] = [p() if callable(p) else p.address for p in step.pointers]
    native.integers[: len(step.integers)] = [int(integer) for integer in step.integers]
    native.calls, native.background = step.calls * repeats, step.background


def _touched(rows: int, words: int) -> NDArray[np.uint64]:
    """Written once here, so that the workers take no page fault on it."""
    return np.full((rows, words + _APART_WORDS), 0, np.uint64)


def _counted_share(record: NDArray[np.uint64]) -> NDArray[np.float64]:
    start, end, _, _, counted_from = record[:, :_RECORD_WORDS].view(np.int64).T
    return np.maximum(end - start, 1) / np.maximum(end - counted_from, 1)


@functools.cache
def _engine() -> ctypes.CDLL:
    engine = library()
    engine.mb_team_create.argtypes = (c_void_p, c_int64, c_int32, c_int32)
    engine.mb_team_create.restype = c_void_p
    engine.mb_team_tid.argtypes = (c_void_p, c_int64)
    engine.mb_team_start.argtypes = (c_void_p, c_void_p)
    engine.mb_team_barriers.argtypes = (c_void_p,)
    engine.mb_team_cancel.argtypes = engine.mb_team_destroy.argtypes = (c_void_p,)
    return engine
