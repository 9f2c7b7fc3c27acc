"""Two sets of samples, point by point: the ratio, its interval and a verdict."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

from numpy.typing import NDArray

from membench.analysis.differences import differences
from membench.analysis.points import pair_points, point_keys, point_names, shared_columns
from membench.analysis.ratios import Estimate, unpaired_ratio
from membench.analysis.renaming import under_former_names
from membench.analysis.reported_caches import reported_caches
from membench.analysis.summary import summary_with_rounds
from membench.analysis.verdicts import Judge, Reading
from membench.errors import BadInput
from membench.lazy import np, pd
from membench.schema.columns import ORIGIN
from membench.schema.units import KiB, higher_is_better
from membench.schema.warnings import join_warnings, warning_names
from membench.storage.run import Run

DEFAULT_THRESHOLD = 0.10
_MOST_FRACTION = 1  # a larger one is surely a percentage, as the command line takes it
_LEAST_L2_BYTES = 256 * KiB  # where no sidecar gives the size

Array = NDArray[Any]


@dataclass(frozen=True)
class Side:
    """One machine's samples, summarised once however often they are compared."""

    run: Run
    summary: pd.DataFrame
    readings: list[Reading]
    on_shared_host: bool

    @classmethod
    def of(cls, run: Run, name: str) -> Side:
        samples = run.samples
        summary = summary_with_rounds(samples)
        summary.attrs = {}
        keys = point_keys(summary, [*shared_columns(summary), "unit"])
        if len(set(keys)) < len(keys):
            mixed = " and ".join(column for column in ORIGIN if column in summary)
            raise BadInput(
                f"{name} holds one point from more than one {mixed}: "
                "compare one at a time, or rank hosts with --outliers"
            )
        sidecar = run.record
        l2_bytes = reported_caches(samples, sidecar).get(2, _LEAST_L2_BYTES)
        readings = [Reading.of(point, l2_bytes) for point in summary.to_dict("records")]
        met_sibling = "core-shared" in warning_names(samples["warnings"].unique())
        return cls(run, summary, readings, met_sibling or _may_be_guest(samples, sidecar))

    @property
    def cpu_models(self) -> set[object]:
        return set(self.run.samples["cpu_model"].unique()) if "cpu_model" in self.run.samples else set()


@dataclass(frozen=True)
class Comparison:
    points: pd.DataFrame
    only_before: list[str]
    only_after: list[str]


def compare(before: pd.DataFrame, after: pd.DataFrame, threshold: float = DEFAULT_THRESHOLD) -> pd.DataFrame:
    """One row per point that both sets of samples have, with `ratio` (above 1 is better) and `verdict`.

    `threshold` is the least change that counts, as a fraction. Differences of machine, method or options
    raise a UserWarning; `attrs["only_before"]` and `attrs["only_after"]` name the unpaired points.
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
    for name, side in (("before", old), ("after", new)):
        points |= {name: side["value"], f"{name}_low": side["low"], f"{name}_high": side["high"]}
    is_rate = np.array([higher_is_better(unit) for unit in new["unit"]])
    ratio, low, high = _ratios(old, new, is_rate)
    shared_host = before.on_shared_host or after.on_shared_host
    judge = Judge(threshold, len(pairs), before.cpu_models == after.cpu_models, shared_host)
    judged = [
        judge.judge(before.readings[i], after.readings[j], Estimate(*estimate))
        for (i, j), *estimate in zip(pairs, ratio, low, high, strict=True)
    ]
    points |= {"unit": new["unit"], "ratio": ratio, "low": low, "high": high}
    points["verdict"] = [each.verdict for each in judged]
    points["warnings"] = [join_warnings(p) for p in zip(old["warnings"], new["warnings"], strict=True)]
    points["reason"] = [each.reason for each in judged]
    points["ratio_per_cycle"] = [each.ratio_per_cycle for each in judged]
    unpaired = (np.delete(n, rows).tolist() for n, rows in zip(names, (old_rows, new_rows), strict=True))
    return Comparison(pd.DataFrame(points), *unpaired)


def check_threshold(threshold: float) -> None:
    if not isinstance(threshold, int | float) or not 0 <= threshold < math.inf:
        raise BadInput(f"the threshold {threshold!r} is not a fraction of 0 or more: 0.1 means 10%")


def _ratios(old: pd.DataFrame, new: pd.DataFrame, is_rate: Array) -> list[Array]:
    """The ratio and the two ends of its 95% interval."""
    before, after = (side[["value", "low", "high"]].to_numpy(float).T for side in (old, new))
    top, bottom = np.where(is_rate, [after, before], [before, after])
    ratios = astuple(unpaired_ratio(Estimate(*top), Estimate(*bottom)))
    return [np.where(np.isfinite(values), values, np.nan) for values in ratios]


def _may_be_guest(samples: pd.DataFrame, sidecar: Any) -> bool:
    """Without a sidecar, as after `pd.concat`, any run that the witness watched may be a guest's."""
    with suppress(KeyError, TypeError):
        return "hypervisor" in sidecar["machine"]["features"]
    return "measured_ghz" in samples
