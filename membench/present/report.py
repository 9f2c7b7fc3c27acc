"""The report: one HTML file that needs no network, no script and no other file."""

from __future__ import annotations

import base64
import io
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jinja2

from membench import __version__
from membench.analysis.finding import Finding, rounded
from membench.analysis.results import Results
from membench.engine.experiment import Experiment
from membench.lazy import pd
from membench.present import figures
from membench.present.finding_figures import finding_figure
from membench.present.tables import legend, terminal_table
from membench.processes import in_parallel
from membench.schema.columns import ORIGIN
from membench.schema.units import format_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 200
_MOST_DRAWING_PROCESSES = 8
_EDITED = (AttributeError, KeyError, TypeError, ValueError)  # how a sidecar that someone changed fails


@dataclass(frozen=True)
class Part:
    """One host's share of the page."""

    results: Results
    findings: Sequence[Finding]
    experiments: Mapping[str, Experiment]


@dataclass(frozen=True)
class Table:
    heading: str
    columns: Sequence[tuple[str, bool]]  # name, and whether it holds numbers
    rows: Sequence[Sequence[str]]
    total: int
    legend: Sequence[str]


def render(parts: Sequence[Part]) -> str:
    import matplotlib.backends.backend_svg
    import matplotlib.figure  # noqa: F401  # once, before the processes part

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("membench.present"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    hosts = []
    for index, part in enumerate(parts):
        results = part.results
        # A report on a few files says nothing of the experiments that nobody tried.
        findings = [f for f in part.findings if f.experiment in {*results.samples, *results.absent}]
        jobs = [partial(_experiment, part, name) for name in results.samples]
        # Drawing takes several times as long as all the analysis, and one figure needs no other.
        done = in_parallel([*jobs, *(partial(_evidence, f) for f in findings)], _MOST_DRAWING_PROCESSES)
        sections: dict[str, list[dict[str, Any]]] = {}
        for finding, evidence in zip(findings, done[len(jobs) :], strict=True):
            sections.setdefault(finding.section, []).append({"finding": finding, **evidence})
        prefix = f"host{index + 1}-" if index else ""
        hosts.append(
            _host(results) | {"prefix": prefix, "sections": sections, "experiments": done[: len(jobs)]}
        )
    return environment.get_template("report.html").render(hosts=hosts, version=__version__)


def _image(draw: Callable[[], Figure]) -> str | None:
    """An image rather than inline markup, so that nothing in a label can become part of the page."""
    import matplotlib

    svg = io.BytesIO()
    try:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "membench"}):
            figure = draw()
            if layout := figure.get_layout_engine():
                layout.execute(figure)  # left to savefig, this costs a second drawing of everything
                figure.set_layout_engine(None)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    except Exception:  # the page says that the figure is missing, and keeps the table
        return None
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _host(results: Results) -> dict[str, Any]:
    first = next(iter(results.samples.values()))
    origin = {c: ", ".join(map(str, first[c].dropna().unique())) if c in first else "" for c in ORIGIN}
    sidecars = [results.sidecar(name) for name in results.samples]
    return {
        "title": origin["cpu_model"] or "An unnamed machine",
        "name": origin["host"],
        "started": min((str(sidecar["started"]) for sidecar in sidecars if "started" in sidecar), default=""),
        "measured": set(results.samples),
        "absent": results.absent,
        "machine": _machine_facts(sidecars),
    }


def _evidence(finding: Finding) -> dict[str, Any]:
    chart = finding.chart
    worth_drawing = chart and chart.points["low"].notna().sum() > 1
    return {
        "table": _table(finding.evidence, {}) if len(finding.evidence) else None,
        "image": _image(lambda: finding_figure(chart)) if chart and worth_drawing else None,
    }


