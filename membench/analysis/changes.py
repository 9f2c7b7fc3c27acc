"""How far points changed between two runs. Whatever else may have moved them widens the interval."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from membench.analysis.rounds import Measured
from membench.analysis.samples import ELSEWHERE, OTHER_MODE, PLACEMENTS_APART, STATES, first_rows
from membench.engine.conditions import MOST_COST_OF_SHARING
from membench.lazy import Array, np, pd
from membench.schema.warnings import CLEAN, DISTURBING, INTERRUPTED, SHARED_CORE, WARNINGS
from membench.stats.medians import student_quantile
from membench.stats.modes import MODES_APART

# How far a shared host moves things from one run to the next, as scales of the logarithm. Chosen on
# surveys of Zen 5 and Emerald Rapids guests; experiments/reruns.py judges them on others.
_DRIFT, _DRIFT_IF_DISTURBED = 0.02, 0.08  # of a point, at least
_DRIFT_FREEDOM = 6  # Student's, since a host now and then does something drastic to one point
_DRIFT_OF_EXPERIMENT = 0.06  # of the median of its points


def by_point_and_state(measured: Measured) -> pd.DataFrame:
    """A row for each state that a point met, with its value. The readings are logarithms."""
    values = measured.by_state()
    low, high = values.interval()
    columns = {"value": values.value, "low": low, "high": high}
    columns |= {"scatter": values.scatter, "error": values.error, "freedom": values.freedom}
    is_rate = measured.samples.is_rate[first_rows(measured.samples.point)]
    columns["faster_mode"], columns["slower_mode"] = _other_modes(measured, values.value, is_rate)
    table = pd.DataFrame({name: cells.ravel() for name, cells in columns.items()})
    table["point"], table["state"] = np.divmod(np.arange(len(table)), STATES)
    table["condition"], table["is_rate"] = table["state"] % ELSEWHERE, np.repeat(is_rate, STATES)

    group = measured.point * STATES + measured.state
    readings = measured.medians.reindex(columns=["measured_ghz", "core_width", "crossing_ns"])
    table = table.join(readings.where(readings > 0).groupby(group).median().transform(np.log))
    table["disturbance"] = ""
    for name in sorted(DISTURBING.intersection(measured.warned), key=lambda name: WARNINGS[name].condition):
        table.loc[np.unique(group[measured.warned[name]]), "disturbance"] = name
    # A point with no value keeps a row, so that it is still listed.
    usable = (table["state"] < OTHER_MODE) & (values.count.ravel() > 0)
    return table[usable | ((table["state"] == CLEAN) & ~usable.groupby(table["point"]).transform("any"))]


def _other_modes(measured: Measured, values: Array, is_rate: Array) -> tuple[Array, Array]:
    """By point and state, the logarithms of how much faster and how much slower another mode is.

    Disturbances only slow. So one far faster round that was no less disturbed shows a mode, and one far
    slower round does not.
    """
    sign, fastest = np.where(is_rate, 1, -1), np.full(values.shape, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        speed = np.log(values) * sign[:, None]
        of_parts = np.log(measured.medians["value"].to_numpy()) * sign[measured.point]
        state = np.where(measured.state == OTHER_MODE, CLEAN, measured.state)
        np.fmax.at(fastest, (measured.point, state), of_parts)
        fastest[:, CLEAN] = np.fmax(fastest[:, CLEAN], fastest[:, SHARED_CORE])
        faster, slower = fastest - speed, speed[:, [CLEAN]] - speed[:, [OTHER_MODE]]
    return np.where(faster > math.log(MODES_APART), faster, 0), np.fmax(slower, np.zeros(values.shape))


@dataclass(frozen=True)
class Changes:
    """`before` and `after` are rows of `by_point_and_state`. After `narrowest`, they belong together."""

    before: pd.DataFrame
    after: pd.DataFrame
    same_cpu_model: bool
    shared_host: bool

    def narrowest(self) -> Changes:
        """Of all the states that each `pair` of points met, the two that give the narrowest interval."""
        rows = self.before[["pair"]].reset_index().merge(self.after[["pair"]].reset_index(), on="pair")

        def of(chosen: pd.DataFrame) -> Changes:
            old, new = self.before.loc[chosen["index_x"]], self.after.loc[chosen["index_y"]]
            return replace(self, before=old.reset_index(drop=True), after=new.reset_index(drop=True))

        every = of(rows)
        least, greatest = every._bounds()
        rows["width"] = greatest - least + 2 * np.hypot(*every._margins())
        return of(rows.sort_values(["pair", "width"], kind="stable").drop_duplicates("pair"))

    @property
    def ratio(self) -> pd.Series:
        old, new = self.before["value"], self.after["value"]
        ratio = (new / old).where(self.after["is_rate"], old / new)
        return ratio.where(ratio.between(0, np.inf, "neither"))

    @property
    def per_cycle(self) -> pd.Series:
        faster_clock = np.exp(self.after["measured_ghz"] - self.before["measured_ghz"])
        return self.ratio / (faster_clock if self.same_cpu_model else np.nan)

    def of_points(self) -> pd.DataFrame:
        """`ratio`, `low` and `high`, and the `reason` that widens the interval most."""
        least, greatest = self._bounds()
        scatter, drift = self._margins()
        doubts = [
            ("no value", np.where(self.ratio.isna(), np.inf, 0)),
            ("too few rounds", np.where(np.isnan(scatter), np.inf, 0)),
            *self._slowed_by(self.after, self.before, "after"),
            *self._slowed_by(self.before, self.after, "before"),
            ("the rounds scatter", scatter),
            ("within a shared host's drift", drift),
        ]
        widest = np.nan_to_num([size for _, size in doubts]).argmax(axis=0)
        reason = np.choose(widest, [np.asarray(name, object) for name, _ in doubts])
        margin = np.hypot(scatter, drift)
        return _ratios(self.ratio, least - margin, greatest + margin).assign(reason=reason)

    def of_groups(self, group: pd.Series) -> pd.DataFrame:
        """The median `ratio` of each group's `points`, with its `low` and `high`."""
        least, greatest = self._bounds()
        points = pd.DataFrame({"ratio": self.ratio, "least": least, "greatest": greatest})
        points = points.assign(error=self._of_both("error"), freedom=self._freedom())
        by_group = points.where(points.notna().all(axis=1), axis=0).groupby(group, sort=False)
        middle, count = by_group.median(), by_group["ratio"].count()
        shared_drift = _DRIFT_OF_EXPERIMENT * self.shared_host
        error = np.hypot(middle["error"] / np.sqrt(count), shared_drift)
        margin = student_quantile(by_group["freedom"].sum(), len(middle)) * error
        whole = _ratios(middle["ratio"], middle["least"] - margin, middle["greatest"] + margin)
        return whole.assign(points=count)

    def _slowed_by(self, side: pd.DataFrame, other: pd.DataFrame, when: str) -> list[tuple[Any, Array]]:
        """What may have slowed one side against the other, with the logarithm of its greatest cost."""

        def lower(reading: str) -> Array:
            return np.fmax((other[reading] - side[reading]).to_numpy(), 0) * self.same_cpu_model

        condition, is_worse = side["condition"], side["condition"] > other["condition"]
        unbounded = (condition == INTERRUPTED) | (is_worse & (condition > SHARED_CORE))
        sharing = np.where(is_worse, math.log(MOST_COST_OF_SHARING), lower("core_width"))
        apart = (side["crossing_ns"] - other["crossing_ns"]).abs().to_numpy()
        modes = side["faster_mode"] + other["slower_mode"]
        disturbance = side["disturbance"].replace("", "core-shared") + f" {when}"
        return [
            (disturbance, np.where(unbounded, np.inf, sharing)),
            ("the CPUs were placed differently", np.where(apart > math.log(PLACEMENTS_APART), apart, 0)),
            ("the clocks differ", lower("measured_ghz")),
            ("two modes", modes.to_numpy()),
        ]

    def _bounds(self) -> tuple[Array, Array]:
        """The logarithms of the least and the greatest ratio, were the values exact."""
        down = sum(cost for _, cost in self._slowed_by(self.before, self.after, "before"))
        up = sum(cost for _, cost in self._slowed_by(self.after, self.before, "after"))
        change = np.log(self.ratio.to_numpy())
        return change - down, change + up

    def _margins(self) -> tuple[Array, Array]:
        """For the rounds' scatter, and for drift."""
        points = self.before["pair"].nunique()  # all of whose intervals are to hold at once
        scatter = student_quantile(self._freedom(), points) * self._of_both("error")
        return scatter, student_quantile(_DRIFT_FREEDOM, points) * self._drift()

    def _drift(self) -> Array:
        """What moves from round to round moves as far from run to run."""
        disturbed = np.maximum(self.before["condition"], self.after["condition"]) > CLEAN
        least = np.where(disturbed, _DRIFT_IF_DISTURBED, _DRIFT)
        return np.hypot(least, self._of_both("scatter")) * self.shared_host

    def _freedom(self) -> Array:
        return (self.before["freedom"] + self.after["freedom"]).to_numpy()

    def _of_both(self, deviation: str) -> Array:
        return np.hypot(self.before[deviation].to_numpy(), self.after[deviation].to_numpy())


def _ratios(ratio: Any, least: Any, greatest: Any) -> pd.DataFrame:
    """An open end of an interval is left empty, since JSON and spreadsheets have no infinity."""
    with np.errstate(over="ignore"):
        ratios = pd.DataFrame({"ratio": ratio, "low": np.exp(least), "high": np.exp(greatest)})
    return ratios.where((ratios > 0) & (ratios < np.inf))
