"""How far points changed between two runs. Whatever else may have moved them widens the interval."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from membench.analysis.rounds import Measured
from membench.analysis.samples import ELSEWHERE, OTHER_MODE, PLACEMENTS_APART, STATES, first_rows
from membench.lazy import np, pd
from membench.schema.warnings import CLEAN, DISTURBING, INTERRUPTED, SHARED_CORE, WARNINGS
from membench.stats.medians import standard_error, student_quantile

if TYPE_CHECKING:
    from membench.stats.groups import Array

# How far a shared host moves things from one run to the next, as scales of the logarithm. They follow
# Student's distribution, since a host now and then does something drastic. Chosen with experiments/reruns.py.
_DRIFT, _DRIFT_IF_DISTURBED = 0.03, 0.10
_DRIFT_PER_SCATTER = 0.7  # what moves from round to round moves from run to run
_DRIFT_OF_EXPERIMENT = 0.06  # the part that all of an experiment's points share
_DRIFT_FREEDOM = 6
_MOST_COST_OF_SHARING = 3  # a core's other thread takes half of its issue slots, and of its caches too


def by_point_and_state(measured: Measured) -> pd.DataFrame:
    """A row for each state that a point met. `speed` is a logarithm that is higher when better, and
    `other_mode` is the rarer mode's speed over that."""
    values = measured.by_state()
    low, high = values.interval()
    is_rate = measured.samples.is_rate[first_rows(measured.samples.point)]
    with np.errstate(divide="ignore", invalid="ignore"):
        speed = np.log(values.value) * np.where(is_rate, 1, -1)[:, None]
    columns = {"value": values.value, "low": low, "high": high, "speed": speed}
    columns |= {"scatter": values.scatter, "error": values.error, "freedom": values.freedom}
    table = pd.DataFrame({name: cells.ravel() for name, cells in columns.items()})
    table["point"], table["state"] = np.divmod(np.arange(len(table)), STATES)
    table["condition"], table["is_rate"] = table["state"] % ELSEWHERE, np.repeat(is_rate, STATES)
    other_mode = np.repeat(speed[:, OTHER_MODE] - speed[:, CLEAN], STATES)
    table["other_mode"] = np.nan_to_num(other_mode)

    group = measured.point * STATES + measured.state
    readings = measured.medians.reindex(columns=["measured_ghz", "core_width", "crossing_ns"])
    table = table.join(readings.where(readings > 0).groupby(group).median().transform(np.log))
    table["disturbance"] = ""
    for name in sorted(DISTURBING.intersection(measured.warned), key=lambda name: WARNINGS[name].condition):
        table.loc[np.unique(group[measured.warned[name]]), "disturbance"] = name
    # A point with no value keeps a row, so that it is still listed.
    usable = (table["state"] < OTHER_MODE) & (values.count.ravel() > 0)
    return table[usable | ((table["state"] == CLEAN) & ~usable.groupby(table["point"]).transform("any"))]


