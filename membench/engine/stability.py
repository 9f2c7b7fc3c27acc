"""Judging a point by its rounds: does it need more of them, and is it one value at all?"""

from __future__ import annotations

from collections.abc import Sequence

from membench.lazy import np

_LEAST_ROUNDS = 6
_DRIFT = 0.10
_MODE_GAP = 0.15


def are_too_few(rounds: Sequence[float]) -> bool:
    return len(rounds) < _LEAST_ROUNDS


def is_noisy(rounds: Sequence[float], precision: float) -> bool:
    """Whether the median's uncertainty, a box plot's notch, is over this share of it."""
    if are_too_few(rounds):
        return True
    lower, median, upper = np.percentile(rounds, [25, 50, 75])
    return bool(1.58 * (upper - lower) / np.sqrt(len(rounds)) > precision * median)


def is_unstable(rounds: Sequence[float]) -> bool:
    """Whether the rounds, in the order taken, drift or fall into two modes."""
    values = np.asarray(rounds)
    return len(values) >= _LEAST_ROUNDS and (_drifts(values) or _has_two_modes(values))


def _drifts(values: np.ndarray) -> bool:
    """The first and last thirds lie well apart."""
    third = max(3, len(values) // 3)
    early, late = sorted((values[:third], values[-third:]), key=lambda part: float(np.median(part)))
    gap = np.percentile(late, 10) - np.percentile(early, 90)
    return bool(gap > _DRIFT * np.median(values))


def _has_two_modes(values: np.ndarray) -> bool:
    """A gap with a quarter of the rounds on each side, wider than the bulk of either side."""
    ordered = np.sort(values)
    least = max(2, -(-len(ordered) // 4))
    split = least + int(np.argmax(np.diff(ordered[least - 1 : len(ordered) - least + 1])))
    gap = ordered[split] - ordered[split - 1]
    spread = max(np.subtract(*np.percentile(side, [75, 25])) for side in (ordered[:split], ordered[split:]))
    return bool(gap > _MODE_GAP * np.median(ordered) and gap > 2 * spread)