def _experiment(part: Part, name: str) -> dict[str, Any]:
    summary, declared = part.results.summaries[name], part.experiments.get(name)
    measured, meaning, shown = summary[summary["value"].notna()], "", summary
    # An experiment's own wording expects its own columns, which an edited or older file may lack.
    with suppress(*_EDITED, IndexError):
        if declared and declared.table:
            shown = declared.table(summary)
        if declared and declared.meaning and len(measured) and not set(ORIGIN) & set(summary):
            meaning = declared.meaning(measured)
    draw = declared.figure if declared and declared.figure else figures.any_result
    cases = declared.cases if declared else {}
    notes = part.results.sidecar(name).get("notes")
    return {
        "name": name,
        "question": declared.question if declared else "",
        "cases": {case: cases[case] for case in summary["case"].unique() if case in cases},
        "meaning": meaning,
        "image": _image(lambda: draw(_size_sweeps(measured) if name == "bandwidth" else measured)),
        "table": _table(shown, declared.baseline if declared else {}),
        "notes": notes if isinstance(notes, list) else [],
    }


def _size_sweeps(summary: pd.DataFrame) -> pd.DataFrame:
    """A survey measures only one size at most thread counts, and the finding on saturation draws those."""
    swept = summary.groupby("threads")["size_bytes"].transform("nunique") > 1
    return summary[swept] if swept.any() else summary


def _table(summary: pd.DataFrame, baseline: Mapping[str, Any]) -> Table:
    heading, table = terminal_table(summary.reset_index(drop=True), baseline)
    table = table.dropna(axis=1, how="all")
    columns = [(str(name).removesuffix("_bytes"), cells.dtype.kind in "iuf") for name, cells in table.items()]
    rows = [list(map(_cell, table.columns, row)) for row in table.head(MOST_ROWS).itertuples(index=False)]
    return Table(heading, columns, rows, len(table), legend(table))


def _cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, numbers.Real):
        return str(value)
    if column.endswith("_bytes"):
        return format_size(float(value))
    return f"{value:.0f}" if value % 1 == 0 else rounded(float(value))


def _machine_facts(sidecars: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Each fact from the first sidecar that has it."""
    facts: dict[str, str] = {}
    for label, read in _fact_readers():
        for sidecar in sidecars:
            with suppress(*_EDITED):
                if label not in facts and (text := read(sidecar)):
                    facts[label] = str(text)
    return facts


def _fact_readers() -> Iterator[tuple[str, Callable[[Mapping[str, Any]], object]]]:
    def cache(kind: Mapping[str, Any]) -> str:
        size = format_size(kind["size_bytes"]) if kind["size_bytes"] else "of unknown size"
        return f"{kind['count']} x L{kind['level']} {size}, each for {kind['shared_by']} CPU(s)"

    def node(kind: Mapping[str, Any]) -> str:
        memory = format_size(kind["memory_bytes"]) if kind["memory_bytes"] else "no memory reported"
        return f"{kind['id']}: CPUs {kind['cpus'] or 'none'}, {memory}"

    def pages(machine: Mapping[str, Any]) -> str:
        huge = format_size(machine["huge_page_bytes"]) if machine["huge_page_bytes"] else "none"
        return f"base {format_size(machine['page_bytes'])}, transparent huge {huge}"

    cpus = "{online_cpus} online, in {cores} core(s) and {packages} package(s); {allowed_cpus} allowed"
    yield "Processor", lambda s: "{model_name} ({arch})".format_map(s["machine"])
    yield "CPUs", lambda s: cpus.format_map(s["machine"])
    yield "CPU quota", lambda s: s["machine"]["cpu_quota"]
    yield "Caches reported", lambda s: "; ".join(map(cache, s["machine"]["caches"]))
    yield "Nodes", lambda s: "; ".join(map(node, s["machine"]["nodes"]))
    yield "Pages", lambda s: pages(s["machine"])
    yield "GPU", lambda s: ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in s["card"].items())
    yield "Kernel", lambda s: s["machine"]["kernel"]
    yield "Counters", lambda s: s["counters"]["notice"]
    yield "Harness floor", lambda s: f"{s['harness']['floor_ns']:.0f} ns for an empty step"
    yield "Start skew", lambda s: f"{s['harness']['skew_ns']:.0f} ns between threads"
    yield "Compiler", lambda s: s["compiler"]
    yield "Versions", lambda s: ", ".join(f"{name} {version}" for name, version in s["versions"].items())
