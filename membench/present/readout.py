"""All that is said of a result. The terminal and the report both show this, so neither lacks a caveat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from membench.analysis.compare import Comparison
from membench.analysis.points import point_keys, point_name, point_names, varying_columns
from membench.analysis.reported_caches import MeasuredOn
from membench.declare.experiment import Experiment
from membench.errors import Unresolved
from membench.lazy import pd
from membench.present.naming import format_number, groups, varying
from membench.present.tables import caveat, legend, other_placement, terminal_table, warned
from membench.schema.columns import ORIGIN, point_columns
from membench.schema.units import parse_cpus
from membench.schema.warnings import join_warnings, warning_names

_CLOCKS_APART = 0.01


@dataclass(frozen=True, eq=False)
class Readout:
    heading: str
    table: pd.DataFrame
    legend: Sequence[str]
    sentences: Sequence[str] = ()
    axes: Sequence[str] = ()  # the columns of `table` that identify a point,
    value: str = ""  # and the one with its value


def summary_readout(summary: pd.DataFrame, experiment: Experiment | None) -> Readout:
    """Of one experiment's summary; `experiment` is None where its declaration is not at hand."""
    shown = experiment.table(summary) if experiment and experiment.table else summary
    baseline, metrics = (experiment.baseline, experiment.metrics) if experiment else ({}, ())
    heading, table = terminal_table(shown, baseline, metrics)
    axes = [column for column in varying(summary) if column in table]
    value = "value" if "value" in table else summary["unit"].iloc[0]
    return Readout(heading, table, legend(table), answers(summary, experiment), axes, value)


def answers(summary: pd.DataFrame, experiment: Experiment | None) -> list[str]:
    """One for each machine, so that no sentence compares across them."""
    sentences = []
    for origin, rows in groups(summary, [column for column in ORIGIN if column in summary]):
        said = filter(None, [_meaning(rows, experiment), other_placement(rows)])
        sentences += [f"{origin}: {sentence}" if origin else sentence for sentence in said]
    return sentences


def _meaning(summary: pd.DataFrame, experiment: Experiment | None) -> str | None:
    measured = summary[summary["value"].notna()]
    apart = warned(summary, ["not-together"])
    on_one_core = warned(summary, ["smt-siblings"])
    # Siblings that the OS shows were chosen on purpose, or for want of cores, and the run's notes say so.
    machine = MeasuredOn.of(summary).machine
    hidden_siblings = "cores" in machine and machine["cores"] == len(parse_cpus(machine["online_cpus"]))
    if (apart | (on_one_core & hidden_siblings)).all():
        return "The threads never had a core each at the same time, so this could not be measured now."
    if not (experiment and experiment.meaning and len(measured)):
        return None
    cells = measured["warnings"]
    untold = {
        cell: join_warnings(name for name in warning_names([cell]) if name not in experiment.tells_of)
        for cell in cells.unique()
    }
    try:
        sentence = experiment.meaning(measured) + caveat(measured.assign(warnings=cells.map(untold)))
    except Unresolved as reason:
        sentence = str(reason)
    if apart.any():
        sentence += " The points marked not-together could not be measured now."
    return sentence


def run_notes(sidecar: Mapping[str, Any]) -> list[str]:
    """What a run skipped or could not count, what its harness cost, and how quiet the machine was."""
    notes = list(sidecar.get("notes", ()))
    if notice := sidecar.get("counters", {}).get("notice"):
        notes.append(notice)
    if harness := sidecar.get("harness"):
        skew = "" if harness["skew_ns"] is None else f", start skew {harness['skew_ns']:.0f} ns"
        notes.append(f"harness floor {harness['floor_ns']:.0f} ns{skew}")
    if quiet := sidecar.get("quiet"):
        clocks = dict.fromkeys(f"{quiet[end]:.2f}" for end in ("low_ghz", "high_ghz"))
        notes.append(
            f"the core was undisturbed {quiet['own_share']:.0%} of the time, at {' to '.join(clocks)} GHz"
        )
    return notes


def pools_runs(samples: pd.DataFrame) -> bool:
    """Whether some point has samples from more than one run."""
    if "run" not in samples or samples["run"].nunique() < 2:
        return False
    keys = point_columns(samples)
    return bool(samples.drop_duplicates([*keys, "run"]).duplicated(keys).any())


def comparison_readout(rows: pd.DataFrame) -> Readout:
    """Of one experiment's points in a comparison. The heading has what they all share."""
    named = [c for c in rows.columns[: rows.columns.tolist().index("before")] if c != "experiment"]
    shown = varying_columns(rows, named) or ["case"]
    fixed = [column for column in named if column not in shown]
    common = point_name(dict(zip(fixed, point_keys(rows, fixed)[0], strict=True)))
    shown += ["before", "after", "unit", "ratio", "low", "high"]
    if ((rows["ratio_per_cycle"] / rows["ratio"] - 1).abs() > _CLOCKS_APART).any():
        shown.append("ratio_per_cycle")
    table = rows[[*shown, "verdict", "warnings"]]
    if rows["reason"].notna().any():
        table = table.assign(reason=rows["reason"].fillna(""))
    return Readout(common, table, legend(table))


def tally(comparison: Comparison, threshold: float) -> str:
    """The answer of a comparison, and then what it leaves open."""
    points, whole = comparison.points, comparison.experiments.query("points > 1")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in points["verdict"].value_counts().items())
    sentences = [] if comparison.regressed else ["Nothing is confirmed to be worse."]
    if len(worst := points[points["verdict"] == "worse"].nsmallest(1, "ratio")):
        [name] = point_names(worst, list(points.columns[: points.columns.tolist().index("before")]))
        sentences.append(f"The worst ratio is {format_number(worst['ratio'].iloc[0])}, of {name}.")
    for verdict in ("worse", "better"):
        if len(changed := whole[whole["verdict"] == verdict]):
            named = (f"{row.experiment} ({row.ratio:.3g})" for row in changed.itertuples())
            sentences.append(f"{verdict.capitalize()} as a whole, by the median ratio: {', '.join(named)}.")
    sentences.append(f"Points: {counts}, at a threshold of {100 * threshold:g}%.")
    if len(reasons := points["reason"].value_counts()):
        sentences.append(f"The commonest doubt: {reasons.index[0]} ({reasons.iloc[0]}).")
    if comparison.only_before:
        sentences.append(
            f"{len(comparison.only_before)} of the base's points are missing, and were not judged."
        )
    return " ".join(sentences)
