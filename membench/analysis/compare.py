"""Two sets of samples, point by point: the ratio, its interval and a verdict."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from membench.analysis.changes import Changes, by_point_and_state
from membench.analysis.differences import differences
from membench.analysis.points import pair_points, point_keys, point_names, shared_columns
from membench.analysis.renaming import under_former_names
from membench.analysis.rounds import measure_rounds
from membench.analysis.summary import summary_of
from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import ORIGIN
from membench.schema.warnings import join_warnings, warning_names
from membench.stats.verdicts import verdicts
from membench.storage.run import Run

DEFAULT_THRESHOLD = 0.10
_MOST_FRACTION = 1  # a larger one is surely a percentage, as the command line takes it


@dataclass(frozen=True)
class Side:
    """One machine's samples, summarised once however often they are compared."""

    run: Run
    summary: pd.DataFrame
    states: pd.DataFrame
    on_shared_host: bool

    @classmethod
    def of(cls, run: Run, name: str) -> Side:
        samples = run.samples
        measured = measure_rounds(samples)
        summary = summary_of(samples, measured)
        keys = point_keys(summary, [*shared_columns(summary), "unit"])
        if len(set(keys)) < len(keys):
            mixed = " and ".join(column for column in ORIGIN if column in summary)
            raise BadInput(
                f"{name} holds one point from more than one {mixed}: "
                "compare one at a time, or rank hosts with --outliers"
            )
        states = by_point_and_state(measured)
        met_sibling = "core-shared" in warning_names(samples["warnings"].unique())
        return cls(run, summary, states, met_sibling or _may_be_guest(samples, run.record))

    @property
    def cpu_models(self) -> set[object]:
        return set(self.run.samples["cpu_model"].unique()) if "cpu_model" in self.run.samples else set()

    @property
    def was_interrupted(self) -> bool:
        marked = "partial" in warning_names(self.summary["warnings"].unique())
        return marked or any(record.get("partial") for record in self.run.records)

    def states_of(self, points: list[int]) -> pd.DataFrame:
        """With the column `pair`, which numbers those points."""
        return self.states.merge(pd.DataFrame({"point": points, "pair": range(len(points))}))


@dataclass(frozen=True)
class Comparison:
    points: pd.DataFrame
    experiments: pd.DataFrame  # each as a whole
    only_before: list[str]
    only_after: list[str]

    @property
    def regressed(self) -> bool:
        return any((rows["verdict"] == "worse").any() for rows in (self.points, self.experiments))


def compare(before: pd.DataFrame, after: pd.DataFrame, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
    """One row per point that both sets of samples have, with `ratio` (above 1 is better) and `verdict`.

    `threshold` is the least change that counts, as a fraction. Differences of machine, method or options
    raise a UserWarning; `attrs["only_before"]` and `attrs["only_after"]` name the unpaired points, and
    `attrs["experiments"]` has the median ratio and the verdict of each experiment as a whole.
    """
    check_threshold(threshold)
    if threshold > _MOST_FRACTION:
        raise BadInput(
            f"the threshold {threshold:g} means {threshold:.0%}: for {threshold:g}%, pass {threshold / 100:g}"
        )
    old = Run.of(before)
    new = under_former_names(old, Run.of(after), warnings.warn)
    comparison = compare_sides(Side.of(old, "before"), Side.of(new, "after"), threshold)
    for remark in differences(old, new, comparison.points):
        warnings.warn(remark, stacklevel=2)
    comparison.points.attrs = {"only_before": comparison.only_before, "only_after": comparison.only_after}
    comparison.points.attrs["experiments"] = comparison.experiments.to_dict("records")
    return comparison.points


def compare_sides(before: Side, after: Side, threshold: float) -> Comparison:
    check_threshold(threshold)
    columns = shared_columns(before.summary, after.summary)
    names = [point_names(side.summary, columns) for side in (before, after)]
    pairs = pair_points(before.summary, after.summary)
    if not pairs:
        raise BadInput(
            f"the two sides have no point in common (only one has '{names[0][0]}', only the other "
            f"'{names[1][0]}'): run both with the same options"
        )
    old_rows, new_rows = map(list, zip(*pairs, strict=True))
    old = before.summary.iloc[old_rows].reset_index(drop=True)
    new = after.summary.iloc[new_rows].reset_index(drop=True)

    points: dict[str, Any] = {column: new[column] for column in columns if column in new}
    if point_keys(old, ["isa"]) != point_keys(new, ["isa"]):
        points["isa_before"] = old.get("isa")
    shared_host = before.on_shared_host or after.on_shared_host
    states = before.states_of(old_rows), after.states_of(new_rows)
    changes = Changes(*states, before.cpu_models == after.cpu_models, shared_host).narrowest()
    for name, side in (("before", changes.before), ("after", changes.after)):
        points |= {name: side["value"], f"{name}_low": side["low"], f"{name}_high": side["high"]}
    judged = _with_verdicts(changes.of_points(), threshold)
    points |= {"unit": new["unit"], **judged[["ratio", "low", "high", "verdict"]]}
    cells = old["warnings"], new["warnings"], changes.before["disturbance"], changes.after["disturbance"]
    points["warnings"] = [join_warnings(of_pair) for of_pair in zip(*cells, strict=True)]
    points["reason"] = judged["reason"].where(judged["verdict"] == "inconclusive")
    points["ratio_per_cycle"] = changes.per_cycle
    experiments = _with_verdicts(changes.of_groups(new["experiment"]), threshold).reset_index()
    unpaired = (np.delete(n, rows).tolist() for n, rows in zip(names, (old_rows, new_rows), strict=True))
    return Comparison(pd.DataFrame(points), experiments, *unpaired)


def _with_verdicts(ratios: pd.DataFrame, threshold: float) -> pd.DataFrame:
    return ratios.assign(verdict=verdicts(ratios["low"], ratios["high"], threshold))


def check_threshold(threshold: float) -> None:
    if not isinstance(threshold, int | float) or not 0 <= threshold < math.inf:
        raise BadInput(f"the threshold {threshold!r} is not a fraction of 0 or more: 0.1 means 10%")


def _may_be_guest(samples: pd.DataFrame, sidecar: Any) -> bool:
    """Without a sidecar, as after `pd.concat`, any run that the witness watched may be a guest's."""
    with suppress(KeyError, TypeError):
        return "hypervisor" in sidecar["machine"]["features"]
    return "measured_ghz" in samples
