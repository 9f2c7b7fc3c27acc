"""A kernel's roofs: the best built-in streaming loop and the multipliers' peak, which take turns with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from membench.declare import Placed, Point, state_phases
from membench.declare.steps import Part, Phase, Process, Run, Step, Timings, Turn
from membench.errors import Unavailable
from membench.kernel.arguments import Arguments
from membench.kernel.calls import Call
from membench.kernel.teams import span
from membench.lazy import np
from membench.schema.isas import VECTOR_ISAS
from membench.suite.hierarchy.bandwidth import variants
from membench.suite.hierarchy.common.streaming import LINE, OPERATIONS, SLACK, Arrays

METRICS = ("share_of_roof", "bandwidth_roof")
COMPUTE_METRICS = ("compute_roof", "flops_per_byte")
_WRITTEN_SHARES = {"read": 0, "triad": 1 / 3, "copy": 1 / 2, "write": 1}
_PEAK_FLOPS = 21 << 19  # whole iterations for every vector width and number of chains
_PAGE = 4096
_STEADY_BYTES = 1 << 20
_MOST_SHARE = 1.25  # no tuning beats the built-in loops by more, so the kernel does less than was counted


@dataclass(frozen=True)
class Traffic:
    """`moved` is the declared bytes of a call, whose buffers `sharers` threads divide among them."""

    arguments: Arguments
    written: Sequence[str]
    moved: int
    sharers: int
    is_steady: bool  # nothing is done between two calls

    @property
    def written_share(self) -> float:
        return sum(self.arguments.sizes[name] for name in self.written) / self.arguments.total_bytes

    @property
    def counts_written_twice(self) -> bool:
        """Whether `moved` is better explained as passes that both read and write the written buffers."""

        def misfit(per_pass: float) -> float:
            passes = self.moved / self.arguments.total_bytes / per_pass
            return abs(passes - max(1, round(passes)))

        twice, once = misfit(1 + self.written_share), misfit(1)
        return twice < once or (twice == once and self.written_share == 1)

    def operation(self) -> str:
        name = min(_WRITTEN_SHARES, key=lambda name: abs(_WRITTEN_SHARES[name] - self.written_share))
        return "update" if name == "write" and self.counts_written_twice else name

    def states(self, arrays: int, writes: bool) -> list[str]:
        """Those of the kernel's largest buffers: of a written one for the first array, then of the others."""
        sizes, written = self.arguments.sizes, self.written if writes else ()
        by_size = sorted(sizes, key=sizes.__getitem__, reverse=True)
        outputs = [name for name in by_size if name in written][:1]
        inputs = cycle([name for name in by_size if name not in written] or by_size)
        names = [*outputs, *(next(inputs) for _ in range(arrays - len(outputs)))]
        return [self.arguments.states[name] for name in names]