@dataclass(frozen=True)
class Changes:
    """Of pairs of points, each in the states that make its two sides most alike."""

    before: pd.DataFrame
    after: pd.DataFrame
    same_cpu_model: bool
    shared_host: bool

    @classmethod
    def most_alike(cls, before: pd.DataFrame, after: pd.DataFrame, *hosts: bool) -> Changes:
        """From rows of `by_point_and_state` whose column `pair` says which belong together."""
        rows = before[["pair"]].reset_index().merge(after[["pair"]].reset_index(), on="pair")
        old, new = before.loc[rows["index_x"]], after.loc[rows["index_y"]]
        every = cls(old.reset_index(drop=True), new.reset_index(drop=True), *hosts)
        rows["moved"] = every._placement > 0
        rows["unlike"] = every.before["condition"] != every.after["condition"]
        rows["interrupted"] = np.maximum(every.before["condition"], every.after["condition"]) > SHARED_CORE
        rows["states"] = every.before["state"] + every.after["state"]
        order = ["pair", "interrupted", "moved", "unlike", "states"]
        best = rows.sort_values(order).drop_duplicates("pair").index
        old, new = every.before.loc[best], every.after.loc[best]
        return cls(old.reset_index(drop=True), new.reset_index(drop=True), *hosts)

    def _gain(self, column: str) -> Array:
        return (self.after[column] - self.before[column]).to_numpy(float)

    def _of_both(self, deviation: str) -> Array:
        return np.hypot(self.before[deviation].to_numpy(), self.after[deviation].to_numpy())

    @property
    def ratio(self) -> pd.Series:
        old, new = self.before["value"], self.after["value"]
        ratio = (new / old).where(self.after["is_rate"], old / new)
        return ratio.where(ratio.between(0, np.inf, "neither"))

    @property
    def per_cycle(self) -> pd.Series:
        return self.ratio / np.exp(self._gain("measured_ghz") if self.same_cpu_model else np.nan)

    @property
    def _placement(self) -> Array:
        apart = np.abs(self._gain("crossing_ns"))
        return np.where(apart > math.log(PLACEMENTS_APART), apart, 0)

    def _excuses(self, slower: pd.DataFrame, faster: pd.DataFrame, when: str) -> list[tuple[Any, Array]]:
        """What may have slowed one side against the other, and by how much at most."""

        def lower(reading: str) -> Array:
            return np.fmax((faster[reading] - slower[reading]).to_numpy(), 0) * self.same_cpu_model

        condition, unlike = slower["condition"], slower["condition"] > faster["condition"]
        unbounded = (condition == INTERRUPTED) | (unlike & (condition > SHARED_CORE))
        disturbed = np.select(
            [unbounded, unlike], [np.inf, math.log(_MOST_COST_OF_SHARING)], lower("core_width")
        )
        modes = slower["other_mode"].clip(lower=0) - faster["other_mode"].clip(upper=0)
        return [
            (slower["disturbance"].replace("", "core-shared") + f" {when}", disturbed),
            ("the CPUs were placed differently", self._placement),
            ("the clocks differ", lower("measured_ghz")),
            ("two modes", modes.to_numpy()),
        ]

    def _bounds(self) -> tuple[Array, Array]:
        """The least and the greatest change, were the values exact."""
        down = sum(size for _, size in self._excuses(self.before, self.after, "before"))
        up = sum(size for _, size in self._excuses(self.after, self.before, "after"))
        change = np.log(self.ratio.to_numpy())
        return change - down, change + up

    @property
    def _drift(self) -> Array:
        disturbed = np.maximum(self.before["condition"], self.after["condition"]) > CLEAN
        scatter = self._of_both("scatter")
        return (
            np.hypot(np.where(disturbed, _DRIFT_IF_DISTURBED, _DRIFT), _DRIFT_PER_SCATTER * scatter)
            * self.shared_host
        )

    def _margins(self) -> tuple[Array, Array]:
        """For the rounds' scatter and for drift, such that all the points' intervals hold at once."""
        points = len(self.before)
        freedom = (self.before["freedom"] + self.after["freedom"]).to_numpy()
        return student_quantile(freedom, points) * self._of_both("error"), student_quantile(
            _DRIFT_FREEDOM, points
        ) * self._drift

    def of_points(self) -> pd.DataFrame:
        """`ratio`, `low` and `high`, and the `reason` that widens the interval most."""
        least, greatest = self._bounds()
        scatter, drift = self._margins()
        doubts = [
            ("no value", np.where(self.ratio.isna(), np.inf, 0)),
            ("too few rounds", np.where(np.isnan(scatter), np.inf, 0)),
            *self._excuses(self.after, self.before, "after"),
            *self._excuses(self.before, self.after, "before"),
            ("the rounds scatter", scatter),
            ("within a shared host's drift", drift),
        ]
        widest = np.nan_to_num([size for _, size in doubts], posinf=np.inf).argmax(axis=0)
        reason = np.choose(widest, [np.asarray(name, object) for name, _ in doubts])
        margin = np.hypot(scatter, drift)
        return _ratios(self.ratio, least - margin, greatest + margin).assign(reason=reason)

    def of_groups(self, group: pd.Series) -> pd.DataFrame:
        """The median `ratio` of each group's `points`, with its `low` and `high`."""
        least, greatest = self._bounds()
        columns = {"change": np.log(self.ratio), "least": least, "greatest": greatest}
        points = pd.DataFrame(columns | {"error": np.hypot(self._of_both("error"), self._drift)})
        by_group = points.where(points["change"].notna() & points["error"].notna(), axis=0).groupby(
            group, sort=False
        )
        middle, count = by_group.median(), by_group["change"].count()
        error = np.hypot(standard_error(middle["error"], count), _DRIFT_OF_EXPERIMENT * self.shared_host)
        margin = student_quantile(_DRIFT_FREEDOM, len(middle)) * error
        return _ratios(
            np.exp(middle["change"]), middle["least"] - margin, middle["greatest"] + margin
        ).assign(points=count)


def _ratios(ratio: Any, least: Any, greatest: Any) -> pd.DataFrame:
    """An open end of an interval is left empty, since JSON and spreadsheets have no infinity."""
    with np.errstate(over="ignore"):
        ratios = pd.DataFrame({"ratio": ratio, "low": np.exp(least), "high": np.exp(greatest)})
    return ratios.where((ratios > 0) & (ratios < np.inf))
