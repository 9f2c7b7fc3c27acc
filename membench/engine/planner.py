"""From options to a checked list of points. All bad input is refused here, before anything is allocated."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from membench.declare import Effort, Experiment, Plan, Point, Site
from membench.declare.axes import DURATION, require_few_points
from membench.engine.cpu.cache_edge import with_cache_edge
from membench.engine.options import MAX_TIME, ROUNDS, axes_of, back_end_of, option_keys
from membench.engine.planned import Planned
from membench.engine.request import MOST_ROWS, Request, rows_per_round
from membench.errors import BadInput, Inapplicable, Unavailable
from membench.machine import Machine
from membench.schema.columns import OPTIONAL_AXES
from membench.schema.units import MiB, format_size, higher_is_better

_OWN_MEMORY_BYTES = 128 * MiB  # pandas, matplotlib and the samples, still to come when planning
_SMOKE_ROUNDS, _SMOKE_SAMPLES = 2, 3
_NOT_SIZES = {"case", "pages", "isa", *OPTIONAL_AXES}

Skipped = list[tuple[dict[str, Any], Unavailable]]  # each point's values, and the reason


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
        given["duration"] = MAX_TIME.parse_one(given.pop("max_time"))
    smoke = bool(given.get("smoke"))
    asked = {axis.key: axis.parse(given[axis.key]) for axis in axes_of(experiment) if axis.key in given}
    effort = _effort(experiment.effort, given, smoke)
    max_time = MAX_TIME.parse_one(given["max_time"]) if "max_time" in given else None

    machine = machine if smoke else with_cache_edge(machine)
    notes: list[str] = []
    back_end = back_end_of(experiment)
    sites = back_end.sites(experiment, machine, given, notes)
    # Before `requires`, which may compile for every point. Defaults that depend on the machine come after.
    values = (
        asked.get(axis.key) or axis.default for axis in axes_of(experiment)[experiment.cases_together :]
    )
    require_few_points(len(sites) * math.prod(len(each) or 1 for each in values if not callable(each)))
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
        rounds = ROUNDS.parse_one(given["rounds"])
        span = effort.span_seconds * min(1, (rounds - 1) / effort.rounds)
        effort = replace(effort, rounds=rounds, span_seconds=span)
    return effort


@dataclass(frozen=True)
class Planner:
    experiment: Experiment
    asked: dict[str, list[Any]]
    smoke: bool
    given: frozenset[str]
    notes: list[str]
    may_shrink: bool

    def plan(self, sites: Sequence[Site]) -> list[Planned]:
        grids = [self._grid(site) for site in sites]
        require_few_points(sum(math.prod(map(len, grid.values())) for grid in grids))
        points: dict[object, Planned] = {}
        skipped: Skipped = []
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
        case, *others = axes_of(self.experiment)
        grid = {}
        for axis in (*others, case):
            values = self.asked.get(axis.key) or axis.defaults(site, self.smoke)
            if values or axis in self.experiment.axes:
                grid[axis.key] = values
        if self.experiment.cases_together:
            grid["case"] = [",".join(grid["case"])]
        return grid | {key: [value] for key, value in site.axis_values.items()}

    def _fitted(self, site: Site, values: dict[str, Any]) -> Planned:
        """The point, at a smaller size if the default one needs more memory than there is."""
        planned, machine = self._planned(site, values), site.machine
        room = max(0, int(0.9 * machine.memory_bytes) - _OWN_MEMORY_BYTES)
        if planned.footprint.host_bytes <= room:
            return planned
        limit = f"only {format_size(room)} can be used ({machine.memory_limited_by})"
        shortage = f"a point needs {format_size(planned.footprint.host_bytes)} of memory and {limit}"
        size = values.get("size", 0)
        insisted = "size" in self.asked or (not size and self.asked.keys() - _NOT_SIZES)
        if insisted and not self.may_shrink:
            raise BadInput(f"{shortage}: ask for a smaller size or fewer threads")
        while (size := size // 2 // MiB * MiB) > 0:
            planned = self._planned(site, values | {"size": size})
            if planned.footprint.host_bytes <= room:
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
        columns |= {key: values[key] for key in OPTIONAL_AXES if key in values}
        columns |= {
            "size_bytes": columns.pop("size_bytes", None),
            "threads": site.threads,
            "pages": columns.pop("pages", values.get("pages")),
            "isa": values.get("isa", "scalar"),
            "unit": experiment.unit,
        }
        columns |= plans[0].columns
        columns.pop("memory_bytes", None)
        higher_is_better(columns["unit"])
        return Planned(point, plans, columns, back_end_of(experiment).footprint(point, plans))

    def _account_for(self, skipped: Skipped, ran: set[tuple[str, Any]]) -> None:
        """A skipped default gets a note; a value that was asked for by name and never runs is an error."""
        for values, reason in sorted(skipped, key=lambda skip: isinstance(skip[1], Inapplicable)):
            if not ran or any((key, values[key]) not in ran for key in self.asked):
                raise Unavailable(str(reason))
            if not isinstance(reason, Inapplicable):
                some = "some points of " if ("case", values["case"]) in ran else ""
                self.notes.append(f"skipped {some}{values['case']}: {reason}")
        if not ran:
            raise Unavailable(f"{self.experiment.name} has no default points on this machine: name some")
