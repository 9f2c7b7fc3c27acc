"""From samples to rounds, and from rounds to each point's value in each state that it met."""

from __future__ import annotations

from dataclasses import dataclass

from membench.analysis.samples import (
    NO_VALUE,
    OTHER_MODE,
    STATES,
    WARNED_SHARE,
    Samples,
    first_rows,
    pooled,
    read_samples,
)
from membench.lazy import Array, np, pd
from membench.schema.warnings import ALWAYS_SHOWN, CLEAN, SHARED_CORE
from membench.stats.groups import least_in_group
from membench.stats.medians import Medians, medians
from membench.stats.modes import MODES_APART, cut_between_modes


@dataclass(frozen=True)
class Measured:
    """A part is the samples of one round of one point that met one state. Arrays are by part."""

    samples: Samples
    points: int
    part_of_sample: Array
    row: Array  # its first
    point: Array
    round: Array
    state: Array
    is_best: Array  # no part of its round was less disturbed
    counted: Array  # it is in the state that gives its point's value
    medians: pd.DataFrame  # the number of its `samples`, and their medians
    warned: dict[str, Array]

    @property
    def row_of_point(self) -> Array:
        return self.row[first_rows(self.point)]

    def total(self, by_part: Array) -> Array:
        return np.bincount(self.point, by_part, self.points)

    def by_state(self) -> Medians:
        """The points' values, in tables of points by states."""
        # Most states are never met. They share a last, empty column until the end.
        met = np.unique(self.state)
        column, width = np.full(STATES, len(met)), len(met) + 1
        column[met] = np.arange(len(met))
        group = self.point * width + column[self.state]
        own = medians(self.medians["value"].to_numpy(), group, self.points * width)
        own = own[np.arange(self.points * width).reshape(-1, width)]
        commonest = column[own.count[:, column[:NO_VALUE]].argmax(axis=1)]
        own = own.at_most_scattered_as(own[np.arange(self.points)[:, None], commonest[:, None]])
        best = self.is_best & (self.state != NO_VALUE)
        every = medians(self.medians["value"].to_numpy()[best], self.point[best], self.points)
        return own.within(every[:, None])[:, column]


def measure_rounds(rows: pd.DataFrame) -> Measured:
    samples = read_samples(rows)
    part = pd.factorize(samples.round * STATES + samples.state)[0]
    first = first_rows(part)
    point, state = samples.point[first], samples.state[first]
    points = int(point.max()) + 1

    by_part = samples.values.groupby(part).median()
    of_all_calls = pooled(samples.values["value"].to_numpy(), samples.calls, samples.is_rate, part)
    by_part["value"] = by_part["value"].where(np.isnan(of_all_calls), of_all_calls)
    by_part.loc[state == NO_VALUE] = np.nan
    by_part.insert(0, "samples", np.bincount(part))
    speed = by_part["value"].where(samples.is_rate[first], 1 / by_part["value"]).to_numpy()
    is_best = state == least_in_group(state, samples.round[first])
    state = np.where(_in_rarer_mode(np.where(is_best, speed, np.nan), state, point), OTHER_MODE, state)
    counted = (state == least_in_group(state, point)) & (state != NO_VALUE)

    least = np.maximum(WARNED_SHARE * by_part["samples"].to_numpy(), 1)
    warned = {
        name: np.bincount(part, flag) >= (1 if name in ALWAYS_SHOWN else least)
        for name, flag in samples.flags.items()
    }
    row, round_ = samples.row[first], samples.round[first]
    return Measured(samples, points, part, row, point, round_, state, is_best, counted, by_part, warned)


def _in_rarer_mode(speed: Array, state: Array, point: Array) -> Array:
    """The clean parts of each point's rarer mode, or of its faster one if both are as common."""
    clean, points = (state == CLEAN) & (speed > 0), int(point.max()) + 1
    # Sharing a core only slows, so a round that was far faster in spite of it shows a faster mode too.
    usual = medians(speed[clean], point[clean], points).value[point]
    shows_mode = clean | ((state == SHARED_CORE) & (speed > MODES_APART * usual))
    cut = cut_between_modes(speed[shows_mode], point[shows_mode], points)[point]
    fast, slow = clean & (speed > cut), clean & (speed < cut)
    return np.where((np.bincount(point, fast) > np.bincount(point, slow))[point], slow, fast)
