"""A load on the memory that can be stopped and resumed at any line, and the share of it that is reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from membench.declare import Count, Point
from membench.declare.steps import Buffer, Part, Phase, Step, Timings
from membench.errors import BadInput
from membench.lazy import pd
from membench.suite.hierarchy.common.streaming import LINE, OPERATIONS, SLACK, Arrays, expect

MIXES = {
    "mix": "reads and writes in the proportion of --read-share (only if that is given, or named)",
    "mix-stream": "the same, with non-temporal stores (only if named)",
}
_EVEN_SHARE, _SHARE_STEP = 50, 25
_PROGRESS_BYTES = 64


class _Percent(Count):
    def _parse_item(self, item: str) -> list[Any]:
        values = super()._parse_item(item.replace("%", ""))
        return values if ":" in item else [*range(values[0], values[-1], _SHARE_STEP), values[-1]]


READ_SHARE = _Percent(
    "read-share",
    f"The percentage of the load's bytes that are reads; it selects the case mix. 0..100 goes in steps of "
    f"{_SHARE_STEP}.",
    lambda site: [None],
    least=0,
    most=100,
)


def is_wanted(point: Point, by_default: Iterable[str]) -> bool:
    """Whether the point's case runs. --read-share puts `mix` in the place of the default cases."""
    if "case" not in point.given:
        return point.case in (by_default if point.read_share is None else ["mix"])
    if point.read_share is not None and point.case not in MIXES:
        raise BadInput(
            f"--read-share: {point.case} has a fixed share of reads: drop --case, or give mix or mix-stream"
        )
    return True


def read_share(point: Point) -> int:
    return _EVEN_SHARE if point.read_share is None else point.read_share


def load_name(row: pd.Series) -> str:
    """Of a row of the summary, for a sentence."""
    return row["case"] if pd.isna(share := row.get("read_share")) else f"{row['case']} with {share:g}% reads"


@dataclass(frozen=True)
class _Arrays:
    """One thread's, with the steps that fill them and that verify the written one."""

    progress: Buffer
    parts: Sequence[Part]
    fills: Sequence[Step]  # the last gives the checksum of what is read
    verify: Step | None


@dataclass(frozen=True)
class Traffic:
    """The load of several threads: see native/kernels/vector/traffic.c and mix.c."""

    kernel: str
    extent: int  # of the arrays, as the kernel takes it
    lap_turns: int  # a lap covers the arrays once
    lines_per_turn: int
    further: Sequence[int]  # the kernel's last integers
    is_summed: bool  # whether the kernel returns the checksum of what it read
    threads: Mapping[int, _Arrays]

    def steps(self, turns: int, delay: int = 0, background: bool = False) -> dict[int, Step]:
        integers, lines = [self.extent, turns, delay, *self.further], turns * self.lines_per_turn
        return {
            thread: Step(
                self.kernel, [own.progress, *own.parts], integers, lines * LINE, lines, background=background
            )
            for thread, own in self.threads.items()
        }

    def rewind(self) -> None:
        for own in self.threads.values():
            own.progress.array()[:] = 0

    @cached_property
    def fills(self) -> list[Phase]:
        by_array = zip(*(own.fills for own in self.threads.values()), strict=True)
        return [Phase(dict(zip(self.threads, steps, strict=True))) for steps in by_array]

    @cached_property
    def verify(self) -> list[Phase]:
        steps = {thread: own.verify for thread, own in self.threads.items() if own.verify}
        return [Phase(steps)] if steps else []

    def check(self, timings: Timings, timed: Phase) -> None:
        for thread in self.threads:
            for phase in self.verify:
                expect(timings[phase, thread].result[-1] == 0, self.kernel, thread)
            if self.is_summed:
                checksum = timings[self.fills[-1], thread].result[-1]
                expect((timings[timed, thread].result == checksum).all(), self.kernel, thread)


def streamed_traffic(point: Point, case: str, size: int, threads: Iterable[int]) -> Traffic:
    """That of one of `bandwidth`'s cases."""
    operation = OPERATIONS[case.removesuffix("-stream")]
    by_thread = {}
    for thread in threads:
        arrays = Arrays(operation, point.buffer(size + SLACK, thread))
        fills = [arrays.fill(index) for index in range(len(operation.inputs))]
        verify = arrays.verify() if operation.output else None
        by_thread[thread] = _Arrays(point.buffer(_PROGRESS_BYTES, thread), arrays.parts, fills, verify)
    length, only_reads = arrays.length, operation.output is None
    return Traffic(f"traffic_{case}", length, length // LINE, operation.streams, (), only_reads, by_thread)


def mixed_traffic(point: Point, size: int, threads: Iterable[int]) -> Traffic:
    """That of a case in MIXES. The arrays' lengths are in the proportion of the mix, so they lap together."""
    share, hundreds = read_share(point), max(1, size // (100 * LINE))
    by_thread = {}
    for thread in threads:
        written, read = (
            Arrays(OPERATIONS[name], point.buffer(hundreds * percent * LINE + SLACK, thread))
            for name, percent in (("write", 100 - share), ("read", share))
        )
        parts, fills = [*written.parts, *read.parts], [written.fill(0), read.fill(0)]
        by_thread[thread] = _Arrays(point.buffer(_PROGRESS_BYTES, thread), parts, fills, written.verify())
    return Traffic(f"traffic_{point.case}", 100 * hundreds, 100 * hundreds, 1, [share], True, by_thread)
