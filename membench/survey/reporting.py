"""From saved samples to findings and the report's page."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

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


@dataclass(frozen=True)
class Surveyed:
    """What is known of one host."""

    results: Results
    findings: Sequence[Finding]
    outcomes: Mapping[str, Outcome]

    @classmethod
    def of(cls, runs: Mapping[str, Run], outcomes: Mapping[str, Outcome]) -> Surveyed:
        place = {name: index for index, name in enumerate(suite.survey_parts())}
        ordered = {name: runs[name] for name in sorted(runs, key=lambda name: place.get(name, len(place)))}
        absent = {n: o.reason for n, o in outcomes.items() if o.status != DONE and n not in runs}
        results = Results(ordered, absent)
        return cls(results, find_all(results), outcomes)

    def page(self) -> report.Page:
        return report.render([report.Part(self.results, self.findings)], suite.experiments())

    def findings_json(self) -> bytes:
        content = {
            "schema": SCHEMA,
            "version": VERSION,
            "findings": [finding.as_json() for finding in self.findings],
            "experiments": {name: asdict(outcome) for name, outcome in self.outcomes.items()},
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
    hosts = [_surveyed(machine) for machine in machines]
    sides = (
        [Side.of(Run.pooled(machine.runs), ", ".join(machine.paths)) for machine in machines]
        if len(machines) > 1
        else []
    )
    parts = []
    for index, (machine, host) in enumerate(zip(machines, hosts, strict=True)):
        findings = hosts[0].findings, host.findings
        compared = _compared(sides[0], sides[index], findings, threshold) if index else None
        parts.append(report.Part(host.results, host.findings, machine.paths, compared))
    return report.render(parts, suite.experiments())


def require_few(machines: int) -> None:
    if machines > report.MOST_MACHINES:
        raise BadInput(
            f"a page sets at most {report.MOST_MACHINES} machines or runs side by side, and these are "
            f"{machines}: name fewer, or rank them with 'membench compare --outliers'"
        )


def _surveyed(machine: Gathered) -> Surveyed:
    runs: dict[str, list[Run]] = {}
    for run in machine.runs:
        runs.setdefault(str(run.samples["experiment"].iloc[0]), []).append(run)
    return Surveyed.of({name: Run.pooled(parts) for name, parts in runs.items()}, machine.outcomes)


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
