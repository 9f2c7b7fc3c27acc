"""What the engine asks of the hardware that it measures on: its options, its checks, and a producer."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from membench.declare import Axis, Experiment, Plan, Point, Site
from membench.engine.planned import Footprint, Rows
from membench.engine.request import Request
from membench.machine import Machine


class Producer(Protocol):
    """Measures plans, for the length of one run."""

    def measure(self, point: Point, plans: Sequence[Plan], round_id: int) -> list[Rows]:
        """One round of one point. `start_ns` counts from the producer's creation."""

    def describe(self) -> dict[str, Any]:
        """What the sidecar should record, asked for after the last round."""


@runtime_checkable
class Pausable(Protocol):
    """A producer whose run can take turns with others."""

    def paused(self) -> AbstractContextManager[None]:
        """In the block, it leaves the CPUs to others."""


class BackEnd:
    """The defaults suit a device that one thread drives, and whose plans state their `memory_bytes`."""

    def axes(self, experiment: Experiment) -> list[Axis]:
        """The axes that it adds to an experiment's own. One without defaults counts only when it is given."""
        return []

    def options(self, experiment: Experiment) -> list[Axis]:
        """Those that it reads itself, and that do not multiply the points."""
        return []

    def sites(
        self, experiment: Experiment, machine: Machine, given: Mapping[str, Any], notes: list[str]
    ) -> list[Site]:
        """Where the points run. Refuses options that cannot be met, and may add to `notes`."""
        return [Site(machine, machine.choose_cpus(experiment.threads.least))]

    def footprint(self, point: Point, plans: Sequence[Plan]) -> Footprint:
        """Raises BadInput for a mistake in the plans, and Unavailable for a point to skip."""
        on_device = plans[0].columns.get("memory_bytes", 0)
        return Footprint(on_device, 0, (point.values.get("size"), on_device))

    def check(self, request: Request) -> None:
        """The last refusals before anything is allocated."""

    def open(self, request: Request) -> AbstractContextManager[Producer]:
        """The producer, for the length of the run."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class HostedExperiment(Experiment):
    """An experiment that runs on another back end than this process's pinned threads."""

    back_end: BackEnd
