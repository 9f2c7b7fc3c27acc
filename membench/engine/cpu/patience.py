"""The time that a run may spend waiting for disturbances to pass."""

from __future__ import annotations

_RUN_SECONDS = 1.2
_LEAST_SECONDS_A_VISIT, _MOST_SECONDS_A_VISIT = 0.003, 0.04


class Patience:
    """Each visit to a point earns an equal share. What a quiet one leaves goes to later ones."""

    def __init__(self, planned_visits: int, max_time: float | None) -> None:
        share = min(max(_RUN_SECONDS / planned_visits, _LEAST_SECONDS_A_VISIT), _MOST_SECONDS_A_VISIT)
        self._share = share if max_time is None else min(share, max_time / 3 / planned_visits)
        self._saved = 0.0

    def earn(self) -> None:
        self._saved += self._share

    @property
    def seconds(self) -> float:
        return min(self._saved, _MOST_SECONDS_A_VISIT)

    def spend(self, seconds: float) -> None:
        self._saved = max(0.0, self._saved - seconds)
