"""From options to a checked list of points. All bad input is refused here, before anything is allocated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from membench.engine.duration import expected_seconds
from membench.engine.experiment import Effort, Experiment
from membench.engine.lasting import DURATION, OnRate
from membench.engine.options import axes_of, back_end_of, option_keys, parse_rounds, parse_seconds
from membench.engine.planner import Planned, Planner
from membench.errors import BadInput
from membench.lazy import pd
from membench.machine import Machine
from membench.schema.units import format_cpus

MOST_ROWS = 5_000_000
_SMOKE_ROUNDS, _SMOKE_SAMPLES = 2, 3


@dataclass(frozen=True, eq=False)
class Request:
    experiment: Experiment
    machine: Machine
    points: Sequence[Planned]
    effort: Effort
    options: Mapping[str, Any]  # as given
    notes: Sequence[str]
    max_time: float | None
    on_rate: OnRate | None = None  # is told how a lasting load is going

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


def make_request(
    experiment: Experiment, options: Mapping[str, Any], machine: Machine, may_shrink: bool = False
) -> Request:
    """With `may_shrink` the options are not the user's own, and give way to lack of memory as defaults do."""
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := [key for key in given if key not in option_keys(experiment)]:
        known = ", ".join(option_keys(experiment))
        raise BadInput(f"{experiment.name} has no option {unknown[0]!r}: it takes {known}")
    if DURATION in experiment.axes and "max_time" in given:
        if "duration" in given:
            raise BadInput(f"--max-time: for {experiment.name} it is the same as --duration: drop one")
        given["duration"] = parse_seconds(given.pop("max_time"))
    smoke = bool(given.get("smoke"))
    asked = {axis.key: axis.parse(given[axis.key]) for axis in axes_of(experiment) if axis.key in given}
    effort = _effort(experiment.effort, given, smoke)
    max_time = parse_seconds(given["max_time"]) if "max_time" in given else None

    notes: list[str] = []
    back_end = back_end_of(experiment)
    sites = back_end.sites(experiment, machine, given, notes)
    if experiment.requires:
        experiment.requires(machine)
    points = Planner(experiment, asked, smoke, frozenset(given), notes, may_shrink).plan(sites)

    rows = effort.rounds * sum(rows_per_round(planned, effort) for planned in points)
    if rows > MOST_ROWS:
        raise BadInput(
            f"this could give {rows:,} rows, past the limit of {MOST_ROWS:,}: use fewer points or rounds"
        )
    request = Request(experiment, machine, points, effort, given, list(dict.fromkeys(notes)), max_time)
    back_end.check(request)
    return request


def rows_per_round(planned: Planned, effort: Effort) -> int:
    return max(1, sum(1 for _ in planned.timed_steps())) * (planned.plans[0].samples or effort.most_samples)


def _effort(effort: Effort, given: Mapping[str, Any], smoke: bool) -> Effort:
    if smoke:
        effort = replace(
            effort,
            rounds=min(effort.rounds, _SMOKE_ROUNDS),
            most_samples=min(effort.most_samples, _SMOKE_SAMPLES),
            round_seconds=min(effort.round_seconds, 0.002),
            trial_passes=1,
            span_seconds=0,
        )
    if "rounds" in given:
        rounds = parse_rounds(given["rounds"])
        span = effort.span_seconds * min(1, (rounds - 1) / effort.rounds)
        effort = replace(effort, rounds=rounds, span_seconds=span)
    return effort
