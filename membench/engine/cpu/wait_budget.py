"""The time that a run may spend waiting for disturbances to pass."""

import math
import time

_RUN_SECONDS = 1.2
_LEAST_SECONDS_A_VISIT, _MOST_SECONDS_A_VISIT = 0.003, 0.04


class WaitBudget:
    """Each visit to a point earns an equal share. What a quiet one leaves goes to later ones."""

    def __init__(self, planned_visits: int, max_time: float | None) -> None:
        self._seconds_a_visit = math.inf if max_time is None else max_time / planned_visits
        share = min(max(_RUN_SECONDS / planned_visits, _LEAST_SECONDS_A_VISIT), _MOST_SECONDS_A_VISIT)
        self._share = min(share, self._seconds_a_visit / 3)
        self._saved = 0.0
        self._due_at = time.monotonic()

    def earn(self) -> None:
        """A run that is too far behind to end within `max_time` earns nothing."""
        self._due_at += self._seconds_a_visit
        if time.monotonic() < self._due_at:
            self._saved += self._share

    def skip(self, seconds: float) -> None:
        """Leaves out a pause of the run."""
        self._due_at += seconds

    @property
    def seconds(self) -> float:
        return min(self._saved, _MOST_SECONDS_A_VISIT)

    def spend(self, seconds: float) -> None:
        self._saved = max(0.0, self._saved - seconds)
