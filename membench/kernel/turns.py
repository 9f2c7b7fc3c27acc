"""The turns that versions and roofs take within a sample."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass

from membench.declare.steps import Phase


@dataclass(frozen=True)
class Turn:
    """After its `rehearsal`, an untimed call, a function finds caches and predictors as if it ran alone."""

    rehearsal: Sequence[Phase]
    performance: Sequence[Phase]

    def phases(self, rehearsed: bool) -> list[Phase]:
        return [*(self.rehearsal if rehearsed else ()), *self.performance]


def in_order(turns: Sequence[Turn], visit: int) -> Sequence[Turn]:
    """Every second visit reverses the one before. The first keeps the order, which becomes the table's."""
    order = random.Random(visit // 2).sample(turns, len(turns)) if visit > 1 else turns
    return order[::-1] if visit % 2 else order
