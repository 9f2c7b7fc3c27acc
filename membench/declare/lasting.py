"""A load that runs without a break for a set time. Its samples are windows of time, one after another."""

from dataclasses import dataclass

# Neighbouring windows are alike, so an interval from them would be too narrow. Each stretch is a round.
STRETCHES = 10
WINDOW_SECONDS = 0.1
_MOST_WINDOWS, _MOST_ROWS = 3600, 30_000  # a longer load gets longer windows, so its memory is bounded


@dataclass(frozen=True)
class Lasting:
    """Of a plan with one timed phase, whose steps then repeat their kernels for the whole of each window."""

    seconds: float
    gb_per_s: float | None = None  # of all the threads together; None is as fast as they can

    def windows(self, threads: int) -> int:
        wanted = min(round(self.seconds / WINDOW_SECONDS), _MOST_WINDOWS, _MOST_ROWS // threads)
        return max(STRETCHES, wanted)
