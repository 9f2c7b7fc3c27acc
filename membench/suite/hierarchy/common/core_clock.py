"""The core's clock, timed straight after each sample, while it still runs at that sample's speed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from membench.engine.steps import Phase, Step, Timings
from membench.lazy import np

METRIC = "measured_ghz"
_ADDS_PER_BLOCK = 64  # as in native/kernels/core_clock.c
_BLOCKS = 512


@dataclass
class CoreClock:
    """`phase` goes after the timed one, and `derive` turns its time into the column METRIC."""

    threads: int
    phase: Phase = field(init=False)

    def __post_init__(self) -> None:
        self.phase = Phase([Step("core_clock", integers=[_BLOCKS])] * self.threads)

    def derive(self, timings: Timings, thread: int) -> dict[str, Any]:
        time_ns = timings[self.phase, thread].time_ns
        return {METRIC: np.round(_BLOCKS * _ADDS_PER_BLOCK / np.where(time_ns > 0, time_ns, np.nan), 4)}
