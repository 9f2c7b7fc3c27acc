"""From the values of an experiment's axes to its points, each with its plans and its memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from membench.engine.axes import MOST_POINTS
from membench.engine.back_end import Footprint
from membench.engine.experiment import Experiment
from membench.engine.options import axes_of, back_end_of
from membench.engine.site import Point, Site
from membench.engine.steps import Plan, Step
from membench.errors import BadInput, Inapplicable, Unavailable
from membench.schema.columns import OPTIONAL_AXES
from membench.schema.own_columns import axis_column
from membench.schema.units import MiB, format_size, higher_is_better

_OWN_MEMORY_BYTES = 128 * MiB  # pandas, matplotlib and the samples, still to come when planning
_NOT_SIZES = {"case", "pages", "isa", *OPTIONAL_AXES}


@dataclass(frozen=True, eq=False)
class Planned:
    point: Point
    plans: Sequence[Plan]
    columns: dict[str, Any]  # identifying ones, but for the steps' labels
    footprint: Footprint

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(self.plans[0].cpus or self.point.cpus)

    def timed_steps(self) -> Iterator[Step]:
        return (step for _, _, step in self.plans[0].timed_steps())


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
        declared_columns = {*experiment.labels, *experiment.metrics}
        for name, value in plans[0].columns.items():
            column = axis_column(name)
            columns[column if column in declared_columns else name] = value
        columns.pop("memory_bytes", None)
        higher_is_better(columns["unit"])
        return Planned(point, plans, columns, back_end_of(experiment).footprint(point, plans))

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
