"""One machine's summaries, and the tests that points must pass before a finding rests on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from membench.analysis.ratios import NO_RATIO, Estimate, estimate, ratios
from membench.analysis.summary import summary_with_rounds
from membench.analysis.sweeps import sweeps, where
from membench.errors import Unresolved
from membench.lazy import np, pd
from membench.schema.columns import ORIGIN
from membench.schema.units import rounded
from membench.schema.warnings import BIASING, WARNINGS, join_warnings, warning_names
from membench.stats.medians import LEAST_ROUNDS
from membench.storage.run import Record, Run

USE_SURVEY_POINTS = "The survey measures the points that it needs."
WIDEST_INTERVAL = 2.0  # high over low


class Results:
    """`runs` and `absent` (why it has none) are by experiment."""

    def __init__(self, runs: Mapping[str, Run], absent: Mapping[str, str] | None = None) -> None:
        self.runs, self.absent = dict(runs), dict(absent or {})
        self.samples = {name: run.samples for name, run in runs.items()}
        self.summaries = {name: summary_with_rounds(run.samples, run.record) for name, run in runs.items()}
        self.consulted: list[str] = []  # the experiments that the current rule has asked for

    def sidecar(self, experiment: str) -> Record:
        return self.runs[experiment].record

    def sidecars(self, experiment: str) -> Sequence[Record]:
        """One for each file that was pooled; an empty one if none had any."""
        return self.runs[experiment].records or [{}]

    def points(self, experiment: str) -> pd.DataFrame:
        """The summary's points that have a value."""
        self.consulted.append(experiment)
        if experiment not in self.samples:
            if reason := self.absent.get(experiment):
                cause = f"{experiment} has no samples: {reason.rstrip('.')}."
                raise Unresolved(cause, "Remove that cause, or use another machine.")
            raise Unresolved(f"{experiment} has no samples.", USE_SURVEY_POINTS)
        summary = self.summaries[experiment]
        if mixed := [column for column in ORIGIN if column in summary]:
            raise Unresolved(
                f"The samples of {experiment} differ in {mixed[0]}.", "Report them apart, or measure again."
            )
        points = summary[summary["value"] > 0]
        points.attrs = {}
        return points

    def sweep(self, experiment: str, varying: Sequence[str], **wanted: Any) -> pd.DataFrame:
        """The longest set of the wanted points that differ only in `varying`."""
        found = sweeps(where(self.points(experiment), **wanted), varying)
        if not found:
            cases = wanted.get("case", "any case")
            named = " and ".join(cases) if isinstance(cases, tuple) else cases
            raise Unresolved(
                f"{experiment} has no suitable sweep of {named} over {varying[0]}.", USE_SURVEY_POINTS
            )
        return found[0]


def ratios_along(
    points: pd.DataFrame, x: str, above: str, below: str, by: str = "case"
) -> dict[int, Estimate]:
    """At each `x` that has both, the ratio of the point whose `by` is `above` to that where it is `below`."""
    pairs = {}
    for _, rows in points.groupby(x):
        numerator, denominator = rows[rows[by] == above], rows[rows[by] == below]
        if len(numerator) and len(denominator):
            pairs[int(rows[x].iloc[0])] = numerator.iloc[0], denominator.iloc[0]
    if not pairs:
        raise Unresolved(
            f"No {x.removesuffix('_bytes')} was measured with both {above} and {below}.", USE_SURVEY_POINTS
        )
    found = ratios(pairs.values()).set_axis(list(pairs)).dropna(subset="value")
    if found.empty:
        raise Unresolved(NO_RATIO)
    return {place: estimate(found.loc[place]) for place in found.index.tolist()}


def ratio_points(along: Mapping[int, Estimate], points: pd.DataFrame, x: str, unit: str) -> pd.DataFrame:
    """`ratios_along` as points for a chart, each with the warnings of the points that it divides."""
    rows = pd.DataFrame([{x: place, **asdict(each)} for place, each in along.items()])
    warnings = points.groupby(x)["warnings"].agg(join_warnings)
    return rows.assign(unit=unit, warnings=rows[x].map(warnings))


def require_trusted(points: pd.DataFrame, also: Sequence[str] = (), share: float = 1.0) -> None:
    """At least `share` of the points must have an interval and be free of biasing warnings."""
    if points.empty:
        raise Unresolved("The points that it needs were not measured.", USE_SURVEY_POINTS)
    if points["low"].notna().mean() < share:
        raise _too_few_rounds(points[points["low"].isna()])
    held = [
        [name for name in warning_names([cell]) if name in (*BIASING, *also)] for cell in points["warnings"]
    ]
    if np.mean([not names for names in held]) < share:
        kinds = [WARNINGS[name] for name in dict.fromkeys(name for names in held for name in names)]
        named = "; ".join(f"{kind.name} ({kind.meaning})" for kind in kinds)
        advice = " ".join(f"Against {kind.name}: {kind.advice}." for kind in kinds)
        advice += " For a survey, choose the CPUs with taskset." if "--cpus" in advice else ""
        raise Unresolved(f"Its points carry warnings that may have moved them: {named}.", advice)


def _too_few_rounds(points: pd.DataFrame) -> Unresolved:
    if (taken := min(rounds.taken for rounds in points["by_round"])) < LEAST_ROUNDS:
        cause = f"An interval needs {LEAST_ROUNDS} rounds, and one of its points has {taken}."
        return Unresolved(cause, "A survey without --smoke takes enough.")
    return Unresolved(f"An interval needs {LEAST_ROUNDS} rounds under like conditions, which a point lacks.")


def require_narrow(what: str, measured: Estimate, unit: str) -> None:
    if not measured.high <= WIDEST_INTERVAL * measured.low:
        span = f"{rounded(measured.low)} to {rounded(measured.high)} {unit}"
        raise Unresolved(f"{what} varies too much between rounds: {span}.")
