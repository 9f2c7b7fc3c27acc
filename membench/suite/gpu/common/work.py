"""What a GPU experiment declares for one point."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from membench.declare.steps import Phase, Plan
from membench.suite.gpu.common.device import Device, Launch
from membench.suite.gpu.common.sources import Source


@dataclass(frozen=True)
class Work:
    """One sample is one call of `launch`; `bytes` and `ops` are its work."""

    launch: Launch
    check: Callable[[], None]  # raises CheckFailed
    bytes: int = 0
    ops: int = 0
    before: Launch | None = None  # queued ahead of each sample, untimed
    blocks_host: bool = False  # the host takes part, as in a pageable copy, so it cannot be queued ahead
    # For a kernel that times a part of itself: `time_ns`, and any further columns, of the last launch.
    own_timing: Callable[[], Mapping[str, float]] | None = None
    rated_gb_per_s: float | None = None  # gives the column `share_of_rated`


@dataclass(frozen=True, eq=False, kw_only=True)
class GpuPlan(Plan):
    stage: Callable[[Device, int], Work]  # allocates and fills fresh buffers; the number seeds their contents
    device_bytes: int
    sources: Sequence[Source] = ()
    phases: Sequence[Phase] = ()
