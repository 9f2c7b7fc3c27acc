"""The report's figures, tables and sentences, for one finding or one experiment at a time."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from warnings import catch_warnings, filterwarnings

from membench.analysis.compare import Comparison
from membench.analysis.finding import Finding
from membench.analysis.results import Results
from membench.declare.experiment import Experiment
from membench.lazy import Figure, np, pd
from membench.present import figures
from membench.present.cells import TextColumn, text_columns
from membench.present.commands import commands, survey_runs
from membench.present.finding_figures import finding_figure
from membench.present.machine_facts import EDITED
from membench.present.overlay import overlay_figure
from membench.present.readout import Readout, comparison_readout, run_notes, summary_readout

_SHADES = (0, -0.6, 0.5, -0.3, 0.25, 0.7)  # the share of white, or of black if negative


@dataclass
class Block:
    """What is missing from it is empty. The table and its legend are the terminal's."""

    image: str = ""
    heading: str = ""
    table: Sequence[TextColumn] = ()
    legend: Sequence[str] = ()
    sentences: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    commands: Sequence[str] = ()
    survey_runs: Sequence[str] = ()
    errors: list[str] = field(default_factory=list)
    parts: list[Block] = field(default_factory=list)  # a finding's tables

    def show(self, said: Readout) -> None:
        self.heading, self.table = said.heading, text_columns(said.table)
        self.legend, self.sentences = said.legend, said.sentences

    def draw(self, subject: str, figure: Callable[[], Figure | None], color: str = "") -> None:
        """As an image and not inline markup, so that nothing in a label can become part of the page."""
        import matplotlib

        style = matplotlib.rc_context(figures.TEXT_FOR_A_BROWSER | {"svg.hashsalt": "membench"})
        with self.recording_errors(f"the figure of {subject} could not be drawn"), style, catch_warnings():
            filterwarnings("ignore", "Glyph .* missing")  # the fonts here only measure the text
            if drawn := figure():
                svg = _in_shades(_svg(drawn), color) if color else _svg(drawn)
                self.image = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()

    @contextmanager
    def recording_errors(self, failure: str) -> Iterator[None]:
        """One fault should not cost the whole page. The page names it, and the command then fails."""
        try:
            yield
        except Exception as error:
            self.errors.append(f"{failure} ({type(error).__name__}: {error})")


def _svg(figure: Figure) -> bytes:
    if layout := figure.get_layout_engine():
        layout.execute(figure)  # left to savefig, this costs a second drawing of everything
        figure.set_layout_engine(None)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()


def _in_shades(svg: bytes, color: str) -> bytes:
    """Beside other machines, a machine's figure has only shades of that machine's colour."""
    from matplotlib.colors import to_hex, to_rgb

    rgb = np.array(to_rgb(color))
    shades = {
        series.lower(): to_hex(tuple(rgb + abs(mix) * ((mix > 0) - rgb)))
        for series, mix in zip(figures.COLORS, _SHADES, strict=False)
    }
    return re.sub(r"(?<=: )#[0-9a-f]{6}", lambda each: shades.get(each[0], each[0]), svg.decode()).encode()


def finding_block(
    finding: Finding, results: Results, declared: Mapping[str, Experiment], color: str
) -> Block:
    measured = [name for name in finding.experiments if name in results.samples]
    block = Block(commands=commands(results, measured, declared))
    # A table for each experiment has one unit and few columns, so its rows fit a phone.
    for _, rows in finding.evidence.groupby("experiment", sort=False) if len(finding.evidence) else ():
        block.parts.append(part := Block())
        part.show(summary_readout(rows, None))
        block.sentences = [*block.sentences, *part.sentences]
    if (chart := finding.chart) and chart.points["low"].notna().sum() > 1:
        block.draw(finding.title, lambda: finding_figure(chart), color)
    return block


def experiment_block(name: str, results: Results, declared: Mapping[str, Experiment], color: str) -> Block:
    summary, experiment = results.summaries[name], declared.get(name)
    block = Block(commands=commands(results, [name], declared))
    block.survey_runs = survey_runs(results, name, experiment)
    with block.recording_errors(f"the table of {name} could not be made"):
        block.show(summary_readout(summary, experiment))
    for sidecar in results.sidecars(name):
        with suppress(*EDITED):
            block.notes += [note for note in run_notes(sidecar) if note not in block.notes]

    drawn = _worth_drawing(summary)
    if len(drawn):
        draw = experiment.figure if experiment and experiment.figure else figures.any_result
        block.draw(name, lambda: draw(drawn), color)
    if len(drawn) < len(summary):
        block.notes.append(f"{len(summary) - len(drawn)} of the {len(summary)} points are only in the table")
    return block


def _worth_drawing(summary: pd.DataFrame) -> pd.DataFrame:
    """Most thread counts of a survey's `bandwidth` have one size. The finding on saturation draws those."""
    measured = summary[summary["value"].notna()]
    if set(summary["experiment"]) != {"bandwidth"} or not {"threads", "size_bytes"} <= set(summary):
        return measured
    swept = measured.groupby("threads")["size_bytes"].transform("nunique") > 1
    return measured[swept] if swept.any() else measured


def overlay_block(name: str, summaries: Mapping[str, pd.DataFrame]) -> Block:
    block = Block()
    drawn = {letter: rows if rows.empty else _worth_drawing(rows) for letter, rows in summaries.items()}
    if sum(not rows.empty for rows in drawn.values()) > 1:
        block.draw(f"{name} on all machines", lambda: overlay_figure(drawn))
    return block


def ratio_block(name: str, comparison: Comparison, letter: str) -> Block:
    said = comparison_readout(comparison.points[comparison.points["experiment"] == name])
    block = Block()
    block.show(replace(said, table=said.table.rename(columns={"before": "A", "after": letter})))
    return block
