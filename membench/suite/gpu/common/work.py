"""What a GPU experiment declares for one point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from membench.declare.steps import Plan
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.device import Device, Launch
from membench.suite.gpu.common.sources import Source

_EVICTION_TO_L2_RATIO = 4


@dataclass(frozen=True)
class Work:
    """One sample is one call of `launch`; `bytes` and `ops` are its work."""

    launch: Launch
    check: Callable[[], None]  # raises CheckFailed
    bytes: int = 0
    ops: int = 0
    cold: bool = False  # L2 is evicted before each sample
    blocks_host: bool = False  # the host takes part, as in a pageable copy, so it cannot be queued ahead
    # For a kernel that times a part of itself: `time_ns`, and any further columns, of the last launch.
    own_timing: Callable[[], Mapping[str, float]] | None = None
    rated_gb_per_s: float | None = None  # gives the column `share_of_rated`


# Allocates and fills fresh buffers; the number seeds their contents.
Stage = Callable[[Device, int], Work]


@dataclass(frozen=True, eq=False)
class GpuPlan(Plan):
    stage: Stage = field(kw_only=True)
    sources: Sequence[Source] = ()


def gpu_plan(
    card: Card,
    stage: Stage,
    sources: Sequence[Source],
    device_bytes: int,
    host_bytes: int = 0,
    **columns: Any,
) -> GpuPlan:
    card.require_room(device_bytes)
    where = {"cpu_model": card.name, "isa": card.isa, "threads": 1}
    return GpuPlan(
        phases=(),
        stage=stage,
        sources=sources,
        host_bytes=host_bytes,
        columns={**where, "memory_bytes": device_bytes, **columns},
    )


def eviction_bytes(card: Card) -> int:
    return _EVICTION_TO_L2_RATIO * card.l2_bytes
