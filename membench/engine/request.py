"""A checked list of points, ready to be measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from membench.declare.experiment import Effort, Experiment
from membench.engine.duration import expected_seconds
from membench.engine.lasting import WatchLoad
from membench.engine.planned import Planned
from membench.lazy import pd
from membench.machine import Machine
from membench.schema.units import format_cpus

MOST_ROWS = 5_000_000


@dataclass(frozen=True, eq=False)
class Request:
    experiment: Experiment
    machine: Machine
    points: Sequence[Planned]
    effort: Effort
    options: Mapping[str, Any]  # as given
    notes: Sequence[str]
    max_time: float | None
    watch_load: WatchLoad | None = None

    @property
    def is_lasting(self) -> bool:
        return any(planned.plans[0].lasting for planned in self.points)

    def groups(self) -> list[list[Planned]]:
        """The points, gathered by the buffers that they can share."""
        groups: dict[object, list[Planned]] = {}
        for planned in self.points:
            groups.setdefault(planned.footprint.key, []).append(planned)
        return list(groups.values())

    def dry_run(self) -> pd.DataFrame:
        """One row per point."""
        rows = []
        for planned in self.points:
            labels = dict.fromkeys(tuple(step.labels.items()) for step in planned.timed_steps()) or [()]
            plan = {"cpus": format_cpus(planned.cpus), "memory_bytes": planned.footprint.memory_bytes}
            blank = {"experiment": self.experiment.name, "case": None} | dict.fromkeys(self.experiment.labels)
            rows += [blank | planned.columns | dict(pairs) | plan for pairs in labels]
        return pd.DataFrame(rows).drop(columns="unit")

    @property
    def seconds(self) -> float:
        """The expected measuring time, before any further rounds for noisy points."""
        total = expected_seconds(self.groups(), self.effort)
        if self.max_time is None:
            return total
        return max(total, self.max_time) if "rounds" in self.options else min(total, self.max_time)


def rows_per_round(planned: Planned, effort: Effort) -> int:
    return max(1, sum(1 for _ in planned.timed_steps())) * (planned.plans[0].samples or effort.most_samples)
