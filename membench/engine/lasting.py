"""Running a lasting load: its live rate, its interruption, and its division into rounds."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from membench.declare.lasting import STRETCHES, Lasting
from membench.engine.planned import Rows
from membench.lazy import np


@dataclass(frozen=True)
class LiveRate:
    """Of a running load, since the last such reading."""

    case: str
    elapsed_seconds: float
    total_seconds: float
    gb_per_s: float


OnRate = Callable[[LiveRate], None]


class RateMeter:
    """Turns the bytes that a load has moved so far into its latest rate. The load begins as this is made."""

    def __init__(self, case: str, lasting: Lasting, on_rate: OnRate) -> None:
        self._case, self._lasting, self._on_rate = case, lasting, on_rate
        self._began = self._read_at = time.monotonic()
        self._moved = 0

    def read(self, moved: int) -> None:
        now = time.monotonic()
        gb_per_s = (moved - self._moved) / (now - self._read_at) / 1e9
        self._moved, self._read_at = moved, now
        self._on_rate(LiveRate(self._case, now - self._began, self._lasting.seconds, gb_per_s))


class CutShort(KeyboardInterrupt):
    """A load was interrupted. `rows` are its windows, which have passed their check."""

    def __init__(self, rows: list[Rows]) -> None:
        super().__init__()
        self.rows = rows


def in_stretches(groups: Sequence[Rows]) -> list[list[Rows]]:
    """A load's rows, cut into equal stretches of time."""
    windows = np.arange(len(groups[0]["time_ns"]))
    return [
        [
            {name: cell[stretch] if isinstance(cell, np.ndarray) else cell for name, cell in rows.items()}
            for rows in groups
        ]
        for stretch in np.array_split(windows, min(STRETCHES, len(windows)))
    ]
