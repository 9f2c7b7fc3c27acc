"""From options to a checked list of points. All bad input is refused here, before anything is allocated."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from membench.engine import options as shared
from membench.engine.axes import listed
from membench.engine.experiment import Effort, Experiment
from membench.engine.layout import Layout, lay_out
from membench.engine.site import Point, Site
from membench.engine.steps import Plan, Step
from membench.errors import BadInput, Inapplicable, Unavailable
from membench.machine import Machine
from membench.units import MiB, format_cpus, format_size

if TYPE_CHECKING:
    import pandas as pd

MOST_POINTS = 20_000
MOST_ROWS = 5_000_000
_SMOKE_ROUNDS, _SMOKE_SAMPLES = 2, 3
_OWN_MEMORY_BYTES = 128 * MiB  # pandas, matplotlib and the samples, still to come when planning
# Rough speeds, for the expected time only.
_VISIT_SECONDS, _STEP_SECONDS = 0.6e-3, 25e-6
_STREAMED_BYTES_PER_SECOND = 10e9
_FAULTED_BYTES_PER_SECOND = {True: 4e9, False: 1e9}  # by huge pages


@dataclass(frozen=True, eq=False)
class Planned:
    point: Point
    plans: Sequence[Plan]
    columns: dict[str, Any]  # identifying ones, but for the steps' labels
    memory_bytes: int
    buffers_key: object  # points with equal keys can share a round's buffers

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(self.plans[0].cpus or self.point.cpus)

    def timed_steps(self) -> Iterator[Step]:
        return (step for _, _, step in self.plans[0].timed_steps())


@dataclass(frozen=True, eq=False)
class Request:
    experiment: Experiment
    machine: Machine
    points: Sequence[Planned]
    effort: Effort
    counters: Sequence[Any]
    options: Mapping[str, Any]  # as given
    notes: Sequence[str]
    max_time: float | None

    def groups(self) -> list[list[Planned]]:
        """The points, gathered by the buffers that they can share."""
        groups: dict[object, list[Planned]] = {}
        for planned in self.points:
            groups.setdefault(planned.buffers_key, []).append(planned)
        return list(groups.values())

    def dry_run(self) -> pd.DataFrame:
        """One row per point."""
        import pandas as pd

        rows = []
        for planned in self.points:
            labels = dict.fromkeys(tuple(step.labels.items()) for step in planned.timed_steps()) or [()]
            plan = {"cpus": format_cpus(planned.cpus), "memory_bytes": planned.memory_bytes}
            blank = {"experiment": self.experiment.name, "case": None} | dict.fromkeys(self.experiment.labels)
            rows += [blank | planned.columns | dict(pairs) | plan for pairs in labels]
        return pd.DataFrame(rows).drop(columns="unit")

    @property
    def seconds(self) -> float:
        """The expected measuring time, before any further rounds for noisy points."""
        one_round = sum(map(self._round_seconds, self.points))
        for first, *_ in self.groups() if not self.experiment.producer else ():
            huge = first.point.pages == "huge"
            one_round += first.memory_bytes / len(first.cpus) / _FAULTED_BYTES_PER_SECOND[huge]
        trials = sum(self._round_seconds(p) * len(p.plans) / 2 for p in self.points if len(p.plans) > 1)
        total = max(one_round * self.effort.rounds + trials, self.effort.span_seconds)
        return total if self.max_time is None or "rounds" in self.options else min(total, self.max_time)

    def _round_seconds(self, planned: Planned) -> float:
        plan, effort = planned.plans[0], self.effort
        if plan.seconds is not None:
            return plan.seconds + _VISIT_SECONDS

        def streaming(phases: Sequence[Any]) -> float:
            return sum(
                max(effort.steady_seconds * phase.steady, longest / _STREAMED_BYTES_PER_SECOND)
                for phase in phases
                for longest in [max((s.bytes * s.calls for s in phase.by_thread().values()), default=0)]
            )

        one_pass = streaming(plan.phases)
        within_budget = min(effort.most_samples, effort.round_seconds / max(one_pass, 1e-9))
        passes = plan.warm_up + (plan.samples or max(1, within_budget))
        steps = sum(len(phase.by_thread()) for phase in plan.phases)
        return (
            _VISIT_SECONDS
            + steps * _STEP_SECONDS
            + streaming([*plan.setup, *plan.finish])
            + passes * one_pass
        )


def make_request(
    experiment: Experiment, options: Mapping[str, Any], machine: Machine, may_shrink: bool = False
) -> Request:
    """With `may_shrink` the options are not the user's own, and give way to lack of memory as defaults do."""
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := [key for key in given if key not in shared.option_keys(experiment)]:
        known = ", ".join(shared.option_keys(experiment))
        raise BadInput(f"{experiment.name} has no option {unknown[0]!r}: it takes {known}")
    smoke = bool(given.get("smoke"))
    asked = {
        axis.key: axis.parse(given[axis.key]) for axis in shared.axes_of(experiment) if axis.key in given
    }
    effort = _effort(experiment.effort, given, smoke)
    max_time = shared.parse_seconds(given["max_time"]) if "max_time" in given else None
    counters = listed(given.get("counters", () if experiment.producer else experiment.counters))

    notes: list[str] = []
    cpu_sets = shared.choose_cpu_sets(experiment, machine, given.get("cpus"), given.get("threads"), notes)
    if not experiment.producer:
        from membench.counters import plan_counters

        plan_counters(counters, machine, cpu_sets[0])
    if experiment.requires:
        experiment.requires(machine)
    planner = _Planner(experiment, asked, smoke, frozenset(given), notes, may_shrink)
    points = planner.plan([Site(machine, cpus) for cpus in cpu_sets])
    if "prefetchers" in asked and machine.live:
        from membench.machine.prefetchers import require_control

        require_control(machine, sorted({cpu for planned in points for cpu in planned.cpus}))

    rows = effort.rounds * sum(rows_per_round(planned, effort) for planned in points)
    if rows > MOST_ROWS:
        raise BadInput(
            f"this could give {rows:,} rows, past the limit of {MOST_ROWS:,}: use fewer points or rounds"
        )
    return Request(experiment, machine, points, effort, counters, given, list(dict.fromkeys(notes)), max_time)