class Roofs:
    """Loops over as many bytes as the kernel has, as often, in the same states, with a like share written.

    Every loop shape takes turns at first. Each round drops the slower half, down to two. A separate trial
    would favour whichever shape met a quiet moment, and a roof that is too low flatters the kernel.
    """

    def __init__(self, call: Call, traffic: Traffic, with_peak: bool) -> None:
        point = self._point = call.point
        own_threads = self._own_threads = call.own_threads if len(call.callers) < point.threads else None
        self._call, self._library = call, call.version.builds[0]
        arguments, name = traffic.arguments, traffic.operation()
        operation = OPERATIONS[name]
        count = len(operation.inputs)
        size = max(arguments.total_bytes // traffic.sharers, LINE * 3)
        self._stride = -(-(size + SLACK) // _PAGE) * _PAGE
        threads = [Arrays(operation, memory) for memory in self._memories(size + SLACK)]
        self._setup = [self._phase([arrays.fill(index) for arrays in threads]) for index in range(count)]

        states = traffic.states(count, writes=name != "read")
        placements = [
            Placed(part, state, 0 if own_threads else thread)
            for thread, arrays in enumerate(threads)
            for part, state in zip(arrays.parts, states, strict=True)
        ]
        preparation = state_phases(point, placements)
        # Where the kernel counts a buffer as both read and written, so does its roof.
        twice = name != "read" and traffic.counts_written_twice
        per_pass = threads[0].length * (count + twice)
        passes = max(1, round(traffic.moved / traffic.sharers / per_pass))
        if traffic.is_steady:  # what a call itself costs is no part of the roof
            passes = max(passes, _STEADY_BYTES // per_pass)
        self._streamed_bytes = point.threads * passes * per_pass

        may_stream = name != "read" and not twice and (size > point.l2 or states[0] in ("flushed", "evicted"))
        with_isa = replace(point, values={**point.values, "isa": _best_isa(point)})
        self._rivals: list[_Loop] = []
        for case in [name, f"{name}-stream"] if may_stream else [name]:
            for shape in variants(with_isa, point, case, size):
                kernel = f"bandwidth_{case}_{shape}"
                steps = [Step(kernel, arrays.parts, [arrays.length, passes]) for arrays in threads]
                timed = self._phase(steps, timed=True, steady=traffic.is_steady)
                self._rivals.append(_Loop(f"roof: {case} {shape}", [*preparation, timed]))
        self._multiplying = self._phase([_peak(arguments)] * point.threads, timed=True) if with_peak else None

    def turns(self, run: Run) -> list[Turn]:
        """Each in a process of its own, which holds the kernel only if its OpenMP threads are needed."""
        call, turns = self._call, []
        openmp = Step("pointer", [replace(call.function, name="GOMP_parallel")])
        if self._own_threads and not call.ask(run, openmp)[0]:
            raise Unavailable(
                "--roofline cannot put its own loops on threads that the kernel starts without OpenMP: "
                "let --team start the threads, and divide the work by MB_THREAD"
            )
        for phases in [
            *(loop.phases for loop in self._rivals),
            *([[self._multiplying]] if self._multiplying else []),
        ]:
            process = Process((), call.process.threads, "the roof", (self, phases[-1]))
            if self._own_threads:
                (other := call.apart(process)).begin_round(run, 0)
                process = other.process
            turns.append(Turn(process, phases, phases[-1]))
        run(process, self._setup)
        return turns

    def rank(self, timings: Timings) -> None:
        """After a round, and before its `columns`."""
        for loop in self._rivals:
            loop.score += np.log(np.median(_rate(timings, loop.phases[-1], self._streamed_bytes)))
        self._rivals.sort(key=lambda loop: loop.score, reverse=True)
        del self._rivals[max(2, (len(self._rivals) + 1) // 2) :]

    def columns(self, timings: Timings, kernel: Phase) -> dict[str, Any]:
        """For the rows of `kernel`, each sample against the roofs that were measured beside it."""
        steps, best = kernel.by_thread().values(), self._rivals[0]
        moved, flops = sum(step.bytes for step in steps), sum(step.ops for step in steps)
        bandwidth = _rate(timings, best.phases[-1], self._streamed_bytes)
        share = _rate(timings, kernel, moved) / bandwidth
        columns = {"variant": best.name, "bandwidth_roof": bandwidth, "share_of_roof": share}
        if self._multiplying:
            peak = _rate(timings, self._multiplying, self._point.threads * _PEAK_FLOPS)
            share = np.maximum(share, _rate(timings, kernel, flops) / peak)
            columns |= {"compute_roof": peak, "flops_per_byte": flops / moved, "share_of_roof": share}
        if np.median(share) > _MOST_SHARE:
            columns["share_of_roof"] = np.nan
        return columns

    def _memories(self, size: int) -> list[Part]:
        """By thread. A team's threads, which the kernel may start, find theirs at equal strides."""
        point, pages = self._point, self._call.pages
        if not self._call.team:
            return [
                point.named_buffer("of the roof", size, t, pages=pages).part(0) for t in range(point.threads)
            ]
        whole = point.named_buffer("of the roof", self._stride * point.threads, pages=pages)
        return [whole.part(thread * self._stride, size) for thread in range(point.threads)]

    def _phase(self, steps: Sequence[Step], timed: bool = False, steady: bool = False) -> Phase:
        if self._own_threads:
            steps = [self._own_threads.on_each(steps[0], self._library, self._stride)]
        return Phase(steps, timed, steady)


@dataclass
class _Loop:
    name: str
    phases: Sequence[Phase]  # the last is timed; its steps declare no work, so they give no rows
    score: float = 0


def _rate(timings: Timings, phase: Phase, work: int) -> Any:
    with np.errstate(divide="ignore"):
        return work * timings[phase, 0].calls / span(timings, phase)[1]


def _peak(arguments: Arguments) -> Step:
    """In double precision if a buffer is, and otherwise in single."""
    dtype = "float64" if any(each.dtype == "float64" for each in arguments.operands.values()) else "float32"
    return Step(f"multiply_peak_{dtype}", [], [_PEAK_FLOPS])


def _best_isa(point: Point) -> str:
    present = (name for name, needs in VECTOR_ISAS.items() if point.machine.features.issuperset(needs))
    return next(present, "unknown")
