"""From saved samples to findings and the report's page."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from membench import __version__, suite
from membench.analysis.finding import SECTIONS, Finding
from membench.analysis.results import Results
from membench.errors import BadInput
from membench.lazy import pd
from membench.present import report
from membench.schema.columns import SCHEMA
from membench.storage.files import load, sample_files
from membench.survey.folder import DONE, Outcome, read_folder

MOST_HOSTS = 2


@dataclass(frozen=True)
class Surveyed:
    """What is known of one host."""

    results: Results
    findings: Sequence[Finding]
    outcomes: Mapping[str, Outcome]

    @classmethod
    def of(cls, samples: Mapping[str, pd.DataFrame], outcomes: Mapping[str, Outcome]) -> Surveyed:
        place = {name: index for index, name in enumerate(suite.survey_parts())}
        ordered = {
            name: samples[name] for name in sorted(samples, key=lambda name: place.get(name, len(place)))
        }
        absent = {n: o.reason for n, o in outcomes.items() if o.status != DONE and n not in samples}
        results = Results(ordered, absent)
        return cls(results, find_all(results), outcomes)

    def findings_json(self) -> bytes:
        content = {
            "schema": SCHEMA,
            "version": __version__,
            "findings": [finding.as_json() for finding in self.findings],
            "experiments": {name: asdict(outcome) for name, outcome in self.outcomes.items()},
        }
        return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def find_all(results: Results) -> list[Finding]:
    rules = [part.findings for part in suite.survey_parts().values() if part.findings]
    findings = [finding for rule in rules for finding in rule(results)]
    return sorted(findings, key=lambda finding: SECTIONS.index(finding.section))


def read_hosts(paths: Iterable[str]) -> list[Surveyed]:
    """Files and survey folders, gathered by host and experiment."""
    frames: dict[str, dict[str, list[pd.DataFrame]]] = {}
    outcomes: dict[str, dict[str, Outcome]] = {}
    for path in paths:
        folder = read_folder(Path(os.path.expanduser(path)))
        for file in sample_files(path):
            samples = load(file)
            hosts = samples["host"].fillna("") if "host" in samples else pd.Series("", samples.index)
            for (host, name), rows in samples.groupby([hosts, "experiment"], sort=False):
                rows = rows.dropna(axis=1, how="all") if len(rows) < len(samples) else rows
                rows.attrs = samples.attrs
                frames.setdefault(str(host), {}).setdefault(str(name), []).append(rows)
                outcomes.setdefault(str(host), {}).update(folder.outcomes if folder else {})
            if len(frames) > MOST_HOSTS:
                raise BadInput(
                    f"the samples come from more than {MOST_HOSTS} hosts, the limit of one report: "
                    "make a report for each, or rank them with 'membench compare --outliers'"
                )
    return [
        Surveyed.of({name: _pooled(parts) for name, parts in experiments.items()}, outcomes[host])
        for host, experiments in frames.items()
    ]


def _pooled(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    samples = pd.concat(parts, ignore_index=True)
    samples.attrs = next((part.attrs for part in parts if part.attrs), {})
    return samples


def report_page(hosts: Sequence[Surveyed]) -> bytes:
    parts = [report.Part(host.results, host.findings, suite.experiments()) for host in hosts]
    return report.render(parts).encode(errors="replace")