def rows_per_round(planned: Planned, effort: Effort) -> int:
    return max(1, sum(1 for _ in planned.timed_steps())) * (planned.plans[0].samples or effort.most_samples)


def _effort(effort: Effort, given: Mapping[str, Any], smoke: bool) -> Effort:
    if smoke:
        effort = replace(
            effort,
            rounds=_SMOKE_ROUNDS,
            most_samples=min(effort.most_samples, _SMOKE_SAMPLES),
            round_seconds=min(effort.round_seconds, 0.002),
            trial_passes=1,
            span_seconds=0,
        )
    if "rounds" in given:
        rounds = shared.parse_rounds(given["rounds"])
        span = effort.span_seconds * min(1, (rounds - 1) / effort.rounds)
        effort = replace(effort, rounds=rounds, span_seconds=span)
    return effort


@dataclass(frozen=True)
class _Planner:
    experiment: Experiment
    asked: dict[str, list[Any]]
    smoke: bool
    given: frozenset[str]
    notes: list[str]
    may_shrink: bool

    def plan(self, sites: Sequence[Site]) -> list[Planned]:
        grids = [self._grid(site) for site in sites]
        count = sum(math.prod(map(len, grid.values())) for grid in grids)
        if count > MOST_POINTS:
            raise BadInput(f"the sweep has {count:,} points, past the limit of {MOST_POINTS:,}: split it up")
        points: dict[object, Planned] = {}
        skipped: list[tuple[dict[str, Any], Unavailable]] = []
        ran: set[tuple[str, Any]] = set()
        for site, grid in zip(sites, grids, strict=True):
            for combination in itertools.product(*grid.values()):
                values = dict(zip(grid, combination, strict=True))
                try:
                    planned = self._fitted(site, values)
                except Unavailable as reason:
                    skipped.append((values, reason))
                else:
                    # Shrinking, or a case that ignores an axis, can make two points the same.
                    labels = tuple(tuple(step.labels.items()) for step in planned.timed_steps())
                    points.setdefault((*planned.columns.items(), planned.cpus, labels), planned)
                    ran.update(values.items())
        self._account_for(skipped, ran)
        return list(points.values())

    def _grid(self, site: Site) -> dict[str, list[Any]]:
        """Each axis's values, with the case changing fastest."""
        case, *others = shared.axes_of(self.experiment)
        grid = {}
        for axis in (*others, case):
            if axis.key == "isa":
                grid["isa"] = shared.usable_isas(self.experiment, site.machine, self.asked.get("isa"))
            elif axis is not shared.PREFETCHERS or axis.key in self.asked:
                grid[axis.key] = self.asked.get(axis.key) or axis.defaults(site, self.smoke)
        return grid

    def _fitted(self, site: Site, values: dict[str, Any]) -> Planned:
        """The point, at a smaller size if the default one needs more memory than there is."""
        planned, machine = self._planned(site, values), site.machine
        room = max(0, int(0.9 * machine.memory_bytes) - _OWN_MEMORY_BYTES)
        if self.experiment.producer or planned.memory_bytes <= room:
            return planned
        limit = f"only {format_size(room)} can be used ({machine.memory_limited_by})"
        shortage = f"a point needs {format_size(planned.memory_bytes)} of memory and {limit}"
        size = values.get("size", 0)
        insisted = "size" in self.asked or (not size and self.asked.keys() - {"case", "pages", "isa"})
        if insisted and not self.may_shrink:
            raise BadInput(f"{shortage}: ask for a smaller size or fewer threads")
        while (size := size // 2 // MiB * MiB) > 0:
            planned = self._planned(site, values | {"size": size})
            if planned.memory_bytes <= room:
                self.notes.append(
                    f"the largest default sizes are reduced, since {limit}; they may fit in cache"
                )
                return planned
        raise Unavailable(f"{shortage}: free some, or ask for less")

    def _planned(self, site: Site, values: dict[str, Any]) -> Planned:
        experiment = self.experiment
        point = Point(site.machine, site.cpus, values, self.smoke, self.given)
        declared = experiment.plan(point)
        plans = list(declared) if isinstance(declared, Iterable) else [declared]
        if not all(isinstance(plan, Plan) for plan in plans):
            raise BadInput(
                f"the plan function gave {type(declared).__name__}: return a Plan, or a list of them"
            )
        if not plans:
            raise Inapplicable(
                f"{values['case']} does not apply at these values: see '{experiment.name} --help'"
            )
        columns = {"case": values["case"], **{axis.column: values[axis.key] for axis in experiment.axes}}
        columns |= {"prefetchers": values["prefetchers"]} if "prefetchers" in values else {}
        columns |= {
            "size_bytes": columns.pop("size_bytes", None),
            "threads": site.threads,
            "pages": columns.pop("pages", values.get("pages")),
            "isa": values.get("isa", "scalar"),
            "unit": experiment.unit,
            **plans[0].columns,
        }
        if experiment.producer:
            memory_bytes = columns.pop("memory_bytes", 0)
            return Planned(point, plans, columns, memory_bytes, (columns["size_bytes"], memory_bytes))
        cpus = tuple(plans[0].cpus or site.cpus)
        _require_runnable(plans, point, len(cpus))
        layout = lay_out(point.buffers, cpus, values["pages"] == "huge", site.machine)
        _require_room_on_nodes(layout, site.machine)
        return Planned(point, plans, columns, layout.memory_bytes + plans[0].host_bytes, (cpus, layout))

    def _account_for(
        self, skipped: list[tuple[dict[str, Any], Unavailable]], ran: set[tuple[str, Any]]
    ) -> None:
        """A skipped default gets a note; a value that was asked for by name and never runs is an error."""
        for values, reason in sorted(skipped, key=lambda skip: isinstance(skip[1], Inapplicable)):
            if not ran or any((key, values[key]) not in ran for key in self.asked):
                raise Unavailable(str(reason))
            if not isinstance(reason, Inapplicable):
                some = "some points of " if ("case", values["case"]) in ran else ""
                self.notes.append(f"skipped {some}{values['case']}: {reason}")
        if not ran:
            raise Unavailable(f"{self.experiment.name} has no default points on this machine: name some")


def _require_room_on_nodes(layout: Layout, machine: Machine) -> None:
    """Memory bound to a node cannot spill to another: the kernel would kill the process instead."""
    for node in machine.nodes if len(machine.nodes) > 1 else ():
        bound = sum(region.size for region in layout.regions if region.node == node.id)
        free = node.memory_bytes if node.free_bytes is None else node.free_bytes
        if free is not None and bound > 0.8 * free:
            raise Unavailable(
                f"{format_size(bound)} do not fit safely on node {node.id}, which has "
                f"{format_size(free)} free: ask for a smaller size or fewer threads"
            )


def _require_runnable(plans: Sequence[Plan], point: Point, threads: int) -> None:
    """Mistakes in a declaration, which users write too."""
    phases = [phase for plan in plans for phase in (*plan.setup, *plan.phases, *plan.finish)]
    used = {thread for phase in phases for thread in phase.by_thread()} | {b.owner for b in point.buffers}
    if not used <= set(range(threads)):
        raise BadInput(
            f"the plan uses thread {max(used)} but has {threads} CPU(s): declare Threads(least=...)"
        )
    for plan in plans:
        timed = [phase for phase in plan.phases if phase.timed]
        if not any(plan.timed_steps()):
            raise BadInput("the plan measures nothing: it needs a timed phase with a step of bytes or ops")
        if len(set(timed)) < len(timed):
            raise BadInput("the plan lists one timed phase twice: make a phase for each, with labels")
