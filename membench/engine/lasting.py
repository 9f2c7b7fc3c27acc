"""A load that runs without a break for a set time. Its samples are windows of time, one after another."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from membench.engine.axes import Number
from membench.lazy import np

if TYPE_CHECKING:
    from membench.engine.back_end import Rows

# Neighbouring windows are alike, so an interval from them would be too narrow. Each stretch is a round.
STRETCHES = 10
WINDOW_SECONDS = 0.1
_MOST_WINDOWS, _MOST_ROWS = 3600, 30_000  # a longer load gets longer windows, so its memory is bounded

DURATION = Number(
    "duration",
    "How long each load runs: seconds, or as in 90s, 10min, 1h.",
    [10],
    smoke=[0.02],
    least=0.01,
    most=7 * 24 * 3600,
    units={"s": 1, "min": 60, "m": 60, "h": 3600},
    placeholder="SECONDS",
)


@dataclass(frozen=True)
class Lasting:
    """Of a plan with one timed phase, whose steps then repeat their kernels for the whole of each window."""

    seconds: float
    gb_per_s: float | None = None  # of all the threads together; None is as fast as they can

    def windows(self, threads: int) -> int:
        wanted = min(round(self.seconds / WINDOW_SECONDS), _MOST_WINDOWS, _MOST_ROWS // threads)
        return max(STRETCHES, wanted)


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
