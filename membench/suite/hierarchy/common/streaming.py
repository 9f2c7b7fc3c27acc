"""The arrays of a streaming operation: where they lie, what they hold, and what they must hold after it."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from membench.declare.site import Point
from membench.declare.steps import Memory, Part, Phase, Step, Timings
from membench.errors import CheckFailed
from membench.schema.units import KiB

LINE = 64  # the kernels' grain, whatever the CPU's line size
SCALAR = 3.0  # as in native/kernels/vector/streaming.h
# Arrays start a multiple of this apart, so that no load follows a store with the same low address bits.
_ALIAS_BYTES = 4 * KiB
# Room to align three arrays, and for prefetches past the last one to stay out of another thread's memory.
SLACK = 4 * _ALIAS_BYTES


@dataclass(frozen=True)
class Ramp:
    """Doubles in arithmetic progression."""

    first: float
    step: float

    def bits(self) -> tuple[int, ...]:
        return struct.unpack("2q", struct.pack("2d", self.first, self.step))


@dataclass(frozen=True)
class Operation:
    """`inputs` are the arrays beforehand, the written one first; `output` is that one afterwards."""

    inputs: tuple[Ramp, ...]
    output: Ramp | None  # None: nothing is written
    in_place: bool = False

    @property
    def streams(self) -> int:
        """Arrays read plus arrays written."""
        return len(self.inputs) + self.in_place


_STALE, _B, _C = Ramp(-1, -1), Ramp(1, 1), Ramp(0.5, 4)
# An XOR of whole numbers often cancels; with these, every bit of every word counts.
_CHAOTIC = Ramp(2**0.5, 3**0.5)

OPERATIONS = {
    "read": Operation((_CHAOTIC,), None),
    "write": Operation((_STALE,), Ramp(SCALAR, 0)),
    "copy": Operation((_STALE, _B), _B),
    "scale": Operation((_STALE, _B), Ramp(SCALAR * _B.first, SCALAR * _B.step)),
    "add": Operation((_STALE, _B, _C), Ramp(_B.first + _C.first, _B.step + _C.step)),
    "triad": Operation((_STALE, _B, _C), Ramp(_B.first + SCALAR * _C.first, _B.step + SCALAR * _C.step)),
    "update": Operation((_B,), _B, in_place=True),
    "memcpy": Operation((_STALE, _B), _B),
    "memset": Operation((_STALE,), Ramp(struct.unpack("d", b"\x41" * 8)[0], 0)),
}


@dataclass(frozen=True)
class Arrays:
    """One thread's arrays, carved from a buffer of their total size plus SLACK."""

    operation: Operation
    buffer: Memory

    @cached_property
    def length(self) -> int:
        return (self.buffer.size - SLACK) // len(self.operation.inputs) // LINE * LINE

    @cached_property
    def parts(self) -> list[Part]:
        pitch = self.length + -self.length % _ALIAS_BYTES
        return [self.buffer.part(index * pitch, self.length) for index in range(len(self.operation.inputs))]

    @property
    def traffic(self) -> int:
        """Bytes read and written in one pass."""
        return self.length * self.operation.streams

    def fill(self, index: int, width: str = "") -> Step:
        """Its result is the checksum that a read of this array must return."""
        ramp = self.operation.inputs[index]
        return Step(f"ramp_fill{width}", [self.parts[index]], [self.length, *ramp.bits()], bytes=self.length)

    def verify(self) -> Step:
        """Its result is 0 if every word of the output is right, up to the number of passes in place."""
        assert self.operation.output is not None
        kernel = "ramp_check_shifted" if self.operation.in_place else "ramp_check"
        return Step(kernel, self.parts[:1], [self.length, *self.operation.output.bits()], bytes=self.length)

    def passes_in_place(self) -> float:
        return float(self.parts[0].array("float64")[0] - self.operation.inputs[0].first) / SCALAR


class Streams:
    """The arrays of one case on several threads, with the phases that fill them and verify the output."""

    def __init__(
        self, point: Point, case: str, size: int, threads: range, node: int | None = None, width: str = ""
    ) -> None:
        operation = OPERATIONS[case.removesuffix("-stream")]
        self.threads = {t: Arrays(operation, point.buffer(size + SLACK, t, node)) for t in threads}
        each = self.threads.items()
        self.fills = [Phase({t: own.fill(i, width) for t, own in each}) for i in range(len(operation.inputs))]
        self.verify = [Phase({t: own.verify() for t, own in each})] if operation.output else []

    def check(self, timings: Timings, timed: Phase, kernel: str) -> None:
        """Of the words that `timed` wrote or, if it only reads, of the checksums that it returned."""
        for thread in self.threads:
            if self.verify:
                expect(timings[self.verify[0], thread].result[-1] == 0, kernel, thread)
            else:
                checksum = timings[self.fills[0], thread].result[-1]
                expect((timings[timed, thread].result == checksum).all(), kernel, thread)


def clear(memories: Iterable[Memory]) -> None:
    for memory in memories:
        memory.array()[:] = 0


def expect(holds: object, kernel: str, thread: int) -> None:
    if not holds:
        raise CheckFailed(f"the kernel {kernel} gave a wrong result on thread {thread}, so its time is void")
