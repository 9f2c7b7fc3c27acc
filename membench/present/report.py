"""The report: one HTML file that needs no network, no script and no other file."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from membench.analysis.finding import SECTIONS, Finding, warnings_beside
from membench.analysis.results import Results
from membench.declare.experiment import Experiment
from membench.errors import MembenchError
from membench.lazy import pd
from membench.present import machine_facts
from membench.present.figures import COLORS
from membench.present.naming import plain_text
from membench.present.ratios import Compared
from membench.present.readout import pools_runs
from membench.present.report_blocks import Block, experiment_block, finding_block, overlay_block, ratio_block
from membench.processes import in_parallel
from membench.schema.paths import without_absolute_paths
from membench.schema.warnings import WARNINGS
from membench.version import VERSION

MOST_MACHINES = 6
_MOST_DRAWING_PROCESSES = 8


@dataclass(frozen=True)
class Part:
    """One machine's share of the page."""

    results: Results
    findings: Sequence[Finding]
    paths: Sequence[str] = ()
    compared: Compared | None = None  # None for the first machine


@dataclass(frozen=True)
class Page:
    html: bytes
    notes: Sequence[str]  # on what was pooled
    errors: Sequence[str]  # each stands on the page too, in place of what could not be made

    def require_whole(self) -> None:
        if self.errors:
            raise MembenchError(f"the report is incomplete: {'; '.join(self.errors)}")


def render(parts: Sequence[Part], declared: Mapping[str, Experiment]) -> Page:
    by_letter = dict(zip(string.ascii_uppercase, parts, strict=False))
    names = list(dict.fromkeys(name for part in parts for name in part.results.samples))
    blocks = _blocks(by_letter, names, declared)
    machines = {letter: _machine(part) for letter, part in by_letter.items()}
    titles = machine_facts.distinct_names([machine["identity"] for machine in machines.values()])
    for machine, title in zip(machines.values(), titles, strict=True):
        machine["name"] = title
    # An id holds nothing that a file says, unless that is the name of a built-in experiment.
    anchors = {name: f"experiment-{name if name in declared else n}" for n, name in enumerate(names, 1)}
    html = _html(
        machines=machines,
        facts=_fact_rows(machines),
        sections=_sections(by_letter),
        caveats=warnings_beside(finding for part in parts for finding in part.findings),
        experiments={name: declared.get(name) for name in names},
        anchors=anchors,
        blocks=blocks,
        warning_kinds=WARNINGS,
        colors=COLORS,
        version=VERSION,
    )
    notes = [machine["pooled"] for machine in machines.values() if machine["pooled"]]
    return Page(html.encode(), notes, [error for block in blocks.values() for error in block.errors])


def _html(**content: Any) -> str:
    import jinja2

    @jinja2.pass_context  # which keeps it from the template's own text
    def printable(_: object, value: object) -> object:
        return value if hasattr(value, "__html__") else plain_text(without_absolute_paths(value))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("membench.present"),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(content)


def _sections(parts: Mapping[str, Part]) -> dict[str, dict[str, dict[str, Finding]]]:
    """By section, id and machine. A report says nothing of the experiments that nobody tried."""
    sections: dict[str, dict[str, dict[str, Finding]]] = {name: {} for name in SECTIONS}
    for letter, part in parts.items():
        for finding in part.findings:
            if finding.experiment in {*part.results.samples, *part.results.absent}:
                sections[finding.section].setdefault(finding.id, {})[letter] = finding
    return {name: findings for name, findings in sections.items() if findings}


def _blocks(
    parts: Mapping[str, Part], names: Sequence[str], declared: Mapping[str, Experiment]
) -> dict[tuple[str, ...], Block]:
    """By kind, name and machine. Drawing takes several times as long as all the analysis."""
    import matplotlib.backends.backend_svg
    import matplotlib.figure  # noqa: F401  # once, before the processes part

    jobs: dict[tuple[str, ...], partial[Block]] = {}
    for name in names if len(parts) > 1 else ():
        summaries = {letter: p.results.summaries.get(name, pd.DataFrame()) for letter, p in parts.items()}
        jobs["overlay", name] = partial(overlay_block, name, summaries)
    for (letter, part), color in zip(parts.items(), COLORS if len(parts) > 1 else [""], strict=False):
        own = part.results, declared, color
        for name in part.results.samples:
            jobs["experiment", name, letter] = partial(experiment_block, name, *own)
        for finding in part.findings:
            jobs["finding", finding.id, letter] = partial(finding_block, finding, *own)
        if comparison := part.compared and part.compared.comparison:
            for name in comparison.experiments["experiment"]:
                jobs["ratios", name, letter] = partial(ratio_block, name, comparison, letter)
    return dict(zip(jobs, in_parallel(list(jobs.values()), _MOST_DRAWING_PROCESSES), strict=True))


def _machine(part: Part) -> dict[str, Any]:
    results = part.results
    sidecars = [sidecar for name in results.samples for sidecar in results.sidecars(name)]
    started = min((str(sidecar["started"]) for sidecar in sidecars if "started" in sidecar), default="")
    return {
        "identity": machine_facts.identity(next(iter(results.samples.values())), sidecars),
        "setting": machine_facts.setting(sidecars),
        "is_described": any(sidecars),
        "started": started and f"{started[:16].replace('T', ' ')} UTC",
        "paths": part.paths,
        "pooled": _pooled(part),
        "absent": results.absent,
        "compared": part.compared,
    }


def _pooled(part: Part) -> str:
    names = [name for name, samples in part.results.samples.items() if pools_runs(samples)]
    if not names:
        return ""
    where = f" in {', '.join(part.paths)}" if part.paths else ""
    return (
        f"Several runs of {', '.join(names)}{where} are pooled, since nothing tells their machines apart. "
        "'membench compare BASE NEW -o FILE.html' sets runs side by side."
    )


def _fact_rows(machines: Mapping[str, Mapping[str, Any]]) -> dict[str, list[str]]:
    """By label, each machine's text."""
    facts = [machine["identity"] | machine["setting"] for machine in machines.values()]
    labels = dict.fromkeys(label for each in facts for label in each)
    return {label: [each.get(label, "") for each in facts] for label in labels}
