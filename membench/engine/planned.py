"""A point with its plans and its memory, and the rows that measuring it gives."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from membench.declare import Plan, Point, Step

SMALL_BYTES = 16 << 20  # a buffer up to this size is mapped afresh in every round
# One group of rows: a scalar or an array (one element per sample) by column. It has `thread`, `cpu`,
# `start_ns`, `time_ns`, `bytes`, `ops` and `warnings`, and any labels, counters and further columns.
Rows = dict[str, Any]


@dataclass(frozen=True)
class Footprint:
    """The memory of one point."""

    memory_bytes: int
    host_bytes: int  # the part that must fit in this process's memory
    key: Hashable  # points with equal keys can share a round's buffers


@dataclass(frozen=True, eq=False)
class Planned:
    point: Point
    plans: Sequence[Plan]
    columns: dict[str, Any]  # identifying ones, but for the steps' labels
    footprint: Footprint

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(self.plans[0].cpus or self.point.cpus)

    def timed_steps(self) -> Iterator[Step]:
        return (step for _, _, step in self.plans[0].timed_steps())
