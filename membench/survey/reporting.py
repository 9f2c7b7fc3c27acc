"""From saved samples to findings and the report's page."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace

from membench import suite
from membench.analysis.between_machines import changed_methods, finding_ratios
from membench.analysis.compare import DEFAULT_THRESHOLD, Side, compare_sides
from membench.analysis.differences import differences
from membench.analysis.finding import SECTIONS, Finding
from membench.analysis.moved_cpus import mark_moved_cpus
from membench.analysis.points import pair_points
from membench.analysis.quietness import quiet_findings
from membench.analysis.results import Results
from membench.errors import BadInput
from membench.present import report
from membench.present.ratios import Compared, why_unpaired
from membench.schema.columns import SCHEMA
from membench.storage.run import Run
from membench.survey.folder import DONE, Outcome
from membench.survey.machines import Gathered
from membench.version import VERSION


def surveyed(runs: Iterable[Run], outcomes: Mapping[str, Outcome]) -> report.Part:
    """What is known of one host, from runs of one experiment each."""
    by_experiment: dict[str, list[Run]] = {name: [] for name in suite.survey_parts()}
    for run in runs:
        by_experiment.setdefault(str(run.samples["experiment"].iloc[0]), []).append(run)
    pooled = {name: Run.pooled(parts) for name, parts in by_experiment.items() if parts}
    absent = {n: o.reason for n, o in outcomes.items() if o.status != DONE and n not in pooled}
    results = Results(pooled, absent)
    return report.Part(results, find_all(results))


def findings_json(findings: Sequence[Finding], outcomes: Mapping[str, Outcome]) -> bytes:
    content = {
        "schema": SCHEMA,
        "version": VERSION,
        "findings": [finding.as_json() for finding in findings],
        "experiments": {name: asdict(outcome) for name, outcome in outcomes.items()},
    }
    return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def find_all(results: Results) -> list[Finding]:
    rules = [quiet_findings, *(rule for part in suite.survey_parts().values() for rule in part.rules)]
    findings = [finding for rule in rules for finding in rule(results)]
    mark_moved_cpus(findings, results)
    return sorted(findings, key=lambda finding: SECTIONS.index(finding.section))


def machines_page(machines: Sequence[Gathered], threshold: float = DEFAULT_THRESHOLD) -> report.Page:
    """Each machine after the first is compared with the first."""
    require_few(len(machines))
    parts = [replace(surveyed(machine.runs, machine.outcomes), paths=machine.paths) for machine in machines]
    if len(machines) > 1:
        first, *others = (Side.of(Run.pooled(each.runs), ", ".join(each.paths)) for each in machines)
        for index, other in enumerate(others, 1):
            findings = parts[0].findings, parts[index].findings
            parts[index] = replace(parts[index], compared=_compared(first, other, findings, threshold))
    return report.render(parts, suite.experiments())


def require_few(machines: int) -> None:
    if machines > report.MOST_MACHINES:
        raise BadInput(
            f"a page sets at most {report.MOST_MACHINES} machines or runs side by side, and these are "
            f"{machines}: name fewer, or rank them with 'membench compare --outliers'"
        )


def _compared(first: Side, other: Side, findings: Sequence[Sequence[Finding]], threshold: float) -> Compared:
    comparison = compare_sides(first, other, threshold) if pair_points(first.summary, other.summary) else None
    paired = set(comparison.points["experiment"]) if comparison else set()
    old, new = (dict(list(side.summary.groupby("experiment", sort=False))) for side in (first, other))
    both = [str(name) for name in old if name in new]
    return Compared(
        comparison,
        finding_ratios([first, other], findings, threshold),
        {name: why_unpaired(old[name], new[name]) for name in both if name not in paired},
        changed_methods(first.run, other.run),
        differences(first.run, other.run, comparison.points) if comparison else [],
        threshold,
    )
