"""What the commands tell people: notes and progress on stderr, the summary on stdout."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from membench import suite
from membench.api import declaration_of
from membench.cli.output import FOR_PEOPLE, is_verbose, lines_taken, plain_text, print_frame, print_text
from membench.declare.experiment import Experiment
from membench.lazy import pd
from membench.present.first_screen import fitted, overview_row
from membench.present.readout import Readout, answers, pools_runs, run_notes, summary_readout
from membench.present.report import Page
from membench.schema.units import counted
from membench.storage.destinations import write_files
from membench.storage.files import load_all
from membench.storage.run import Run

PAGE_SUFFIXES = (".html", ".htm")
_REDRAW_SECONDS = 0.1
_SCREEN_LINES, _LEAST_ROWS = 30, 4
_MOST_TABLES, _MOST_SENTENCES, _MOST_NOTES = 2, 4, 2


def note(text: str) -> None:
    click.echo(plain_text(text), err=True)


def detail(text: str) -> None:
    """A note that only -v shows."""
    if is_verbose():
        note(text)


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Drawn only between points: a refreshing thread would take a CPU from the workers."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task, drawn_at = bar.add_task(escape(plain_text(title)), total=1), 0.0

        def advance(share: float) -> None:
            nonlocal drawn_at
            if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                bar.update(task, completed=share, refresh=True)
                drawn_at = time.monotonic()

        yield advance


def load_pooled(paths: Iterable[str]) -> Run:
    run = load_all(paths)
    if pools_runs(run.samples):
        note("runs of the same point on one host are pooled; 'membench compare' sets them side by side")
    return run


def save_page(page: Page, path: Path, force: bool) -> None:
    write_files({path: page.html}, force)
    for line in page.notes:
        note(line)
    note(f"saved the report as {path}")
    page.require_whole()


def print_notes(record: Mapping[str, Any], saved: str = "") -> None:
    """A run's first notes, or with -v all that it recorded, and last where it was saved."""
    notes = list(record.get("notes", ()))
    if "counters" in record.get("options", {}):  # the user asked for some
        notes += filter(None, [record.get("counters", {}).get("notice")])
    shown = run_notes(record) if is_verbose() else notes[:_MOST_NOTES]
    more = f"-v prints {counted(len(notes) - len(shown), 'more note')}" if len(notes) > len(shown) else ""
    for line in filter(None, [*shown, "; ".join(filter(None, [saved, more]))]):
        note(line)


def print_summary(summary: pd.DataFrame, output_format: str, experiment: Experiment | None = None) -> None:
    """The answer, then the table. Without -v, both fit one screen."""
    if output_format not in FOR_PEOPLE:
        print_frame(summary.drop(columns="by_round", errors="ignore"), output_format)
        return
    parts = [(part, experiment or declaration_of(part)) for _, part in suite.by_experiment(summary)]
    if len(parts) > _MOST_TABLES and not is_verbose():
        print_frame(pd.DataFrame(overview_row(part[0], answers(*part)) for part in parts), output_format)
        print_text("-v, or one file at a time, gives the tables and the warnings.", output_format)
        return
    for index, part in enumerate(parts):
        said = summary_readout(*part)
        if not is_verbose():
            said = _fitting(said, (_SCREEN_LINES + 1) // len(parts) - 1)
        for text in [*[""] * (index > 0), *said.sentences, *[""] * bool(said.sentences), said.heading]:
            print_text(text, output_format)
        print_frame(said.table, output_format)
        for text in said.legend:
            print_text(text, output_format)


def _fitting(whole: Readout, lines: int) -> Readout:
    """Takes rows from the table until all fits, since the legend depends on what the table shows."""
    if len(whole.sentences) > _MOST_SENTENCES:
        whole = replace(whole, sentences=[*whole.sentences[:_MOST_SENTENCES], "-v prints the other answers."])
    rows = lines
    while True:
        said = fitted(whole, rows)
        room = max(_LEAST_ROWS, lines - lines_taken([*said.sentences, said.heading, *said.legend]) - 3)
        if len(said.table) <= room:
            return said
        rows = room
