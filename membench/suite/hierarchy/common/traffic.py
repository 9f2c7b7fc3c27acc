"""A load on the memory that can be stopped and resumed at any line, and the share of it that is reads."""

from collections.abc import Iterable
from typing import Any

from membench.declare import Count, Point
from membench.declare.steps import Memory, Phase, Step, Timings
from membench.errors import BadInput
from membench.suite.hierarchy.common.streaming import LINE, Streams, clear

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


class Traffic:
    """The load of several threads: see native/kernels/vector/traffic.c and mix.c.

    `case` is in MIXES, or is one of `bandwidth`'s. A lap covers the arrays once.
    """

    def __init__(self, point: Point, case: str, size: int, threads: range) -> None:
        self.kernel = f"traffic_{case}"
        self.columns: dict[str, int] = {}  # of its rows; their values are also the kernel's last integers
        if case in MIXES:
            # The arrays' lengths are in the proportion of the mix, so they lap together.
            share = _EVEN_SHARE if point.read_share is None else point.read_share
            hundreds = max(1, size // (100 * LINE))
            lines = {"write": hundreds * (100 - share), "read": hundreds * share}
            self._streams = [Streams(point, name, count * LINE, threads) for name, count in lines.items()]
            self._extent, self.lap_turns, self.lines_per_turn = 100 * hundreds, 100 * hundreds, 1
            self.columns["read_share"] = share
        else:
            self._streams = [Streams(point, case, size, threads)]
            arrays = self._streams[0].threads[threads[0]]
            self._extent, self.lap_turns = arrays.length, arrays.length // LINE
            self.lines_per_turn = arrays.operation.streams
        self._progress = {thread: point.buffer(_PROGRESS_BYTES, thread) for thread in threads}
        self.fills = [phase for streams in self._streams for phase in streams.fills]
        self.verify = [phase for streams in self._streams for phase in streams.verify]

    def steps(self, turns: int, delay: int = 0, background: bool = False) -> dict[int, Step]:
        integers, lines = [self._extent, turns, delay, *self.columns.values()], turns * self.lines_per_turn
        steps = {}
        for thread, progress in self._progress.items():
            parts = [part for streams in self._streams for part in streams.threads[thread].parts]
            pointers: list[Memory] = [progress, *parts]
            steps[thread] = Step(self.kernel, pointers, integers, lines * LINE, lines, background=background)
        return steps

    def rewind(self) -> None:
        clear(self._progress.values())

    def check(self, timings: Timings, timed: Phase) -> None:
        for streams in self._streams:
            streams.check(timings, timed, self.kernel)
