"""The one verdict on a ratio."""

from __future__ import annotations

from typing import Any

from membench.lazy import Array, np


def verdicts(low: Any, high: Any, threshold: Any) -> Array:
    """Of ratios that are above 1 when better. Each verdict needs the whole interval on its side."""
    limit = 1 + threshold
    sides = [low > limit, high < 1 / limit, (low >= 1 / limit) & (high <= limit)]
    return np.select(sides, ["better", "worse", "same"], "inconclusive")
